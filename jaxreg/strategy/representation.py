"""Chooses how the design is held, by what it would cost, and refuses one that is too large."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.core.direct import Moments
from jaxreg.data.matrix import ModelMatrix
from jaxreg.errors import DataError
from jaxreg.linalg.matrices import Matrix, dense, has_entries
from jaxreg.strategy import rank
from jaxreg.strategy.assembly import Layout, assemble, find_elimination
from jaxreg.strategy.compression import compressed
from jaxreg.strategy.conditioning import WorkingDesign, condition, in_row_space
from jaxreg.strategy.sizes import mean_squares

STRUCTURE_PAYS = 20_000_000
"""Below this many rows times columns squared, a dense fit costs less than assembling another."""
COLUMNS_A_FACTOR = 3
"""A factor's share of a joint code costs as much as this many dense columns."""
DENSE_SHARE = 0.2
"""A sparse matrix with more of its cells filled is faster dense."""
MAX_COLUMNS = 20_000
MAX_BORDER = 5_000
"""The Hessian of this many columns takes 200 MB. More are allowed only with as many dense rows."""
MAX_EDGE_CELLS = 200_000_000
"""The levels of the eliminated factor times the other columns. A fit holds a few such matrices."""
MAX_REPAIR_CELLS = 200_000_000
"""An ill-conditioned structured design is made dense, for QR, if it has no more cells than this."""


class Demands(NamedTuple):
    """What the rest of the problem asks of the design. Arrays have an entry for each term."""

    intercept: bool
    penalized: np.ndarray
    """Whether any penalty holds it."""
    ridge: np.ndarray
    """The root of its strength in a stated ridge."""
    lasso: np.ndarray
    """Whether a lasso holds it."""
    one_strength: bool = True
    """If not, the design must serve for any multiple of the ridge."""
    smooths: Sequence[slice] = ()
    """The columns of each, in the matrix."""
    constraints: Matrix | None = None
    """Shape (relations, terms)."""
    allows_levels: bool = True
    """Whether the solver can work with an eliminated factor."""
    keeps_intercept: bool = False
    """Whether the intercept must be the first working coefficient, and not shared among levels."""
    n_absorbed: int = 0
    """So many of the last terms are absorbed effects, which are kept before any other."""
    baselines: Sequence[int] = ()
    """The terms to drop before any other, if they are collinear."""


def working_design(
    matrix: ModelMatrix,
    demands: Demands,
    shares: np.ndarray,
    rounding: np.ndarray,
    target: np.ndarray | None = None,
) -> WorkingDesign:
    """The arguments are those of `condition`."""
    found = _represented(matrix, demands, shares, rounding, target)
    return found._replace(penalized=demands.penalized) if demands.penalized.any() else found


def _represented(
    matrix: ModelMatrix,
    demands: Demands,
    shares: np.ndarray,
    rounding: np.ndarray,
    target: np.ndarray | None,
) -> WorkingDesign:
    n, intercept, scale, penalized = (
        len(matrix),
        demands.intercept,
        demands.ridge,
        demands.penalized,
    )
    p = matrix.width + intercept
    ridge = scale * demands.one_strength if penalized.any() else None
    layout = Layout(intercept, np.ones(p, bool), _in_border(demands), penalized, ridge)
    is_large = n * matrix.width**2 >= STRUCTURE_PAYS
    coded = compressed(matrix, demands.smooths) if is_large and demands.smooths else matrix
    if demands.n_absorbed or _suits_structure(coded):
        _check_structured(coded, layout)
        can_repair = not demands.n_absorbed and n * p <= MAX_REPAIR_CELLS and p <= MAX_BORDER
        working = _structured(coded, layout, demands, shares, rounding, target, can_repair)
        if working is not None:
            return working
    if p > MAX_COLUMNS + intercept:
        raise DataError(f"The model has {p:,} columns, past the limit of {MAX_COLUMNS:,}.")
    if p > 2 * n and scale[intercept:].all() and not demands.lasso.any():
        held = np.zeros((0, p)) if demands.constraints is None else dense(demands.constraints)
        if 2 * len(held) < p:
            return in_row_space(matrix.dense(), intercept, scale[intercept:], held)
    if p > max(n, MAX_BORDER):
        raise DataError(
            f"The model has {p:,} columns and only {n:,} rows. Past {MAX_BORDER:,} columns, that "
            "needs a ridge penalty."
        )
    found = condition(
        matrix.dense(),
        intercept,
        shares,
        rounding,
        ridge,
        target,
        "C",
        penalized,
        demands.baselines,
    )
    if not matrix.coded:
        return found
    # The dummies of a formula's factors are known as such, and need not be guessed.
    return found._replace(centred=found.centred[:, matrix.positions + intercept])


def _suits_structure(matrix: ModelMatrix) -> bool:
    n, n_numeric = matrix.numeric.shape
    if n * matrix.width**2 < STRUCTURE_PAYS:
        return False
    if not isinstance(matrix.numeric, np.ndarray):
        return matrix.numeric.nnz < DENSE_SHARE * n * n_numeric and matrix.width <= max(
            n, MAX_BORDER
        )
    coded = matrix.width - n_numeric
    return coded > COLUMNS_A_FACTOR * len(matrix.coded) and 2 * coded > n_numeric


def _in_border(demands: Demands) -> np.ndarray:
    found = demands.lasso | (not demands.allows_levels)
    found[:1] |= demands.keeps_intercept
    if demands.constraints is not None:
        found |= has_entries(demands.constraints.T)
    return found


def _check_structured(matrix: ModelMatrix, layout: Layout) -> None:
    elimination = find_elimination(matrix, layout)
    n_levels = 0 if elimination is None else len(elimination.terms)
    border = len(layout.kept) - n_levels
    limit = MAX_BORDER if matrix.coded else MAX_COLUMNS + 1
    if border <= limit and border * n_levels <= MAX_EDGE_CELLS:
        return
    others = [part for part in matrix.coded if elimination is None or part is not elimination.part]
    widest = max(others, key=lambda part: part.coding.shape[0], default=None)
    most = min(limit, MAX_EDGE_CELLS // max(n_levels, 1))
    if elimination is not None:
        problem = f"Beside the {n_levels + 1:,} levels of {elimination.part.term!r}, the model has"
    else:
        problem = "The model has"
    problem += f" {border:,} columns, past the limit of {most:,}."
    if widest is not None:
        problem += f" The term {widest.term!r} has {widest.coding.shape[0]:,} levels."
        problem += " Only one factor may be larger than the limit, in treatment coding and"
        problem += " without a lasso or SGD. Group the levels of the others, or leave them out."
    raise DataError(problem)


def _order(demands: Demands, n_terms: int) -> np.ndarray:
    """The terms, from the one that is kept before all others to the one that is dropped first."""
    first, last = int(demands.intercept), n_terms - demands.n_absorbed
    order = np.r_[np.arange(first), np.arange(last, n_terms), np.arange(first, last)]
    return rank.ending_with(order, demands.baselines)


def _structured(
    matrix: ModelMatrix,
    layout: Layout,
    demands: Demands,
    shares: np.ndarray,
    rounding: np.ndarray,
    target: np.ndarray | None,
    can_repair: bool,
) -> WorkingDesign | None:
    """The design without its redundant terms, or None if it needs the repair of a dense one."""
    working, is_penalized = assemble(matrix, layout, shares, rounding), layout.ridge is not None
    # A number is centred only if it stands alone, beside an intercept.
    all_centred = layout.intercept and all(part.values is None for part in matrix.coded)
    keeps_all = is_penalized and layout.penalized[layout.intercept :].all()
    if keeps_all and all_centred:
        return working
    design, basis = working.design, working.coordinates.basis
    weights = 2 * shares  # Those of the squared loss's Hessian. The scale changes no rank.
    gram, is_partial = design.gram(weights), is_penalized and not keeps_all
    null = rank.null_space(rank.pinned(gram, basis[layout.penalized]) if is_partial else gram)
    is_exact = rank.is_exact(null, design, shares)
    if can_repair and not (is_exact and null.is_sound):
        return None
    if not (is_exact or all_centred):
        raise DataError(
            "Some terms are too nearly combinations of others for a model of this size. That "
            "happens when a number varies little about a large mean, as a date written 20240131 "
            "does. Subtract a typical value from it."
        )
    if keeps_all:
        return working
    if null.vectors.size or len(null.empty_levels):
        # An empty level is one term, unless it is the baseline, which involves them all.
        of_levels = basis.tocsc()[:, design.n_border + null.empty_levels]
        alone = np.diff(of_levels.indptr) == 1
        vectors = np.hstack([basis @ null.vectors, dense(of_levels[:, ~alone])])
        vectors[empty := of_levels[:, alone].indices] = 0
        sizes = np.sqrt(np.r_[[1.0] * layout.intercept, mean_squares(matrix, layout.intercept)])
        parts = vectors * np.where(sizes > 0, sizes, 1)[:, None]
        if layout.intercept:  # Its part holds the columns' means, which would dwarf the others.
            parts[0] = np.minimum(np.abs(parts[0]), np.abs(parts[1:]).max(axis=0))
        redundant, entangled = rank.dependent_terms(parts, _order(demands, len(sizes)))
        redundant[empty] = entangled[empty] = True
        layout = layout._replace(kept=~(working.redundant | redundant))
        entangled |= working.entangled
        rest = _structured(matrix, layout, demands, shares, rounding, target, can_repair)
        return rest and rest._replace(entangled=rest.entangled | entangled)
    if target is not None:
        weighted = weights * target
        moments = Moments(gram, design.rmatvec(weighted), weighted @ target)
        working = working._replace(moments=moments)
    return working
