"""Parses a chain of linear relations, such as "a >= 2 * b >= 0". Nothing is evaluated."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.errors import ConstraintError, suggestion

MAX_LENGTH = 100_000
MAX_DEPTH = 50
RELATIONS = {">=": ">=", "≥": ">=", "<=": "<=", "≤": "<=", "==": "==", "=": "=="}
TOKEN = re.compile(
    r"(?P<quoted>`[^`]+`)|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d][\w.]*(?:\([^()]*\))?(?:\[[^\]]*\])?)|(?P<symbol>[<>=]=|\S)"
)


class Relation(NamedTuple):
    """`row @ coef <= bound`, or `==` for an equality."""

    label: str
    row: np.ndarray
    bound: float
    equality: bool = False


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


def parse(text: str, terms: Sequence[str]) -> Statement:
    """The relations between each pair of neighbours in a chain."""
    if len(text) > MAX_LENGTH:
        raise ConstraintError(f"A constraint is longer than {MAX_LENGTH:,} characters.")
    with np.errstate(all="ignore"):
        return _Parser(text, terms).chain()


def term_index(name: str, terms: Sequence[str], where: str) -> int:
    if name not in terms:
        raise ConstraintError(f"{where}: the model has no term {name!r}. {suggestion(name, terms)}")
    return terms.index(name)


class _Parser:
    """Recursive descent. An expression is a vector of term weights followed by a constant."""

    def __init__(self, text: str, terms: Sequence[str]) -> None:
        self.text, self.terms = text, terms
        self.where = f"Constraint {text[:200]!r}"
        self.tokens = [*self.tokenize(), Token("end", "", len(text), len(text))]
        self.position = 0

    def tokenize(self) -> list[Token]:
        # A term with odd characters needs no backticks if it is written exactly as it is named.
        odd = [t for t in self.terms if t in self.text and t[:1].isalpha() and not t.isidentifier()]
        known = "".join(rf"{re.escape(t)}(?![\w.])|" for t in sorted(odd, key=len, reverse=True))
        pattern = re.compile(f"(?P<term>{known}(?!))|{TOKEN.pattern}")
        return [
            Token(str(found.lastgroup), "-" if found[0] == "−" else found[0], *found.span())
            for found in pattern.finditer(self.text)
        ]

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
            gap = b - a if sign == ">=" else a - b
            if not np.isfinite(gap).all():
                raise self.fail("its numbers must be finite")
            relations.append(Relation(f"{left} {sign} {right}", gap[:-1], -gap[-1], sign == "=="))
        text = " ".join([sides[0][0], *(f"{s} {side[0]}" for s, side in zip(signs, sides[1:]))])
        return Statement(text, relations)

    def side(self) -> tuple[str, np.ndarray]:
        start = self.tokens[self.position].start
        value = self.sum(0)
        return self.text[start : self.tokens[self.position - 1].end].replace("`", ""), value

    def sum(self, depth: int) -> np.ndarray:
        value = self.product(depth)
        while sign := self.take("+", "-"):
            value = value + self.product(depth) * (1 if sign == "+" else -1)
        return value

    def product(self, depth: int) -> np.ndarray:
        value = self.atom(depth)
        while operator := self.take("*", "/"):
            other = self.atom(depth)
            if not other[:-1].any():
                value = value * other[-1] if operator == "*" else value / other[-1]
            elif operator == "*" and not value[:-1].any():
                value = other * value[-1]
            else:
                raise self.fail("it must be linear, so terms cannot multiply or divide each other")
        return value

    def atom(self, depth: int) -> np.ndarray:
        if depth > MAX_DEPTH:
            raise self.fail(f"it is nested more than {MAX_DEPTH} deep")
        if sign := self.take("+", "-"):
            return self.atom(depth + 1) * (1 if sign == "+" else -1)
        if self.take("("):
            value = self.sum(depth + 1)
            if not self.take(")"):
                raise self.unexpected("')'")
            return value
        token = self.tokens[self.position]
        value = np.zeros(len(self.terms) + 1)
        if token.kind == "number":
            value[-1] = float(token.text)
        elif token.kind in ("term", "name", "quoted"):
            name = token.text[1:-1] if token.kind == "quoted" else token.text
            value[term_index(name, self.terms, self.where)] = 1
        else:
            raise self.unexpected("a term or a number")
        self.position += 1
        return value
