"""Ways to minimise a problem: one method a file, and one type of result."""
