"""First calls, whole processes, compilations, peak memory, and how time grows with size."""

import functools
import logging
import os
import subprocess
import sys

import numpy as np

from experiments.benchmark import data, timing

FIRST_CALL = """
from time import perf_counter
import numpy as np, pandas as pd
random = np.random.default_rng(0)
X = random.standard_normal((1000, 5))
y = (X[:, 0] + random.logistic(size=1000) > 0) * 1.0
frame = pd.DataFrame(X).add_prefix("x").assign(y=y, band=random.choice(list("abcd"), 1000))
began = perf_counter()
import jaxreg
fit = jaxreg.fit
imported = perf_counter()
model = fit({arguments}, loss="logistic")
model.se
fitted = perf_counter()
model.bootstrap(2000).se
print(fitted - began, imported - began, perf_counter() - fitted)
"""
LATER_PROCESSES = 5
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
        "first call: logistic 1,000 x 5 from arrays": functools.partial(first_call, "X, y"),
        "first call: the same and a factor, from a formula": functools.partial(
            first_call, "'y ~ .', frame"
        ),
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
        "whole process": lambda: functools.partial(_run, PROLOGUE + OURS),
        "100 fits with 100 row counts": lambda: hundred_fits,
    }
    for n, p, replicates in ((200_000, 50, 1000), (200, 4, 100_000), (10_000, 20, 100_000)):
        name = f"{n:,} x {p}, {replicates:,}, with intervals"
        found[name] = functools.partial(_intervals, n, p, replicates)
    return found


def _run(script, **environment):
    command = [sys.executable, "-Wignore", "-c", script]
    options = {"cwd": data.ROOT, "env": os.environ | environment, "text": True}
    return subprocess.check_output(command, **options)


def first_call(arguments):
    """In a process that has its table in pandas, and has imported neither JAX nor SciPy."""

    def seconds():
        return np.array(_run(FIRST_CALL.format(arguments=arguments)).split(), float)

    first, later = seconds(), np.median([seconds() for _ in range(LATER_PROCESSES)], axis=0)
    text = "fit {:.2f} s, of which imports {:.2f} s; 2,000 replicates {:.2f} s"
    return {"result": f"{text.format(*later)}. First on the machine: {text.format(*first)}"}


def _process(script, **environment):
    return timing.warm(lambda: _run(PROLOGUE + script, **environment))


def whole_process():
    first, ours = timing.once(lambda: _run(PROLOGUE + OURS)), _process(OURS)
    whole = _process(PEER.format(replicates=2000))
    share = PEER.format(replicates=2000 // timing.CORES)
    split = _process(share, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    return {
        "result": f"{ours:.1f} s ({first:.1f} s first on the machine); "
        f"scikit-learn {whole:.1f} s in one process ({whole / ours:.1f}x), "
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
