"""Decisions on the host about how to solve: the design, the rank, a start and a solver."""
