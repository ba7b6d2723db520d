"""Makes the working design of a sample: that of each predictor, and then of all together."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxreg.data.matrix import Coded
from jaxreg.data.sample import Block, Sample
from jaxreg.errors import DataError
from jaxreg.linalg.matrices import Matrix, indicators
from jaxreg.losses import Loss
from jaxreg.model.absorbed import as_terms
from jaxreg.model.penalized import prior_terms
from jaxreg.penalties import Strengths
from jaxreg.strategy.conditioning import WorkingDesign
from jaxreg.strategy.estimability import null_vector
from jaxreg.strategy.representation import MAX_BORDER, Demands, working_design
from jaxreg.strategy.several import side_by_side, without_intercept

MAX_LASSO_TERMS = 2_000
"""Each is a row of the QP in a step, whose time grows with the cube of their number."""
MAX_CURVATURE_CELLS = 1_000_000_000
"""Rows times the square of the predictors. Their curvatures then take 8 GB."""


class Needs(NamedTuple):
    """What the rest of the problem asks of the design."""

    strengths: Strengths
    """Of the stated penalty, by reported term."""
    has_prior: np.ndarray
    """Whether a smooth or shrunk term's own penalty holds each."""
    constraints: Matrix | None
    """Shape (relations, reported terms)."""
    exact: bool
    one_strength: bool


class Laid(NamedTuple):
    """The fields are those of `Specification`."""

    working: WorkingDesign
    reported: slice
    coded: Sequence[Sequence[Coded]]
    centred: Sequence[Matrix]
    null: np.ndarray | None


def lay_out(
    sample: Sample, loss: Loss, needs: Needs, shares: np.ndarray, target: np.ndarray | None
) -> Laid:
    blocks = sample.blocks
    if (width := np.count_nonzero(needs.strengths.l1)) > MAX_LASSO_TERMS:
        raise DataError(
            f"A lasso takes at most {MAX_LASSO_TERMS:,} terms, and the model has {width:,}. "
            "A ridge penalty takes more."
        )
    if not loss.has_several:
        return _of_block(blocks[0], needs, shares, target)
    # Each block is laid out with its intercept, which that of ordered classes then loses.
    lost = int(loss.classes == "ordered")
    widths = [block.encoder.intercept + block.X.width for block in blocks]
    _check_size(sample, loss, widths)
    held, ends = needs.constraints, np.cumsum(widths)
    if held is not None:
        held = held @ indicators(np.arange(lost, sum(widths)), sum(widths))
    laid: dict[int, Laid] = {}
    by_block = np.pad(np.array([*needs.strengths, needs.has_prior]), [(0, 0), (lost, 0)])
    for j, block in enumerate(blocks):
        if id(block) not in laid:
            runs = [slice(end - widths[j], end) for x, end in zip(blocks, ends) if x is block]
            own = None if held is None else scipy.sparse.vstack([held[:, x] for x in runs], "csr")
            has_levels = needs.exact and not j and loss.classes != "unordered"
            # Classes share a design, in which a column counts as penalised if it is for them all.
            l1, l2, has_prior = np.min([by_block[:, x] for x in runs], axis=0)
            wanted = Needs(Strengths(l1, l2), has_prior > 0, own, has_levels, needs.one_strength)
            laid[id(block)] = _of_block(block, wanted, shares, None, bool(lost))
    return _together([laid[id(block)] for block in blocks], loss)


def by_term(sample: Sample, loss: Loss, of_columns: Callable[[Block], np.ndarray]) -> np.ndarray:
    """A value for each column of each predictor, by reported term. An intercept has 1."""
    each = (
        np.r_[[1.0] * x.encoder.intercept, of_columns(x) if x.X.width else []]
        for x in sample.blocks
    )
    return np.concatenate(list(each))[loss.classes == "ordered" :]


def _check_size(sample: Sample, loss: Loss, widths: list[int]) -> None:
    n, k = len(sample.X), len(widths)
    if n * k**2 > MAX_CURVATURE_CELLS:
        raise DataError(
            f"With {k} predictors a fit takes at most {MAX_CURVATURE_CELLS // k**2:,} rows, and "
            f"this has {n:,}. Group the classes, or count equal rows with frequency=."
        )
    if (width := sum(widths[loss.classes != "unordered" :])) > MAX_BORDER:
        raise DataError(
            f"Beyond any main predictor, the {loss.name} loss would have {width:,} terms, past the "
            f"limit of {MAX_BORDER:,}. Group the levels of the factors."
        )


def _of_block(
    block: Block,
    needs: Needs,
    shares: np.ndarray,
    target: np.ndarray | None,
    keeps_intercept: bool = False,
) -> Laid:
    X, held = block.X, needs.constraints
    matrix, intercept = as_terms(X), block.encoder.intercept or bool(X.absorbed)
    reported, n_absorbed = slice(int(bool(X.absorbed)), intercept + X.width), matrix.width - X.width
    l1, l2, has_prior = padded = np.zeros((3, intercept + matrix.width))
    padded[:, reported] = *needs.strengths, needs.has_prior
    smooths = (x for x in prior_terms(block.encoder, 0) if x.is_smooth and x.stands_alone)
    demands = Demands(
        intercept=intercept,
        penalized=l1 + l2 + has_prior > 0,
        ridge=np.sqrt(l2),
        lasso=l1 > 0,
        one_strength=needs.one_strength,
        smooths=[smooth.columns for smooth in smooths],
        constraints=None if held is None else held @ indicators(np.r_[reported], len(l1)),
        allows_levels=needs.exact,
        keeps_intercept=keeps_intercept,
        n_absorbed=n_absorbed,
        baselines=[reported.start + j for j in block.baselines],
    )
    working = working_design(matrix, demands, shares, block.rounding, target)
    null = null_vector(matrix, intercept, working)
    return Laid(working, reported, [matrix.coded], [working.centred], null)


def _together(each: list[Laid], loss: Loss) -> Laid:
    first, lost = each[0], int(loss.classes == "ordered")
    n_absorbed = len(first.working.redundant) - first.reported.stop

    def joined(arrays: list[np.ndarray]) -> np.ndarray:
        own, absorbed = np.split(arrays[0], [first.reported.stop])
        return np.concatenate([own, *arrays[1:], absorbed])[lost:]

    working = side_by_side([x.working for x in each], n_absorbed)
    nulls = [0.0 * x.working.redundant if x.null is None else x.null.copy() for x in each]
    if lost:
        n_main, n_cuts = first.reported.stop, loss.n_classes(len(each)) - 1
        working = without_intercept(working, slice(n_main, n_main + n_cuts))
        nulls[1][0] = nulls[0][0]  # The first cut's column of ones stands for the intercept's.
    return Laid(
        working=working,
        reported=slice(first.reported.start, len(working.redundant) - n_absorbed),
        coded=[x.coded[0] for x in each],
        centred=[x.centred[0] for x in each],
        null=joined(nulls) if any(x.null is not None for x in each) else None,
    )
