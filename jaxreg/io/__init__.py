"""Reads data files, and reads and writes saved models."""
