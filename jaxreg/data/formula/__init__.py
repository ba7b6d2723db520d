"""Formulas: from their text to a design. Importing any module here imports formulaic."""
