"""`jaxreg.fit`: from a formula or arrays to a `Fit`, or to an error that says why there is none."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.constraints import Terms
from jaxreg.core.constants import starting_constants
from jaxreg.data.sample import RowOptions
from jaxreg.errors import (
    ConvergenceError,
    OptionError,
    check_choice,
    check_count,
    listing,
    refuse_traced,
    warn,
)
from jaxreg.inference.covariance import CLUSTER_TYPES, COV_TYPES
from jaxreg.losses import as_loss
from jaxreg.losses.definition import RowFunction
from jaxreg.model.causes import likely_causes
from jaxreg.model.fit import Fit
from jaxreg.model.fitted import FittedModel
from jaxreg.model.inference import Training
from jaxreg.model.remarks import cautions
from jaxreg.model.solving import solve_model
from jaxreg.model.specification import Specification, Statement, specify
from jaxreg.penalties import Penalty, as_penalty
from jaxreg.runtime.backend import float64
from jaxreg.runtime.devices import find_devices
from jaxreg.runtime.threads import one_blas_thread
from jaxreg.strategy.sgd_options import SGD

SOLVERS = ("auto", "direct", "newton", "sgd")
MAX_LAGS = 10_000
"""The time of a HAC covariance grows with the rows times the lags."""


@float64()
@one_blas_thread()
def fit(
    X: Any = None,
    y: Any = None,
    *,
    formula: str | None = None,
    data: Any = None,
    loss: str | RowFunction = "squared",
    predictors: Mapping[str, str] | None = None,
    penalty: Penalty | Sequence[Penalty] | None = None,
    constraints: Any = None,
    solver: str | SGD = "auto",
    start: Any = None,
    weights: Any = None,
    frequency: Any = None,
    offset: Any = None,
    exposure: Any = None,
    cluster: Any = None,
    cov_type: str | None = None,
    lags: int | None = None,
    intercept: bool = True,
    event: Any = None,
    classes: Sequence[Any] | None = None,
    device: Any = None,
) -> Fit:
    """Fit a regression, as `fit(formula, data)` or `fit(X, y)`.

    It minimises the weighted mean of `loss(eta, y)` plus the penalty, where
    `eta = x @ coef + offset`.

    Args:
        loss: a name, a value from `jaxreg.losses`, or any function `(eta, y)` of one row.
        predictors: the formula of each further predictor of the loss, as in {"log_sd": "~ x"}.
            One that is left out is a constant.
        penalty: from `jaxreg.ridge`, `lasso`, `elastic_net` or `firth`, or a list of those.
        constraints: texts such as "a >= b >= 0", and `decaying`, `monotone` or `inequalities`.
        solver: "auto", "direct", "newton", "sgd" or a `jaxreg.SGD`.
        start: coefficients to start from, in the order of the terms or by name.
        weights: variance weights, as in R. This and the next four take a column name or an array.
        frequency: how many times each row occurs.
        offset: added to `eta`.
        exposure: its log is added to `eta`.
        cluster: one or two columns of groups whose rows may be dependent.
        cov_type: "classical", "HC0" to "HC3", "HAC" or, with clusters, "CR0" to "CR3". The default
            assumes only that the mean is right: it is HC3, or CR2 with clusters, with
            Satterthwaite's degrees of freedom. For plain binary outcomes it is classical.
        lags: for "HAC", whose rows are in time order. The default grows with their number.
        event: the label that counts as 1 for a binary loss. The default is the greater.
        classes: the labels of a multinomial or ordinal response, from the first or the lowest.
        device: "cpu", "gpu" or JAX devices, for SGD and for bootstraps of this fit.
    """
    chosen = as_loss(loss)
    penalty = as_penalty(penalty)
    if not isinstance(solver, SGD):
        check_choice("solver", solver, SOLVERS)
    check_errors(cov_type, lags, cluster, frequency)
    first_device = find_devices(device)[0]
    X, y = formula if X is None else X, data if y is None else y
    options = RowOptions(weights, frequency, offset, exposure, cluster)
    solver = SGD() if solver == "sgd" else solver
    statement = Statement(X, y, options, chosen, constraints, intercept, event, predictors, classes)
    spec = specify(statement, statement.read(), penalty, exact=not isinstance(solver, SGD))
    if lags is not None:
        lags = check_count("lags", lags, 0, min(spec.problem.n_rows - 1, MAX_LAGS))
    start = _working_start(start, spec)
    try:
        solved, distance, spec = solve_model(spec, penalty, first_device, solver, start)
    except ConvergenceError as error:
        raise type(error)(" ".join([*likely_causes(error, statement), str(error)])) from None
    for remark in cautions(spec, solved):
        warn(remark)
    training = Training(spec, solved, penalty, solver, distance, cov_type, device, lags)
    return Fit(FittedModel.of(training))


def check_errors(cov_type: str | None, lags: int | None, cluster: Any, frequency: Any) -> None:
    if cov_type is not None:
        check_choice("cov_type", cov_type, COV_TYPES)
    if cov_type in CLUSTER_TYPES and cluster is None:
        raise OptionError(f'cov_type="{cov_type}" needs cluster=.')
    if cov_type in ("classical", "HAC") and cluster is not None:
        raise OptionError(
            f'cov_type="{cov_type}" would ignore cluster=. Leave one of them out. For a cluster '
            "bootstrap of such a fit, give cluster= to the bootstrap."
        )
    if cov_type == "HAC" and frequency is not None:
        raise OptionError(
            'cov_type="HAC" needs one row for each period, so it takes no frequency=.'
        )
    if lags is not None and cov_type != "HAC":
        raise OptionError('lags= goes with cov_type="HAC".')


def _working_start(start: Any, spec: Specification) -> np.ndarray | None:
    if start is None:
        return None
    refuse_traced("start", start)
    terms, redundant = spec.sample.terms, spec.working.redundant
    if isinstance(start, pd.Series | Mapping):
        by_name, start, index = start, np.zeros(len(terms)), Terms(terms)
        if spec.problem.kernel.loss.has_several:  # Zeros would be no start at all for the others.
            usual = starting_constants(spec.problem) @ spec.working.constant
            start = spec.working.coordinates.outer_point(usual)[spec.reported]
        for name, value in by_name.items():
            start[index.position(str(name), "start")] = value
    given, values = np.asarray(start, float), np.zeros(len(redundant))
    if given.shape != (len(terms),) or not np.isfinite(given[~redundant[spec.reported]]).all():
        raise OptionError(f"start must have a finite number for each term: {listing(terms)}.")
    values[spec.reported] = given
    return spec.working.coordinates.inner_point(values)
