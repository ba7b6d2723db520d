"""How much each row moves the fit."""

import numpy as np

from jaxreg.inference.at_minimum import EXACT_FIT
from jaxreg.inference.sandwiches import row_scores
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.by_predictor import applied, inner
from jaxreg.linalg.columns import sum_by_code
from jaxreg.linalg.covariance import CHUNK_CELLS
from jaxreg.linalg.matrices import Matrix, dense


def total_leverage(solved: SolvedProblem) -> np.ndarray:
    """Each row's share of the coefficients, over all its predictors."""
    return solved.row_leverage.total if solved.loss.has_several else solved.leverage


def cooks_distance(solved: SolvedProblem) -> np.ndarray:
    """The Newton step that leaving out one occurrence of a row gives, squared, in model errors.

    It is per coefficient, as R's is. A row that is fitted exactly has none.
    """
    problem, step = solved.problem, solved.inflated(row_scores(solved), 1)
    squared = inner(step, applied(problem.design.leverage(solved.curvature), step)) * problem.total
    squared[solved.leverage >= 1 - EXACT_FIT] = np.nan
    return squared / (solved.dispersion * solved.df_model)


def acceleration(solved: SolvedProblem, contrasts: Matrix, groups: np.ndarray | None) -> np.ndarray:
    """BCa's acceleration for each contrast, from the skewness of the influence values.

    A row's influence is divided by 1 less its leverage, which is the jackknife to one Newton step.
    """
    problem, scores = solved.problem, row_scores(solved)

    def of_chunk(chunk: Matrix) -> np.ndarray:
        influence = -inner(scores, problem.design.matvec(solved.curvature.solve(dense(chunk).T)))
        counts = problem.counts
        influence -= counts @ influence / solved.n
        if groups is None:
            influence /= np.maximum(1 - solved.leverage, EXACT_FIT)[:, None]
        else:
            influence = sum_by_code(counts[:, None] * influence, groups, int(groups.max()) + 1)
            counts = np.ones(len(influence))
        influence -= counts @ influence / counts.sum()
        squares = influence**2
        return np.nan_to_num(counts @ (squares * influence) / (6 * (counts @ squares) ** 1.5))

    chunks = blocks(contrasts.shape[0], max(4, 8 * CHUNK_CELLS // scores.size))
    return np.concatenate([of_chunk(contrasts[chunk]) for chunk in chunks])
