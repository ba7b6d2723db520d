"""A loss with several minima gets the lowest one that has a finite estimate."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import jaxreg


def with_outliers(seed, rows, share, place):
    """The slope is 2, but for a group of rows far out in x."""
    random = np.random.default_rng(seed)
    x, bad = random.normal(size=rows), max(1, int(share * rows))
    y = 1 + 2 * x + random.standard_t(4, rows) / 2
    x[-bad:], y[-bad:] = x[-bad:] + place, random.normal(-10, 1, bad)
    return pd.DataFrame({"x": x, "y": y})


def from_the_truth(frame, of_residuals, *further):
    def objective(b):
        return of_residuals(frame.y.to_numpy() - b[0] - b[1] * frame.x.to_numpy(), *b[2:]).mean()

    options = {"xatol": 1e-6, "fatol": 1e-12}
    return optimize.minimize(objective, [1, 2, *further], method="Nelder-Mead", options=options).x


def student(residuals, log_scale):
    return log_scale - stats.t.logpdf(residuals * np.exp(-log_scale), 4)


@pytest.mark.parametrize(
    ("rows", "share", "place"), [(150, 0.08, 8), (3000, 0.08, 8), (3000, 0, 1e6)]
)
def test_outliers_in_a_column_do_not_capture_student_t(rows, share, place):
    frame = with_outliers(0, rows, share, place)
    trapped = jaxreg.fit("y ~ x", frame, loss="student_t", start=[0, -10 / place, 1])
    fit = jaxreg.fit("y ~ x", frame, loss="student_t")
    assert trapped.coef["x"] < 0 and fit.loglik > trapped.loglik + 10
    np.testing.assert_allclose(fit.coef, from_the_truth(frame, student, 0), atol=1e-4)


def test_outliers_in_a_column_do_not_capture_a_loss_of_ones_own():
    frame = with_outliers(1, 200, 0.15, 10)
    fit = jaxreg.fit("y ~ x", frame, loss=lambda eta, y: jnp.log1p((y - eta) ** 2))
    expected = from_the_truth(frame, lambda residuals: np.log1p(residuals**2))
    np.testing.assert_allclose(fit.coef, expected, atol=1e-4)


def test_the_search_keeps_to_the_constraints():
    frame = with_outliers(0, 150, 0.08, 8)
    fit = jaxreg.fit("y ~ x", frame, loss="student_t", constraints="x <= 1.9")
    assert fit.coef["x"] == pytest.approx(1.9)


def test_zero_inflated_counts_get_the_best_of_many_starts():
    random = np.random.default_rng(15)
    x, z = random.normal(size=(2, 150))
    mean = np.exp(random.uniform(-1, 2.5) + random.normal(0, 0.5) * x)
    excess = special.expit(random.uniform(-3, 1) + random.normal() * z)
    random.uniform()
    y = random.poisson(mean) * (random.random(150) > excess)

    def objective(b):
        counted, zero = stats.poisson.logpmf(y, np.exp(b[0] + b[1] * x)), b[2] + b[3] * z
        return (np.logaddexp(0, zero) - np.where(y, counted, np.logaddexp(zero, counted))).sum()

    starts = [-0.7, 0.5, -1.6, -0.5], [0, 0, -4, -4], [0, 0, -4, 4]
    found = [optimize.minimize(objective, start).fun for start in starts]
    frame, options = pd.DataFrame({"x": x, "y": y, "z": z}), {"predictors": {"zero": "~ z"}}
    fit = jaxreg.fit("y ~ x", frame, loss="zero_inflated_poisson", **options)
    assert max(found) > min(found) + 0.1
    assert -fit.loglik == pytest.approx(min(found), abs=1e-4)
