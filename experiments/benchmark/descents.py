"""SGD: the time to come within 0.1% of the least loss, and a bootstrap against plain Python."""

import functools
import itertools

import numpy as np
import pandas as pd

from experiments.benchmark import data, timing


def jobs(seed):
    shapes = (
        ("", (1_000_000, 50)),
        ("fresh ", data.fresh_shape(seed, (100_000, 600_000), (10, 80))),
    )
    found = {
        f"{label}{loss} {n:,} x {p}": functools.partial(compare, loss, n, p)
        for label, (n, p) in shapes
        for loss in ("squared", "logistic")
    }
    return found | {"per-row bootstrap, site_minutes, 100": per_row_bootstrap}


def compare(loss, n, p):
    import jaxreg

    X, y, *_ = data.simulate(loss, n, p)

    def call(epochs):
        return jaxreg.fit(X, y, loss=loss, solver=jaxreg.SGD(max_epochs=epochs))

    cold, least = timing.once(lambda: call(1)), jaxreg.fit(X, y, loss=loss).objective
    epochs = next(k for k in itertools.count(1) if call(k).objective <= 1.001 * least)
    seconds, row = timing.ours(lambda: call(epochs))

    from sklearn.linear_model import SGDClassifier, SGDRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def peer(epochs, rate, average):
        options = {"penalty": None, "max_iter": epochs, "tol": None, "random_state": 0}
        options |= {"learning_rate": "constant", "eta0": rate, "average": average and n // 10}
        model = (
            SGDRegressor(**options) if loss == "squared" else SGDClassifier("log_loss", **options)
        )
        return make_pipeline(StandardScaler(), model).fit(X, y)

    def arrives(settings):
        model = peer(*settings)
        if loss == "squared":
            return np.mean((model.predict(X) - y) ** 2) <= 1.001 * least
        return np.mean(np.logaddexp(0, (1 - 2 * y) * model.decision_function(X))) <= 1.001 * least

    # The peer's rate is tuned, and it takes the fewest epochs and the cheapest form that arrive.
    rates = (30 / n, 100 / n, 2e-3)
    best = next(filter(arrives, itertools.product(range(1, 9), rates, (False, True))))
    found = timing.against(seconds, "scikit-learn", timing.warm(lambda: peer(*best)))
    return (
        row
        | {"cold s": timing.figure(cold)}
        | found
        | {"check": f"epochs: {epochs}, peer {best[0]}"}
    )


def plain_python(rows, random, rate=1e-4, patience=100):
    """The same loop as jaxreg's, on lists."""

    def loss(coef):
        return sum((sum(c * v for c, v in zip(coef, x)) - y) ** 2 for x, y in rows)

    coef, step, waited = [0.0] * 4, rate, 0
    best = loss(coef)
    while waited < patience:
        random.shuffle(rows)
        for x, y in rows:
            pull = 2 * step * (sum(c * v for c, v in zip(coef, x)) - y)
            coef = [c - pull * v for c, v in zip(coef, x)]
        value = loss(coef)
        best, step, waited = (value, rate, 0) if value < best else (best, step * 0.9, waited + 1)


def per_row_bootstrap():
    import random

    import jaxreg

    frame = pd.read_csv(data.ROOT / "configs/data/site_minutes.csv")
    solver = jaxreg.SGD(learning_rate=1e-4, batch_size=1, scale=False)
    fit, exact = (jaxreg.fit("minutes ~ .", frame, solver=s) for s in (solver, "direct"))
    seconds, row = timing.ours(lambda: fit.bootstrap(100))
    gap = (fit.bootstrap(100).se / exact.bootstrap(100).se - 1).abs().max()
    rows, chooser = [([1.0, *x], y) for *x, y in frame.to_numpy().tolist()], random.Random(0)
    each = timing.warm(lambda: plain_python(chooser.choices(rows, k=len(rows)), chooser), 10)
    found = timing.against(seconds, "plain Python, one core", 100 * each)
    return row | found | {"check": f"errors within {gap:.1%}"}
