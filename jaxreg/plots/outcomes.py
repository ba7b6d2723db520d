"""Plots of outcomes against predictions."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxreg.errors import OptionError, check_choice
from jaxreg.model import metrics
from jaxreg.model.fit import Fit, model_of
from jaxreg.model.held_out import Roles, SharedRows, fitted_rows, score, shared_rows
from jaxreg.model.outcomes import read_outcomes
from jaxreg.model.ranking import Ranking
from jaxreg.model.scores import has_amounts
from jaxreg.model.segments import ALL
from jaxreg.model.validation import Validation, of_all
from jaxreg.plots.axes import GUIDE, MAX_POINTS, literal, name_places, new_axes

MAX_NAMED_SEGMENTS = 25


def residuals(fit: Fit, ax: Axes | None = None) -> Axes:
    """Residuals against fitted values, for at most 2,000 evenly spaced rows."""
    if model_of(fit).predictor.loss.classes:
        raise OptionError(
            "Classes have no single residual. Plot a validation's actual_against_expected."
        )
    ax, stride = (
        new_axes(ax, "Residuals", "fitted", "residual"),
        -(-len(fit.residuals) // MAX_POINTS),
    )
    ax.axhline(0, **GUIDE)
    ax.plot(
        fit.predict().iloc[::stride], fit.residuals.iloc[::stride], ".", markersize=3, alpha=0.6
    )
    return ax


def roc(
    events: Any,
    score: Any = None,
    ax: Axes | None = None,
    *,
    weights: Any = None,
    event: Any = None,
) -> Axes:
    """The ROC curve, as `roc(fit, test)`, `roc(fit)` or `roc(events, score)`.

    A fit brings its own event and weights, and on `test` it has the rows that `compare` uses.
    Otherwise `events` are shares, or two labels of which `event` counts. By default that is the
    event of the fit whose `predict` gave the scores, or else the greater label.
    """
    y, score, weights, label = read_outcomes(events, score, weights, event, "eta")
    hits, alarms = Ranking(y, score).curve(weights)
    title = f"ROC (AUC {np.trapezoid(hits, alarms):.3f})"
    ax = new_axes(
        ax, title, "share of non-events flagged", f"share of events{_named(label)} flagged"
    )
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.plot(alarms, hits)
    return ax


def calibration(
    events: Any,
    probability: Any = None,
    ax: Axes | None = None,
    *,
    weights: Any = None,
    event: Any = None,
) -> Axes:
    """The observed event rate against the predicted one, in ten groups of equal weight.

    The arguments are those of `roc`.
    """
    y, chance, weights, label = read_outcomes(events, probability, weights, event, "probability")
    levels, level = np.unique(chance, return_inverse=True)
    mass = np.bincount(level, weights)
    group = np.unique(
        (10 * (np.cumsum(mass) - mass) / mass.sum()).astype(int), return_inverse=True
    )[1][level]
    predicted, observed = (
        np.bincount(group, weights * x) / np.bincount(group, weights) for x in (chance, y)
    )
    ax = new_axes(ax, "Calibration", "predicted rate", f"observed rate{_named(label)}")
    ax.axline((levels[0], levels[0]), slope=1, **GUIDE)
    ax.plot(predicted, observed, "o-")
    return ax


def _named(label: Any) -> str:
    return "" if label is None else f" ({label})"


def lorenz(fit: Fit, test: Any = None, ax: Axes | None = None) -> Axes:
    """The share of the outcomes against that of the exposure, from the lowest predicted rate up.

    It has the rows of `test` that `compare` uses, or else those of the fit.
    """
    model = model_of(fit)
    if not has_amounts(loss := model.predictor.loss):
        raise OptionError(f"This plot is for counts or amounts, not for the {loss.name} loss.")
    if test is None:
        return lorenz_of(fitted_rows(model, "A plot without data"), ax)
    return lorenz_of(shared_rows({"the fit": score(model, test, Roles())}), ax)


def lorenz_of(rows: SharedRows, ax: Axes | None = None) -> Axes:
    amounts, exposure = metrics.lorenz(rows.table).curve(rows.totals)
    title = f"Lorenz (Gini {2 * np.trapezoid(amounts, exposure) - 1:.3f})"
    ax = new_axes(ax, title, "share of exposure, by prediction", "share of outcomes")
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.plot(1 - exposure, 1 - amounts)
    return ax


def actual_against_expected(validation: Validation, ax: Axes | None = None) -> Axes:
    """The actual mean with its interval against the expected one, by band of the prediction."""
    if (bands := of_all(validation, validation.bands)).empty:
        raise OptionError("The model predicts no mean, so nothing is expected.")
    ax = new_axes(ax, "Actual against expected", "expected", "actual and interval")
    ax.axline((bands["expected"].iloc[0],) * 2, slope=1, **GUIDE)
    classes = bands.groupby(level=0, sort=False) if bands.index.nlevels > 1 else [("", bands)]
    lines = [_with_bars(ax, own["expected"].to_numpy(), own["actual"], own) for _, own in classes]
    if len(lines) > 1:
        ax.legend(lines, [literal(name) for name, _ in classes], frameon=False, fontsize="small")
    return ax


def segments(validation: Validation, metric: str, ax: Axes | None = None) -> Axes:
    """One metric with its interval in each period or segment, and a line at its overall value."""
    if (table := validation.metrics).index.nlevels == 1:
        raise OptionError("This plot needs a validation with by=.")
    check_choice("metric", metric, list(table.index.unique(1)))
    table = table[table.index.get_level_values(1) == metric].droplevel(1)
    ax = new_axes(ax, f"{metric} by {table.index.name}", ylabel="value and interval")
    ax.axhline(table["value"][ALL], **GUIDE)
    table = table.iloc[1:]
    _with_bars(ax, np.arange(len(table)), table["value"], table)
    stride = -(-len(table) // MAX_NAMED_SEGMENTS)
    name_places(ax, [str(label) * (k % stride == 0) for k, label in enumerate(table.index)])
    ax.set_xlim(-0.5, len(table) - 0.5)
    return ax


def _with_bars(ax: Axes, places: np.ndarray, values: pd.Series, limits: pd.DataFrame) -> Any:
    (line,) = ax.plot(places, values.to_numpy(), "o", markersize=4)
    ax.vlines(places, limits["lower"], limits["upper"], color=line.get_color(), linewidth=1)
    return line
