"""The columns of several linear predictors as one design, whose terms are `predictor~term`."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.data.columns import is_frame
from jaxreg.data.encoders import INTERCEPT, Columns, Encoded, Encoder, Factor, FormulaTerm
from jaxreg.data.matrix import ModelMatrix, joined

CONSTANT = Columns((), intercept=True)
"""The encoder of `~ 1`."""


class Member(NamedTuple):
    """One linear predictor."""

    name: str
    encoder: Encoder
    prefix: str
    """Of its terms."""
    constant: str | None
    """The term that is its intercept. The main predictor of ordered classes has none."""

    @classmethod
    def of(cls, name: str, encoder: Encoder, prefix: str) -> "Member":
        return cls(name, encoder, prefix, prefix + INTERCEPT if encoder.intercept else None)

    @property
    def terms(self) -> list[str]:
        own = [self.prefix + name for name in self.encoder.names]
        return own if self.constant is None else [self.constant, *own]


@dataclass(frozen=True)
class Predictors:
    """An `Encoder` whose columns are those of each member in turn, with their intercepts."""

    members: tuple[Member, ...]
    intercept = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(term for member in self.members for term in member.terms)

    @cached_property
    def owners(self) -> np.ndarray:
        """The predictor of each term."""
        return np.repeat(np.arange(len(self.members)), [len(x.terms) for x in self.members])

    def placed(self) -> Iterator[tuple[Member, int]]:
        """Each member, with the position of its first term other than the intercept."""
        ends = itertools.accumulate(len(member.terms) for member in self.members)
        return ((x, end - len(x.encoder.names)) for x, end in zip(self.members, ends))

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for x in self.members for name in x.encoder.variables))

    @property
    def text(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for x in self.members for name in x.encoder.text))

    @property
    def absorbed_levels(self) -> dict[str, pd.Index]:
        return self.members[0].encoder.absorbed_levels

    @property
    def formula_terms(self) -> tuple[FormulaTerm, ...]:
        return tuple(
            FormulaTerm(
                member.prefix + term.name,
                slice(first + term.columns.start, first + term.columns.stop),
                frozenset(member.prefix + variable for variable in term.variables),
                term.prior,
            )
            for member, first in self.placed()
            for term in member.encoder.formula_terms
        )

    @property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(
            factor._replace(
                name=member.prefix + factor.name,
                terms=[term and member.prefix + term for term in factor.terms],
            )
            for member in self.members
            for factor in member.encoder.factors
        )

    def encode(self, data: Any) -> Encoded:
        main = self.members[0].encoder
        X, missing = main.encode(data)
        matrices = {id(main): X}
        for encoder in (member.encoder for member in self.members):
            if not encoder.names:
                matrices.setdefault(id(encoder), no_columns(len(X)))
            elif id(encoder) not in matrices:
                table = data if is_frame(data) else pd.DataFrame(X.dense(), columns=main.names)
                matrices[id(encoder)], gaps = encoder.encode(table)
                missing = missing | gaps
        pairs = [(matrices[id(x.encoder)], x.constant is not None) for x in self.members]
        return Encoded(joined(pairs), missing)


def no_columns(n_rows: int) -> ModelMatrix:
    return ModelMatrix.of(np.zeros((n_rows, 0)))


def members_of(encoder: Encoder) -> Sequence[Member]:
    """The linear predictors of any model."""
    return encoder.members if isinstance(encoder, Predictors) else [Member.of("eta", encoder, "")]


def formulas_of(encoder: Encoder) -> list[Any]:
    """The `Formula` of each linear predictor that has more than plain columns."""
    return [x.encoder for x in members_of(encoder) if not isinstance(x.encoder, Columns)]


def tested_terms(encoder: Encoder) -> list[FormulaTerm]:
    """The terms of the formulas. One that several classes have is taken over them all."""
    members, terms = members_of(encoder), list(encoder.formula_terms)
    n_sharing, own = sum(x.encoder is members[0].encoder for x in members), members[0].encoder
    if n_sharing == 1 or not own.formula_terms:
        return terms
    step, places = len(own.formula_terms), np.arange(len(encoder.names))
    shared = [
        term._replace(columns=np.r_[*(places[x.columns] for x in terms[j::step][:n_sharing])])
        for j, term in enumerate(own.formula_terms)
    ]
    return shared + terms[step * n_sharing :]


def map_encoders(encoder: Encoder, change: Callable[[Encoder], Encoder]) -> Encoder:
    """With each linear predictor's own encoder changed. Those that shared one still do."""
    if not isinstance(encoder, Predictors):
        return change(encoder)
    distinct = {id(member.encoder): member.encoder for member in encoder.members}
    changed = {key: change(own) for key, own in distinct.items()}
    return Predictors(tuple(x._replace(encoder=changed[id(x.encoder)]) for x in encoder.members))


def predictors_of(
    main: Encoder, kind: str | None, classes: Sequence[Any], further: dict[str, Encoder]
) -> Predictors:
    """`kind` is "unordered" or "ordered" for a response of classes."""
    if kind == "unordered":
        members = [Member.of(str(label), main, f"{label}~") for label in classes[1:]]
    elif kind == "ordered":
        cuts = [f"cut~{lower}|{upper}" for lower, upper in itertools.pairwise(classes)]
        members = [Member("eta", main, "", None), *(Member(x, CONSTANT, "", x) for x in cuts)]
    else:
        members = [Member.of("eta", main, "")]
    return Predictors((*members, *(Member.of(x, own, f"{x}~") for x, own in further.items())))
