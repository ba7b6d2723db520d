"""Experiments from a config: reading data, running variants, and writing results."""
