"""`jaxreg.fit`: from a formula or arrays to a `Fit`, or to an error that says why there is none."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.constraints import Terms
from jaxreg.data.sample import RowOptions
from jaxreg.errors import OptionError, check_choice, listing, refuse_traced, warn
from jaxreg.inference.covariance import COV_TYPES
from jaxreg.losses import as_loss
from jaxreg.losses.definition import RowFunction
from jaxreg.model.fit import Fit
from jaxreg.model.fitted import FittedModel
from jaxreg.model.inference import Training
from jaxreg.model.remarks import short_panel
from jaxreg.model.solving import solve_model
from jaxreg.model.specification import Specification, Statement, specify
from jaxreg.penalties import Penalty
from jaxreg.runtime.backend import float64
from jaxreg.runtime.devices import find_devices
from jaxreg.runtime.threads import one_blas_thread
from jaxreg.strategy.sgd_options import SGD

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
        cov_type: "classical", "HC0" to "HC3", or "CR1". The default is CR1 if `cluster` is given,
            HC3 under constraints, classical for a built-in likelihood, and otherwise HC0.
        event: the label that counts as 1 for a binary loss. The default is the greater.
        device: "cpu", "gpu" or JAX devices, for SGD and for bootstraps of this fit.
    """
    chosen = as_loss(loss)
    if not isinstance(penalty, Penalty | None):
        raise OptionError(f"penalty must be such as jaxreg.ridge(0.1), not {penalty!r}.")
    if not isinstance(solver, SGD):
        check_choice("solver", solver, SOLVERS)
    if cov_type is not None:
        check_choice("cov_type", cov_type, COV_TYPES)
    if cov_type == "CR1" and cluster is None:
        raise OptionError('cov_type="CR1" needs cluster=.')
    first_device = find_devices(device)[0]
    X, y = formula if X is None else X, data if y is None else y
    options = RowOptions(weights, frequency, offset, exposure, cluster)
    penalty, solver = penalty or Penalty(), SGD() if solver == "sgd" else solver
    statement = Statement(X, y, options, chosen, constraints, intercept, event)
    spec = specify(statement, statement.read(), penalty, exact=not isinstance(solver, SGD))
    solved, distance = solve_model(spec, penalty, first_device, solver, _working_start(start, spec))
    if bias := short_panel(spec):
        warn(bias)
    return Fit(FittedModel.of(Training(spec, solved, penalty, solver, distance, cov_type, device)))


def _working_start(start: Any, spec: Specification) -> np.ndarray | None:
    if start is None:
        return None
    refuse_traced("start", start)
    terms, redundant = spec.sample.terms, spec.working.redundant
    if isinstance(start, pd.Series | Mapping):
        by_name, start, index = start, np.zeros(len(terms)), Terms(terms)
        for name, value in by_name.items():
            start[index.position(str(name), "start")] = value
    given, values = np.asarray(start, float), np.zeros(len(redundant))
    if given.shape != (len(terms),) or not np.isfinite(given[~redundant[spec.reported]]).all():
        raise OptionError(f"start must have a finite number for each term: {listing(terms)}.")
    values[spec.reported] = given
    return spec.working.coordinates.inner_point(values)
