import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, SITE, assert_within, design, quietly, site, table


def test_textbook_sgd_lands_near_the_direct_answer():
    direct = jaxreg.fit(SITE, site())
    fit = jaxreg.fit(SITE, site(), solver=jaxreg.SGD(learning_rate=1e-4, batch_size=1, scale=False))
    assert_within(fit.coef, direct.coef, direct.se, 0.1)
    assert "standard errors from the optimum" in fit.summary()
    assert fit.objective == pytest.approx(fit.history.min(), 1e-12)
    assert len(fit.history) == fit.history.idxmin() + 100


@quietly
def test_the_patience_rule_matches_a_plain_loop():
    frame, rate = table(), 6.2e-4
    X, y = design(frame), frame.real.to_numpy()
    coef, factor, best, history = np.zeros(4), 1, np.mean(y**2), []
    for _ in range(60):
        coef = coef - rate * factor * 2 * X.T @ (X @ coef - y) / len(y)
        history.append(np.mean((X @ coef - y) ** 2))
        factor, best = (1, history[-1]) if history[-1] < best else (factor * 0.9, best)
    solver = jaxreg.SGD(learning_rate=rate, batch_size="full", scale=False, max_epochs=60)
    assert (np.diff(history) > 0).any()
    assert_allclose(jaxreg.fit("real" + ABC, frame, solver=solver).history, history, 1e-9)


def test_the_default_converges_on_wild_scales_with_weights():
    frame = table().eval("a = a * 1e9 + 4e9").eval("b = b * 1e-6")
    options = {"loss": "logistic", "weights": "w"}
    exact = jaxreg.fit("event" + ABC, frame, **options)
    fit = jaxreg.fit("event" + ABC, frame, solver="sgd", **options)
    assert_within(fit.coef, exact.coef, exact.se, 0.01)


@pytest.mark.parametrize(
    "solver",
    [
        jaxreg.SGD("adam"),
        jaxreg.SGD(optax.sgd(0.05, momentum=0.5), batch_size=32),
        jaxreg.SGD(learning_rate=optax.exponential_decay(0.1, 100, 0.5), batch_size=32),
    ],
)
def test_optax_optimisers_and_schedules_converge(solver):
    exact = jaxreg.fit("real" + ABC, table())
    assert_within(jaxreg.fit("real" + ABC, table(), solver=solver).coef, exact.coef, exact.se, 0.1)


def test_divergence_names_the_learning_rate():
    with pytest.raises(jaxreg.ConvergenceError, match=r"learning rate \(0.5\)"):
        jaxreg.fit(SITE, site(), solver=jaxreg.SGD(learning_rate=0.5, batch_size=1, scale=False))


def test_only_plain_steps_take_constraints():
    with pytest.raises(jaxreg.OptionError, match='optimizer="sgd"'):
        jaxreg.fit("real" + ABC, table(), solver=jaxreg.SGD("adam"), constraints="a >= 0")


@pytest.mark.parametrize(
    "solver", ["sgd", jaxreg.SGD(learning_rate=1e-4, batch_size=1, scale=False)]
)
def test_bootstrap_errors_are_those_of_exact_refits(solver):
    exact = jaxreg.fit(SITE, site()).bootstrap(64)
    assert_allclose(jaxreg.fit(SITE, site(), solver=solver).bootstrap(64).se, exact.se, 0.03)


@pytest.mark.parametrize("noise", [1e-2, 1e-5])
def test_the_default_and_its_replicates_converge_on_a_tight_fit(noise):
    frame = table().assign(real=lambda t: t.a - t.b + noise * t["real"])
    exact, fit = (jaxreg.fit("real" + ABC, frame, solver=solver) for solver in ("auto", "sgd"))
    assert_within(fit.coef, exact.coef, exact.se, 0.01)
    assert_within(fit.bootstrap(20).replicates, exact.bootstrap(20).replicates, exact.se, 0.01)


def test_the_default_stops_soon_on_a_perfect_fit():
    fit = jaxreg.fit("real" + ABC, table().eval("real = a - b"), solver="sgd")
    assert_allclose(fit.coef, [0, 1, -1, 0], atol=1e-8)
    assert len(fit.history) < 100


def test_the_default_gets_past_a_code_for_a_gap():
    frame = table()
    frame.loc[frame.event.idxmax(), "b"] = 999_999
    exact, fit = (
        jaxreg.fit("event" + ABC, frame, loss="logistic", solver=s) for s in ("auto", "sgd")
    )
    assert_within(fit.coef, exact.coef, exact.se, 0.01)


def test_huber_replicates_estimate_their_own_scale():
    exact, boot = (
        jaxreg.fit("amount" + ABC, table(), loss="huber", solver=s).bootstrap(20)
        for s in ("auto", "sgd")
    )
    assert_within(boot.replicates, exact.replicates, exact.se, 0.01)
