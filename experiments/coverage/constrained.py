"""Intervals under constraints: 40 cells of decaying lags."""

from typing import NamedTuple

import numpy as np

import jaxreg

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


def cells():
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


def run(number, cell, datasets):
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
            free = jaxreg.fit(X, y, loss=cell.loss, cov_type="HC3" if cell.unequal else "classical")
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
