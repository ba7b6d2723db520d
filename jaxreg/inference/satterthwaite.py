"""Satterthwaite's degrees of freedom: how much a sandwich varies from one sample to the next.

They are worked out under the model's own variances, as Bell and McCaffrey (2002) do. If a unit, a
row or a cluster, has a share `s` of a contrast's variance and a leverage `h`, then

    1 / df <= sum(s**2 / (1 - h)) <= sum(s * h / (1 - h)).

Both are equalities for the mean of a group. The first takes a pass over the rows for each contrast.
The second is a sandwich, so it serves for any number of contrasts and in a saved model.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxreg.core.derivatives import penalty_hessian
from jaxreg.inference.at_minimum import EXACT_FIT
from jaxreg.inference.sandwiches import row_scores
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.by_predictor import applied, inner, weighted
from jaxreg.linalg.covariance import CHUNK_CELLS, CovarianceMatrix
from jaxreg.linalg.matrices import Matrix, dense, has_entries, scale_columns, scale_rows

PLENTY = 200
"""With this many degrees of freedom, more would narrow an interval by less than 1%."""
LEVEL_CELLS = 5_000_000
"""Levels get a pass over the rows each only if rows times levels is less. The bound is close."""
HIGH_LEVERAGE, LEAST_IN_DOUBT = 3, 10
"""A row with over 3 times the mean leverage shows little of its own variance, and such rows often
have more. So a term's df are those for variances that grow with such leverage, down to 10."""
UNSEEN = 1e-8
"""A contrast of whose variance the residuals show less than this share rests on the model."""
MARKED_SKEWNESS, SKEW_COST, LEAST_IF_SKEWED = 1.75, 2, 4
"""By Edgeworth's expansion, skewness divides the df by about 1 plus its square. The samples that
miss are those that show least of a long tail, so the square counts twice; but a mild skewness does
no harm, and counts by its fourth power. The three numbers were chosen in simulations."""


def _skew_cost(skewness: float) -> float:
    return 1 + min((skewness / MARKED_SKEWNESS) ** 4, SKEW_COST * skewness**2)


def score_skewness(solved: SolvedProblem) -> float:
    """It is 0 where the variance is the model's, which rises and falls with the mean as it must."""
    if solved.has_model_dispersion or solved.loss.has_several:
        return 0.0
    scores, counts = row_scores(solved), solved.problem.counts / solved.n
    scores -= counts @ scores
    variance = counts @ (squares := scores**2)
    return float(counts @ (squares * scores) / variance**1.5) if variance > 0 else 0.0


class Satterthwaite(NamedTuple):
    model: CovarianceMatrix
    """The inverse Hessian."""
    noise: CovarianceMatrix
    """The same with each unit's part times `h / (1 - h)`."""
    by_term: np.ndarray
    variances: np.ndarray
    """Of the terms, by `model`."""
    clustered: bool
    skewness: float = 0.0
    """Of the rows' scores, where the model does not fix their variance."""

    @classmethod
    def of(cls, solved: SolvedProblem, noise: CovarianceMatrix, clustered: bool) -> "Satterthwaite":
        """With the bound for each term."""
        model = solved.curvature.as_covariance()
        variances = model.variances(solved.basis)
        bounds = ratio(variances, noise.variances(solved.basis))
        return cls(model, noise, bounds, variances, clustered)

    @classmethod
    def least(cls, ways: Sequence["Satterthwaite"]) -> "Satterthwaite":
        first, *others = ways
        noise = sum((way.noise for way in others), first.noise)
        return first._replace(noise=noise, by_term=np.min([way.by_term for way in ways], axis=0))

    def joint(self, contrasts: Matrix) -> float:
        """The bound for q contrasts at once. A row adds noise along one direction of the q."""
        q = contrasts.shape[0]
        model, noise = (matrix.between(contrasts, contrasts) for matrix in (self.model, self.noise))
        # No direction has less than one degree of freedom, whatever the leverage of a unit.
        total = np.minimum(np.linalg.eigvals(np.linalg.solve(model, noise)).real, 1).sum()
        return (q if self.clustered else q * (q + 1) / 2) / total if total > 0 else np.inf

    def of_combinations(self, contrasts: Matrix, slopes: Matrix) -> np.ndarray:
        """Of `slopes @ terms`. Skewed scores have fewer, since a sample that lacks the long tail
        understates both its mean and its variance.
        """
        found = self.if_symmetric(contrasts, slopes)
        return np.maximum(found / _skew_cost(self.skewness), np.minimum(found, LEAST_IF_SKEWED))

    def if_symmetric(self, contrasts: Matrix, slopes: Matrix) -> np.ndarray:
        """What the terms' own say, or the bound if that is more.

        They give their harmonic mean, weighted by their variances. Terms that cancel would swamp
        that, so no term may count for less than its share of the combination's own variance. They
        alone would let a rare baseline spoil the difference of two large levels.
        """
        shares = scale_columns(slopes, self.variances) * slopes
        noise = 1 / np.maximum(self.by_term, 1)
        mean = ratio(shares @ np.ones(len(noise)), shares @ noise)
        if ((n_terms := (slopes != 0).sum(axis=1)) == 1).all():
            return mean
        variances = self.model.variances(contrasts)
        shares = scale_rows(csr_array(shares), ratio(np.ones(len(mean)), variances)).minimum(1)
        least = ratio(np.ones(len(mean)), scale_columns(shares, noise).max(axis=1).toarray())
        bound = ratio(variances, self.noise.variances(contrasts))
        found = np.fmax(np.where(n_terms, np.fmin(mean, least), 0), bound)
        return np.where(n_terms == 1, mean, found)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Infinite where the bottom is not positive."""
    return np.divide(top, bottom, out=np.full(top.shape, np.inf), where=bottom > 0)


def prior_variances(solved: SolvedProblem) -> np.ndarray:
    """The part of each term's variance by `model` that a prior gives, and so has no noise."""
    if not (solved.problem.quadratics and solved.has_intervals):
        return np.zeros(solved.basis.shape[0])
    return solved.curvature.sandwich(penalty_hessian(solved.problem)).variances(solved.basis)


def of_rows(solved: SolvedProblem) -> Satterthwaite | None:
    """For independent rows; or None if every contrast has plenty."""
    problem, leverage, skewness = solved.problem, solved.leverage, score_skewness(solved)
    if solved.loss.has_several:
        return _of_rows_of_several(solved)
    plenty = PLENTY * _skew_cost(skewness)
    if leverage.max() * plenty < 1:
        return None
    design = problem.design
    weights = problem.weights * np.abs(solved.row_curvature) / problem.total
    seen = weights * problem.counts * (leverage < 1 - EXACT_FIT)
    found = _bound(solved, seen / np.maximum(1 - leverage, EXACT_FIT) * np.abs(leverage))
    steady, high = prior_variances(solved), HIGH_LEVERAGE * solved.df_model / solved.n
    for chosen, tables in _moves_of_terms(solved, found.by_term < plenty):

        def moments(rows: slice, tables: object = tables) -> tuple[np.ndarray, np.ndarray]:
            """Twice: with the model's variances, and with more for rows of high leverage."""
            squares, own = design.take(rows).gather(tables) ** 2, leverage[rows]
            doubt = np.array([np.ones(len(own)), np.maximum(own / high, 1)])
            noise = seen[rows] * weights[rows] / np.maximum(1 - own, EXACT_FIT)
            return (seen[None, rows] * doubt) @ squares, (noise[None] * doubt**2) @ squares**2

        visible, noise = design.over_blocks(moments, _height(len(chosen)))
        is_seen = visible[0] > UNSEEN * found.variances[chosen]
        usual, doubtful = ratio((visible + steady[None, chosen]) ** 2, noise * is_seen[None])
        found.by_term[chosen] = np.minimum(usual, np.maximum(doubtful, LEAST_IN_DOUBT))
    return found._replace(skewness=skewness)


def _bound(solved: SolvedProblem, noise_weights: np.ndarray) -> Satterthwaite:
    noise = solved.curvature.sandwich(solved.problem.design.gram(noise_weights))
    return Satterthwaite.of(solved, noise, clustered=False)


def _moves_of_terms(
    solved: SolvedProblem, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, object]]:
    """For a few terms at a time: their positions, and the design's tables of `inv(H) @ term`."""
    design = solved.problem.design
    if design.n_levels * design.n_rows > LEVEL_CELLS:
        wanted = wanted & ~has_entries(solved.basis[:, design.n_border :])
    terms = np.flatnonzero(wanted)
    for chunk in blocks(len(terms), max(1, 2 * CHUNK_CELLS // design.n_coef)):
        contrasts = dense(solved.basis[terms[chunk]])
        yield terms[chunk], design.tables(solved.curvature.solve(contrasts.T))


def _height(n_terms: int) -> int:
    """The rows whose moves for so many terms stay in cache."""
    return max(256, CHUNK_CELLS // 16 // n_terms)


def _of_rows_of_several(solved: SolvedProblem) -> Satterthwaite | None:
    """A row's share is from its observed curvature, which has the long tail of a scale's score."""
    problem, leverage, design = solved.problem, solved.leverage, solved.problem.design
    if leverage.max() * PLENTY < 1:
        return None
    weights, inflation = solved.row_leverage.curvature, problem.counts / (1 - leverage)
    found = _bound(solved, weighted(inflation * leverage, weights))
    scores, steady = row_scores(solved), prior_variances(solved)
    for chosen, tables in _moves_of_terms(solved, np.ones(len(steady), bool)):

        def moments(rows: slice, tables: object = tables) -> list[np.ndarray]:
            moves = design.take(rows).gather(tables)
            shares = np.abs((moves * applied(weights[rows], moves)).sum(axis=1))
            influence, counts = inner(scores[rows], moves), problem.counts[rows]
            squares = influence**2
            sums = [counts @ shares, inflation[rows] @ shares**2]
            return [*sums, counts @ squares, counts @ (squares * influence)]

        visible, noise, variance, third = design.over_blocks(moments, _height(len(chosen)))
        df = ratio((visible + steady[chosen]) ** 2, noise)
        skewness = np.nan_to_num(third / variance**1.5 * np.sqrt(ratio(visible**2, noise)))
        cost = np.array(list(map(_skew_cost, skewness)))
        found.by_term[chosen] = np.maximum(df / cost, np.minimum(df, LEAST_IF_SKEWED))
    return found
