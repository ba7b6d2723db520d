"""Designs, curvatures and coordinates: all the linear algebra, on the host or in a trace."""
