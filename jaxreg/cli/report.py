"""The report: one HTML file with every summary and the plots that fit the run."""

import base64
import functools
import html
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from jaxreg import plots
from jaxreg.cli.variant import Result
from jaxreg.model.fit import model_of

MAX_OF_A_KIND = 6
MAX_TERMS = 60
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2430; max-width: 1080px; margin: 2em auto;
       padding: 0 1em; }
h2 { border-top: 2px solid #1f77b4; padding-top: .6em; margin-top: 1.6em; }
h3, h4 { margin: 1em 0 .3em; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .6em 0; }
th, td { padding: .15em .8em .15em 0; vertical-align: top; }
thead th { border-bottom: 1px solid #888; }
tbody th { font-weight: normal; }
.facts th { font-weight: 600; white-space: nowrap; }
.plots { display: flex; flex-wrap: wrap; gap: 8px; align-items: flex-start; }
.plots img { width: 350px; max-width: 100%; }
.failed { color: #a11; }
"""


def _drawings(result: Result) -> Iterator[tuple[Callable[..., Any], float]]:
    """Each plot that suits the result, as a function of its axes, with its height in inches."""
    fit, table, partial = result.fit, result.table, functools.partial
    terms = [t for t in fit.coef.dropna().index if t != "Intercept"] or ["Intercept"]
    lines = len(terms) if len(terms) <= plots.MAX_LABELS else plots.MAX_LABELS // 2
    yield partial(plots.coefficients, table, terms=terms), max(3.2, 0.2 * lines + 0.8)
    tested, loss = model_of(fit).inference.tested, model_of(fit).predictor.loss
    chains = [] if tested is None else tested.terms
    others: list[Callable[..., Any]] = [
        partial(plots.lag_curve, fit, terms=list(fit.terms[chain]), table=table)
        for chain in [chain for chain in chains if 1 < len(chain) <= MAX_TERMS][:MAX_OF_A_KIND]
    ]
    if result.path is not None:
        others += [
            partial(plot, result.path) for plot in (plots.penalty_path, plots.cross_validation)
        ]
    if fit.history is not None:
        others.append(partial(plots.history, fit))
    if loss.binary:
        others += _classification_plots(result)
    elif loss.predicts_response:
        others.append(partial(plots.residuals, fit))
    if result.boot is not None:
        others += [partial(plots.histogram, result.boot, term) for term in terms[:MAX_OF_A_KIND]]
    yield from ((draw, 3.2) for draw in others)


def _classification_plots(result: Result) -> list[Callable[..., Any]]:
    if (held := result.held_out) is not None:
        events, chance, rows = held["event"], held["probability"], "held-out rows"
        weights = np.ones(len(held)) * held.get("weights", 1) * held.get("frequency", 1)
    else:
        problem, rows = model_of(result.fit).training("A report").solved.problem, "rows fitted"
        events, chance, weights = problem.y.clip(0), result.fit.predict(), problem.shares

    def draw(plot: Callable[..., Any], ax: Any) -> None:
        plot(events, chance, ax, weights=weights).set_title(f"{ax.get_title()}, {rows}")

    return [functools.partial(draw, plot) for plot in (plots.roc, plots.calibration)]


def _image(draw: Callable[..., Any], height: float) -> str:
    """A plot as an inline SVG image, in which no text from the data can act as markup."""
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxreg", "font.size": 9}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # The browser sets the text.
        figure = Figure((4.2, height), layout="constrained")
        draw(ax := figure.subplots())
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{html.escape(ax.get_title())}" src="data:image/svg+xml;base64,{data}">'


def section(result: Result) -> str:
    images = "\n".join(_image(*drawing) for drawing in _drawings(result))
    return f'<div class="plots">\n{images}\n</div>\n' + "\n".join(s.html for s in result.summaries)


def page(title: str, lead: str, sections: Mapping[str, str], failures: Mapping[str, str]) -> str:
    """The whole report. `lead` and the `sections` are HTML already."""
    body = [f"<h1>{html.escape(title)}</h1>", lead]
    body += [
        f'<p class="failed">{html.escape(f"{n} failed: {why}")}</p>' for n, why in failures.items()
    ]
    for name, content in sections.items():
        body += [f"<h2>{html.escape(name)}</h2>" if name else "", content]
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(title)}</title>\n<style>{STYLE}</style>\n"
        + "\n".join(body)
        + "\n</html>\n"
    )
