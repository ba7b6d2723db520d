"""`jaxreg.solve` under `jit`, `vmap` and `grad`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import Status
from tests.support import assert_within, design, table

G = np.array([[0.0, 1, -1, 0], [0, 0, 0, -1], [0, 0, 0, -1]])
"""a <= b, and twice a floor on c."""


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def arrays(y="count", n=60):
    frame = table(n=n)
    return design(frame), frame[y].to_numpy(float), frame.w.to_numpy(), frame["shift"].to_numpy()


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("squared", "real"),
        ("logistic", "event"),
        ("huber", "real"),
        (jaxreg.losses.gamma("inverse"), "amount"),
        (lambda eta, y: jnp.cosh(eta - y), "real"),
    ],
)
def test_it_equals_fit(loss, y):
    X, y, weights, offset = arrays(y, 250)
    options = {"loss": loss, "weights": weights, "offset": offset / 10}
    found = jax.jit(
        lambda X: jaxreg.solve(X, y, ridge=0.01, constraints=(G, [0.0, 0, 0]), **options)
    )(X)
    constraints, penalty = jaxreg.inequalities(G, 0), jaxreg.ridge(0.01)
    fit = jaxreg.fit(X, y, intercept=False, penalty=penalty, constraints=constraints, **options)
    assert found.status == Status.CONVERGED
    assert_within(found.coef, fit.coef, fit.se, 1e-6)


@pytest.mark.parametrize("binding", [False, True])
@pytest.mark.parametrize("kind", ["closure", "built-in", "estimated"])
def test_derivatives_equal_finite_differences(kind, binding):
    X, y, weights, offset = arrays()
    h = np.array([-0.1, -0.01, 0.5]) if binding else np.array([5.0, 5, 5])
    given = {"X": X, "y": y, "weights": weights, "offset": offset, "h": h}
    given |= {"setting": np.float64(1.4), "ridge": np.array([0.01, 0.02, 0.03, 0.04])}

    def solved(values):
        setting, values = values["setting"], dict(values)
        loss = {
            "closure": lambda eta, y: jnp.exp(setting * eta) / setting - y * eta,
            "built-in": jaxreg.losses.negative_binomial(setting),
            "estimated": jaxreg.losses.huber(setting),
        }[kind]
        del values["setting"]
        return jaxreg.solve(loss=loss, constraints=(G, values.pop("h")), **values)

    def target(values):
        found = solved(values)
        return jnp.sin(found.coef) @ jnp.arange(1.0, 5), found

    value = jax.jit(target)
    found = value(given)[1]
    assert found.status == Status.CONVERGED
    assert (np.asarray(found.multipliers) > 0).sum() == 2 * binding
    gradients, _ = jax.jit(jax.grad(target, has_aux=True))(given)
    random = np.random.default_rng(0)
    for name, gradient in gradients.items():
        move = 1e-6 * random.standard_normal(np.shape(gradient))
        up, down = (value(given | {name: given[name] + side * move})[0] for side in (1, -1))
        assert float(np.sum(gradient * move)) == pytest.approx(
            float(up - down) / 2, rel=1e-4, abs=1e-13
        ), name


def test_a_second_derivative_equals_the_closed_form():
    X, y, *_ = arrays("real")

    def exact(ridge):
        return jnp.linalg.solve(X.T @ X / len(y) + ridge * jnp.eye(4), X.T @ y / len(y))[1]

    found = jax.grad(jax.grad(lambda ridge: jaxreg.solve(X, y, ridge=ridge).coef[1]))(0.3)
    assert_allclose(found, jax.grad(jax.grad(exact))(0.3), 1e-8)


def test_repeated_binding_rows_have_the_derivative_of_one():
    X, y, *_ = arrays()

    def slope(rows):
        def target(y):
            return jaxreg.solve(X, y, loss="poisson", constraints=(G[rows], -0.01)).coef[1]

        return jax.grad(target)(y)

    assert_allclose(slope([1, 2]), slope([1]), 1e-6)


def test_vmap_over_a_thousand_data_sets_equals_a_thousand_fits():
    random = np.random.default_rng(0)
    X = random.standard_normal((1000, 50, 3))
    y = random.poisson(np.exp(X @ [0.3, 0.2, -0.4]))
    found = jax.vmap(functools.partial(jaxreg.solve, loss="poisson"))(X, y)
    assert not found.status.any()
    expected = [jaxreg.fit(*each, loss="poisson", intercept=False).coef for each in zip(X, y)]
    assert_allclose(found.coef, expected, atol=1e-8)


def test_it_works_in_single_precision():
    X, y, *_ = arrays("event", 250)
    fit = jaxreg.fit(X, y, loss="logistic", intercept=False, constraints=jaxreg.inequalities(G, 0))

    def solved(ridge):
        return jaxreg.solve(X, y, loss="logistic", ridge=ridge, constraints=(G, 0.0))

    def slope():
        return jax.grad(lambda ridge: solved(ridge).coef[1])(0.01)

    with jax.enable_x64(False):
        found, single = solved(0.0), slope()
    assert found.coef.dtype == np.float32
    assert found.status == Status.CONVERGED
    assert_within(found.coef, fit.coef, fit.se, 0.01)
    assert_allclose(single, slope(), 1e-3)


def test_each_lane_has_its_own_status():
    X, y, *_ = arrays("event")
    ys, hs = np.array([y, X[:, 1] > 3, y * np.nan, y]), np.array([9.0, 9, 9, -1])
    box = np.array([[0.0, 0, 0, 1], [0, 0, 0, -1]])
    found = jax.vmap(lambda y, h: jaxreg.solve(X, y, loss="logistic", constraints=(box, h)))(ys, hs)
    expected = Status.CONVERGED, Status.CURVATURE_LOST, Status.NOT_FINITE, Status.QP_FAILED
    assert tuple(map(Status, found.status.tolist())) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "quantile"}, "no curvature"),
        ({"ridge": np.ones(3)}, r"ridge must be a number or have shape \(4,\)"),
        ({"constraints": "a >= 0"}, "a pair"),
        ({"constraints": (G.T, 0)}, "one column for each"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(jaxreg.JaxregError, match=message):
        jaxreg.solve(*arrays()[:2], **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y, t: jaxreg.fit(X * t, y),
        lambda X, y, t: jaxreg.fit(X, y, weights=t * np.ones(len(y))),
        lambda X, y, t: jaxreg.fit("y ~ x", {"x": X[:, 1], "y": y * t}),
        lambda X, y, t: jaxreg.fit(X, y, penalty=jaxreg.ridge(t)),
        lambda X, y, t: jaxreg.fit(X, y, loss=jaxreg.losses.expectile(t)),
        lambda X, y, t: jaxreg.fit(X, y, loss=lambda eta, y: (t * eta - y) ** 2),
        lambda X, y, t: jaxreg.path(X, y * t),
    ],
)
@pytest.mark.parametrize("transform", [jax.jit, jax.grad])
def test_a_traced_fit_points_to_solve(call, transform):
    with pytest.raises(jaxreg.OptionError, match=r"jaxreg\.solve"):
        transform(functools.partial(call, *arrays()[:2]))(0.5)


def test_float32_copes_with_a_year_and_with_a_repeated_column():
    random = np.random.default_rng(0)
    year, x = random.integers(2018, 2025, 2000), random.standard_normal(2000)
    X, y = np.c_[np.ones(2000), year, x], 0.1 * (year - 2020) + x + random.standard_normal(2000)
    inverse = np.linalg.pinv(X)
    with jax.enable_x64(False):
        assert_allclose(jaxreg.solve(X, y).coef, inverse @ y, 1e-3)
        by_y = jax.grad(lambda y: jaxreg.solve(X, y).coef[1])(jnp.asarray(y))
        assert_allclose(by_y, inverse[1], atol=1e-3 * np.abs(inverse[1]).max())
        twice = jaxreg.solve(np.c_[X, x], y)
    assert twice.status == 0
    assert_allclose(twice.coef[2:].sum(), (inverse @ y)[2], 1e-4)
    assert (twice.coef[2:] > 0).all()


def test_input_out_of_range_has_its_own_status():
    X, y, w, _ = arrays()
    for options in {"ridge": -1.0}, {"weights": w - 1}, {"loss": "logistic", "ridge": 0.1}:
        assert jaxreg.solve(X, y, **options).status == Status.INVALID_INPUT
    with pytest.raises(jaxreg.DataError, match="ridge must be numbers"):
        jaxreg.solve(X, y, ridge=jaxreg.ridge(0.1))
