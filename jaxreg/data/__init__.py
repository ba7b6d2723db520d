"""From the tables, arrays and formulas that a user gives to a checked sample of numbers."""
