"""Measures how often the default intervals cover the truth, and prints the tables for docs/.

    python -m experiments.coverage [--datasets 2000] [--part constraints|bootstrap]

A data set's seed is its cell's number and its own, so every run sees the same data.
"""

import argparse
import multiprocessing
import os
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxreg
from experiments.tables import publish

TRUTHS = ("zero", "tied", "half tied", "nearly tied", "interior", "against")
BINDING = ("zero", "tied", "half tied", "against")
PERCENTILE_SHARE = 8
"""The percentile interval is measured on one data set in this many, with 250 replicates."""


class Cell(NamedTuple):
    loss: str
    rows: int
    chains: int
    truth: str
    correlated: bool
    unequal: bool

    @property
    def lags(self):
        return 6 if self.chains == 1 else 3


def constrained_cells():
    """Every truth with both losses and both layouts, and 16 more that flip the other factors."""
    cells = []
    for t, truth in enumerate(TRUTHS):
        for chains in (1, 10):
            for k, loss in enumerate(("logistic", "squared")):
                large, correlated = (t + k) % 3 == 0, (t + k + (chains > 1)) % 2 == 0
                unequal = loss == "squared" and (t // 2 + (chains > 1)) % 2 == 0
                cells.append(Cell(loss, 5000 if large else 500, chains, truth, correlated, unequal))
    flipped = [c for c in cells if c.chains == 1] + [cells[i] for i in (2, 7, 11, 22)]
    for cell in flipped:
        unequal = cell.loss == "squared" and not cell.unequal
        other = {"rows": 5500 - cell.rows, "correlated": not cell.correlated, "unequal": unequal}
        cells.append(cell._replace(**other))
    return cells


def true_lags(cell):
    """Shape (chains, lags), for chains that are constrained to be positive and decaying."""
    size = 0.25 if cell.chains == 1 else 0.12
    down = np.linspace(1, 1 / cell.lags, cell.lags)
    error = (2.2 if cell.loss == "logistic" else 1) / np.sqrt(cell.rows)
    one = {
        "zero": 0 * down,
        "tied": size + 0 * down,
        "half tied": size * np.where(down > 0.5, 1.0, 0.0),
        "nearly tied": 0.5 * error * cell.lags * down,
        "interior": (2 if cell.loss == "logistic" else 8) * size * down,
        "against": size * np.resize([0.5, 1.5, -1.0], cell.lags),
    }[cell.truth]
    return np.tile(one, (cell.chains, 1))


def simulate(cell, rows, random):
    """Uncentred lags, three free columns that are correlated with them, and a response."""
    lags = random.standard_normal((rows, cell.chains, cell.lags))
    if cell.correlated:
        for k in range(1, cell.lags):
            lags[..., k] = 0.9 * lags[..., k - 1] + np.sqrt(1 - 0.81) * lags[..., k]
    common = lags[..., 0].sum(axis=1, keepdims=True) / np.sqrt(cell.chains)
    free = 0.6 * common + 0.8 * random.standard_normal((rows, 3))
    centred = np.hstack([lags.reshape(rows, -1), free])
    slopes = np.r_[true_lags(cell).ravel(), -0.3, 0.2, 0.0]
    eta = centred @ slopes - 0.5
    if cell.loss == "logistic":
        y = 1.0 * (random.random(rows) < 1 / (1 + np.exp(-eta)))
    else:
        spread = np.sqrt(0.2 + 0.8 * common[:, 0] ** 2) if cell.unequal else 1
        y = eta + spread * random.standard_normal(rows)
    return centred + 2.0, y, np.r_[-0.5 - 2.0 * slopes.sum(), slopes]


def covers(limits, target):
    lower, upper = limits.to_numpy().T
    return (lower <= target + 1e-12) & (target - 1e-12 <= upper)


def run_constrained(number, cell, datasets):
    names = np.arange(cell.chains * cell.lags).reshape(cell.chains, -1)
    options = {
        "loss": cell.loss,
        "constraints": [jaxreg.decaying([f"x{j}" for j in chain]) for chain in names],
    }
    bound = 1 + names.ravel()
    levels = (0.95, 0.90, 0.99) if number % 5 == 1 else (0.95,)
    best = None
    if cell.truth == "against":
        X, y, _ = simulate(cell, 3_000_000, np.random.default_rng([number, 10**9]))
        best = jaxreg.fit(X, y, **options).coef.to_numpy()
    hits, widths, percentile = {level: [] for level in levels}, [], []
    for seed in range(datasets):
        X, y, truth = simulate(cell, cell.rows, np.random.default_rng([number, seed]))
        target = truth if best is None else best
        fit = jaxreg.fit(X, y, **options)
        limits = {level: fit.conf_int(level) for level in levels}
        for level in levels:
            hits[level].append(covers(limits[level], target))
        if seed % PERCENTILE_SHARE == 0:
            free = jaxreg.fit(X, y, loss=cell.loss, cov_type="HC3" if cell.unequal else None)
            widths.append(
                [
                    np.ptp(x.to_numpy()[bound], axis=1).mean()
                    for x in (limits[0.95], free.conf_int())
                ]
            )
            percentile.append(
                covers(fit.bootstrap(250, seed=seed).conf_int(method="percentile"), target)
            )
    worst = {level: 100 * np.mean(found, axis=0).min() for level, found in hits.items()}
    ours, theirs = np.mean(widths, axis=0)
    return {
        "loss": cell.loss + (", unequal" if cell.unequal else ""),
        "rows": cell.rows,
        "chains": f"{cell.chains} of {cell.lags}",
        "lags": "correlated" if cell.correlated else "independent",
        "truth": cell.truth,
        "worst at 95%": round(worst[0.95], 2),
        "at 90%, 99%": f"{worst[0.9]:.1f}, {worst[0.99]:.1f}" if len(levels) > 1 else "",
        "width": round(ours / theirs, 2),
        "percentile": round(100 * np.mean(percentile, axis=0).min(), 1),
    }


def unequal_variances(rows):
    def make(random):
        X = random.standard_normal((rows, 2))
        return X, X[:, 0] + np.sqrt(0.2 + 0.8 * X[:, 0] ** 2) * random.standard_normal(rows), {}

    return make, [0, 1, 0]


def clusters(count):
    def make(random):
        group = np.repeat(np.arange(count), 20)
        X = random.standard_normal((count, 2))[group] + random.standard_normal((len(group), 2))
        noise = random.standard_normal(count)[group] + random.standard_normal(len(group))
        return X, X[:, 0] + noise, {"cluster": group}

    return make, [0, 1, 0]


def rare_events(rows, level):
    def make(random):
        X = random.standard_normal((rows, 2))
        return X, random.random(rows) < 1 / (1 + np.exp(-level - X[:, 0] / 2)), {"loss": "logistic"}

    return make, [level, 0.5, 0]


def rare_band(random):
    X = np.c_[random.standard_normal(1000), np.arange(1000) < 60]
    return X, random.random(1000) < 1 / (1 + np.exp(2 - X @ [0.5, -1])), {"loss": "logistic"}


def two_rows(random):
    X = np.c_[random.standard_normal(200), np.arange(200) < 2]
    return X, X.sum(axis=1) + random.standard_normal(200), {}


BOOTSTRAP_CELLS = {
    "unequal variances, 100 rows": unequal_variances(100),
    "unequal variances, 1,000 rows": unequal_variances(1000),
    "15 clusters of 20 rows": clusters(15),
    "100 clusters of 20 rows": clusters(100),
    "about 20 events in 1,000 rows": rare_events(1000, -4.0),
    "about 60 events in 3,000 rows": rare_events(3000, -4.0),
    "a band with about 3 events": (rare_band, [-2, 0.5, -1]),
    "a category of 2 rows": (two_rows, [0, 1, 1]),
}


def run_bootstrap(number, name, datasets):
    make, truth = BOOTSTRAP_CELLS[name]
    hits = {"auto": [], "percentile": []}
    for seed in range(datasets):
        X, y, options = make(np.random.default_rng([1000 + number, seed]))
        try:
            boot = jaxreg.fit(X, y, **options).bootstrap(500, seed=seed)
        except jaxreg.SeparationError:
            continue
        for method, found in hits.items():
            found.append(covers(boot.conf_int(method=method), np.array(truth)))
    worst = {method: round(100 * np.mean(found, axis=0).min(), 1) for method, found in hits.items()}
    return {
        "data": name,
        "fits": len(hits["auto"]),
        "default": worst["auto"],
        "percentile": worst["percentile"],
    }


def run(job):
    function, *arguments = job
    warnings.simplefilter("ignore", jaxreg.JaxregWarning)
    row = function(*arguments)
    print(*row.values(), sep=" | ", file=sys.stderr, flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=2000)
    parser.add_argument("--part", choices=["constraints", "bootstrap"])
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool() as pool:

        def table(function, cells):
            jobs = [(function, *numbered, arguments.datasets) for numbered in enumerate(cells)]
            return pd.DataFrame(pool.map(run, jobs, chunksize=1))

        if arguments.part != "bootstrap":
            found = table(run_constrained, constrained_cells())
            publish("coverage_constraints", found)
            width = found["width"][found["truth"].isin(BINDING)].mean()
            print(f"Worst coverage {found['worst at 95%'].min()}%; binding width {width:.3f}")
        if arguments.part != "constraints":
            publish("coverage_bootstrap", table(run_bootstrap, BOOTSTRAP_CELLS))


if __name__ == "__main__":
    main()
