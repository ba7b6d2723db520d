"""Parses an expression of a formula, once, and binds its names to columns and functions."""

import ast
import keyword
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from jaxreg.data.formula.transforms import CONTRASTS, LIBRARY, MODULES
from jaxreg.errors import DataError

STRING = "|".join(rf"{quote}(?:\\.|[^\\])*?{quote}" for quote in ('"""', "'''", '"', "'"))
QUOTED = r"`[^`]*`"
LETTER = r"(?:\w|[^\x00-\x7f\s])"
"""Any character outside ASCII counts, since \\w leaves out accents and vowel signs."""
TOKEN = re.compile(rf"{STRING}|{QUOTED}|{LETTER}+|\s|#", re.DOTALL)
LITERAL = re.compile(r"True|False|None|\d+([eE]\d*)?")


class Binding(NamedTuple):
    """What a name stands for. "function" and "value" come from the caller's scope."""

    kind: Literal["column", "library", "function", "value"]
    name: str


@dataclass(frozen=True)
class Expression:
    """A column, or a computation on columns. Terms are products of these."""

    text: str
    """The name of a bare column, a short name, or else the expression in Python's own layout."""
    bare: bool
    tree: ast.expr = field(compare=False)
    bindings: dict[ast.AST, Binding] = field(compare=False)
    in_full: str | None = None
    """What a short name stands for."""

    def named(self, name: str) -> "Expression":
        in_full = quoted(self.text) if self.bare else self.text
        return replace(self, text=name, bare=False, in_full=in_full)

    def names(self, *kinds: str) -> list[str]:
        return list(dict.fromkeys(b.name for b in self.bindings.values() if b.kind in kinds))

    def bound(self, node: ast.AST, kind: str) -> str | None:
        """The name that a node is bound to, if it is of this kind."""
        binding = self.bindings.get(node)
        return binding.name if binding is not None and binding.kind == kind else None

    @property
    def factor_column(self) -> str | None:
        """The column in `C(column, ...)` or `shrunk(column)`."""
        return self._column_in("C") or self._column_in("shrunk")

    @property
    def renamed_column(self) -> str | None:
        """The one column behind a short name."""
        columns = self.names("column")
        return columns[0] if self.in_full and len(columns) == 1 else None

    @property
    def coded_column(self) -> str | None:
        """The column in `C(column, ...)` or `lump(column, ...)`: its values are codes."""
        return self.factor_column or self._column_in("lump")

    def _column_in(self, function: str) -> str | None:
        if isinstance(self.tree, ast.Call) and self.called(self.tree) == function:
            return self.bound(self.tree.args[0], "column")
        return None

    def called(self, node: ast.AST) -> str | None:
        """The library's function that a node calls, with at least one argument."""
        is_call = isinstance(node, ast.Call) and node.args
        return self.bound(node.func, "library") if is_call else None  # type: ignore[attr-defined]

    @property
    def core(self) -> ast.expr:
        """The tree without any `C(...)` or `I(...)` around it."""
        node: Any = self.tree
        while self.called(node) in ("C", "I"):
            node = node.args[0]
        return node

    @property
    def function(self) -> str | None:
        """The library's function that gives the value, such as "cut" for `C(cut(log(x), 5))`."""
        return self.called(self.core)


def bare_column(name: str) -> Expression:
    tree = ast.Name(name, ast.Load())
    return Expression(name, True, tree, {tree: Binding("column", name)})


def parse_expression(text: str, columns: Collection[str]) -> Expression:
    """Parse Python in which a name may be in backticks. `columns` are those of the data."""
    try:
        try:
            tree, names = _parse(text, columns)
        except SyntaxError:  # A column is named like a keyword that the expression needs.
            tree, names = _parse(text, ())
        canonical = ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise DataError(f"The formula term {text!r} is not a valid expression.") from None
    if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
        raise DataError(f"In the formula term {text!r}, write ** for a power, not ^.")
    bindings = dict(_bind(tree, names, columns))
    if bindings.get(tree) == ("column", canonical):
        return bare_column(canonical)
    return Expression(canonical, False, tree, bindings)


def _parse(text: str, columns: Collection[str]) -> tuple[ast.expr, dict[ast.AST, str]]:
    """The syntax tree, and the exact name of each of its Name nodes.

    Python would refuse some names and respell others (µ as μ), so it is shown stand-ins for them.
    """
    prefix = "name_"
    while prefix in text:
        prefix *= 2
    hidden: dict[str, str] = {}

    def hide(found: re.Match[str]) -> str:
        word = found[0]
        if word == "#":
            raise SyntaxError("a comment")
        if word.isspace():
            return " "
        if word[0] in "'\"" or LITERAL.fullmatch(word):
            return word
        if word[0] != "`" and word.isascii() and word not in columns:
            return word
        hidden[stand_in := f"{prefix}{len(hidden)}"] = word.strip("`")
        return f" {stand_in} "

    tree, names = ast.parse(TOKEN.sub(hide, text).strip(), mode="eval").body, {}
    for node in ast.walk(tree):
        for slot in ("id", "attr", "arg"):
            if (seen := getattr(node, slot, None)) is not None:
                name = hidden.get(seen, seen)
                setattr(node, slot, quoted(name))
                if slot == "id":
                    names[node] = name
    return tree, names


def quoted(name: str) -> str:
    """A name as it is written in an expression."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def _bind(
    tree: ast.expr, names: dict[ast.AST, str], columns: Collection[str]
) -> Iterator[tuple[ast.AST, Binding]]:
    """A name is a function where one is called for, and elsewhere a column if there is one."""
    local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    local |= {name for node, name in names.items() if isinstance(node.ctx, ast.Store)}  # type: ignore[attr-defined]
    functions: set[ast.AST] = set()
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))], keywords=[]):
                yield node, Binding("column", name)
                continue
            case ast.Call():
                functions.add(node.func)
                functions.update(x for x in _contrasts_of(node) if names.get(x) in CONTRASTS)
            case ast.Attribute(value=ast.Name(id=module)) if module in MODULES and hasattr(
                MODULES[module], node.attr
            ):
                functions.add(node.value)
            case ast.Attribute() if node not in functions and _dotted(node) in columns:
                yield node, Binding("column", _dotted(node))
                continue
            case ast.Name() if (name := names[node]) not in local:
                if node in functions:
                    yield node, Binding("library" if name in LIBRARY else "function", name)
                else:
                    yield node, Binding("column" if name in columns else "value", name)
        pending.extend(reversed(list(ast.iter_child_nodes(node))))


def _contrasts_of(call: ast.Call) -> list[ast.expr]:
    if getattr(call.func, "id", None) != "C":
        return []
    return call.args[1:2] + [given.value for given in call.keywords if given.arg == "contrasts"]


def _dotted(node: ast.expr) -> str:
    """The name that a chain of attributes spells, such as R's `sale.price`."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "`"
