"""Chooses a fit's covariance. The default assumes only that the model's mean is right."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.inference import sandwiches, satterthwaite
from jaxreg.inference.bias import is_identified, lasso_bias, material_bias
from jaxreg.inference.cluster_leverage import Corrected, corrected
from jaxreg.inference.sandwiches import crossed, without_negative_part
from jaxreg.inference.satterthwaite import UNSEEN, Satterthwaite
from jaxreg.inference.solved import SolvedProblem
from jaxreg.inference.support import HANDFUL, Support
from jaxreg.linalg.columns import is_nested
from jaxreg.linalg.covariance import CovarianceMatrix
from jaxreg.linalg.matrices import Matrix

ROW_TYPES = ("HC0", "HC1", "HC2", "HC3")
CLUSTER_TYPES = ("CR0", "CR1", "CR2", "CR3")
COV_TYPES = ("classical", *ROW_TYPES, "HAC", *CLUSTER_TYPES)
WITH_PRIOR = ", with the penalties' bias (Bayesian)"
OF_CONSTANT = "zero, since the response is constant"
FEW_TERMS = 20
"""HC3 divides by `1 - leverage` twice, where once is unbiased. The default does so once for
the mean leverage of any further terms, or a dummy for each two rows would double each variance."""


class Linear(NamedTuple):
    """Quantities that are linear in the coefficients, or nearly so near the fit."""

    estimate: np.ndarray
    contrasts: Matrix
    """Their slopes in the working coefficients, shape (k, coefficients)."""
    slopes: Matrix
    """Their slopes in the reported terms, shape (k, terms)."""
    shares_bias: bool = True
    """Whether the coefficients' bias carries over. In an average over the rows it cancels."""

    def take(self, chosen: list[int] | slice | np.ndarray) -> "Linear":
        return Linear(
            self.estimate[chosen], self.contrasts[chosen], self.slopes[chosen], self.shares_bias
        )


class Covariance(NamedTuple):
    matrix: CovarianceMatrix
    df: float
    """Of the t distribution for tests and intervals; infinite for z."""
    method: str
    satterthwaite: Satterthwaite | None = None
    """If it is given, a contrast may have fewer degrees of freedom than `df`."""
    bias: np.ndarray | None = None
    """Of the working coefficients, if tests and intervals allow for one."""
    prior: CovarianceMatrix | None = None
    """The part of `matrix` that stands for the bias of quadratic penalties."""

    # A saved model keeps only the words of `method`, so these read them, and no other code does.
    @property
    def is_clustered(self) -> bool:
        return " clusters" in self.method

    @property
    def is_sandwich(self) -> bool:
        return " sandwich" in self.method

    @property
    def is_classical(self) -> bool:
        """With the family's own dispersion, and the exact curvature."""
        return self.method.removesuffix(WITH_PRIOR) == "classical"

    @property
    def is_void(self) -> bool:
        """Whether there are no errors, or they are zero by rule. `method` then says why."""
        return not self.matrix.is_finite or self.method == OF_CONSTANT

    def with_prior(self, prior: CovarianceMatrix | None) -> "Covariance":
        return self if prior is None else self._replace(matrix=self.matrix + prior, prior=prior)

    @property
    def of_sampling(self) -> CovarianceMatrix:
        """How the estimates vary from one sample to the next."""
        return self.matrix if self.prior is None else self.matrix - self.prior

    def df_of(self, targets: Linear) -> np.ndarray:
        if self.satterthwaite is None:
            return np.full(len(targets.estimate), float(self.df))
        found = self.satterthwaite.of_combinations(targets.contrasts, targets.slopes)
        return np.clip(found, 1, self.df)

    def of_border(self) -> "Covariance":
        """Of the border's coefficients alone."""
        found, n_border = self.satterthwaite, self.matrix.inner.n_border
        return self._replace(
            matrix=self.matrix.of_border(),
            satterthwaite=found
            and found._replace(model=found.model.of_border(), noise=found.noise.of_border()),
            bias=None if self.bias is None else self.bias[:n_border],
            prior=self.prior and self.prior.of_border(),
        )

    def centre(self, targets: Linear) -> np.ndarray:
        """The estimates less their bias."""
        if self.bias is None or not targets.shares_bias:
            return targets.estimate
        return targets.estimate - targets.contrasts @ self.bias


class Clusters(NamedTuple):
    codes: Sequence[np.ndarray] = ()
    """One or two ways to group the rows."""
    n_nested: int = 0
    """The absorbed effects that lie within clusters, and so cost no degree of freedom."""

    @property
    def sizes(self) -> list[int]:
        return [int(codes.max()) + 1 for codes in self.codes]


class Errors(NamedTuple):
    """How standard errors are to be made."""

    kind: str | None
    """One of `COV_TYPES`, or None for the default."""
    clusters: Clusters
    support: Callable[[], Support]
    lags: int | None = None


def usual_lags(n_rows: int) -> int:
    """The rule of Newey and West (1994)."""
    return int(4 * (n_rows / 100) ** (2 / 9))


def covariance(solved: SolvedProblem, errors: Errors) -> Covariance:
    band, nothing = solved.band, solved.free_curvature.as_covariance()
    if solved.problem.has_lasso and not (solved.has_intervals and is_identified(solved)):
        return Covariance(nothing * np.nan, np.inf, "none, since a lasso selects its terms")
    if solved.is_constant and not (errors.kind == "classical" and solved.known_dispersion):
        return Covariance(nothing * 0.0, np.inf, OF_CONSTANT)
    if band is not None and not band.enough:
        why = "none, since too few rows lie near or beyond the kinks of the loss"
        return Covariance(nothing * np.nan, np.inf, why)
    found = _default(solved, errors) if errors.kind is None else _named(solved, errors)
    method = found.method
    if errors.clusters.codes:
        method += f", {' by '.join(f'{size:,}' for size in errors.clusters.sizes)} clusters"
    if band is not None:
        method += f", with the curvature averaged over eta +/- {band.width:.3g}"
    if solved.problem.has_lasso:
        found = found._replace(bias=lasso_bias(solved))
    if (prior := sandwiches.of_prior(solved)) is not None:
        method += WITH_PRIOR
    return found._replace(method=method).with_prior(prior)


def _named(solved: SolvedProblem, errors: Errors) -> Covariance:
    """With the numbers that other programs give under that name."""
    kind, df = str(errors.kind), solved.df_resid if solved.loss.free_dispersion else np.inf
    if kind == "classical":
        method = "classical" + (", with a Pearson dispersion" if df < np.inf else "")
        return Covariance(sandwiches.modelled(solved, solved.dispersion), df, method)
    if errors.clusters.codes:
        return _named_for_clusters(solved, errors.clusters, "CR" + kind[-1])
    if kind == "HAC":
        lags = usual_lags(solved.problem.n_rows) if errors.lags is None else errors.lags
        return Covariance(sandwiches.newey_west(solved, lags), df, f"Newey-West, {lags:,} lags")
    factor = solved.n / np.float64(solved.df_resid) if kind == "HC1" else 1.0
    power = {"HC2": 0.5, "HC3": 1}.get(kind, 0)
    return Covariance(sandwiches.of_rows(solved, power, factor), df, f"{kind} sandwich")


def _named_for_clusters(solved: SolvedProblem, clusters: Clusters, kind: str) -> Covariance:
    """Two-way is V(a) + V(b) - V(a and b)."""
    codes, df = clusters.codes, None
    ways = [*codes, crossed(*codes)] if len(codes) == 2 else codes
    if kind in ("CR2", "CR3"):
        each = [corrected(solved, groups, 0.5 if kind == "CR2" else 1) for groups in ways]
        matrices = [way.matrix for way in each]
        df = Satterthwaite.least([way.satterthwaite for way in each[:2]])
    else:
        matrices = [sandwiches.of_clusters(solved, groups) for groups in ways]
    if kind == "CR1":  # Stata's factor is G / (G - 1) * (n - 1) / (n - p).
        factor = (solved.n - 1) / np.float64(solved.df_resid + clusters.n_nested)
        matrices = [x * (factor * (1 + 1 / float(g.max()))) for x, g in zip(matrices, ways)]
    matrix = matrices[0]
    if len(codes) == 2:
        matrix = matrix + matrices[1] - matrices[2]
        if (matrix.variances(solved.basis) < 0).any():
            matrix = without_negative_part(matrix, solved)
    return Covariance(matrix, min(clusters.sizes) - 1, f"{kind} sandwich", df)


def _default(solved: SolvedProblem, errors: Errors) -> Covariance:
    clustered, is_small_table = (
        errors.clusters.codes,
        solved.df_resid < HANDFUL and solved.has_counts,
    )
    if not clustered and solved.has_plain_events and solved.problem.relations is None:
        found = _named(solved, errors._replace(kind="classical"))
    elif not clustered and is_small_table:
        found = _pooled(solved)
    else:
        found = _for_clusters(solved, errors.clusters) if clustered else _for_rows(solved)
        if solved.has_intervals:
            thin = errors.support().thin_directions
            found = found._replace(matrix=sandwiches.with_model_floor(solved, found.matrix, thin))
    return found._replace(bias=material_bias(solved, found.matrix))


def _pooled(solved: SolvedProblem) -> Covariance:
    """For a small table of counts or shares, in which no row has a residual to itself."""
    method = "classical, with at least Pearson's dispersion, since there are so few rows"
    matrix = sandwiches.modelled(solved, solved.safe_dispersion)
    return Covariance(matrix, np.inf if solved.df_resid < 1 else solved.df_resid, method)


def _for_rows(solved: SolvedProblem) -> Covariance:
    factor: np.ndarray | float = 1.0
    if solved.df_model > FEW_TERMS:
        factor = 1 - np.minimum(solved.leverage, (solved.df_model - FEW_TERMS) / solved.n)
    matrix = sandwiches.of_rows(solved, 1, factor)
    return Covariance(
        matrix, max(solved.df_resid, 1), "HC3 sandwich", satterthwaite.of_rows(solved)
    )


def _for_clusters(solved: SolvedProblem, clusters: Clusters) -> Covariance:
    codes = sorted(clusters.codes, key=np.max)
    if len(codes) == 2 and is_nested(codes[1], codes[0]):
        codes = codes[:1]
    ways = [corrected(solved, groups) for groups in codes]
    matrix, *other = (_with_hidden(solved, way) for way in ways)
    if other:
        # Neither way may take variance away from the other, as noise in V(a and b) would make it.
        both = _with_hidden(solved, corrected(solved, crossed(*clusters.codes)))
        matrix = sum((without_negative_part(x - both, solved) for x in (matrix, *other)), both)
    df = Satterthwaite.least([way.satterthwaite for way in ways])
    return Covariance(matrix, min(clusters.sizes) - 1, "CR2 sandwich", df)


def _with_hidden(solved: SolvedProblem, way: Corrected) -> CovarianceMatrix:
    """CR2 and the variance that it cannot see, such as that of a single treated cluster.

    That is the model's; or more, if the other clusters show more for the terms that rest on it.
    """
    hidden, total = way.hidden.variances(solved.basis), way.satterthwaite.variances
    visible = total - hidden
    telling = (hidden > visible) & (visible > UNSEEN * total)
    if (penalized := solved.working.penalized) is not None:
        telling &= ~penalized[solved.reported]  # Their own scores show the penalty's pull.
    shown = way.matrix.variances(solved.basis[telling]) / visible[telling]
    scale = np.fmax.reduce([solved.safe_dispersion / solved.problem.total, *shown, 0])
    return way.matrix + way.hidden * float(scale)
