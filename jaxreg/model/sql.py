"""`to_sql`: a model's prediction as one SQL expression over the raw columns."""

import itertools
from collections import Counter
from collections.abc import Callable

import numpy as np

from jaxreg.data.predictors import members_of
from jaxreg.data.sql.syntax import NULL, case, identifier, literal, number, total
from jaxreg.data.sql.terms import parts_of
from jaxreg.data.sql.values import Value, logarithm
from jaxreg.errors import OptionError, check_choice, listing
from jaxreg.losses.links import LINKS
from jaxreg.model.predictor import Predictor

MEANS = {
    "identity": "{}",
    "log": "EXP({})",
    "logit": "(1e0 / (1e0 + EXP(-1e0 * {})))",
    "inverse": "(1e0 / NULLIF({}, 0))",
}
"""The inverse of each link that SQL has the functions for."""
NEW_LINE = "\n  "
EXACT = 2**53
"""Beyond this, a whole number may differ from its double."""


def expression(predictor: Predictor, kind: str, of: str | None, table: str | None) -> str:
    """`of` names one of several linear predictors, or is None for the main one."""
    check_choice("kind", kind, ("mean", "linear", "rate"))
    if of is not None:
        check_choice("predictor", of, predictor.names)
        if kind != "linear":
            raise OptionError('predictor= goes with the kind "linear".')
    elif kind == "linear" and predictor.loss.classes == "unordered":
        raise OptionError(f"Choose a class with predictor=, from: {listing(predictor.names)}.")
    mean, prefix = _mean(predictor, kind), "" if table is None else f"{identifier(table)}."
    used: set[str] = set()

    def column(name: str) -> str:
        used.add(name)
        return prefix + identifier(name)

    chosen = 0 if of is None else predictor.names.index(of)
    parts = _linear(predictor, predictor.coef, predictor.effects, chosen, column)
    parts += [] if chosen else _offsets(predictor, kind, column)
    sql = mean.format(total(parts, NEW_LINE))
    if predictor.null is not None:
        sql = case([(f"ABS({_off_the_data(predictor, predictor.null, column)}) <= 1\n", sql)])
    spellings = Counter(name.lower() for name in used)
    if alike := sorted(name for name in used if spellings[name.lower()] > 1):
        raise OptionError(f"SQL cannot tell the columns {listing(alike)} apart. Rename one.")
    faults = (_unreadable(name, prefix, sql) for name in sorted(used))
    return case([(f"{fault}\n", NULL) for fault in faults if fault], sql)


def _unreadable(name: str, prefix: str, sql: str) -> str | None:
    """The condition under which `sql` would take a column's value for what it is not.

    SQLite casts any text to a number, and reads the bare name of a column that is absent as text.
    """
    value = Value(prefix + identifier(name), "column")
    if value.double in sql:
        # Text equals its cast only if it is all a number.
        return f"{value.sql} <> {value.double} AND ABS({value.double}) < {number(EXACT)}"
    suspects = map(literal, [""] if prefix else ["", name])
    unknown = [x for x in suspects if f" {x} THEN" not in sql and f" {x})" not in sql]
    return f"CAST({value.sql} AS VARCHAR) IN ({', '.join(unknown)})" if unknown else None


def _mean(predictor: Predictor, kind: str) -> str:
    loss = predictor.loss
    if kind == "linear" or predictor.mean is None:
        return "{}"
    if loss.classes:
        why = "it has a probability for each class"
    elif loss.link is None:
        why = "it declares no link"
    elif loss.has_several and loss.mean is not LINKS[loss.link].mean:
        why = "it is not the inverse of the link"
    elif loss.link not in MEANS:
        why = "SQL has no normal distribution"
    else:
        return MEANS[loss.link]
    raise OptionError(
        f"The mean of the loss {loss.name!r} cannot be written in SQL, since {why}. Ask for the "
        f'kind "linear"{", for each predictor=" * loss.has_several}, and convert that.'
    )


def _linear(
    predictor: Predictor,
    coef: np.ndarray,
    effects: tuple[np.ndarray, ...],
    chosen: int,
    column: Callable[[str], str],
) -> list[str]:
    """The parts of one linear predictor. `coef` has the terms of them all."""
    members = members_of(predictor.encoder)
    own = np.split(coef, np.cumsum([len(member.terms) for member in members]))[chosen]
    encoder, first = members[chosen].encoder, int(members[chosen].constant is not None)
    return [*map(number, own[:first]), *parts_of(encoder, own[first:], effects, column)]


def _offsets(predictor: Predictor, kind: str, column: Callable[[str], str]) -> list[str]:
    parts = []
    for role in ("offset",) if kind == "rate" else ("offset", "exposure"):
        if (name := getattr(predictor.columns, role)) is True:
            raise OptionError(f"SQL needs the {role} as a column, but the fit took an array.")
        if name is not None:
            value = Value(column(name), "column")
            parts.append((value if role == "offset" else logarithm("log", value)).double)
    return parts


def _off_the_data(predictor: Predictor, null: np.ndarray, column: Callable[[str], str]) -> str:
    """The product with the null vector, which is within 1 of zero if the fit determines a row."""
    first = int(bool(predictor.effects))
    sizes = [first, len(predictor.coef), *(len(effects) - 1 for effects in predictor.effects)]
    constant, coef, *levels, _ = np.split(null, np.cumsum(sizes))
    effects = tuple(np.r_[0, part] for part in levels)
    each = (_linear(predictor, coef, effects, j, column) for j in range(len(predictor.names)))
    return total(list(itertools.chain(map(number, constant), *each)), NEW_LINE)
