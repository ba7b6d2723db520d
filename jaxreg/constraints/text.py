"""Parses a chain of linear relations, such as "a >= 2 * b >= 0". Nothing is evaluated."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxreg.constraints.terms import Terms
from jaxreg.errors import ConstraintError

MAX_LENGTH = 100_000
MAX_DEPTH = 50
MAX_RELATIONS = 2_000
RELATIONS = {">=": ">=", "≥": ">=", "<=": "<=", "≤": "<=", "==": "==", "=": "=="}
NAME = r"[^\W\d][\w.]*(?:\([^()]*\))?(?:\[[^\]]*\])?"
TOKEN = re.compile(
    r"(?P<quoted>`[^`]+`)|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{NAME}(?::{NAME})*)|(?P<symbol>[<>=]=|\S)"
)
NAME_GOES_ON = re.compile(r"[\w.]")
CONSTANT = -1
Linear: TypeAlias = dict[int, float]
"""An expression: the weight of each term that it names, by position, and of the CONSTANT 1."""


class Relation(NamedTuple):
    """`weights @ coef[terms] <= bound`, or `==` for an equality. No weight is zero."""

    label: str
    terms: tuple[int, ...]
    weights: tuple[float, ...]
    bound: float
    equality: bool = False

    @classmethod
    def of(cls, label: str, gap: Mapping[int, float], equality: bool = False) -> "Relation":
        """`gap <= 0`, or `gap == 0`."""
        terms = tuple(sorted(term for term in gap if term != CONSTANT and gap[term]))
        weights = tuple(float(gap[term]) for term in terms)
        return cls(label, terms, weights, 0.0 - float(gap.get(CONSTANT, 0)), equality)


class Statement(NamedTuple):
    """One chain of relations, and the builder that it came from, if any."""

    text: str
    relations: list[Relation]
    origin: str = ""


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def parse(text: str, terms: Terms) -> Statement:
    """The relations between each pair of neighbours in a chain."""
    if len(text) > MAX_LENGTH:
        raise ConstraintError(f"A constraint is longer than {MAX_LENGTH:,} characters.")
    with np.errstate(all="ignore"):
        return _Parser(text, terms).chain()


def check_size(n_relations: int) -> None:
    if n_relations > MAX_RELATIONS:
        raise ConstraintError(f"The constraints make over {MAX_RELATIONS:,} relations.")


def _add(total: Linear, other: Linear, sign: int) -> Linear:
    """`total`, changed in place."""
    for term, weight in other.items():
        total[term] = total.get(term, 0.0) + sign * weight
    return total


def _is_number(value: Linear) -> bool:
    return not any(weight for term, weight in value.items() if term != CONSTANT)


class _Parser:
    """Recursive descent."""

    def __init__(self, text: str, terms: Terms) -> None:
        self.text, self.terms = text, terms
        self.where = f"Constraint {text[:200]!r}"
        self.tokens = [*self.tokenize(), Token("end", "", len(text), len(text))]
        self.position = 0

    def tokenize(self) -> Iterator[Token]:
        end = 0
        while found := TOKEN.search(self.text, end):
            start, kind = found.start(), str(found.lastgroup)
            word = (kind == "name" and self.odd_term(start)) or found[0]
            end = start + len(word)
            yield Token(kind, "-" if word == "−" else word, start, end)

    def odd_term(self, start: int) -> str | None:
        """A term with odd characters needs no backticks if it is written exactly as it is named."""
        for length in self.terms.lengths:
            word = self.text[start : start + length]
            is_odd_term = word in self.terms and word[:1].isalpha() and not word.isidentifier()
            if is_odd_term and not NAME_GOES_ON.match(self.text, start + length):
                return word
        return None

    def fail(self, problem: str) -> ConstraintError:
        return ConstraintError(f"{self.where}: {problem}.")

    def take(self, *symbols: str) -> str | None:
        token = self.tokens[self.position]
        if token.kind != "symbol" or token.text not in symbols:
            return None
        self.position += 1
        return token.text

    def unexpected(self, wanted: str) -> ConstraintError:
        token = self.tokens[self.position]
        if token.text in ("<", ">"):
            return self.fail(f"write {token.text}=, since an estimate may lie on its bound")
        found = "the end" if token.kind == "end" else repr(token.text)
        return self.fail(f"expected {wanted} at character {token.start + 1}, but found {found}")

    def chain(self) -> Statement:
        sides, signs = [self.side()], []
        while sign := self.take(*RELATIONS):
            signs.append(RELATIONS[sign])
            sides.append(self.side())
        if not signs or self.tokens[self.position].kind != "end":
            raise self.unexpected(">=, <= or ==")
        relations = []
        for sign, ((left, a), (right, b)) in zip(signs, itertools.pairwise(sides)):
            gap = _add(dict(b), a, -1) if sign == ">=" else _add(dict(a), b, -1)
            if not all(map(math.isfinite, gap.values())):
                raise self.fail("its numbers must be finite")
            relations.append(Relation.of(f"{left} {sign} {right}", gap, sign == "=="))
        text = " ".join([sides[0][0], *(f"{s} {side[0]}" for s, side in zip(signs, sides[1:]))])
        return Statement(text, relations)

    def side(self) -> tuple[str, Linear]:
        start = self.tokens[self.position].start
        value = self.sum(0)
        return self.text[start : self.tokens[self.position - 1].end].replace("`", ""), value

    def sum(self, depth: int) -> Linear:
        value = self.product(depth)
        while sign := self.take("+", "-"):
            _add(value, self.product(depth), 1 if sign == "+" else -1)
        return value

    def product(self, depth: int) -> Linear:
        value = self.atom(depth)
        while operator := self.take("*", "/"):
            other = self.atom(depth)
            if operator == "*" and not _is_number(other):
                value, other = other, value
            if not _is_number(other):
                raise self.fail("it must be linear, so terms cannot multiply or divide each other")
            # NumPy's numbers divide by zero to infinity, which `chain` then refuses.
            number = np.float64(other.get(CONSTANT, 0))
            value = {
                term: float(weight * number if operator == "*" else weight / number)
                for term, weight in value.items()
            }
        return value

    def atom(self, depth: int) -> Linear:
        if depth > MAX_DEPTH:
            raise self.fail(f"it is nested more than {MAX_DEPTH} deep")
        if sign := self.take("+", "-"):
            return _add({}, self.atom(depth + 1), 1 if sign == "+" else -1)
        if self.take("("):
            value = self.sum(depth + 1)
            if not self.take(")"):
                raise self.unexpected("')'")
            return value
        token = self.tokens[self.position]
        if token.kind == "number":
            value = {CONSTANT: float(token.text)}
        elif token.kind in ("name", "quoted"):
            name = token.text[1:-1] if token.kind == "quoted" else token.text
            value = {self.terms.position(name, self.where): 1.0}
        else:
            raise self.unexpected("a term or a number")
        self.position += 1
        return value
