"""The questions that users put to a fit, for the `interfaces` section."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmark import factor_data

PANEL_ROWS, ORDERED_ROWS = 500_000, 100_000


class Model:
    """A fit to ask questions of. Its errors are known, as they are after a summary."""

    def __init__(self, formula, frame, **options):
        import jaxreg

        self.frame, self.temporary = frame, tempfile.TemporaryDirectory()
        self.refit = functools.partial(jaxreg.fit, formula, frame, **options)
        self.smaller = functools.partial(jaxreg.fit, formula.rpartition("+")[0], frame, **options)
        self.path = Path(self.temporary.name, "model.json")

    @functools.cached_property
    def fit(self):
        found = self.refit()
        found.table()
        return found


def belgian(loss):
    """The tariff with districts, or whether a policy had a claim."""
    tariff = factor_data.belgian("district")
    if loss == "poisson":
        return Model(tariff.formula, tariff.frame, loss=loss, exposure="exposure")
    return Model(tariff.formula, tariff.frame.assign(claims=tariff.frame.claims > 0), loss=loss)


def _compare(m):
    import jaxreg

    return functools.partial(jaxreg.compare, [m.smaller(), m.fit], m.frame)


def _load(m):
    import jaxreg

    m.fit.save(m.path)
    return functools.partial(jaxreg.load, m.path)


def _method(name, *arguments, takes_rows=False):
    return lambda m: functools.partial(getattr(m.fit, name), *[m.frame] * takes_rows, *arguments)


QUESTIONS = {
    "fit with its table": lambda m: lambda: m.refit().table(),
    "test": lambda m: functools.partial(m.fit.test, *(f"`{x}` == 0" for x in m.fit.terms[1:4])),
    "anova, Wald": _method("anova"),
    "anova, likelihood ratio": _method("anova", "lr"),
    "margins": _method("margins"),
    "influence": _method("influence"),
    "predict_interval for the mean": _method("predict_interval", takes_rows=True),
    "predict_interval for an outcome": _method("predict_interval", "outcome", takes_rows=True),
    "validate": _method("validate", takes_rows=True),
    "compare two fits": _compare,
    "optimism, 100 replicates": lambda m: m.fit.bootstrap(100).optimism,
    "rating_table": _method("rating_table"),
    "scorecard": _method("scorecard"),
    "to_sql": _method("to_sql"),
    "save": lambda m: functools.partial(m.fit.save, m.path),
    "load": _load,
}
"""Each prepares its call from a `Model`."""


def _clustered(loss):
    import jaxreg

    frame = factor_data.panel(loss, PANEL_ROWS, 50_000, 20)
    return lambda: jaxreg.fit("y ~ x1 + x2 + C(year)", frame, loss=loss, cluster="firm").table()


def _ordered(n_levels, question):
    """A risk that rises by less than its noise from level to level, so every relation is near."""
    import jaxreg

    random = np.random.default_rng(n_levels)
    band, x = random.integers(n_levels, size=ORDERED_ROWS), random.standard_normal(ORDERED_ROWS)
    y = random.random(ORDERED_ROWS) < 1 / (1 + np.exp(2 - 2 * band / n_levels - x / 2))
    frame = pd.DataFrame({"y": y, "x": x, "band": band})
    options = {"loss": "logistic", "constraints": jaxreg.monotone("band", "increasing")}
    return lambda: getattr(jaxreg.fit("y ~ x + C(band)", frame, **options), question)()


OF_OWN_TABLES = {
    **{
        f"{loss} fit and default errors, {PANEL_ROWS:,} rows in 50,000 clusters": functools.partial(
            _clustered, loss
        )
        for loss in ("squared", "poisson")
    },
    **{
        f"fit and {question}, {ORDERED_ROWS:,} rows in {n} ordered levels": functools.partial(
            _ordered, n, question
        )
        for n in (100, 500)
        for question in ("conf_int", "summary")
    },
}
"""Each prepares its call, which fits anew, since a fit keeps what it has worked out."""
