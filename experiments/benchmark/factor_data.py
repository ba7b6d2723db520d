"""Data sets whose columns are mostly factors: insurance tariffs, and a panel of firms."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.benchmark import data

LARGE_ROWS = 678_000
RATING_LEVELS = (6, 12, 11, 2, 22, 20, 10)


class Tariff(NamedTuple):
    """Poisson `claims` with an `exposure`. Factors are categoricals of text, the largest last."""

    frame: pd.DataFrame
    numeric: list
    factors: list

    @property
    def formula(self):
        return "claims ~ " + " + ".join(self.numeric + self.factors)

    @property
    def terms(self):
        """jaxreg's names, in the order in which the peers give their coefficients."""
        levels = {name: self.frame[name].cat.categories[1:] for name in self.factors}
        dummies = [f"{name}[T.{level}]" for name in levels for level in levels[name]]
        return ["Intercept", *self.numeric, *dummies]

    def as_text(self):
        return self.frame.astype(dict.fromkeys(self.factors, str))

    def fit(self, frame=None):
        import jaxreg

        frame = self.frame if frame is None else frame
        return jaxreg.fit(self.formula, frame, loss="poisson", exposure="exposure")


def tariffs(seed):
    """A function that makes each tariff, by name."""
    found = {}
    if data.REAL.is_dir():
        found["Belgian, 80 districts"] = functools.partial(belgian, "district")
        found["Belgian, 574 postcodes"] = functools.partial(belgian, "postcode")
    for zones in (10, 300, 2000):
        found[f"large, {zones:,} zones"] = functools.partial(large, LARGE_ROWS, zones)
    rows, zones = data.fresh_shape(seed, (100_000, 500_000), (30, 1000))
    levels = np.random.default_rng(seed).integers(2, 25, 3 + seed % 6)
    name = f"fresh, {rows:,} rows, {len(levels) + 1} factors, {zones} zones"
    return found | {name: functools.partial(large, rows, zones, levels, seed)}


def _labelled(codes, n_levels):
    """A categorical whose labels sort as their codes do."""
    return pd.Categorical.from_codes(codes, [f"k{code:07}" for code in range(n_levels)])


def belgian(place):
    raw = pd.read_parquet(data.REAL / "belgian_motor.parquet")
    if place == "postcode":
        raw = raw[raw.groupby("postcode").nclaims.transform("sum") > 0].reset_index(drop=True)
    bands = {
        "fleet": raw.fleet,
        "bm": raw.bm.clip(upper=16),
        "ageph": raw.ageph.clip(20, 79) // 5,
        "agec": raw.agec.clip(upper=20) // 2,
        "power": raw.power.clip(30, 120) // 10,
        place: raw.postcode // (100 if place == "district" else 1),
    }
    frame = raw[["coverage", "sex", "fuel", "use"]].astype("category")
    for name, values in bands.items():
        levels, codes = np.unique(values, return_inverse=True)
        frame[name] = _labelled(codes, len(levels))
    return Tariff(frame.assign(claims=raw.nclaims, exposure=raw.expo), [], list(frame))


def _unequal_codes(uniform, n_levels):
    """Level 0 has about 50 times the rows of the last one, and each level has a row."""
    shares = 1 / np.linspace(1, 50, n_levels) if n_levels > 2 else np.array([4.0, 1.0])
    codes = np.searchsorted(np.cumsum(shares)[:-1] / shares.sum(), uniform).astype(np.int32)
    codes[:n_levels] = np.arange(n_levels)
    return codes


def large(rows, zones, levels=RATING_LEVELS, seed=0):
    """About 5% of the rows have a claim. All the columns are correlated through one latent risk."""
    random = np.random.default_rng([seed, zones])
    risk = random.random(rows)
    age = 18 + 30 * risk + random.gamma(4, 4, rows)
    value = 2000 * np.exp(risk + 0.5 * random.standard_normal(rows))
    columns, eta = {"age": age, "value": value}, 5e-5 * value - 0.01 * age
    sizes = {f"factor{j}": size for j, size in enumerate(levels)} | {"zone": zones}
    for name, size in sizes.items():
        codes = _unequal_codes(np.where(random.random(rows) < 0.3, risk, random.random(rows)), size)
        eta += random.normal(0, 0.2, size)[codes]
        columns[name] = _labelled(codes, size)
    exposure = np.minimum(random.uniform(0.05, 1.5, rows), 1)
    mean = exposure * np.exp(eta)
    claims = random.poisson(0.052 * mean / mean.mean())
    # A zone without a claim has no finite estimate, so its one sure row gets one.
    claims[np.flatnonzero(np.bincount(codes, claims) == 0)] = 1
    frame = pd.DataFrame(columns | {"claims": claims, "exposure": exposure}, copy=False)
    return Tariff(frame, ["age", "value"], list(sizes))


def panel(loss, rows, firms, years, seed=0):
    """Firms of very unequal size. The columns and the noise both depend on the firm."""
    random = np.random.default_rng([seed, firms])
    firm = random.permutation(_unequal_codes(random.random(rows), firms))
    year = (firm % years + random.binomial(years, 0.4, rows)) % years
    effect = random.normal(0, 0.5, firms)[firm] + random.normal(0, 0.3, years)[year]
    first = effect + random.standard_normal(rows)
    second = 0.5 * first + random.standard_normal(rows)
    eta = effect + (0.3 + random.normal(0, 0.1, firms)[firm]) * first - 0.2 * second
    y = random.poisson(np.exp(eta)) if loss == "poisson" else eta + random.standard_normal(rows)
    columns = {"y": y, "x1": 5 + first, "x2": 100 + 40 * second, "firm": firm, "year": 2000 + year}
    return pd.DataFrame(columns)
