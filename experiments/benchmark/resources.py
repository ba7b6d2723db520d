"""Whole processes, compilations, peak memory, and how time grows with rows and replicates."""

import functools
import logging
import subprocess
import sys

from experiments.benchmark import data, timing

PROLOGUE = """
import numpy as np
from experiments.benchmark.data import simulate
X, y, *_ = simulate("logistic", 10_000, 20)
"""
OURS = """
import jaxreg
jaxreg.fit(X, y, loss="logistic").bootstrap(2000).se
"""
PEER = """
from sklearn.linear_model import LogisticRegression
X, random = (X - X.mean(0)) / X.std(0), np.random.default_rng(0)
model = LogisticRegression(C=np.inf, solver="newton-cholesky", warm_start=True).fit(X, y)
coef, intercept = model.coef_, model.intercept_
for _ in range({replicates}):
    model.coef_, model.intercept_ = coef.copy(), intercept.copy()
    counts = np.bincount(random.integers(len(y), size=len(y)), minlength=len(y))
    model.fit(X[counts > 0], y[counts > 0], sample_weight=counts[counts > 0])
"""


def jobs(seed):
    return {
        "whole process: fit and bootstrap logistic 10,000 x 20, 2,000": whole_process,
        "100 fits with 100 row counts": compilations,
        "200,000 x 50 against 2,000,000 x 50, 1,000": functools.partial(
            growth, (200_000, 50, 1000), (2_000_000, 50, 1000)
        ),
        "200 x 4, 100,000 against 1,000,000": functools.partial(
            growth, (200, 4, 100_000), (200, 4, 1_000_000)
        ),
        "10,000 x 20, 100,000 against 1,000,000": functools.partial(
            growth, (10_000, 20, 100_000), (10_000, 20, 1_000_000)
        ),
    }


def calls(seed):
    """Of each pair of sizes only the smaller, since the greater takes up to a minute."""
    found = {
        "whole process": lambda: functools.partial(_run, OURS),
        "100 fits with 100 row counts": lambda: hundred_fits,
    }
    for n, p, replicates in ((200_000, 50, 1000), (200, 4, 100_000), (10_000, 20, 100_000)):
        name = f"{n:,} x {p}, {replicates:,}, with intervals"
        found[name] = functools.partial(_intervals, n, p, replicates)
    return found


def _run(script, **environment):
    command = [
        "env",
        *(f"{k}={v}" for k, v in environment.items()),
        sys.executable,
        "-Wignore",
        "-c",
    ]
    subprocess.run([*command, PROLOGUE + script], cwd=data.ROOT, check=True)


def _process(script, **environment):
    return timing.warm(lambda: _run(script, **environment))


def whole_process():
    ours, share = _process(OURS), 2000 // timing.CORES
    whole = _process(PEER.format(replicates=2000))
    split = _process(PEER.format(replicates=share), OPENBLAS_NUM_THREADS=1, OMP_NUM_THREADS=1)
    return {
        "result": f"{ours:.1f} s; scikit-learn {whole:.1f} s in one process ({whole / ours:.1f}x), "
        f"{split:.1f} s if split over {timing.CORES} ({split / ours:.1f}x)"
    }


def hundred_fits():
    import jaxreg

    for n in range(100, 30_100, 300):
        jaxreg.fit(*data.simulate("logistic", n, 5)[:2], loss="logistic").summary()


def compilations():
    import jax

    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("jax").handlers = [handler]
    with jax.log_compiles():
        hundred_fits()
    return {"result": f"{sum('Finished XLA compilation' in m for m in messages)} compilations"}


def _intervals(n, p, replicates):
    import jaxreg

    X, y, *_ = data.simulate("logistic", n, p)
    fit = jaxreg.fit(X, y, loss="logistic")
    fit.bootstrap(2)
    # The data stay in memory, as a user's would.
    return lambda held=(X, y): fit.bootstrap(replicates).conf_int()


def growth(*shapes):
    times = [timing.warm(_intervals(*shape)) for shape in shapes]
    n, p, _ = shapes[-1]
    allowed = 4 * 8 * n * (p + 1) / 1e6 + 1000
    return {
        "result": f"{times[0]:.3g} s against {times[1]:.3g} s ({times[1] / times[0]:.1f}x); "
        f"peak {timing.peak_mb():,} MB of {allowed:,.0f} allowed"
    }
