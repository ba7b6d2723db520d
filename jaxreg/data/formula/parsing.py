"""Splits a formula into its sides, and expands each into terms by formulaic's grammar.

formulaic sees only the operators. Each column or expression is replaced by a stand-in, so that its
text is read by one parser, which is that of `expression.py`.
"""

import ast
import functools
import math
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from jaxreg.data.formula.expression import (
    LETTER,
    QUOTED,
    STRING,
    Expression,
    bare_column,
    parse_expression,
    quoted,
)
from jaxreg.data.formula.operators import Operators
from jaxreg.data.formula.sides import Side, Sides, Term
from jaxreg.errors import DataError

MAX_LENGTH = 100_000
OPERATOR = re.compile(r"(?:%in%|[-+*/:^~|()\[\]\s])+")
WORD = re.compile(rf"(?:{LETTER}|\.)+")
NAME_IN_BACKTICKS = re.compile(QUOTED)
BRACKET = re.compile(rf"{STRING}|{QUOTED}|[()\[\]{{}}]", re.DOTALL)
TRAILER = re.compile(r"(?:\.[\w.]+)?(?=[(\[])|\.[\w.]+")
NUMBER = re.compile(r"[0-9.]+")
SHORT_NAME = re.compile(rf"\s+as\s+({QUOTED}|{WORD.pattern})")
STAND_IN = re.compile(r"\bv(\d+)_\b")


@functools.lru_cache(maxsize=64)
def parse_formula(
    formula: str, columns: tuple[str, ...], reserved: frozenset[str], intercept: bool = True
) -> Sides:
    """The sides of a formula. A dot is each of the `columns` with no other role, nor `reserved`."""
    if len(formula) > MAX_LENGTH:
        raise DataError(f"The formula is longer than the limit of {MAX_LENGTH:,} characters.")
    outline = _Outline(formula, frozenset(columns))
    left, _, right = outline.text.partition("~")
    right, bar, effects = right.partition("|")
    if bar and right.count("(") > right.count(")"):
        raise outline.refusal(
            "for a random intercept such as (1 | firm), write shrunk(firm), and for a random "
            "slope, shrunk(firm):x. Fixed effects go after a bar with no brackets: y ~ x | firm."
        )
    if not (left.strip() and right.strip()) or re.search("[~|]", left + right + effects):
        raise DataError(
            f"The formula {formula!r} must have the form 'response ~ predictors', or "
            "'response ~ predictors | absorbed factors'."
        )
    if re.search(r"[-*/^%]|(?<![\w.])[0-9.]", left):
        written = formula.partition("~")[0].strip()
        raise DataError(
            f"In the response {written!r}, arithmetic must be inside I(), as in I({written}). "
            "A column whose name has such signs goes in backticks."
        )
    response = outline.expand(f"0 + {left}")
    absorbed = _absorbed(outline, effects) if bar else None
    taken = reserved.union(response.columns, absorbed.columns if absorbed else ())
    predictors = outline.expand(right, [name for name in columns if name not in taken], named=True)
    if unused := set(outline.short_names.values()) - {x.text for x in predictors.expressions}:
        raise outline.refusal(f"{min(unused)!r} must name a predictor, before any bar.")
    if absorbed and not predictors.terms:
        factors = " + ".join(
            ":".join(f"C({quoted(x.text) if x.bare else x.text})" for x in term.parts)
            for term in absorbed.terms
        )
        raise DataError(
            f"The formula {formula!r} has no term before the bar. To estimate the effects "
            f"themselves, write {factors} with no bar."
        )
    intercept = intercept and predictors.intercept and not absorbed
    return Sides(response, Side(predictors.terms, intercept, absorbed))


def _absorbed(outline: "_Outline", text: str) -> Side:
    if not text.strip() or re.search(r"[-^]|\*\*|(?<![\w.])[0-9.]", text):
        raise outline.refusal(
            "after the bar, list the factors to absorb, as in `| firm + year`, or `| firm:year` "
            "for their combined levels."
        )
    side = outline.expand(f"0 + {text}")
    for x in side.expressions:
        if isinstance(x.tree, ast.Subscript) and x.bound(x.tree.slice, "column"):
            group, slope = ast.unparse(x.tree.value), ast.unparse(x.tree.slice)
            raise outline.refusal(
                f"slopes cannot be absorbed. Write C({group}):{slope} before the bar, and {group} "
                "after it."
            )
    return side


class _Outline:
    """A formula with a stand-in for each column and each expression."""

    def __init__(self, formula: str, columns: Collection[str]) -> None:
        self.formula, self.columns = formula, columns
        self.numbers: dict[Expression, int] = {}
        self.short_names: dict[Expression, str] = {}
        pieces, position = [], 0
        while position < len(formula):
            piece, position = self._read(position)
            pieces.append(piece)
        self.text = "".join(pieces)

    def refusal(self, reason: str) -> DataError:
        return DataError(f"The formula {self.formula!r} cannot be read: {reason}")

    def _stand_in(self, expression: Expression) -> str:
        return f" v{self.numbers.setdefault(expression, len(self.numbers))}_ "

    def _read(self, start: int) -> tuple[str, int]:
        """The outline of the next piece, and where that ends."""
        formula = self.formula
        if found := OPERATOR.match(formula, start):
            return found[0], found.end()
        if formula[start] == "{":
            end = self._closing(start)
            return self._named(parse_expression(formula[start + 1 : end - 1], self.columns), end)
        found = NAME_IN_BACKTICKS.match(formula, start) or WORD.match(formula, start)
        if found is None:
            raise self.refusal(
                f"{formula[start]!r} is out of place. Put a column's name in backticks if it has "
                "such signs, and a computation inside I()."
            )
        if NUMBER.fullmatch(found[0]):
            return f" {found[0]} ", found.end()
        end = found.end()
        while trailer := TRAILER.match(formula, end):
            end = trailer.end()
            end = self._closing(end) if formula[end : end + 1] in ("(", "[") else end
        if end > found.end():
            return self._named(parse_expression(formula[start:end], self.columns), end)
        word = found[0].strip("`")
        meant = (x for x, name in self.short_names.items() if name == word not in self.columns)
        return self._named(next(meant, bare_column(word)), end)

    def _named(self, expression: Expression, end: int) -> tuple[str, int]:
        """The stand-in of an expression, and where it ends with any `as name` after it."""
        if found := SHORT_NAME.match(self.formula, end):
            name, end = found[1].strip("`"), found.end()
            if not name or NUMBER.fullmatch(found[1]):
                raise self.refusal(f"{found[1]} cannot be a name.")
            if self.short_names.setdefault(expression, name) != name:
                raise self.refusal(f"{expression.text} has two names.")
        return self._stand_in(expression), end

    def _closing(self, start: int) -> int:
        """The position after the bracket that closes the one at `start`."""
        depth = 0
        for found in BRACKET.finditer(self.formula, start):
            depth += (found[0] in "([{") - (found[0] in ")]}")
            if depth == 0:
                return found.end()
        raise self.refusal("a bracket or a quote is not closed.")

    def expand(self, text: str, dot: Collection[str] = (), named: bool = False) -> Side:
        available = [self._stand_in(bare_column(x)).strip() for x in dot] if "." in text else []
        names = self.short_names if named else {}
        expressions = [x.named(names[x]) if x in names else x for x in self.numbers]

        def written(found: re.Match[str]) -> str:
            expression = expressions[int(found[1])]
            return quoted(expression.text) if expression.bare else expression.text

        try:
            parsed: Any = formulaic.Formula.from_spec(
                f"y ~ {text}",
                parser=DefaultFormulaParser(operator_resolver=Operators()),
                context={"__formulaic_variables_available__": available},
            )
            products = [[factor.expr for factor in term.factors] for term in parsed.rhs]
            terms = [_term(product, expressions) for product in products if product != ["1"]]
        except (FormulaicError, AttributeError, TypeError, ValueError, RecursionError) as error:
            reason = STAND_IN.sub(written, str(error).partition("\n")[0])
            if "umeric" in reason:  # formulaic's two messages about numbers among the terms.
                reason = "put arithmetic inside I(), and a column named like a number in backticks."
            raise self.refusal(reason) from None
        side = Side(tuple(terms), intercept=["1"] in products)
        for name, count in Counter(x.text for x in side.expressions).items():
            if count > 1:
                raise self.refusal(
                    f"two terms, or a term and a column, are named {name!r}. Rename one."
                )
        return side


def _term(product: list[str], expressions: list[Expression]) -> Term:
    parts = tuple(expressions[int(found[1])] for found in map(STAND_IN.match, product) if found)
    if not parts:
        raise ValueError("a term has no column.")
    return Term(parts, math.prod(float(text) for text in product if NUMBER.fullmatch(text)))
