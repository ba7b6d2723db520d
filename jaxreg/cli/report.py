"""The report: one HTML file with every summary and the plots that fit the run."""

import base64
import functools
import html
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from jaxreg import plots
from jaxreg.cli.variant import Result
from jaxreg.model.fit import model_of
from jaxreg.model.held_out import SharedRows

MAX_OF_A_KIND = 6
MAX_TERMS = 60
HEIGHT = 3.2
HELD_OUT_PLOTS = "<!-- held-out plots -->"
"""Their place in a section. Which rows they show is known only when all the variants have run."""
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
    yield partial(plots.coefficients, table, terms=terms), max(HEIGHT, 0.2 * lines + 0.8)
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
        if result.held_out is None:
            others += [_titled(plot, "rows fitted", fit) for plot in (plots.roc, plots.calibration)]
    elif loss.predicts_response:
        others.append(partial(plots.residuals, fit))
    if result.boot is not None:
        others += [partial(plots.histogram, result.boot, term) for term in terms[:MAX_OF_A_KIND]]
    yield from ((draw, HEIGHT) for draw in others)


def _titled(plot: Callable[..., Any], rows: str, *data: Any, **options: Any) -> Callable[..., Any]:
    def draw(ax: Any) -> None:
        plot(*data, ax=ax, **options).set_title(f"{ax.get_title()}, {rows}")

    return draw


def with_held_out_plots(content: str, name: str, rows: SharedRows) -> str:
    """A variant's section, with plots of the rows and weights that its comparison has."""
    scores, weights = rows.scores[name].reset_index(drop=True), rows.weights * rows.frequency
    if "probability" not in scores or not 0 < scores["event"].mean() < 1:
        return content
    drawings = (
        _titled(plot, "held-out rows", scores["event"], scores[column], weights=weights)
        for plot, column in ((plots.roc, "eta"), (plots.calibration, "probability"))
    )
    return content.replace(HELD_OUT_PLOTS, "\n".join(_image(draw, HEIGHT) for draw in drawings))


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
    images += f"\n{HELD_OUT_PLOTS}" * (result.held_out is not None)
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
