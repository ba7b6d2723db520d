import cvxpy as cp
import jax
import numpy as np
import pytest

from jaxreg.core.box_qp import BoxQP, active_set
from jaxreg.core.relations import Relations
from jaxreg.core.step import QuadraticModel, newton_step
from jaxreg.linalg.curvature import Curvature
from jaxreg.runtime.backend import float64
from jaxreg.strategy.cvxpy_qp import solve_qp

P, M = 5, 8
LOW = np.r_[np.zeros(6), -np.inf, -0.3]
HIGH = np.r_[np.full(7, np.inf), 0.3]


def random_step(seed):
    """Six inequalities, an equality and a lasso term. Two seeds in three are degenerate."""
    random = np.random.default_rng(seed)
    root, A = random.standard_normal((P + 2, P)), random.standard_normal((M, P))
    b = np.r_[random.random(6) * (random.random(6) < 0.5), 0, 0]
    if seed % 3:
        A[1], A[2], A[3], b[:] = A[0], -A[0], A[4] + A[5], 0
    if seed % 3 == 2:
        A[4] = A[7]
    return root.T @ root, 3 * random.standard_normal(P), A, b


def by_cvxpy(hessian, gradient, A, b):
    step = cp.Variable(P)
    goal = cp.quad_form(step, hessian) / 2 + gradient @ step + 0.3 * cp.abs(A[7] @ step)
    problem = cp.Problem(cp.Minimize(goal), [A[:6] @ step <= b[:6], A[6] @ step == 0])
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    return step.value


def step_by(qp):
    def step(inverse, gradient, A, b):
        relations = Relations(A, b, LOW, HIGH, n_constraints=7)
        model = QuadraticModel(0.0, gradient, Curvature.of(inverse))
        return newton_step(model, 0 * gradient, relations, qp, 0 * b)

    return step


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@float64()
def test_the_batched_and_the_host_qp_match_cvxpy():
    problems = [random_step(seed) for seed in range(90)]
    expected = [by_cvxpy(*problem) for problem in problems]
    problems = [(np.linalg.inv(hessian), *rest) for hessian, *rest in problems]
    batched = jax.jit(jax.vmap(step_by(active_set)))(*map(np.array, zip(*problems)))
    assert np.isfinite(batched.decrement).all()
    np.testing.assert_allclose(batched.direction, expected, atol=1e-6)
    on_host = [step_by(solve_qp)(*problem).direction for problem in problems]
    np.testing.assert_allclose(on_host, expected, atol=1e-6)


@float64()
def test_a_wide_lasso_takes_about_one_pass_for_each_term_that_it_keeps():
    random = np.random.default_rng(0)
    X, y = random.standard_normal((20, 300)), random.standard_normal(20)
    Q, bound = np.linalg.inv(X.T @ X + 1e-6 * np.eye(300)), np.ones(300)
    qp = BoxQP(Q, Q @ X.T @ y, -bound, bound)
    assert active_set(qp, np.zeros(300), max_passes=80).solved
