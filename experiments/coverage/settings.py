"""Simulated data. Each maker takes a generator, and gives a fit's arguments and the true values."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtri

import jaxreg


class Data(NamedTuple):
    X: Any
    y: Any
    truth: list[float]
    """Of the first terms."""
    options: dict


def well_behaved(random, loss="squared", n=200):
    X = random.standard_normal((n, 3))
    eta = 0.2 + X @ [0.5, 0.3, 0]
    y = {
        "squared": lambda: eta + random.standard_normal(n),
        "logistic": lambda: random.random(n) < expit(eta),
        "poisson": lambda: random.poisson(np.exp(eta)),
        "gamma": lambda: random.gamma(4, np.exp(eta) / 4),
    }[loss]()
    return Data(X, y, [0.2, 0.5, 0.3, 0], {"loss": loss})


def unequal_variances(random, n):
    X = random.standard_normal((n, 2))
    y = X[:, 0] + np.sqrt(0.2 + 0.8 * X[:, 0] ** 2) * random.standard_normal(n)
    return Data(X, y, [0, 1, 0], {})


def leverage(random, n):
    """A lognormal column, to which the variance is proportional."""
    x = random.lognormal(size=n)
    X = np.c_[x, random.standard_normal((n, 2))]
    return Data(X, np.sqrt(x) * random.standard_normal(n), [0, 0, 0], {})


def noisy_group(random, size, n=200):
    x = np.arange(n) < size
    X = np.c_[x, random.standard_normal((n, 2))]
    return Data(X, (1 + x) * random.standard_normal(n), [0, 0, 0], {})


def linex_loss(eta, y):
    return jnp.exp((eta - y) / 2) - (eta - y) / 2


def linex(random):
    """The best constant for standard normal y is -1/4."""
    loss = jaxreg.loss(linex_loss, pure=True)
    return Data(
        random.standard_normal((30, 4)), random.standard_normal(30), [-0.25, 0, 0], {"loss": loss}
    )


def wrong_variance(random, loss, n=200):
    """The mean is right, but the variance is not the family's."""
    X = np.c_[random.standard_normal(n), np.arange(n) < n // 5, random.standard_normal(n)]
    eta, options = X @ [0.4, 0.3, 0], {"loss": loss}
    if loss == "poisson":
        y = random.poisson(np.exp(eta) * random.exponential(size=n))
    elif loss == "gamma":
        y = np.exp(eta) * random.lognormal(-(1.5**2) / 2, 1.5, n)
    else:
        chance = random.beta(19 * expit(eta), 19 * expit(-eta))
        y, options["weights"] = random.binomial(30, chance) / 30, np.full(n, 30)
    return Data(X, y, [0, 0.4, 0.3], options)


def many_terms(random, n, p):
    X = random.standard_normal((n, p))
    return Data(X, random.random(n) < expit(X[:, 0] + X[:, 1]), [0, 1, 1, 0], {"loss": "logistic"})


def rare_events(random, n):
    X = random.standard_normal((n, 2))
    return Data(X, random.random(n) < expit(X[:, 0] / 2 - 4), [-4, 0.5, 0], {"loss": "logistic"})


def rare_band(random):
    X = np.c_[random.standard_normal(1000), np.arange(1000) < 60]
    y = random.random(1000) < expit(X @ [0.5, -1] - 2)
    return Data(X, y, [-2, 0.5, -1], {"loss": "logistic"})


def extreme_quantile(random, n, tau):
    X, y = random.standard_normal((n, 2)), random.exponential(size=n)
    return Data(X, y, [-np.log(1 - tau), 0], {"loss": jaxreg.losses.quantile(tau)})


def series(random, n):
    """The column and the error are both autoregressive, at 0.7."""
    x, y = lfilter([1], [1, -0.7], random.standard_normal((2, n + 100)))[:, 100:]
    return Data(x, y, [0, 0], {})


def clusters(random, count, loss="squared"):
    """Clusters of 20 rows, whose shared shock leaves the mean as the model has it."""
    group = np.repeat(np.arange(count), 20)
    n = len(group)
    X = (random.standard_normal((count, 2))[group] + random.standard_normal((n, 2))) / np.sqrt(2)
    noise = 0.6 * random.standard_normal(count)[group] + 0.8 * random.standard_normal(n)
    eta = X[:, 0] / 2
    y = {
        "squared": lambda: eta + noise,
        "logistic": lambda: noise < ndtri(expit(eta)),
        "poisson": lambda: random.poisson(np.exp(eta) * random.gamma(4, 1 / 4, count)[group]),
    }[loss]()
    return Data(X, y, [0, 0.5, 0], {"cluster": group, "loss": loss})


def treated_clusters(random, count, treated, skew=0.0):
    """600 rows. The logarithms of the clusters' sizes have a spread of `skew`."""
    shares = np.exp(skew * ndtri((np.arange(count) + 0.5) / count))
    group = np.searchsorted(np.cumsum(shares) / shares.sum(), (np.arange(600) + 0.5) / 600)
    X = np.c_[(random.permutation(count) < treated)[group], random.standard_normal(600)]
    y = np.sqrt(0.2) * random.standard_normal(count)[group] + np.sqrt(0.8) * random.standard_normal(
        600
    )
    return Data(X, y, [0, 0, 0], {"cluster": group})


def cluster_dummies(random):
    group = np.repeat(np.arange(20), 20)
    X = np.c_[random.standard_normal(400), np.eye(20)[group, 1:]]
    return Data(X, random.standard_normal(400), [0, 0, 0], {"cluster": group})


def two_way(random, firms=30, years=15):
    firm, year = np.divmod(np.arange(firms * years), years)

    def column():
        parts = random.standard_normal(firms)[firm], random.standard_normal(years)[year]
        return sum(parts) + random.standard_normal(len(firm))

    return Data(column(), column(), [0, 0], {"cluster": np.c_[firm, year]})


def panel(random, firms, years, loss="squared", cluster="firm"):
    """With firm and year effects. The column and the shocks persist within a firm."""
    firm, year = np.divmod(np.arange(firms * years), years)
    x, shock = lfilter([1], [1, -0.7], random.standard_normal((2, firms, years))).reshape(2, -1)
    eta = 0.3 * x + random.standard_normal(firms)[firm] / 2 + np.sin(year) / 2
    if loss == "poisson":
        variance = np.cumsum(0.49 ** np.arange(years))[year] * 0.3**2
        y = random.poisson(np.exp(1 + eta + 0.3 * shock - variance / 2))
    else:
        y = eta + (shock if cluster else (1 + abs(x)) * random.standard_normal(len(x)))
    frame = {"y": y, "x": x, "firm": firm, "year": year}
    return Data("y ~ x | firm + year", frame, [0.3], {"loss": loss, "cluster": cluster})


def policy(random, treated, states=30, years=20):
    """A difference in differences with no effect, and errors that are autoregressive at 0.9."""
    state, year = np.divmod(np.arange(states * years), years)
    y = lfilter([1], [1, -0.9], random.standard_normal((states, years + 50)))[:, 50:].ravel()
    frame = {
        "y": y,
        "x": 1.0 * (state < treated) * (year >= years // 2),
        "state": state,
        "year": year,
    }
    return Data("y ~ x | state + year", frame, [0], {"cluster": "state"})


NEAR_BOUNDS = np.array([-1.5, 1, 0.5, 0, 0.15])


def nonlinear(coef):
    """An odds ratio, a probability, a ratio, and the square of a term that is near its bound."""
    c = np.asarray(coef)
    return [np.exp(c[1]), expit(c[0] - 3 * c[2]), c[1] / c[2], c[4] ** 2]


def near_bounds(random):
    X = np.c_[np.arange(300) < 25, random.standard_normal((300, 3))]
    y = random.random(300) < expit(NEAR_BOUNDS[0] + X @ NEAR_BOUNDS[1:])
    return Data(X, y, NEAR_BOUNDS, {"loss": "logistic", "constraints": ["x2 >= 0", "x3 >= 0"]})


def flat_factor(random, levels, rows, count=None):
    """An increasing order just holds. Any clusters have effects of their own for the levels."""
    level, y = np.arange(levels * rows) % levels, random.standard_normal(levels * rows)
    frame, options = {"level": level, "y": y}, {"constraints": jaxreg.monotone("level")}
    if count:
        options["cluster"] = group = np.arange(len(y)) // levels % count
        y += 0.3 * random.standard_normal((count, levels))[group, level]
    return Data("y ~ C(level)", frame, [], options)
