import functools
import math

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import jaxreg
from tests.support import ABC, assert_replicates_match, assert_within, design, table


def asymmetric(eta, y, tau=0.5):
    return jnp.where(y > eta, tau, 1 - tau) * (y - eta) ** 2


def test_a_plain_function_gets_the_sandwich_and_predicts_eta():
    frame = table()
    fit = jaxreg.fit("event" + ABC, frame, loss=lambda eta, y: jnp.logaddexp(0, eta) - y * eta)
    expected = sm.Logit(frame.event, design(frame)).fit(disp=0)
    built_in = jaxreg.fit("event" + ABC, frame, loss="logistic", cov_type="HC3")
    assert_allclose(fit.se, built_in.se, 1e-6)
    assert_allclose(fit.predict(frame), design(frame) @ expected.params, atol=1e-8)
    with pytest.raises(jaxreg.OptionError, match="declares no mean"):
        fit.predict(frame, "class")


def test_the_decorator_adds_a_mean_a_range_and_a_likelihood():
    @jaxreg.loss(mean=jnp.exp, y_range=(0, None), exponential_family=True, free_dispersion=True)
    def gamma(eta, y):
        return y * jnp.exp(-eta) + eta

    frame = table()
    own = jaxreg.fit("amount" + ABC, frame, loss=gamma)
    built_in = jaxreg.fit("amount" + ABC, frame, loss="gamma")
    assert_allclose(own.table(), built_in.table(), 1e-6)
    assert_allclose(own.predict(frame), built_in.predict(frame))
    with pytest.raises(jaxreg.DataError, match="'real' must be at least 0"):
        jaxreg.fit("real" + ABC, frame, loss=gamma)


def test_a_censored_likelihood_takes_two_response_columns():
    def exponential(eta, y):
        return y[0] * jnp.exp(eta) - y[1] * eta

    frame = table()
    fit = jaxreg.fit("amount + event" + ABC, frame, loss=exponential)

    def poisson(counts):
        options = {"exposure": frame.amount, "freq_weights": counts}
        return sm.GLM(frame.event, design(frame), sm.families.Poisson(), **options).fit().params

    assert_within(fit.coef, poisson(None), fit.se, 1e-6)
    boot = fit.bootstrap(100)
    assert_replicates_match(boot, lambda i: poisson(boot.resample_weights(i)))


def test_a_changed_setting_is_never_stale():
    frame, setting = table(), {"tau": 0.2}

    def closure(eta, y):
        return asymmetric(eta, y, setting["tau"])

    for setting["tau"] in (0.2, 0.8):
        expected = jaxreg.fit("real" + ABC, frame, loss=jaxreg.losses.expectile(setting["tau"]))
        for loss in (closure, functools.partial(asymmetric, **setting)):
            assert_allclose(jaxreg.fit("real" + ABC, frame, loss=loss).coef, expected.coef, 1e-7)


def test_the_same_function_and_new_row_counts_compile_nothing(caplog, no_kept_programs):
    frame = table(n=400)
    jaxreg.fit("real" + ABC, frame, loss=asymmetric).summary()
    with jax.log_compiles():
        for n in range(300, 400, 7):
            jaxreg.fit("real" + ABC, frame[:n], loss=asymmetric).summary()
    assert "XLA compilation" not in caplog.text


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda eta, y: np.exp(eta) - y * eta, "calls NumPy"),
        (lambda eta, y: eta - y if eta > y else y - eta, "branches in Python"),
        (lambda eta, y: math.exp(eta) - y * eta, "Python number"),
        (lambda eta, y: jnp.array([eta, y]), "scalar"),
        (lambda eta, y: None, "not nothing"),
        (lambda eta, y: eta > y, "no derivative"),
        (lambda eta, y: (eta - y[1]) ** 2, "failed on one row"),
        (lambda eta: eta**2, "failed on one row"),
        (lambda eta, y: jnp.where(y > eta, jnp.sqrt(y - eta) ** 3, (y - eta) ** 2), "jnp.where"),
        ("logistik", "Did you mean 'logistic'"),
    ],
)
def test_a_faulty_loss_is_explained(loss, message):
    with pytest.raises(jaxreg.JaxregError, match=message):
        jaxreg.fit("real" + ABC, table(), loss=loss)


def test_a_loss_without_a_minimum_is_an_error():
    with pytest.raises(jaxreg.ConvergenceError):
        jaxreg.fit("real" + ABC, table(), loss=lambda eta, y: eta - y)


def insensitive(eta, y):
    return jnp.maximum(abs(y - eta) - 0.5, 0)


@pytest.mark.parametrize(
    ("loss", "convex"),
    [
        (lambda eta, y: abs(y - eta), lambda r: cp.abs(r)),
        (insensitive, lambda r: cp.pos(cp.abs(r) - 0.5)),
        (
            lambda eta, y: jnp.where(y > eta, 3 * (y - eta), (y - eta) ** 2),
            lambda r: 3 * cp.pos(r) + cp.square(cp.neg(r)),
        ),
    ],
)
def test_a_kinked_loss_reaches_its_minimum(loss, convex):
    frame, coef = table(), cp.Variable(4)
    fit = jaxreg.fit("real" + ABC, frame, loss=loss)
    mean = cp.sum(convex(frame.real.to_numpy() - design(frame) @ coef)) / len(frame)
    cp.Problem(cp.Minimize(mean)).solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    assert fit.objective == pytest.approx(mean.value, 1e-9)


def test_a_kinked_loss_has_replicates_at_their_minima_and_errors_like_theirs():
    frame = table()
    fit = jaxreg.fit("real" + ABC, frame, loss=insensitive)
    boot = fit.bootstrap(200)
    assert (fit.se / boot.se).between(0.7, 1.4).all()
    for i in range(3):
        counts = boot.resample_weights(i)
        exact = jaxreg.fit("real" + ABC, frame, loss=insensitive, frequency=counts)
        residuals = frame.real - design(frame) @ boot.replicates.iloc[i]
        reached = counts @ np.maximum(abs(residuals) - 0.5, 0) / len(frame)
        assert reached == pytest.approx(exact.objective, 1e-9)


@pytest.mark.parametrize(
    "rho",
    [lambda r, xp: xp.log1p(r**2), lambda r, xp: 1 - xp.maximum(1 - (r / 4.685) ** 2, 0) ** 3],
    ids=["cauchy", "tukey"],
)
def test_a_non_convex_loss_finds_the_valley_of_the_clean_rows(rho):
    frame = table()
    clean = jaxreg.fit("real" + ABC, frame)
    frame.loc[:24, "real"] += 500
    fit = jaxreg.fit("real" + ABC, frame, loss=lambda eta, y: rho(y - eta, jnp))
    best = minimize(lambda coef: rho(frame.real - design(frame) @ coef, np).mean(), clean.coef)
    assert_within(fit.coef, best.x, clean.se, 0.01)
    assert "local minimum" in fit.summary()


@pytest.mark.parametrize("seed", range(6))
def test_a_loss_that_bends_down_only_at_a_kink_reaches_a_sensible_minimum(seed):
    frame = table(seed)
    fit = jaxreg.fit("real" + ABC, frame, loss=lambda eta, y: jnp.minimum(abs(y - eta), 1.5))
    assert "not convex" in fit.summary()
    median = jaxreg.fit("real" + ABC, frame, loss="quantile")
    assert fit.objective <= np.minimum(median.residuals.abs(), 1.5).mean()


def test_only_the_value_of_a_loss_is_searched_for_bad_indices():
    """Searching the derivatives of a function with loops, such as betaln, takes minutes."""

    @jax.custom_jvp
    def square(x, y):
        return (x - y[0]) ** 2

    @square.defjvp
    def slope(at, along):
        x, y = at  # JAX takes the last column for y[7], which is y[1].
        return (x - y[0]) ** 2, 2 * (x - y[0] + 0 * y[7]) * along[0]

    fit = jaxreg.fit("real + w ~ a", table(), loss=lambda eta, y: square(eta, y))
    assert_allclose(fit.coef, jaxreg.fit("real ~ a", table()).coef)
