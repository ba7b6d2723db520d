"""Plots of coefficients, and of how they were found."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxreg.constraints import Terms
from jaxreg.errors import OptionError
from jaxreg.model.bootstrap import Bootstrap
from jaxreg.model.fit import Fit, model_of
from jaxreg.model.path import Path
from jaxreg.model.reporting import term_groups
from jaxreg.plots.axes import GUIDE, MAX_POINTS, literal, name_places, new_axes

MAX_LABELS = 60
"""More terms than this are labelled by the term of the formula that they belong to."""


def _table(result: Fit | Bootstrap | pd.DataFrame, level: float) -> pd.DataFrame:
    return result if isinstance(result, pd.DataFrame) else result.table(level)


def _rows(table: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame:
    return table.iloc[Terms(table.index).positions(terms, "terms")]


def coefficients(
    result: Fit | Bootstrap | pd.DataFrame,
    ax: Axes | None = None,
    *,
    terms: Sequence[str] | None = None,
    level: float = 0.95,
) -> Axes:
    """Estimates with their intervals, from a result or its `table()`. The intercept is left out."""
    table = _table(result, level)
    usual = table[(table.index != "Intercept") | (len(table) == 1)]
    table = usual if terms is None else _rows(table, terms)
    ax, places = new_axes(ax, "Coefficients", "estimate and interval"), -np.arange(len(table))
    ax.axvline(0, **GUIDE)
    if len(table) > MAX_LABELS:
        _by_group(table, ax)
        return ax
    ax.hlines(places, table["lower"], table["upper"])
    ax.plot(table["estimate"], places, "o", markersize=4)
    ax.set_yticks(places, [literal(term) for term in table.index])
    return ax


def _by_group(table: pd.DataFrame, ax: Axes) -> None:
    """A band for each term of the formula, with its levels in order of their estimates."""
    groups = term_groups(table.index)
    if len(set(groups)) > MAX_LABELS:
        groups = np.where(pd.Series(groups).duplicated(keep=False), groups, "other terms")
    labels = []
    for band, (name, rows) in enumerate(table.groupby(groups, sort=False)):
        labels.append(rows.index[0] if len(rows) == 1 else f"{name} ({len(rows):,})")
        rows = rows.sort_values("estimate").iloc[:: -(-len(rows) // MAX_POINTS)]
        places = -band + 0.8 * ((np.arange(len(rows)) + 0.5) / len(rows) - 0.5)
        size = np.clip(12 / np.sqrt(len(rows)), 1, 4)
        ax.hlines(places, rows["lower"], rows["upper"], linewidth=size / 4, alpha=0.5)
        ax.plot(rows["estimate"], places, "o", color="C0", markersize=size)
    ax.set_yticks(-np.arange(len(labels)), [literal(label) for label in labels])


def lag_curve(
    result: Fit | Bootstrap,
    ax: Axes | None = None,
    *,
    terms: Sequence[str] | None = None,
    level: float = 0.95,
    table: pd.DataFrame | None = None,
) -> Axes:
    """Constrained estimates and intervals against the free ones; by default the first chain."""
    fit = result if isinstance(result, Fit) else result.fit
    if terms is None:
        if (tested := model_of(fit).inference.tested) is None:
            raise OptionError("The fit has no chain of constraints to show, so name the terms.")
        terms = list(fit.terms[tested.terms[0]])
    table = _rows(_table(result if table is None else table, level), terms)
    ax = new_axes(ax, "Constrained against free", ylabel="coefficient")
    places = np.arange(len(terms))
    ax.axhline(0, **GUIDE)
    ax.fill_between(places, table["lower"], table["upper"], alpha=0.2, linewidth=0)
    ax.plot(places, table["estimate"], "o-", label="constrained")
    if (free := fit.free_coef) is not None:
        ax.plot(places, free[list(terms)], "s--", label="free", markersize=4)
    name_places(ax, terms)
    ax.legend(frameon=False)
    return ax


def histogram(boot: Bootstrap, term: str, ax: Axes | None = None) -> Axes:
    """The replicates of one term, with the estimate marked."""
    values = boot.replicates.iloc[:, Terms(boot.fit.terms).position(term, "histogram")].to_numpy()
    finite = values[np.isfinite(values)]
    failed = f" ({len(values) - len(finite):,} failed)" if len(finite) < len(values) else ""
    ax = new_axes(ax, f"Bootstrap of {term}{failed}", ylabel="replicates")
    ax.hist(finite, 40, histtype="stepfilled", alpha=0.7)
    ax.axvline(boot.fit.coef[term], color="black", linewidth=1)
    return ax


def penalty_path(path: Path, ax: Axes | None = None) -> Axes:
    """Each coefficient against the strength of the penalty."""
    ax, coef = new_axes(ax, "Penalty path", "alpha", "coefficient"), path.coef
    lines = ax.semilogx(path.alphas, coef := coef.drop(columns="Intercept", errors="ignore"))
    ax.axvline(path.best_alpha, **GUIDE)
    if len(lines) <= 10:
        ax.legend(lines, [literal(term) for term in coef.columns], frameon=False, fontsize="small")
    return ax


def cross_validation(path: Path, ax: Axes | None = None) -> Axes:
    """The held-out loss against the strength of the penalty, with one standard error."""
    ax, loss = new_axes(ax, "Cross-validation", "alpha", "held-out loss"), path.cv_loss
    ax.fill_between(path.alphas, loss - path.cv_se, loss + path.cv_se, alpha=0.2, linewidth=0)
    ax.semilogx(path.alphas, loss)
    ax.axvline(path.best_alpha, **GUIDE)
    return ax


def history(fit: Fit, ax: Axes | None = None) -> Axes:
    """SGD's objective after each epoch."""
    if (values := fit.history) is None:
        raise OptionError('Only a fit by solver="sgd" has a history.')
    ax = new_axes(ax, "SGD", "epoch", "objective")
    ax.semilogx(values.index, values)
    return ax
