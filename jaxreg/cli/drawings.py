"""Which plots suit a result, and each as an image for the report."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from jaxreg import plots
from jaxreg.cli.variant import Result
from jaxreg.model.effects import Portfolio, all_coefficients, effects_of
from jaxreg.model.fit import model_of
from jaxreg.model.fitted import FittedModel
from jaxreg.model.held_out import SharedRows
from jaxreg.model.reporting import term_groups
from jaxreg.model.scores import has_amounts
from jaxreg.model.validation import Validation
from jaxreg.plots.effects import N_POINTS, draw_effect
from jaxreg.plots.estimates import MAX_LABELS
from jaxreg.plots.outcomes import lorenz_of
from jaxreg.runtime.backend import float64

MAX_OF_A_KIND = 6
MAX_EFFECTS = 90
"""Each plot takes about 15 kB, and longer to draw than most fits take."""
WIDTH, HEIGHT, LINE = 3.0, 2.1, 0.17
"""Of the axes, in inches; and of each labelled row. The image grows to hold the labels."""
MARGIN, SVG_DPI = 0.1, 72
"""Inches around the labels; and the dots in an inch, at which their text is measured."""
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxreg",
    "font.size": 8.5,
    "axes.titlesize": 9.5,
}


class Drawing(NamedTuple):
    draw: Callable[..., Any]
    """Takes the axes as `ax`."""
    height: float = HEIGHT


@float64()
def of_effects(model: FittedModel, level: float) -> tuple[list[Drawing], int]:
    """Those that vary the most if there are too many; and how many there are in all."""
    effects, coef = effects_of(model, Portfolio.of(model, None), N_POINTS), all_coefficients(model)
    variances = [
        np.inf if x.kind == "slopes" else np.cov(x.rows @ coef, aweights=x.exposure, ddof=0)
        for x in effects
    ]
    chosen = np.sort(np.argsort(-np.array(variances), kind="stable")[:MAX_EFFECTS])
    return [Drawing(partial(draw_effect, model, effects[k], level)) for k in chosen], len(effects)


def of_fit(result: Result) -> Iterator[Drawing]:
    fit, table, model = result.fit, result.table, model_of(result.fit)
    terms = [t for t in fit.coef.dropna().index if t != "Intercept"] or ["Intercept"]
    lines = len(terms)
    if lines > MAX_LABELS:
        n_groups = len(set(term_groups(pd.Index(terms))))
        lines = n_groups if n_groups <= MAX_LABELS else MAX_LABELS // 3
    yield Drawing(partial(plots.coefficients, table, terms=terms), max(HEIGHT, LINE * lines))
    tested, loss = model.inference.tested, model.predictor.loss
    # A chain within one term of the formula is in the plot of that effect.
    in_terms = [x.columns for x in model.predictor.encoder.formula_terms]
    starts = np.array([x.start for x in in_terms]) + model.predictor.encoder.intercept
    chains = [
        chain
        for chain in ([] if tested is None else tested.terms)
        if len(set(np.searchsorted(starts, chain, "right"))) > 1 and len(chain) <= MAX_LABELS
    ]
    others: list[Callable[..., Any]] = [
        partial(plots.lag_curve, fit, terms=list(fit.terms[chain]), table=table)
        for chain in chains[:MAX_OF_A_KIND]
    ]
    if result.path is not None:
        others += [partial(x, result.path) for x in (plots.penalty_path, plots.cross_validation)]
    if fit.history is not None:
        others.append(partial(plots.history, fit))
    if result.held_out is None:
        ranked = [plots.roc, plots.calibration] * loss.binary + [plots.lorenz] * has_amounts(loss)
        others += [_titled(plot, "rows fitted", fit) for plot in ranked]
    if loss.predicts_response and not (loss.binary or loss.censored):
        others.append(partial(plots.residuals, fit))
    if result.boot is not None:
        others += [partial(plots.histogram, result.boot, term) for term in terms[:MAX_OF_A_KIND]]
    yield from map(Drawing, others)


def of_validation(validation: Validation) -> Iterator[Drawing]:
    if len(validation.bands):
        yield Drawing(partial(plots.actual_against_expected, validation))
    if (index := validation.metrics.index).nlevels > 1:
        metrics = list(index.unique(1))
        for metric in dict.fromkeys([metrics[0], *(x for x in metrics if "calibration" in x)]):
            yield Drawing(partial(plots.segments, validation, metric))


def of_held_out(name: str, rows: SharedRows) -> Iterator[Drawing]:
    """Of one model, on the rows and weights that its comparison has."""
    scores = rows.scores[name].reset_index(drop=True)
    if "probability" in scores and 0 < scores["event"].mean() < 1:
        for plot, column in ((plots.roc, "eta"), (plots.calibration, "probability")):
            given = scores["event"], scores[column]
            yield Drawing(_titled(plot, "held-out rows", *given, weights=rows.totals))
    if "exposure" in scores and scores["y"].any():
        yield Drawing(_titled(lorenz_of, "held-out rows", rows._replace(scores={name: scores})))


def _titled(plot: Callable[..., Any], rows: str, *data: Any, **options: Any) -> Callable[..., Any]:
    def draw(ax: Any) -> None:
        plot(*data, ax=ax, **options).set_title(f"{ax.get_title()}, {rows}")

    return draw


def images(drawings: Iterable[Drawing]) -> str:
    return "\n".join(_image(*drawing) for drawing in drawings)


def _image(draw: Callable[..., Any], height: float) -> str:
    """A plot as an inline SVG image, in which no text from the data can act as markup."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser sets the text.
        figure = FigureCanvasSVG(Figure((WIDTH, height), SVG_DPI)).figure
        draw(ax=(ax := figure.add_axes((0, 0, 1, 1))))
        box = figure.get_tightbbox().padded(MARGIN)  # With "tight", all would be drawn twice.
        options: Any = {"bbox_inches": box, "metadata": {"Date": None, "Creator": None}}
        figure.savefig(svg := io.BytesIO(), format="svg", **options)
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{html.escape(ax.get_title())}" src="data:image/svg+xml;base64,{data}">'
