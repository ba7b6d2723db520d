"""`jaxreg.fit`: from a formula or arrays to a `Fit`, or to an error that says why there is none."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxreg.backend import float64
from jaxreg.constraints import Terms
from jaxreg.data.sample import RowOptions, read_sample
from jaxreg.errors import (
    ConvergenceError,
    OptionError,
    SeparationError,
    check_choice,
    listing,
    warn,
)
from jaxreg.inference.covariance import COV_TYPES
from jaxreg.inference.estimate import Estimate
from jaxreg.inference.separation import runaway_directions
from jaxreg.losses import as_loss
from jaxreg.losses.definition import RowFunction
from jaxreg.losses.tracing import trace_mean
from jaxreg.model.evidence import Evidence
from jaxreg.model.fit import Fit
from jaxreg.model.setup import Setup, coding_of, set_up
from jaxreg.penalties import Penalty
from jaxreg.resampling.devices import find_devices
from jaxreg.solvers.choice import Request, solve
from jaxreg.solvers.sgd_options import SGD
from jaxreg.threads import one_blas_thread

SOLVERS = ("auto", "direct", "newton", "sgd")


@float64()
@one_blas_thread()
def fit(
    X: Any = None,
    y: Any = None,
    *,
    formula: str | None = None,
    data: Any = None,
    loss: str | RowFunction = "squared",
    penalty: Penalty | None = None,
    constraints: Any = None,
    solver: str | SGD = "auto",
    start: Any = None,
    weights: Any = None,
    frequency: Any = None,
    offset: Any = None,
    exposure: Any = None,
    cluster: Any = None,
    cov_type: str | None = None,
    intercept: bool = True,
    event: Any = None,
    device: Any = None,
) -> Fit:
    """Fit a regression, as `fit(formula, data)` or `fit(X, y)`.

    It minimises the weighted mean of `loss(eta, y)` plus the penalty, where
    `eta = x @ coef + offset`.

    Args:
        loss: a name, a value from `jaxreg.losses`, or any function `(eta, y)` of one row.
        penalty: from `jaxreg.ridge`, `lasso`, `elastic_net` or `firth`.
        constraints: texts such as "a >= b >= 0", and `decaying`, `monotone` or `inequalities`.
        solver: "auto", "direct", "newton", "sgd" or a `jaxreg.SGD`.
        start: coefficients to start from, in the order of the terms or by name.
        weights: variance weights, as in R. This and the next four take a column name or an array.
        frequency: how many times each row occurs.
        offset: added to `eta`.
        exposure: its log is added to `eta`.
        cluster: one or two columns of groups whose rows may be dependent.
        cov_type: "classical" or "HC0" to "HC3". The default is clustered if `cluster` is given,
            HC3 under constraints, classical for a built-in likelihood, and otherwise HC0.
        event: the label that counts as 1 for a binary loss. The default is the greater.
        device: "cpu", "gpu" or JAX devices.
    """
    chosen = as_loss(loss)
    if not isinstance(penalty, Penalty | None):
        raise OptionError(f"penalty must be such as jaxreg.ridge(0.1), not {penalty!r}.")
    if not isinstance(solver, SGD):
        check_choice("solver", solver, SOLVERS)
    if cov_type is not None:
        check_choice("cov_type", cov_type, COV_TYPES)
    first_device = find_devices(device)[0]
    options = RowOptions(weights, frequency, offset, exposure, cluster)
    X, y = formula if X is None else X, data if y is None else y
    sample = read_sample(X, y, coding_of(chosen, event), intercept, options)
    penalty, formula = penalty or Penalty(), X if isinstance(X, str) else None
    solver = SGD() if solver == "sgd" else solver
    exact = not isinstance(solver, SGD)
    setup = set_up(sample, formula, options, chosen, penalty, constraints, first_device, exact)
    estimate = minimize(setup, penalty, solver, _working_start(start, setup), first_device)
    return Fit.of(Evidence(setup, estimate, penalty, solver, cov_type, device))


def minimize(
    setup: Setup, penalty: Penalty, solver: str | SGD, start: np.ndarray | None, device: jax.Device
) -> Estimate:
    """The minimum of a problem, or an error if there is none or it was not reached."""
    problem, design = setup.penalized(penalty), setup.design
    loss = problem.kernel.loss
    if penalty.firth and not (loss.arguments is not None and loss.name in ("logistic", "poisson")):
        raise OptionError(
            f"Firth's correction is for the logistic and poisson losses. For {loss.name}, a ridge "
            "penalty also gives finite estimates."
        )
    outcome = solve(problem, Request(solver, start, design, device))
    problem = replace(problem, settings=outcome.solution.settings)
    estimate = Estimate(
        problem, design, outcome, trace_mean(loss), setup.weight_scale, setup.stated(penalty)
    )
    _check_minimum(estimate, setup.sample.terms)
    if outcome.descent is not None and estimate.distance > 1:
        warn(
            f"SGD stopped {estimate.distance:.3g} standard errors from the optimum. Raise "
            "max_epochs, change learning_rate, or leave it out."
        )
    return estimate


def _check_minimum(estimate: Estimate, terms: list[str]) -> None:
    if (directions := runaway_directions(estimate)) is not None:
        names = listing(np.array(terms)[directions.moves(estimate.design.basis)], 20)
        raise SeparationError(
            f"The data show separation: the loss keeps falling as the coefficients of {names} grow "
            "without limit, so no finite estimate exists. This happens when terms predict some "
            "rows perfectly, as does a level with no events. Drop or merge those terms, bound "
            "them with constraints, or add a penalty: firth or ridge."
        )
    if not estimate.outcome.solution.converged:
        raise ConvergenceError(
            f"The solver did not converge. Check that the loss {estimate.loss.name!r} has a "
            "minimum for these data, give start=, or add a ridge penalty."
        )


def _working_start(start: Any, setup: Setup) -> np.ndarray | None:
    if start is None:
        return None
    terms, kept = setup.sample.terms, ~setup.design.redundant
    if isinstance(start, pd.Series | Mapping):
        by_name, start = start, np.zeros(len(terms))
        index = Terms(terms)
        for name, value in by_name.items():
            start[index.position(str(name), "start")] = value
    values = np.asarray(start, float)
    if values.shape != (len(terms),) or not np.isfinite(values[kept]).all():
        raise OptionError(f"start must have a finite number for each term: {listing(terms)}.")
    return np.linalg.solve(setup.design.basis[kept], values[kept])
