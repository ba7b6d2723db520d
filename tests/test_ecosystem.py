import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, ROOT, python, table


def test_jax_settings_stay_and_heavy_libraries_wait_until_needed():
    script = """
import gc, sys, jaxreg.cli
assert "jax" not in sys.modules and "pandas" not in sys.modules
import jax, numpy as np
before = dict(jax.config.values)
X = np.random.default_rng(0).random((50, 2))
jaxreg.fit(X[:, 0], X[:, 1]).bootstrap(10).summary()
jaxreg.fit("y ~ x", {"x": X[:, 0], "y": X[:, 1]}).summary()
assert dict(jax.config.values) == before and gc.isenabled()
heavy = {"cvxpy", "optax", "matplotlib", "sklearn", "pydantic", "scipy.optimize"}
print(jax.numpy.ones(1).dtype, heavy & set(sys.modules))
"""
    assert python("-c", script, cwd=ROOT) == "float32 set()\n"


def test_threads_get_the_same_results_beside_float32_code():
    def work(seed):
        fit = jaxreg.fit("event" + ABC, table(seed), loss="logistic", constraints="b >= a >= 0")
        assert jnp.ones(1).dtype == np.float32
        return fit.bootstrap(600).replicates

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, range(8)))
    assert_allclose(found, [work(seed) for seed in range(8)], 1e-12)


def test_an_array_that_float32_code_has_captured_is_not_rounded():
    X, y = table().a.to_numpy() + 1e6, table().real.to_numpy()
    jax.jit(lambda scale: scale * X)(1.0)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        fit = jaxreg.fit(X, y, loss="expectile")
    assert_allclose(fit.coef["x0"], np.polyfit(X - 1e6, y, 1)[0], 1e-8)


def test_a_fit_and_its_bootstrap_pickle():
    boot = jaxreg.fit("real ~ scale(a) + b + c", table()).bootstrap(100)
    copy = pickle.loads(pickle.dumps(boot))
    assert copy.summary() == boot.summary()
    assert_allclose(copy.fit.predict(table()), boot.fit.predict())
