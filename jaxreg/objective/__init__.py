"""The problem as a pytree, its derivatives and its conditioning. Only this layer reads X."""
