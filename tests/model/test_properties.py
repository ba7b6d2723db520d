import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit

import jaxreg
from tests.support import ABC, assert_within, design, table

MODELS = [
    ("real", {}),
    ("event", {"loss": "logistic"}),
    ("count", {"loss": "poisson", "cov_type": "HC3"}),
    ("amount", {"loss": "gamma", "weights": "w"}),
    ("real", {"loss": "huber"}),
    ("real", {"loss": jaxreg.losses.quantile(0.3)}),
    ("real", {"cluster": "firm"}),
    ("event", {"loss": "logistic", "constraints": ["b >= a >= 0", "c >= 0"]}),
]
every_model = pytest.mark.parametrize(("y", "options"), MODELS)
seeded = pytest.mark.parametrize("seed", [1, 2, 3])


def assert_same(found, expected):
    columns = ["estimate", "se", "lower", "upper"]
    assert_within(found.loc[expected.index, columns], expected[columns], expected[["se"]], 1e-5)


@seeded
@every_model
def test_row_and_column_order_change_nothing(seed, y, options):
    frame = table(seed)
    shuffled = jaxreg.fit(y + "~ c + a + b", frame.sample(frac=1, random_state=seed), **options)
    assert_same(shuffled.table(), jaxreg.fit(y + ABC, frame, **options).table())


@seeded
@every_model
def test_units_change_nothing(seed, y, options):
    frame, unit = table(seed), 10 ** np.random.default_rng(seed).uniform(-8, 12)
    found = jaxreg.fit(y + ABC, frame.assign(c=frame.c * unit), **options).table()
    found.loc["c"] *= unit
    assert_same(found, jaxreg.fit(y + ABC, frame, **options).table())


@seeded
@every_model
def test_frequencies_equal_repeated_rows(seed, y, options):
    frame = table(seed)
    counted = jaxreg.fit(y + ABC, frame, frequency="times", **options)
    repeated = jaxreg.fit(y + ABC, frame.loc[frame.index.repeat(frame.times)], **options)
    assert_same(counted.table(), repeated.table())
    assert_allclose([counted.n_obs, counted.loglik], [repeated.n_obs, repeated.loglik])


@pytest.mark.parametrize("seed", range(25))
def test_a_constrained_fit_meets_the_kkt_conditions(seed):
    frame, random = table(seed), np.random.default_rng(seed)
    G = random.integers(-1, 2, (6, 4)) * [0, 1, 1, 10]
    h = 0.2 * random.random(6) * (random.random(6) < 0.6)
    fit = jaxreg.fit("event" + ABC, frame, loss="logistic", constraints=jaxreg.inequalities(G, h))
    X, coef = design(frame), fit.coef.to_numpy()
    slack, gradient = h - G @ coef, X.T @ (expit(X @ coef) - frame.event) / len(X)
    assert slack.min() >= -1e-10
    # No direction that the binding rows allow goes downhill.
    binds = slack < 1e-9
    assert linprog(gradient, G[binds], 0 * h[binds], bounds=(-1, 1)).fun >= -1e-8
    limits = fit.conf_int()
    assert fit.coef.between(limits.lower, limits.upper).all()
