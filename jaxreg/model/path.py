"""`jaxreg.path`: a range of penalty strengths, cross-validated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.backend import float64
from jaxreg.data.sample import RowOptions, read_sample
from jaxreg.errors import OptionError, check_between, check_choice, check_count, warn
from jaxreg.inference.binding import user_coefficients
from jaxreg.inference.estimate import Estimate
from jaxreg.losses import as_loss
from jaxreg.losses.definition import RowFunction
from jaxreg.model.evidence import Evidence
from jaxreg.model.fit import Fit
from jaxreg.model.fitting import minimize
from jaxreg.model.setup import Setup, coding_of, set_up
from jaxreg.model.summary import Summary
from jaxreg.objective import derivatives
from jaxreg.penalties import Penalty, elastic_net, lasso, ridge
from jaxreg.resampling.devices import find_devices
from jaxreg.resampling.folds import solve_path, spread_evenly
from jaxreg.threads import one_blas_thread

MAX_STRENGTHS = 1_000
MAX_FOLDS = 1_000


@dataclass(frozen=True)
class Family:
    """Penalties that differ in their strength alone."""

    kind: str
    l1_ratio: float
    standardize: bool

    def at(self, alpha: float) -> Penalty:
        if self.kind == "elastic_net":
            return elastic_net(alpha, self.l1_ratio, standardize=self.standardize)
        return (lasso if self.kind == "lasso" else ridge)(alpha, standardize=self.standardize)


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """Fits along a range of penalty strengths, from the strongest down."""

    alphas: np.ndarray
    coef: pd.DataFrame
    """One row for each strength."""
    fold_losses: pd.DataFrame
    """The mean loss on each held-out fold, for each strength."""
    cv_loss: pd.Series
    """The mean loss over all the held-out rows."""
    folds: np.ndarray
    """The fold of each row used."""
    _setup: Setup
    _family: Family
    _device: Any

    def __repr__(self) -> str:
        return f"<Path: {len(self.alphas)} strengths, best {self.penalty(self.best_alpha)}>"

    @property
    def cv_se(self) -> pd.Series:
        return self.fold_losses.replace(np.inf, np.nan).sem(axis=1, skipna=False).rename("cv_se")

    @property
    def best_alpha(self) -> float:
        return float(self.cv_loss.idxmin())

    @property
    def alpha_1se(self) -> float:
        """The strongest penalty whose loss is within a standard error of the least."""
        limit = self.cv_loss.min() + self.cv_se[self.best_alpha]
        return float(self.alphas[np.argmax(self.cv_loss.to_numpy() <= limit)])

    def penalty(self, alpha: float) -> Penalty:
        """This path's kind of penalty at one strength."""
        return self._family.at(check_between("alpha", alpha, 0))

    @float64()
    def fit(self, alpha: float) -> Fit:
        """The exact fit on all the rows at one strength."""
        penalty = self.penalty(alpha)
        estimate = minimize(self._setup, penalty, "auto", None, find_devices(self._device)[0])
        return Fit.of(Evidence(self._setup, estimate, penalty, "auto", None, self._device))

    @cached_property
    def best(self) -> Fit:
        return self.fit(self.best_alpha)

    def table(self) -> pd.DataFrame:
        """By strength: the held-out loss, its standard error, and the penalised terms in use."""
        nonzero = (self.coef.loc[:, self._setup.penalty_scale > 0] != 0).sum(axis=1)
        return pd.DataFrame({"cv_loss": self.cv_loss, "cv_se": self.cv_se, "terms": nonzero})

    def summary(self) -> Summary:
        facts = [
            ("Penalty", str(self._family.at(self.best_alpha)) + " has the least held-out loss"),
            ("Within 1 SE", f"alpha = {self.alpha_1se:.5g}"),
            ("Folds", f"{self.fold_losses.shape[1]}, of {len(self.folds):,} rows in all"),
        ]
        table = self.table().assign(best=self.alphas == self.best_alpha)
        at_end = len(self.alphas) > 1 and self.best_alpha == float(self.alphas[-1])
        notes = ["The best strength is the weakest tried; a smaller one may be better."] * at_end
        if np.isinf(self.cv_loss).any():
            notes.append("Where the loss is inf, a held-out row is predicted outside its range.")
        return Summary.of("Penalty path", facts, [("", table)], notes)


@float64()
@one_blas_thread()
def path(
    X: Any = None,
    y: Any = None,
    *,
    formula: str | None = None,
    data: Any = None,
    loss: str | RowFunction = "squared",
    penalty: str = "lasso",
    alphas: int | Sequence[float] = 50,
    l1_ratio: float = 0.5,
    standardize: bool = False,
    folds: Any = 5,
    seed: int = 0,
    constraints: Any = None,
    weights: Any = None,
    frequency: Any = None,
    offset: Any = None,
    exposure: Any = None,
    cluster: Any = None,
    intercept: bool = True,
    event: Any = None,
    device: Any = None,
) -> Path:
    """Fit and cross-validate a range of penalty strengths. Other keywords are those of `fit`.

    Args:
        penalty: "lasso", "ridge" or "elastic_net".
        alphas: the strengths, or how many to choose from the data.
        standardize: penalise each coefficient times its column's standard deviation.
        folds: how many, or a column or an array with each row's fold. Random folds are stratified
            on the response and keep clusters whole.
    """
    check_choice("penalty", penalty, ("lasso", "ridge", "elastic_net"))
    family, chosen = Family(penalty, l1_ratio, standardize), as_loss(loss)
    devices, options = (
        find_devices(device),
        RowOptions(weights, frequency, offset, exposure, cluster),
    )
    X, y = formula if X is None else X, data if y is None else y
    sample = read_sample(X, y, coding_of(chosen, event), intercept, options, folds)
    formula, any_lasso = X if isinstance(X, str) else None, lasso(1, standardize=standardize)
    setup = set_up(sample, formula, options, chosen, any_lasso, constraints, devices[0])
    if not setup.penalty_scale.any():
        raise OptionError("A path needs at least one term besides the intercept.")
    fold = _assign_folds(setup, folds, check_count("seed", seed, 0))
    if isinstance(alphas, int | np.integer):
        null = minimize(
            setup, ridge(_overwhelming(setup), standardize=standardize), "auto", None, devices[0]
        )
        grid = _grid(setup, null, family, check_count("alphas", alphas, 1, MAX_STRENGTHS))
    else:
        grid = np.unique([check_between("Each alpha", alpha, 0) for alpha in np.ravel(alphas)])[
            ::-1
        ]
        check_count("The number of alphas", len(grid), 1, MAX_STRENGTHS)

    first = minimize(setup, family.at(grid[0]), "auto", None, devices[0])
    coefs = solve_path(first, [setup.penalized(family.at(alpha)) for alpha in grid], fold, devices)
    index = pd.Index(grid, name="alpha")
    coef = pd.DataFrame(
        user_coefficients(first, coefs[:, -1]), index, pd.Index(sample.terms, name="term")
    )
    losses = pd.DataFrame(_held_out_losses(first, coefs, fold), index).rename_axis(columns="fold")
    cv_loss = (losses @ np.bincount(fold, first.problem.shares)).rename("cv_loss")
    return Path(grid, coef, losses, cv_loss, fold, setup, family, device)


def _assign_folds(setup: Setup, folds: Any, seed: int) -> np.ndarray:
    sample = setup.sample
    if isinstance(folds, int | np.integer):
        n_folds, y = check_count("folds", folds, 2, MAX_FOLDS), sample.response.y
        return spread_evenly(
            y if y.ndim == 1 else y[:, -1], sample.clusters, [1 / n_folds] * n_folds, seed
        )
    fold = sample.rows.codes(folds, "folds", most=1)[0]
    check_count("The number of folds", fold.max() + 1, 2, MAX_FOLDS)
    return fold


def _column_variances(setup: Setup) -> np.ndarray:
    """Of the penalised columns, in the penalty's units."""
    taxed = setup.penalty_scale > 0
    squares = setup.problem.column_squares()[taxed] / len(setup.problem.y)
    return squares / setup.penalty_scale[taxed] ** 2


def _overwhelming(setup: Setup) -> float:
    """A ridge strength that leaves the intercept alone in the model, for any usual loss."""
    y = setup.problem.y
    return 1e8 * (_column_variances(setup).max() or 1) * max(1, np.abs(y).mean()) ** 2


def _grid(setup: Setup, null: Estimate, family: Family, count: int) -> np.ndarray:
    """Strengths from one that leaves nearly nothing to one that takes nearly nothing."""
    problem, unit, taxed = setup.problem, family.at(1), setup.penalty_scale > 0
    variances = _column_variances(setup)
    variances = variances[variances > 0] if variances.any() else np.ones(1)
    if not unit.l1:
        curvature = problem.shares @ np.abs(null.curvature)
        return np.geomspace(1e2 * variances.max(), 1e-5 * variances.min(), count) * curvature
    gradient = np.linalg.solve(
        setup.design.basis.T, derivatives.expand(problem, null.coef).gradient
    )
    top = 1.000001 * np.max(np.abs(gradient[taxed]) / setup.penalty_scale[taxed]) / unit.l1 or 1.0
    depth = 1e-3 if len(problem.y) > len(taxed) else 1e-2
    return top * np.geomspace(1, depth * np.sqrt(variances.min() / variances.max()), count)


def _held_out_losses(first: Estimate, coefs: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Shape (strengths, folds)."""
    losses = []
    for k in range(fold.max() + 1):
        held = first.problem.subset(fold == k)
        etas = np.ascontiguousarray(held.times(coefs[:, k].T).T) + held.offset
        losses.append([held.shares @ held.terms(eta).value / held.shares.sum() for eta in etas])
    undefined = ~np.isfinite(losses)
    if undefined.any():
        warn(
            f"At {undefined.any(axis=0).sum()} of {len(coefs)} strengths a held-out row is "
            "predicted outside the range of the loss, so the held-out loss is infinite and they "
            "cannot be the best. A log link has no such limit."
        )
    return np.where(undefined, np.inf, losses).T
