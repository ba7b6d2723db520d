"""A logistic fit with a ridge penalty, on a SciPy sparse matrix."""

import functools

import numpy as np
from scipy import sparse
from scipy.special import expit

from experiments.benchmark import data, exact, timing

ALPHA, FILLED = 1e-4, 0.01


def jobs(seed):
    shapes = {"": (500_000, 2000), "fresh ": data.fresh_shape(seed, (50_000, 200_000), (400, 1200))}
    return {
        f"{label}logistic ridge {n:,} x {p:,}": functools.partial(compare, n, p)
        for label, (n, p) in shapes.items()
    }


def simulate(n, p):
    """Columns of unlike frequency and scale. A row favours neighbours, which correlates them."""
    random, per_row = np.random.default_rng(p), round(FILLED * p)
    near = (random.random((n, 1)) + 0.1 * random.standard_normal((n, per_row))) % 1
    columns = (p * near**2).astype(np.int32).ravel()
    scale = 10 ** random.uniform(-0.5, 0.5, p)
    values = random.gamma(2, 0.5, n * per_row) * scale[columns]
    X = sparse.csr_array((values, columns, per_row * np.arange(n + 1, dtype=np.int32)), (n, p))
    X.sum_duplicates()
    eta = X @ (random.standard_normal(p) / scale)
    y = random.random(n) < expit((eta - eta.mean()) / eta.std() - 1)
    return data.Case(X, y.astype(float), "logistic", l2=ALPHA)


def compare(n, p):
    import jaxreg

    case = simulate(n, p)
    run = timing.Kept(lambda: jaxreg.fit(case.X, case.y, **case.options()).coef)
    seconds, row = timing.ours(run)

    from experiments.benchmark import peers  # after the peak memory has been read

    coef, se = exact.ridge_logistic(case.X, case.y, ALPHA, run.result)
    calls = {
        f"scikit-learn {solver}": functools.partial(peers.sklearn, solver, case, None, None)
        for solver in ("newton-cg", "lbfgs", "newton-cholesky")
    }
    calls["glum"] = functools.partial(peers.glum, case._replace(X=case.X.tocsc()), None, None)
    peer = timing.race(calls, lambda found: exact.gap(found, coef, se) <= 1e-6, loosest=1e-7)
    error = exact.gap(run.result, coef, se)
    return row | timing.against(seconds, *peer) | {"error, SE": f"{error:.0e}"}
