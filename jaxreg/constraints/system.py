"""All the constraints of a fit as one matrix, checked for contradictions."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxreg.constraints.builders import Builder
from jaxreg.constraints.text import Statement, parse
from jaxreg.data.encoders import Factor
from jaxreg.errors import ConstraintError, listing

MAX_RELATIONS = 2_000


class Chain(NamedTuple):
    """Relations that are linked by shared terms."""

    text: str
    rows: np.ndarray
    terms: np.ndarray


@dataclass(frozen=True)
class System:
    """`G @ coef <= h` over all the terms, with equality in the rows marked `equality`."""

    G: np.ndarray
    h: np.ndarray
    equality: np.ndarray
    labels: list[str]
    statements: list[Statement]

    @functools.cached_property
    def chains(self) -> list[Chain]:
        involved = self.G != 0
        group = np.arange(self.G.shape[1])
        for row in involved:
            group[np.isin(group, group[row])] = group[row].min()
        of_row = group[involved.argmax(axis=1)]
        chains = []
        for number in dict.fromkeys(of_row):
            rows = np.flatnonzero(of_row == number)
            labels = {self.labels[row] for row in rows}
            texts = [s.text for s in self.statements if any(r.label in labels for r in s.relations)]
            chains.append(
                Chain("; ".join(dict.fromkeys(texts)), rows, np.flatnonzero(group == number))
            )
        return chains

    @functools.cached_property
    def ranges(self) -> np.ndarray:
        """The least and the greatest feasible value of each coefficient, shape (2, terms)."""
        ranges = np.repeat([[-np.inf], [np.inf]], self.G.shape[1], axis=1)
        for chain in self.chains:
            table = np.column_stack([self.G[:, chain.terms], self.h, self.equality])[chain.rows]
            ranges[:, chain.terms] = _ranges(table.tobytes(), len(table))
        return ranges


def resolve(constraints: Any, terms: Sequence[str], factors: Sequence[Factor]) -> System | None:
    """The system of a list of texts and builders, or None if they constrain nothing."""
    if constraints is None:
        return None
    statements = []
    for item in constraints if isinstance(constraints, list | tuple) else [constraints]:
        if not isinstance(item, str | Builder):
            raise ConstraintError(
                "A constraint is text such as 'a >= b >= 0', or comes from jaxreg.decaying, "
                f"jaxreg.monotone or jaxreg.inequalities. {item!r} is neither."
            )
        statements += [parse(item, terms)] if isinstance(item, str) else item.expand(terms, factors)
    relations = []
    for relation in (relation for statement in statements for relation in statement.relations):
        if relation.row.any():
            relations.append(relation)
        elif relation.bound < 0 or (relation.equality and relation.bound != 0):
            raise ConstraintError(f"The constraint {relation.label!r} can never hold.")
    relations = list({relation.label: relation for relation in relations}.values())
    if len(relations) > MAX_RELATIONS:
        raise ConstraintError(f"The constraints make over {MAX_RELATIONS:,} relations.")
    if not relations:
        return None
    labels, G, h, equality = zip(*relations)
    system = System(np.array(G), np.array(h), np.array(equality), list(labels), statements)
    for chain in system.chains:
        _check_feasible(system, list(chain.rows))
    return system


def _check_feasible(system: System, rows: list[int]) -> None:
    """Refuse contradictory relations, naming a set in which each one is part of the conflict."""

    def feasible(rows: list[int]) -> bool:
        G, h, equality = system.G[rows], system.h[rows], system.equality[rows]
        if (h >= 0).all() and not h[equality].any():
            return True
        return _minimize(np.zeros(G.shape[1]), G, h, equality) < np.inf

    if not feasible(rows):
        for row in list(rows):
            if not feasible(others := [other for other in rows if other != row]):
                rows = others
        conflict = listing((repr(system.labels[row]) for row in rows), 20)
        raise ConstraintError(f"These constraints contradict each other: {conflict}.")


@functools.lru_cache(maxsize=256)
def _ranges(table: bytes, n_rows: int) -> np.ndarray:
    """The ranges of one chain. Chains of the same pattern, such as lags, share the answer."""
    G, h, equality = np.split(np.frombuffer(table).reshape(n_rows, -1), [-2, -1], axis=1)
    system = G, h[:, 0], equality[:, 0] > 0
    units = np.eye(G.shape[1])
    return np.array([[s * _minimize(s * unit, *system) + 0.0 for unit in units] for s in (1, -1)])


def _minimize(cost: np.ndarray, G: np.ndarray, h: np.ndarray, equality: np.ndarray) -> float:
    """The least `cost @ coef` under the relations: inf if infeasible, -inf if unbounded."""
    from scipy.optimize import linprog

    # The solver's tolerances are absolute, so bring the rows and the bounds to size 1.
    sizes = np.abs(G).max(axis=1)
    G, h = G / sizes[:, None], h / sizes
    unit = 2.0 ** np.round(np.log2(np.abs(h[h != 0])).mean()) if h.any() else 1.0
    bounds = h / unit
    result = linprog(
        cost, G[~equality], bounds[~equality], G[equality], bounds[equality], bounds=(None, None)
    )
    if result.status == 0:
        return float(result.fun * unit)
    return -np.inf if cost.any() else np.inf
