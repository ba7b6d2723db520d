"""The objective's derivatives against autodiff of the whole objective, written out."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize as scipy_minimize

import jaxreg
from jaxreg.core import derivatives, streaming
from jaxreg.core.direct import LeastSquares
from jaxreg.core.firth import Firth
from jaxreg.core.minimize import minimize
from jaxreg.core.newton import Accuracy, Newton
from jaxreg.core.problem import Problem
from jaxreg.core.quadratic import Quadratic
from jaxreg.core.solution import Status
from jaxreg.linalg.columns import Numbers
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.dense import Dense
from jaxreg.linalg.structured import Part, Structured
from jaxreg.losses.kernel import trace_loss
from jaxreg.runtime.backend import float64
from tests.linalg.test_structured import random_design


def random_problem(kind, n, loss, seed=0):
    random = np.random.default_rng(seed)
    design, X = random_design("levels" if kind == "dense" else kind, n, random)
    design = Dense(X) if kind == "dense" else design
    counts, weights = random.integers(0, 3, n) * 1.0, random.uniform(0.5, 1.5, n)
    size = 2 + design.n_levels
    ridge = Quadratic(random.random((2, design.n_border)), random.random(size), random.random(size))
    y, offset = random.random(n), random.normal(0, 0.2, n)
    kernel = trace_loss(loss, ())
    problem = Problem(design, y, offset, weights, counts, 0.9 * n, loss.settings, kernel, (ridge,))
    return problem, X, random.normal(0, 0.1, X.shape[1])


def whole_objective(problem, X, firth=False):
    loss, ridge, n_border = problem.kernel.loss, problem.penalties[0], problem.design.n_border

    def objective(coef):
        eta = X @ coef + problem.offset
        held = jnp.concatenate([ridge.matrix @ coef[:n_border], coef[n_border:]]) + ridge.shift
        value = problem.shares @ loss(eta, problem.y) + ridge.strengths @ held**2
        if firth:
            variance = jax.nn.sigmoid(eta) * jax.nn.sigmoid(-eta)
            information = X.T @ ((problem.shares * variance)[:, None] * X)
            value -= jnp.linalg.slogdet(information)[1] / (2 * problem.total)
        return value

    return objective


@pytest.mark.parametrize("kind", ["dense", "levels", "sparse"])
@pytest.mark.parametrize("n", [128, derivatives.BLOCKED_ROWS + 77])
@pytest.mark.parametrize("loss", [jaxreg.losses.logistic(), jaxreg.losses.tweedie(1.3)], ids=repr)
@float64()
def test_the_expansion_equals_autodiff(kind, n, loss):
    assert jax.numpy_rank_promotion.value == "raise"
    problem, X, coef = random_problem(kind, n, loss)
    objective, found = whole_objective(problem, X), derivatives.expand(problem, coef)
    expected = jax.jit(lambda c: (objective(c), jax.grad(objective)(c), jax.hessian(objective)(c)))
    value, gradient, hessian = expected(coef)
    assert found.value == pytest.approx(value) == derivatives.objective(problem, coef)
    assert_allclose(found.gradient, gradient, 1e-9)
    assert_allclose(derivatives.hessian(problem, found.curvature).dense(), hessian, 1e-9, 1e-13)


@pytest.mark.parametrize("kind", ["dense", "levels", "sparse"])
@float64()
def test_streamed_gradients_equal_autodiff_in_each_lane(kind):
    problem, X, coef = random_problem(kind, 128, jaxreg.losses.poisson())
    local = problem.for_device(Coordinates.centred_on(coef), 128, np.float64)
    random = np.random.default_rng(1)
    counts, moves = random.integers(0, 3, (4, 128)), random.normal(0, 0.1, (4, len(coef)))

    def gradient(counts, move):
        lane = replace(local, counts=counts)
        return streaming.gradient(lane, move, streaming.Stream(lane.n_rows, 32, guarded=False))[0]

    for found, own, move in zip(jax.jit(jax.vmap(gradient))(counts, moves), counts, moves):
        objective = whole_objective(replace(problem, counts=own), X)
        assert_allclose(found, jax.grad(objective)(coef + move), 1e-9)


@pytest.mark.parametrize("kind", ["dense", "levels"])
@float64()
def test_firths_term_has_the_gradient_of_its_log_determinant(kind):
    loss = jaxreg.losses.logistic()
    problem, X, coef = random_problem(kind, 128, loss)
    firth = Firth(1.0, trace_loss(loss, (), order=1))
    found = derivatives.expand(replace(problem, penalties=(*problem.penalties, firth)), coef)
    value, gradient = jax.value_and_grad(whole_objective(problem, X, firth=True))(coef)
    assert found.value == pytest.approx(value)
    assert_allclose(found.gradient, gradient, 1e-8)


@pytest.mark.parametrize("n", [9_999, 10_000])
@float64()
def test_least_squares_keeps_the_centre_of_a_penalty(n):
    problem, _, coef = random_problem("dense", n, jaxreg.losses.squared())
    found = minimize(problem, LeastSquares(), problem.start_at(coef))
    assert np.abs(derivatives.expand(problem, found.coef).gradient).max() < 1e-12


@float64()
def test_newton_solves_a_loss_of_two_predictors():
    def normal(eta, y, log_sd):
        return log_sd + ((y - eta) * jnp.exp(-log_sd)) ** 2 / 2

    random = np.random.default_rng(0)
    X = np.c_[np.ones(300), random.standard_normal(300)]
    y, ones = X @ [1, 2] + np.exp(X @ [0, 0.5]) * random.standard_normal(300), np.ones(300)
    parts = tuple(Part(Numbers(X), np.eye(2, 4, 2 * k), k) for k in range(2))
    design = Structured(parts, None, (300, 4), eta_shape=(2,))
    kernel = trace_loss(jaxreg.loss(normal, predictors="log_sd"), (), eta_shape=(2,))
    problem = Problem(design, y, np.zeros((300, 2)), ones, ones, 300.0, {}, kernel)
    found = minimize(problem, Newton(Accuracy(1e-6, 0.0)), problem.start_at(np.zeros(4)))
    best = scipy_minimize(lambda c: normal(X @ c[:2], y, X @ c[2:]).mean(), np.zeros(4), tol=1e-9)
    assert found.converged
    assert_allclose(found.coef, best.x, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "options", "status"),
    [
        (lambda eta, y: jnp.cosh(eta - y), {"max_iterations": 1}, Status.ITERATION_LIMIT),
        (lambda eta, y: jnp.log(-1 - eta**2), {}, Status.NOT_FINITE),
        (lambda eta, y: (eta - y) ** 2 + 1e9 * (eta != 0), {}, Status.STALLED),
    ],
)
@float64()
def test_a_failure_has_its_own_status_and_message(loss, options, status):
    problem, _, coef = random_problem("dense", 128, jaxreg.loss(loss))
    problem = replace(problem, offset=0 * problem.offset)
    found = minimize(problem, Newton(Accuracy(1e-6, 0.0), **options), problem.start_at(0 * coef))
    assert found.status == status
    assert len({each.message for each in Status}) == len(Status)
