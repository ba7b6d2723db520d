"""How often the intervals of `compare` cover the true difference between two fixed models."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxreg

MANY = 1_000_000
"""The rows on which the true difference is measured."""


class Cell(NamedTuple):
    label: str
    rows: int
    intercept: float | None = None
    """Of the log odds. Without it the response is normal."""
    clusters: int = 0
    unequal: bool = False
    two_way: bool = False


CELLS = [
    Cell("200 independent", 200),
    Cell("400 in 8 clusters", 400, clusters=8),
    Cell("400 in 4 clusters", 400, clusters=4),
    Cell("400 in 8 clusters, the largest 20 times the smallest", 400, clusters=8, unequal=True),
    Cell("400 in 8 by 12 crossed clusters", 400, clusters=8, two_way=True),
    Cell("300, a third of them events", 300, -1),
    Cell("400 in 8 clusters, a third of them events", 400, -1, clusters=8),
    Cell("400 with about 10 events", 400, -4.6),
    Cell("200 with about 5 events", 200, -4.6),
]


def draw(cell: Cell, random: np.random.Generator) -> pd.DataFrame:
    """The slope of b differs by cluster, and so does the gain from having b in the model."""
    n, k = cell.rows, cell.clusters or cell.rows
    a, b, noise = random.standard_normal((3, n))
    sizes = np.geomspace(1, 20, k)
    firm = random.choice(k, n, p=sizes / sizes.sum()) if cell.unequal else np.arange(n) % k
    year, shift = random.integers(3 * k // 2, size=n), random.standard_normal(k)[firm]
    if cell.two_way:
        shift = (shift + random.standard_normal(3 * k // 2)[year]) / np.sqrt(2)
    if cell.intercept is None:
        y = a + (0.5 + 0.4 * shift) * b + noise
    else:
        slope = 0.8 + 0.5 * shift * bool(cell.clusters)
        y = 1 * (random.random(n) < expit(cell.intercept + 1.2 * a + slope * b))
    return pd.DataFrame({"a": a, "b": b, "y": y, "firm": firm, "year": year})


def run(number: int, cell: Cell, n_sets: int) -> dict:
    random = np.random.default_rng(number)

    def population(rows: int) -> pd.DataFrame:
        return draw(cell._replace(rows=rows, clusters=cell.clusters and rows), random)

    train, loss = population(5000), "squared" if cell.intercept is None else "logistic"
    fits = [jaxreg.fit(formula, train, loss=loss) for formula in ("y ~ a", "y ~ a + b")]
    truth = jaxreg.compare(fits, population(MANY), n_replicates=1).loc["model 1", "difference"]
    cluster, found = ["firm", "year"][: 1 + cell.two_way] if cell.clusters else None, []
    for seed in range(n_sets):
        test = draw(cell, random)
        if cell.intercept is None or test.y.sum() >= 2:
            table = jaxreg.compare(fits, test, cluster=cluster, n_replicates=400, seed=seed)
            found.append(table.loc["model 1", "difference":].to_numpy().T)
    estimate, lower, upper = np.stack(found, axis=1)
    coverage = 100 * ((lower <= truth.to_numpy()) & (truth.to_numpy() <= upper)).mean(axis=0)
    width = np.median(upper - lower, axis=0) / (2 * 1.96 * estimate.std(axis=0))
    worst = f"{coverage.min():.1f} ({truth.index[coverage.argmin()]})"
    widths = f"{width.min():.2f} to {width.max():.2f}"
    return {"test rows": cell.label, "loss": loss, "worst coverage": worst, "width": widths}
