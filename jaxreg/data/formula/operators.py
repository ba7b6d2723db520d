"""The operators of formulaic's grammar, as jaxreg restricts them."""

import functools
from collections.abc import Callable
from typing import Any

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet

from jaxreg.data.limits import MAX_COLUMNS

MAX_PRODUCTS = 100 * MAX_COLUMNS
"""How many products of terms a formula may need for its expansion: about a second's work."""


class Operators(DefaultOperatorResolver):
    """formulaic's operators, with a limit on their work, and no power that would vanish."""

    n_products = 0

    @property
    def operators(self) -> list[Operator]:
        usual = super().operators
        self.cross = next(x for x in usual if x.symbol == ":").to_terms
        changed: dict[str, Callable[..., Any]] = {"**": self._power, "^": self._power}
        for operator in (x for x in usual if x.symbol in ("*", ":", "/", "in")):
            changed[operator.symbol] = functools.partial(self._product, operator.to_terms)
        return [
            Operator(
                x.symbol,
                arity=x.arity,
                precedence=x.precedence,
                associativity=x.associativity,
                to_terms=changed[x.symbol],
            )
            if x.symbol in changed
            else x
            for x in usual
        ]

    def _product(self, to_terms: Callable[..., Any], left: OrderedSet, right: OrderedSet) -> Any:
        if len(left) == 1 and left == right:
            term = str(next(iter(left))).replace(":", " * ")
            raise ValueError(f"a term crossed with itself is that term. Write I({term} * {term}).")
        self.n_products += len(left) * len(right)
        if self.n_products > MAX_PRODUCTS or len(terms := to_terms(left, right)) > MAX_COLUMNS:
            raise ValueError(f"it expands past the limit of {MAX_COLUMNS:,} columns.")
        return terms

    def _power(self, base: OrderedSet, exponent: OrderedSet) -> OrderedSet:
        """Interactions up to an order. formulaic's own forms all n**order products to find them."""
        order = " + ".join(map(str, exponent))
        if len(base) == 1:
            term = str(next(iter(base)))
            term = f"({term.replace(':', ' * ')})" if ":" in term else term
            raise ValueError(
                "outside I(), a power crosses the terms of a sum, and does nothing to one term. "
                f"Write I({term}**{order or 'power'})."
            )
        if not order.isdigit() or int(order) < 1:
            raise ValueError("a power of a sum of terms must be a whole number above 0.")
        terms = base
        for _ in range(min(int(order), len(base)) - 1):
            terms = self._product(self.cross, terms, base)
        return terms
