"""The data sets of the benchmark: simulated ones, and the real ones where they are at hand."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[2]
REAL = ROOT.parent / "shared/data/real"


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    loss: str
    chains: tuple = ()
    """Each is (columns from the most recent lag, sign)."""
    l1: float = 0.0
    l2: float = 0.0

    def options(self):
        """The keywords of `jaxreg.fit`."""
        import jaxreg

        constraints = [jaxreg.decaying([f"x{j}" for j in lags], sign) for lags, sign in self.chains]
        penalty = jaxreg.lasso(self.l1) if self.l1 else jaxreg.ridge(self.l2) if self.l2 else None
        return {"loss": self.loss, "constraints": constraints, "penalty": penalty}


def simulate(loss, n, p, seed=0, heavy_tails=False):
    """Columns with a correlation of 0.5 between neighbours, and unlike means and scales.

    With `heavy_tails` they are mixed from t variables with 2 degrees of freedom, which have no
    variance. A Poisson mean then levels off for the remote rows, whose counts would overflow.
    """
    random = np.random.default_rng([seed, p])
    X = random.standard_t(2, (n, p)) if heavy_tails else random.standard_normal((n, p))
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    root = np.linalg.cholesky(0.5**lags)
    coef = random.standard_normal(p)
    eta = X @ (root.T @ coef) / np.linalg.norm(root.T @ coef)
    mixing = root.T * 10 ** random.uniform(-1, 2, p)
    centre = random.standard_normal(p) @ mixing
    for first in range(0, n, 10_000):
        X[first : first + 10_000] = X[first : first + 10_000] @ mixing + centre
    if loss == "logistic":
        y = random.random(n) < 1 / (1 + np.exp(1 - eta))
    elif loss == "poisson":
        y = random.poisson(np.exp(0.2 + eta.clip(-8, 8) / 2))
    else:
        y = 3 + eta + (random.standard_normal(n) if loss == "squared" else random.standard_t(3, n))
    return Case(X, y.astype(float), loss)


def constrained(n, p, heavy_tails=False):
    """A logistic case in which three chains of four lags have signs."""
    return simulate("logistic", n, p, heavy_tails=heavy_tails)._replace(
        chains=tuple((range(first, first + 4), sign) for first, sign in ((0, 1), (4, -1), (8, 1)))
    )


def fresh_shape(seed, rows, columns):
    """A shape within these ranges, which nothing has been tuned to."""
    random = np.random.default_rng(seed)
    return tuple(int(np.exp(random.uniform(*np.log(span)))) for span in (rows, columns))


def _logistic(frame, response, chains=()):
    X = frame.drop(columns=response)
    chains = tuple((X.columns.get_indexer(lags), sign) for lags, sign in chains)
    return Case(X.to_numpy(float), frame[response].to_numpy(float), "logistic", chains)


def credit_lags():
    signs = {0: 1, 2: 1, 4: 1, 6: -1, 7: -1, 9: -1}
    chains = [([f"x{j}_lag{k}" for k in range(3)], sign) for j, sign in signs.items()]
    return _logistic(pd.read_csv(ROOT / "configs/data/credit_lags.csv"), "default", chains)


def taiwan(with_constraints):
    chains = [
        ([f"PAY_{k}" for k in (0, 2, 3, 4, 5, 6)], 1),
        ([f"PAY_AMT{k}" for k in range(1, 7)], -1),
        (["LIMIT_BAL"], -1),
    ]
    return _logistic(pd.read_csv(REAL / "taiwan_credit.csv"), "default", chains * with_constraints)


def polish():
    columns = ["bankrupt", "Attr3", "Attr6", "Attr7", "Attr8", "Attr9"]
    return _logistic(pd.read_csv(REAL / "polish_bankruptcy.csv")[columns].dropna(), "bankrupt")


def german():
    frame = pd.read_csv(REAL / "german_credit.csv")
    return _logistic(pd.get_dummies(frame, drop_first=True), "bad")


def singapore():
    frame = pd.read_csv(REAL / "singapore_auto.csv")
    X = pd.get_dummies(frame[["NCD", "VAgecat1"]].astype(str), drop_first=True)
    X = X.assign(female=frame.Female, log_exposure=np.log(frame.Exp_weights))
    return Case(X.to_numpy(float), frame.Clm_Count.to_numpy(float), "poisson")
