"""`Bootstrap`: the replicates of a fit, and the errors and intervals that they give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxreg import draws
from jaxreg.backend import float64
from jaxreg.constraints import Terms
from jaxreg.data.sample import check_clusters
from jaxreg.errors import OptionError, check_choice, check_count, listing, warn
from jaxreg.inference.binding import binding, user_coefficients
from jaxreg.intervals import replicated, wald
from jaxreg.intervals.methods import Resampled, Targets
from jaxreg.model import limits
from jaxreg.model.fit import Fit
from jaxreg.model.summary import Summary
from jaxreg.resampling.devices import describe, find_devices
from jaxreg.resampling.diagnosis import redraw
from jaxreg.resampling.frame import Frame
from jaxreg.resampling.plans import Choices, plan_scheme
from jaxreg.resampling.refit import STATUSES, Refits, refit, slabs
from jaxreg.resampling.schemes import Draw
from jaxreg.threads import one_blas_thread

MAX_REPLICATES = 10_000_000
PREDICTION_CELLS = 8_000_000


@float64()
def resample(
    fit: Fit,
    n_replicates: int,
    seed: int,
    device: Any,
    scheme: str,
    cluster: Any,
    strata: Any,
    block_length: int | None,
    wild_weights: str | None,
) -> "Bootstrap":
    n_replicates = check_count("n_replicates", n_replicates, 1, MAX_REPLICATES)
    seed, evidence = check_count("seed", seed, 0), fit.training("A bootstrap")
    device = evidence.device if device is None else device
    devices, sample = find_devices(device), evidence.setup.sample
    clusters = sample.clusters if cluster is None else sample.rows.codes(cluster, "cluster")
    check_clusters(clusters)
    groups = None
    if strata is not None:
        groups = sample.rows.codes(strata, "strata", most=1)[0]
    elif scheme == "stratified" and fit.classes is not None:
        groups = (sample.response.y == sample.response.y.max()).astype(int)
    choices = Choices(scheme, clusters, groups, block_length, wild_weights)
    frame = Frame(evidence.estimate, plan_scheme(evidence.estimate, choices))
    if cluster is not None and not frame.plan.clusters:
        raise OptionError(f'The {scheme} scheme ignores cluster=. Use "cluster" or "wild_cluster".')
    refits = refit(frame, seed, np.arange(n_replicates), devices)
    return Bootstrap(fit, seed, describe(devices), frame, refits, device)._warned()


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The refits of a model on resampled data."""

    fit: Fit
    seed: int
    device: str
    """Where the replicates were solved."""
    _frame: Frame
    _refits: Refits
    _requested_device: Any

    def __repr__(self) -> str:
        return f"<Bootstrap: {self.n_replicates:,} replicates, {self.description}, {self.device}>"

    def _warned(self) -> "Bootstrap":
        if self._refits.status.any():
            warn(self.failure_note)
        return self

    @property
    def n_replicates(self) -> int:
        return len(self._refits.status)

    @property
    def scheme(self) -> str:
        return self._frame.plan.name

    @property
    def description(self) -> str:
        """The scheme with its settings."""
        return self._frame.plan.description

    @cached_property
    def _resampled(self) -> Resampled:
        edge = self.fit.evidence.boundary
        geometry = None if edge is None else edge.geometry
        return Resampled(self._frame, self._refits, self.seed, self._requested_device, geometry)

    @cached_property
    @float64()
    @one_blas_thread()
    def _coefficients(self) -> Targets:
        """The terms as targets of an interval."""
        basis, coef = self.fit.evidence.basis, self.fit.coef.to_numpy()
        values = np.empty((self.n_replicates, len(coef)), order="F")
        for slab in slabs(*values.shape):
            values[slab] = user_coefficients(self._frame.estimate, self._refits.coef[slab])
        self._refits.mark(values, basis)
        values[:, np.isnan(coef)] = np.nan
        return Targets(coef, values, basis)

    @property
    def replicates(self) -> pd.DataFrame:
        """One row a replicate. A term that it cannot estimate is NaN, or infinite if separated."""
        index = pd.RangeIndex(self.n_replicates, name="replicate")
        return pd.DataFrame(self._coefficients.replicates, index, self.fit.terms, copy=True)

    @property
    def status(self) -> pd.Series:
        """For each replicate: "ok", "separated", "not identified" or "not converged"."""
        status = pd.Categorical.from_codes(self._refits.status, list(STATUSES))
        return pd.Series(status, name="status", copy=True).rename_axis("replicate")

    @property
    def failures(self) -> dict[str, int]:
        """The number of failed replicates, by cause."""
        counts = np.bincount(self._refits.status, minlength=len(STATUSES))
        return {cause: int(count) for cause, count in zip(STATUSES[1:], counts[1:]) if count}

    @property
    def failure_note(self) -> str:
        failures, lost = self.failures, ~np.isfinite(self._coefficients.replicates).all(axis=0)
        return (
            f"{sum(failures.values()):,} of {self.n_replicates:,} replicates failed "
            f"({listing(f'{count:,} {cause}' for cause, count in failures.items())}) for "
            f"{listing(self.fit.terms[lost & self.fit.coef.notna()])}. Intervals count them as "
            "lying beyond the limits; standard errors are over the others."
        )

    @property
    @float64()
    def thin_terms(self) -> list[str]:
        """The terms that rest on a handful of rows or events, whose errors are model-based."""
        return list(self.fit.terms[self._resampled.is_thin(self._coefficients)])

    @property
    @float64()
    def se(self) -> pd.Series:
        return self.fit.by_term(self._resampled.standard_errors(self._coefficients), "se")

    @property
    def statistic(self) -> pd.Series:
        """Estimates over their bootstrap standard errors, where such a test is valid."""
        return self.fit.test_statistics(self.se)

    @property
    def p_values(self) -> pd.Series:
        return wald.p_values(self.statistic, self._resampled.df).rename("p_value")

    @property
    @float64()
    def binding(self) -> pd.Series:
        """The share of converged replicates in which each constraint binds."""
        system = self.fit.training("Binding").setup.system
        coefs = self._refits.coef[np.isfinite(self._refits.coef).all(axis=1)]
        binds = binding(self._frame.estimate, coefs)
        labels, shares = ([], []) if system is None else system.binding(binds)
        return pd.Series(shares, pd.Index(labels, name="constraint"), float, name="binds")

    @property
    def selection(self) -> pd.Series:
        """The share of replicates in which each term is not exactly zero, as for a lasso."""
        replicates = self.replicates
        return ((replicates.abs() > 0).sum() / replicates.count()).rename("selected")

    @float64()
    def _draw(self, i: int) -> Draw:
        i = check_count("The replicate", i, 0, self.n_replicates - 1)
        return redraw(self._frame, draws.streams(self.seed, np.array([i]))[0])

    def resample_weights(self, i: int) -> np.ndarray:
        """How often replicate `i` has each row of the fit. These replace any `frequency`."""
        return np.asarray(self._draw(i).counts)

    def resample_response(self, i: int) -> np.ndarray:
        """The response of replicate `i`, which the residual and wild schemes redraw."""
        return np.asarray(self._draw(i).y)

    @float64()
    def extend(self, n_more: int) -> "Bootstrap":
        """A bootstrap with `n_more` further replicates: the same as one longer run."""
        n_more = check_count("n_more", n_more, 1, MAX_REPLICATES - self.n_replicates)
        indices = self.n_replicates + np.arange(n_more)
        more = refit(self._frame, self.seed, indices, find_devices(self._requested_device))
        return replace(self, _refits=self._refits.followed_by(more))._warned()

    def _limits(
        self,
        targets: Targets,
        level: float,
        method: str,
        side: str,
        simultaneous: bool,
        ranges: np.ndarray | None = None,
    ) -> np.ndarray:
        tail = limits.tail_of(level, side)
        method = method.lower().replace("studentised", "studentized")
        if method == "auto" and self.fit.evidence.shrinks:
            warn(
                f'{limits.SHRUNKEN} method="percentile" gives the spread of the shrunken estimates.'
            )
            return np.full((2, len(targets.estimate)), np.nan)
        if method != "auto" and self.fit.evidence.boundary and not self.fit.is_ordinary:
            warn(f"Near a constraint the {method} interval can cover far less than it claims.")
        if simultaneous:
            tail = self._resampled.simultaneous_tail(targets, level, side, method)
        found = self._resampled.limits(targets, tail, method)
        return limits.finish(found, targets.estimate, side, ranges if method == "auto" else None)

    @float64()
    def conf_int(
        self,
        level: float = 0.95,
        method: str = "auto",
        *,
        side: str = "both",
        simultaneous: bool = False,
        terms: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Intervals by term.

        Args:
            method: "percentile", "basic", "normal", "bca" or "studentized". "auto" is the
                percentile interval, widened for few rows or clusters; near constraints it is the
                interval that holds on the boundary.
            side: "lower" or "upper" for a one-sided limit.
            simultaneous: make the intervals of all the `terms` hold at once.
        """
        names = list(self.fit.terms)
        chosen: Any = slice(None)
        if terms is not None:
            chosen = Terms(names).positions(np.atleast_1d(terms).tolist(), "conf_int")
        edge = self.fit.evidence.boundary
        ranges = None if edge is None else edge.ranges[:, chosen]
        found = self._limits(
            self._coefficients.take(chosen), level, method, side, simultaneous, ranges
        )
        return limits.as_frame(found, self.fit.terms[chosen])

    @float64()
    def interval(
        self,
        function: Callable[[pd.Series], Any],
        level: float = 0.95,
        method: str = "auto",
        *,
        side: str = "both",
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """The estimate and interval of `function(coef)`, which gives a number or several."""
        estimate, coef = self._frame.estimate, self.fit.coef
        value = function(self.fit.coef)
        index = pd.Series(value).index

        def apply(rows: np.ndarray) -> np.ndarray:
            found = [function(pd.Series(row, coef.index, copy=True)) for row in rows]
            return np.array(
                [[*x.values()] if isinstance(x, dict) else np.ravel(x) for x in found], float
            )

        # Central differences over a thousandth of a standard error give the function's slope.
        steps = 1e-3 * np.sqrt(estimate.spread / estimate.n) * estimate.root
        moves = (self.fit.evidence.basis @ steps).T
        slopes = (apply(coef.to_numpy() + moves) - apply(coef.to_numpy() - moves)) / 2
        rows = np.linalg.solve(steps.T, slopes).T
        centre = apply(coef.to_numpy()[None])[0]
        targets = Targets(centre, apply(self._coefficients.replicates), rows)
        found = self._limits(targets, level, method, side, simultaneous)
        return pd.concat(
            [pd.Series(centre, index, name="estimate"), limits.as_frame(found, index)], axis=1
        )

    @float64()
    def predict(
        self,
        new: Any,
        kind: str = "mean",
        *,
        level: float = 0.95,
        method: str = "auto",
        side: str = "both",
        simultaneous: bool = False,
        offset: Any = None,
        exposure: Any = None,
    ) -> pd.DataFrame:
        """Each row's prediction, with a confidence interval for it (not for a new outcome)."""
        check_choice("kind", kind, ("mean", "linear", "rate"))
        predictor, estimate = self.fit.predictor, self._frame.estimate
        new_rows = predictor.read(new, kind, offset, exposure)
        eta = predictor.eta(new_rows)
        moves, known = self._refits.coef - estimate.coef, np.flatnonzero(np.isfinite(eta))
        ends = np.tile(eta, (2, 1))
        falling = kind != "linear" and predictor.loss.link == "inverse"
        eta_side = {"lower": "upper", "upper": "lower"}.get(side, side) if falling else side
        n_parts = 1 if simultaneous else -(-len(known) * self.n_replicates // PREDICTION_CELLS)
        for part in np.array_split(known, n_parts) if len(known) else []:
            ones = np.ones((len(part), int(predictor.encoder.intercept)))
            rows = np.hstack([ones, new_rows.X.take(part).dense()]) @ self.fit.evidence.basis
            targets = Targets(eta[part], self._refits.mark(eta[part] + moves @ rows.T, rows), rows)
            ends[:, part] = self._limits(targets, level, method, eta_side, simultaneous)
        ends = np.maximum(ends, 0) if falling else ends
        converted = np.sort([predictor.convert(end, kind) for end in ends], axis=0)
        table = limits.as_frame(converted, new_rows.labels)
        return table.assign(estimate=predictor.convert(eta, kind))[["estimate", "lower", "upper"]]

    @float64()
    def table(self, level: float = 0.95, method: str = "auto") -> pd.DataFrame:
        """The fit's table with bootstrap errors. `noise` is the simulation error of a limit."""
        fit, resampled, targets = self.fit, self._resampled, self._coefficients
        noise = replicated.simulation_error(targets.replicates, limits.tail_of(level, "both")).max(
            axis=0
        )
        if method == "auto" and not fit.is_ordinary:
            noise[:] = np.nan
        if method == "auto" and fit.evidence.shrinks:
            ends = limits.as_frame(np.array([noise, noise]), fit.terms)
        else:
            ends = self.conf_int(level, method)
        table = limits.coefficient_table(fit.coef, self.se, self.statistic, resampled.df, ends)
        table["noise"] = np.where(resampled.is_thin(targets), np.nan, noise)
        return (
            table.assign(selected=self.selection) if self._frame.estimate.problem.lasso else table
        )

    def summary(self, level: float = 0.95, method: str = "auto") -> Summary:
        from jaxreg.model.reporting import bootstrap_summary

        return bootstrap_summary(self, level, method)
