"""Intervals from replicates, and intervals and tests that hold under constraints."""
