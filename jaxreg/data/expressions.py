"""Reads the Python expressions in a formula: which names they use, and whether they are safe."""

import ast
import math
import re
from collections.abc import Iterator
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize

from jaxreg.errors import DataError, listing

NUMPY_FUNCTIONS = (
    *("abs", "clip", "cos", "exp", "floor", "log", "log10", "log1p", "log2", "maximum"),
    *("minimum", "sign", "sin", "sqrt", "tanh", "where"),
)
SPLINES = ("bs", "cc", "cr", "cs", "poly")
TRANSFORMS = ("C", "I", "Q", "Treatment", "center", "scale", *SPLINES, *NUMPY_FUNCTIONS)
CONTRASTS = ("treatment", "sum", "helmert", "poly", "diff", "SAS")
ATTRIBUTES = {"np": (*NUMPY_FUNCTIONS, "pi"), "contr": CONTRASTS}
PLAIN_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.keyword),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.BitAnd, ast.BitOr, ast.UnaryOp, ast.USub, ast.UAdd, ast.Invert, ast.Compare),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
MAX_SETTING = 100
"""The largest degree or number of spline columns in a config or a saved model."""
STRING_OR_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")


def parse(expression: str) -> ast.Expression:
    """The syntax tree of an expression, with each `name in backticks` turned into Q("name")."""
    plain = STRING_OR_QUOTED.sub(lambda found: found[1] or f"Q({found[2]!r})", expression)
    try:
        tree = ast.parse(plain.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError):
        raise DataError(f"The formula term {expression!r} is not a valid expression.") from None
    if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
        raise DataError(f"In the formula term {expression!r}, write ** for a power, not ^.")
    return tree


def names_in(expression: str) -> Iterator[tuple[str, bool]]:
    """Each name in an expression, and whether it is used as a function or a module."""
    nodes = list(ast.walk(parse(expression)))
    callees = {id(n.func) for n in nodes if isinstance(n, ast.Call)}
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                yield name, False
            case ast.Name(id=name):
                yield name, id(node) in callees


def factor_column(expression: str) -> str | None:
    """The column that an expression such as `C(column, ...)` makes a factor of."""
    match parse(expression).body:
        case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=name), *_]):
            return name
        case ast.Call(func=ast.Name(id="C"), args=[ast.Call(func=ast.Name(id="Q")) as quoted, *_]):
            return next(names_in(ast.unparse(quoted)))[0]
    return None


def is_safe(expression: str) -> bool:
    """Whether an expression can do no more than arithmetic and the listed transforms."""
    return "\\" not in expression and all(map(_is_safe, ast.walk(parse(expression))))


def check_safe(expression: str) -> None:
    if not is_safe(expression):
        raise DataError(
            f"The formula term {expression!r} is not allowed in a config or a saved model. Use "
            f"columns, arithmetic, comparisons and these transforms: {listing(TRANSFORMS, 99)}; "
            f"a degree or df may be at most {MAX_SETTING}."
        )


def check_formula(formula: str) -> None:
    """Check each expression of a formula before formulaic's parser, which may evaluate them."""
    try:
        tokens = list(tokenize(formula))
    except FormulaicError as error:
        raise DataError(f"The formula cannot be read: {str(error).splitlines()[0]}") from None
    for token in tokens:
        if token.kind is token.Kind.PYTHON:
            check_safe(token.token)


def _is_safe(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return name in ATTRIBUTES.get(module, ())
        case ast.Call(func=ast.Name(id=name)) if name in SPLINES:
            sizes = node.args[1:] + [k.value for k in node.keywords if k.arg in ("df", "degree")]
            return all(_is_small(size) for size in sizes)
        case ast.Call(func=ast.Name(id=name)):
            return name in TRANSFORMS
        case ast.Call(func=function):
            return isinstance(function, ast.Attribute)
        case ast.keyword(arg=name):
            return name is not None and name != "out" and not name.startswith("_")
        case ast.Name(id=name):
            return not name.startswith("__")
        case ast.Constant(value=str(text)):
            # formulaic pastes a call's text into further code, where a quote would end a string.
            return not set(text) & set("'\"`")
        case ast.Constant(value=bytes()):
            return False
        case ast.BinOp(left=left, op=operator, right=right):
            # Arithmetic on text, lists or huge powers of whole numbers can fill the memory.
            literal = [n for n in (left, right) if not _uses_column(n)]
            huge = isinstance(operator, ast.Pow) and len(literal) == 2
            lists = any(isinstance(n, ast.List | ast.Tuple) for n in (left, right))
            texts = any(isinstance(getattr(n, "value", 0), str | bytes) for n in literal)
            return not (lists or texts or (huge and not all(map(_is_small, literal))))
    return isinstance(node, PLAIN_SYNTAX)


def _is_small(node: ast.AST) -> bool:
    value = getattr(node, "value", None)
    return isinstance(value, int | float) and value <= MAX_SETTING


def _uses_column(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Name) for inner in ast.walk(node))


def check_expansion(formula: str, n_available: int, limit: int) -> None:
    """Refuse a formula whose products and powers would take long even to expand into terms."""

    def count(node: Any) -> float:
        """An upper bound on the work of expanding a node of formulaic's syntax tree."""
        if not hasattr(node, "operator"):
            return 1
        symbol, total = node.operator.symbol, 0.0
        while symbol in ("+", "-") and len(node.args) == 2:  # A long sum is a deep tree.
            total, node = total + count(node.args[1]), node.args[0]
            symbol = node.operator.symbol if hasattr(node, "operator") else None
        if total:
            return total + count(node)
        sizes = [count(argument) for argument in node.args]
        if symbol in ("**", "^"):
            power = getattr(node.args[1], "token", "")
            return sizes[0] ** min(int(power), 64) if power.isdigit() else sizes[0]
        if symbol in ("*", ":", "/", "in"):
            return math.prod(sizes) + (sum(sizes) if symbol != ":" else 0)
        return n_available if symbol == "." else sum(sizes)

    if (
        re.search(r"[*^:/]", formula)
        and count(DefaultFormulaParser().get_ast(formula)) > 10 * limit
    ):
        raise DataError(f"The formula expands past the limit of {limit:,} columns.")
