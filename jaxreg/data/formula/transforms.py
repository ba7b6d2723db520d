"""The functions that every formula may call.

To add one that learns from the rows of the fit, write `f(x, *settings, _state)`, mark it with
`@stateful_transform`, and list it in LEARNERS. It fills `_state` if that is empty, and otherwise
only reads it. It gives numbers, a dict of numeric columns, or a categorical. If it counts rows, it
also takes `_counts` and is listed in LEARNERS_OF_COUNTS.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform

from jaxreg.data import limits
from jaxreg.data.formula.bands import cut
from jaxreg.data.formula.cleaning import impute, is_missing, lump, winsor
from jaxreg.data.formula.lags import lag
from jaxreg.data.formula.smooth import s, strength

MAX_DEGREE = 100
"""The work of a polynomial or a spline grows with the square of its degree."""
NUMPY_FUNCTIONS = (
    *("abs", "clip", "cos", "exp", "floor", "log", "log10", "log1p", "log2", "maximum"),
    *("minimum", "sign", "sin", "sqrt", "tanh", "where"),
)
SPLINES = ("bs", "cc", "cr", "cs", "poly")
CONTRASTS = ("Treatment", "Diff", "Helmert", "Poly", "Sum")
KNOTTED = ("bs", "cc", "cr", "cs", "s")
"""The functions whose columns are polynomials between the `knots` of their state."""
MODULES = {"np": np, "contr": TRANSFORMS["contr"]}


class AsFactor(NamedTuple):
    """What `C(...)` gives: values that are levels whatever their type, and how to code them."""

    data: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None
    spans_intercept: bool = True


def identity(data: Any) -> Any:
    return data


def hashed(data: Any, levels: int, contrasts: Any = None, **settings: Any) -> AsFactor:
    buckets = np.asarray(TRANSFORMS["hashed"](data, levels))
    return AsFactor(buckets, contrasts, range(levels), settings.get("spans_intercept", False))


def exp10(x: Any) -> Any:
    """formulaic's function of this name gives x**10."""
    return 10.0**x


def _check_basis(name: str, x: Any, state: dict, df: Any, knots: Any, degree: int) -> None:
    """Refuse a basis that would fill the memory."""
    if np.ndim(x) != 1:
        raise ValueError(f"{name} takes one column")
    if degree > MAX_DEGREE:
        raise ValueError(f"a degree may be at most {MAX_DEGREE}")
    width = max(df or 0, degree, np.size(state.get("knots", knots)))
    limits.check_terms({name: limits.TermSize((), width)}, len(x))


@stateful_transform
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str | None = None,
    *,
    _state: dict,
) -> Any:
    """B-splines. As in R, the end pieces go on beyond the fitted range, where new rows may lie.

    They may turn there, so a spline that `monotone` has marked stays level instead.
    """
    _check_basis("bs", x, _state, df, knots, degree)
    has_own_range = lower_bound is None and upper_bound is None
    stays_level = _state.get("monotone") and degree > 1 and has_own_range
    extrapolation = extrapolation or ("clip" if stays_level else "extend")
    learning, knots = not _state, None if knots is None else sorted(knots)
    settings = df, knots, degree, include_intercept, lower_bound, upper_bound, extrapolation
    basis = basis_spline(x, *settings, _state=_state)
    if not learning or degree == 0:
        return basis
    low, high = _state["lower_bound"], _state["upper_bound"]
    if knots and not low <= knots[0] <= knots[-1] <= high:
        raise ValueError(f"its knots must lie within its range, {low:g} to {high:g}")
    # A knot on a boundary makes a piece of no length, and the curve would jump there.
    inner = [knot for knot in _state["knots"] if low < knot < high]
    mended = [low] * (degree + 1) + inner + [high] * (degree + 1)
    if mended == _state["knots"]:
        return basis
    _state["knots"] = mended
    return basis_spline(x, *settings, _state=_state)


def _cubic_spline(
    name: str, x: Any, df: Any, knots: Any, *settings: Any, _state: dict, **more: Any
) -> Any:
    _check_basis(name, x, _state, df, knots, 3)
    return TRANSFORMS[name](x, df, knots, *settings, _state=_state, **more)


@stateful_transform
def cr(x: Any, df: Any = None, knots: Any = None, *settings: Any, _state: dict, **more: Any) -> Any:
    return _cubic_spline("cr", x, df, knots, *settings, _state=_state, **more)


@stateful_transform
def cc(x: Any, df: Any = None, knots: Any = None, *settings: Any, _state: dict, **more: Any) -> Any:
    return _cubic_spline("cc", x, df, knots, *settings, _state=_state, **more)


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, *, _state: dict) -> Any:
    _check_basis("poly", x, _state, None, None, degree)
    return TRANSFORMS["poly"](x, degree, raw, _state=_state)


@stateful_transform
def scale(x: Any, center: Any = True, scale: Any = True, ddof: float = 1, *, _state: dict) -> Any:
    if np.ndim(x) == 1 and max(np.size(center), np.size(scale)) > 1:
        raise ValueError("its center and its scale must each be one number")
    return TRANSFORMS["scale"](x, center, scale, ddof, _state=_state)


@stateful_transform
def shrunk(data: Any, *, alpha: Any = None, _state: dict) -> AsFactor:
    """A column for every level. The penalty ties them to the intercept, so none is a baseline."""
    if not _state:
        _state["alpha"] = strength(alpha)
    return AsFactor(data, spans_intercept=False)


LEARNERS: dict[str, Callable[..., Any]] = {
    "center": TRANSFORMS["center"],
    "scale": scale,
    "bs": bs,
    "cc": cc,
    "cr": cr,
    "cs": cr,
    "poly": poly,
    "cut": cut,
    "impute": impute,
    "is_missing": is_missing,
    "winsor": winsor,
    "lump": lump,
    "s": s,
    "shrunk": shrunk,
}
"""What learns from the fit, and may be in a config or a saved model."""
LEARNERS_OF_GAPS: set[Callable[..., Any]] = {cut, impute, is_missing, winsor, lump}
"""The learners that are given gaps and infinities too. For the others, a gap gives a gap."""
LEARNERS_OF_COUNTS: set[Callable[..., Any]] = {cut, impute, winsor, lump, s}
"""The learners that take each row's frequency as `_counts`, and so learn as from repeated rows."""

LIBRARY: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in (*CONTRASTS, "exp2", "standardize")},
    **{name: getattr(np, name) for name in NUMPY_FUNCTIONS},
    "C": AsFactor,
    "I": identity,
    "exp10": exp10,
    "hashed": hashed,
    "lag": lag,
    **MODULES,
    **LEARNERS,
}
