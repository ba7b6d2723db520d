"""The public objects: the only place where names and tables meet arrays."""
