"""`Bootstrap`: the replicates of a fit, and the errors and intervals that they give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxreg.constraints import Terms
from jaxreg.errors import OptionError, check_choice, check_count, listing, warn
from jaxreg.inference.covariance import Linear
from jaxreg.inference.joint_tests import Test
from jaxreg.intervals import replicated
from jaxreg.intervals.methods import Resampled, Targets
from jaxreg.model import hypotheses, limits, margins, new_outcomes, targets
from jaxreg.model.fitted import FittedModel
from jaxreg.model.functions import Function
from jaxreg.model.optimism import optimism
from jaxreg.model.outputs import Outputs, confidence_table, runs
from jaxreg.model.reporting import BootstrapFindings, bootstrap_summary
from jaxreg.model.scheme_choice import chosen_scheme
from jaxreg.model.summary import Summary
from jaxreg.model.targets import Request
from jaxreg.resampling.diagnosis import redraw
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.minima import solve_replicates
from jaxreg.resampling.preparation import Choices
from jaxreg.resampling.refits import STATUSES, Refits, joined
from jaxreg.resampling.schemes import Draw
from jaxreg.runtime import draws
from jaxreg.runtime.backend import float64
from jaxreg.runtime.devices import describe, find_devices
from jaxreg.runtime.threads import one_blas_thread

if TYPE_CHECKING:
    from jaxreg.model.fit import Fit

MAX_REPLICATES = 10_000_000
MAX_RESULT_CELLS = 2_000_000_000
"""Replicates times terms. The result takes 16 bytes for each."""
PREDICTION_CELLS = 8_000_000
"""Rows times replicates that are predicted at a time."""


@float64()
def resample(
    fit: "Fit", model: FittedModel, n_replicates: int, seed: int, device: Any, choices: Choices
) -> "Bootstrap":
    n_replicates = _check_size("n_replicates", n_replicates, 0, model)
    seed, training = check_count("seed", seed, 0), model.training("A bootstrap")
    device = training.device if device is None else device
    devices, prepared = find_devices(device), chosen_scheme(training, choices)
    local = LocalProblem(training.solved, prepared, training.spec.partitions)
    refits = solve_replicates(local, seed, np.arange(n_replicates), devices)
    return Bootstrap(fit, seed, describe(devices), model, local, refits, device)._warned()


def _check_size(option: str, n_more: Any, n_done: int, model: FittedModel) -> int:
    most = min(MAX_REPLICATES, MAX_RESULT_CELLS // len(model.predictor.coef))
    return check_count(option, n_more, 1, most - n_done)


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The refits of a model on resampled data."""

    fit: "Fit"
    seed: int
    device: str
    """Where the replicates were solved."""
    _model: FittedModel
    _local: LocalProblem
    _refits: Refits
    _requested_device: Any

    def __repr__(self) -> str:
        how = self._local.prepared.description
        return f"<Bootstrap: {self.n_replicates:,} replicates, {how}, {self.device}>"

    def _warned(self) -> "Bootstrap":
        if self._refits.status.any():
            warn(self._failure_note())
        return self

    @property
    def n_replicates(self) -> int:
        return len(self._refits.status)

    @property
    def scheme(self) -> str:
        return self._local.prepared.name

    @cached_property
    def _resampled(self) -> Resampled:
        training, local = self._model.training("A bootstrap"), self._local
        geometry = None if training.boundary is None else training.boundary.geometry
        errors, device = training.default_errors(local.prepared.clusters), self._requested_device
        return Resampled(
            local, self._refits, self.seed, device, training.stiffened, errors, geometry
        )

    @cached_property
    @float64()
    @one_blas_thread()
    def _coefficients(self) -> Targets:
        return targets.of_terms(self._model, self._local.solved, self._refits)

    @property
    def replicates(self) -> pd.DataFrame:
        """One row a replicate. A term that it cannot estimate is NaN, or infinite if separated."""
        index = pd.RangeIndex(self.n_replicates, name="replicate")
        return pd.DataFrame(self._coefficients.replicates, index, self._model.terms, copy=True)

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

    def _failure_note(self) -> str:
        failures, lost = self.failures, ~np.isfinite(self._coefficients.replicates).all(axis=0)
        return (
            f"{sum(failures.values()):,} of {self.n_replicates:,} replicates failed "
            f"({listing(f'{count:,} {cause}' for cause, count in failures.items())}) for "
            f"{listing(self._model.terms[lost & self._model.estimable])}. Intervals count them as "
            "lying beyond the limits; standard errors are over the others."
        )

    @property
    @float64()
    def thin_terms(self) -> list[str]:
        """The terms that rest on a handful of rows, events or clusters, and get the sandwich."""
        return list(self._model.terms[self._resampled.is_thin(self._coefficients)])

    @property
    @float64()
    def se(self) -> pd.Series:
        return self._model.by_term(self._resampled.standard_errors(self._coefficients), "se")

    @property
    @float64()
    def statistic(self) -> pd.Series:
        """Estimates, less any bias, over their bootstrap standard errors, if they can be tested."""
        centre = self._resampled.analytic.covariance.centre(self._coefficients.linear)
        return self._model.where_testable(centre / self.se.to_numpy(), "statistic")

    @property
    def p_values(self) -> pd.Series:
        """The least error rate at which each term's default interval leaves out zero."""
        return self._p_values("auto")

    @float64()
    def _p_values(self, method: str) -> pd.Series:
        found = np.zeros(len(self._model.estimable))
        if self._model.is_ordinary:
            found = self._resampled.p_values(self._coefficients, targets.spelt(method))
        return self._model.where_testable(found, "p_value")

    @float64()
    @one_blas_thread()
    def test(self, *equations: str) -> Test:
        """A joint test of equations such as "a == b", by a wild bootstrap that imposes them.

        It has as many replicates as this bootstrap, and its clusters or blocks.
        """
        streams = draws.streams(self.seed, np.arange(self.n_replicates))
        return hypotheses.by_wild_bootstrap(self._model, self._local, equations, streams)

    @property
    @float64()
    def binding(self) -> pd.Series:
        """The share of converged replicates in which each constraint binds."""
        system = self._model.training("Binding").spec.system
        coefs = self._refits.coef[np.isfinite(self._refits.coef).all(axis=1)]
        binds = self._local.solved.binding(coefs)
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
        return redraw(self._local, draws.streams(self.seed, np.array([i]))[0])

    def resample_weights(self, i: int) -> np.ndarray:
        """How often replicate `i` has each row of the fit. These replace any `frequency`."""
        return np.asarray(self._draw(i).counts)

    def resample_response(self, i: int) -> np.ndarray:
        """The response of replicate `i`, which the residual and wild schemes redraw."""
        return np.asarray(self._draw(i).y)

    @float64()
    def extend(self, n_more: int) -> "Bootstrap":
        """A bootstrap with `n_more` further replicates: the same as one longer run."""
        n_more = _check_size("n_more", n_more, self.n_replicates, self._model)
        indices = self.n_replicates + np.arange(n_more)
        more = solve_replicates(
            self._local, self.seed, indices, find_devices(self._requested_device)
        )
        return replace(self, _refits=joined([self._refits, more]))._warned()

    def _limits(self, chosen: Targets, asked: Request, *more: Any) -> np.ndarray:
        return targets.limits_of(self._model, self._resampled, chosen, asked, *more)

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
                percentile interval, moved to the estimate and no shorter than the sandwich's on
                either side; near constraints it is the interval that holds on the boundary.
            side: "lower" or "upper" for a one-sided limit.
            simultaneous: make the intervals of all the `terms` hold at once.
        """
        names, edge = self._model.terms, self._model.inference.boundary
        places: Any = slice(None)
        if terms is not None:
            places = Terms(names).positions(np.atleast_1d(terms).tolist(), "conf_int")
        chosen, ranges = self._coefficients.take(places), edge and edge.ranges[:, places]
        found = self._limits(chosen, Request(level, method, side, simultaneous), ranges)
        return limits.as_frame(found, names[places])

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
        index = pd.Series(function(self._model.coef)).index
        read = Function(function, self._model, self._resampled, self._coefficients)
        asked = Request(level, method, side, simultaneous)
        found = self._limits(read.targets, asked, None, read.limits)
        return limits.with_estimate(read.linear.estimate, found, index)

    @float64()
    def margins(
        self,
        new: Any = None,
        *,
        variables: Sequence[str] | None = None,
        level: float = 0.95,
        method: str = "auto",
    ) -> pd.DataFrame:
        """The fit's average marginal effects, with errors and intervals from the replicates."""
        refits, resampled = self._resampled.complete, self._resampled
        moves = refits.coef - self._local.solved.coef
        labels, linear, values = effects = margins.effects(self._model, new, variables, moves)
        chosen = targets.of_values(linear, values, resampled)
        found = self._limits(chosen, Request(level, method))
        found = margins.within_signs(self._model, effects, found) if method == "auto" else found
        return limits.effect_table(
            labels, linear.estimate, resampled.standard_errors(chosen), found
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
        check_choice("kind", kind, ("mean", "linear", "rate", "probabilities"))
        predictor = self._model.predictor
        if kind == "probabilities" and not predictor.loss.classes:
            raise OptionError('kind="probabilities" is for several classes. Use "mean".')
        rows = predictor.read(new, kind, offset, exposure)
        outputs, tail = Outputs(predictor, kind), limits.tail_of(level, side)
        if outputs.fall:
            side = {"lower": "upper", "upper": "lower"}.get(side, side)
        asked = Request(level, method, side, simultaneous)

        def limits_of(etas: list[Linear]) -> np.ndarray:
            return self._limits(targets.of_outputs(outputs, etas, self._resampled), asked)

        size = len(rows.X) * len(predictor.names) if simultaneous else self._run_size
        in_runs = runs(self._model, rows, size)
        return confidence_table(self._model, rows, outputs, tail, in_runs, limits_of)

    @property
    def _run_size(self) -> int:
        return PREDICTION_CELLS // self.n_replicates

    @float64()
    def simulate(
        self, new: Any, *, offset: Any = None, exposure: Any = None, weights: Any = None
    ) -> pd.DataFrame:
        """An outcome for each row of `new` from each replicate: their predictive distribution.

        It has a row for each replicate, so `.sum(axis=1)` is the distribution of a total.
        """
        rows = self._model.predictor.read(new, "mean", offset, exposure)
        in_runs = runs(self._model, rows, self._run_size)
        return new_outcomes.simulated(self._model, new, rows, weights, self._resampled, in_runs)

    @float64()
    def optimism(self, n_replicates: int = 500, *, level: float = 0.95) -> pd.DataFrame:
        """The metrics of the rows fitted, less what fitting those very rows adds to them.

        It scores the first `n_replicates` replicates, and solves none again.
        """
        refits = self._resampled.complete
        return optimism(self._model, self._local, refits, self.seed, n_replicates, level)

    @float64()
    def table(self, level: float = 0.95, method: str = "auto") -> pd.DataFrame:
        """The fit's table with bootstrap errors. `noise` is the simulation error of a limit."""
        model, resampled, terms = self._model, self._resampled, self._coefficients
        tail, se = limits.tail_of(level, "both"), self.se
        noise = replicated.simulation_error(terms.replicates, tail).max(axis=0)
        if method == "auto" and not model.is_ordinary:
            noise[:] = np.nan
        if method == "auto" and model.inference.shrinks:
            ends = limits.as_frame(np.array([noise, noise]), model.terms)
        else:
            ends = self.conf_int(level, method)
        columns = {"estimate": model.coef, "se": se, "t": self.statistic}
        table = pd.DataFrame({**columns, "p_value": self._p_values(method), **ends})
        table["noise"] = np.where(resampled.is_thin(terms), np.nan, noise)
        has_lasso = self._local.solved.problem.has_lasso
        return table.assign(selected=self.selection) if has_lasso else table

    def summary(self, level: float = 0.95, method: str = "auto") -> Summary:
        how = f"{self._local.prepared.description}, seed {self.seed}, on {self.device}"
        findings = BootstrapFindings(
            replicates=f"{self.n_replicates:,}, {how}",
            table=self.table(level, method),
            binding=self.binding,
            failure_note=self._failure_note() if self.failures else None,
            thin_terms=self.thin_terms,
            n_elsewhere=self._refits.n_elsewhere,
        )
        return bootstrap_summary(self._model, findings, level, method)


def description_of(boot: Bootstrap) -> str:
    """The scheme with its settings."""
    return boot._local.prepared.description
