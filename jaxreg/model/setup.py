"""Turns what a user states into a numerical problem."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxreg.constraints import System, resolve
from jaxreg.data.matrix import ModelMatrix
from jaxreg.data.response import Coding
from jaxreg.data.sample import RowOptions, Sample
from jaxreg.errors import ConstraintError, DataError, listing, warn
from jaxreg.losses import Loss
from jaxreg.losses.tracing import trace_loss
from jaxreg.objective.conditioning import Design, condition
from jaxreg.objective.problem import Problem, Relations, Ridge
from jaxreg.penalties import Penalty


@dataclass(frozen=True)
class Setup:
    """A problem without its penalty, and the names that go with it."""

    sample: Sample
    formula: str | None
    columns: RowOptions
    """For each per-row option: its column's name, True if it was an array, or None."""
    design: Design
    problem: Problem
    system: System | None
    weight_scale: float
    penalty_scale: np.ndarray
    """What each term's coefficient is multiplied by in a penalty; 0 for the intercept."""

    def stated(self, penalty: Penalty) -> Relations | None:
        """The constraints and then the lasso terms, over the user's terms."""
        parts = []
        if (system := self.system) is not None:
            low = np.where(system.equality, -np.inf, 0)
            parts.append((system.over_all_terms(), system.h, low, np.full(len(low), np.inf)))
        if penalty.l1 and (taxed := self.penalty_scale > 0).any():
            limit = penalty.l1 * self.penalty_scale[taxed]
            parts.append((np.eye(len(taxed))[taxed], 0 * limit, -limit, limit))
        return Relations(*map(np.concatenate, zip(*parts))) if parts else None

    def penalized(self, penalty: Penalty) -> Problem:
        basis, stated, ridge = self.design.basis, self.stated(penalty), None
        if penalty.l2:
            matrix = np.sqrt(penalty.l2) * self.penalty_scale[:, None] * basis
            ridge = Ridge(matrix, np.zeros(len(matrix)))
        return replace(
            self.problem,
            ridge=ridge,
            relations=None if stated is None else stated._replace(A=stated.A @ basis),
            firth=1 / self.weight_scale if penalty.firth else None,
            lasso=bool(penalty.l1 and self.penalty_scale.any()),
        )


def coding_of(loss: Loss, event: Any) -> Coding:
    return Coding(loss.name, loss.y_range, loss.binary and loss.arguments is not None, event)


def set_up(
    sample: Sample,
    formula: str | None,
    options: RowOptions,
    loss: Loss,
    penalty: Penalty,
    constraints: Any,
    device: jax.Device,
    with_moments: bool = True,
) -> Setup:
    X = sample.X.dense()
    terms, (n, width) = sample.terms, X.shape
    y, intercept = sample.response.y, sample.encoder.intercept
    if y.ndim > 1 and loss.arguments is not None:
        raise DataError(
            f"The {loss.name} loss takes one response column, not {y.shape[1]}. For successes out "
            "of trials, give their share as the response and the trials as weights."
        )
    kernel = trace_loss(loss, y.shape[1:])
    system = resolve(constraints, terms, sample.encoder.factors)
    counts = np.ones(n) if sample.frequency is None else sample.frequency
    total = counts.sum()
    weight_scale = 1.0 if sample.weights is None else float(counts @ sample.weights / total)
    weights = np.ones(n) if sample.weights is None else sample.weights / weight_scale
    shares = counts / total if sample.weights is None else counts * weights / total

    scale = _spreads(X, shares) if penalty.standardize else np.ones(width)
    scale = np.r_[[0.0] * intercept, scale]
    ridge = np.sqrt(penalty.l2) * scale if penalty.shrinks else None
    target = y - sample.offset if loss.is_squared and with_moments else None
    design = condition(X, intercept, shares, sample.rounding, ridge, target)
    _report_redundant(design, terms, system)
    accelerated = None if device.platform == "cpu" else jax.device_put(design.X, device)
    problem = Problem(
        design.X,
        y,
        sample.offset,
        weights,
        counts,
        total,
        dict(loss.settings),
        kernel,
        accelerated=accelerated,
    )
    columns = RowOptions(*(_column_name(value) for value in options))
    # The user's own array must not be held, since they may change it.
    sample = replace(sample, X=ModelMatrix.of(design.centred[:0, intercept:]))
    return Setup(sample, formula, columns, design, problem, system, weight_scale, scale)


def _column_name(value: Any) -> Any:
    if (
        isinstance(value, list | tuple)
        and len(value) <= 2
        and all(isinstance(v, str) for v in value)
    ):
        return list(value)
    return value if value is None or isinstance(value, str) else True


def _spreads(X: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each column's weighted standard deviation, or 1 if it is constant."""
    deviations = X - X[0].astype(float)
    deviations -= shares @ deviations
    spreads = np.sqrt(np.einsum("i,ij,ij->j", shares, deviations, deviations))
    return np.where(spreads > 0, spreads, 1)


def _report_redundant(design: Design, terms: list[str], system: System | None) -> None:
    if not design.redundant.any():
        return
    if design.redundant.all():
        raise DataError("Every column of the model is zero.")
    names = np.array(terms)
    if system is not None and len(caught := system.columns[design.entangled[system.columns]]):
        raise ConstraintError(
            f"The constraints involve {listing(names[caught])}, but the terms "
            f"{listing(names[design.entangled])} are collinear or constant, so their coefficients "
            "are not determined. Leave one of them out, or add a ridge penalty."
        )
    warn(
        f"These terms are constant or collinear with earlier ones, and get NaN: "
        f"{listing(names[design.redundant], 30)}. A ridge penalty would fit them all."
    )
