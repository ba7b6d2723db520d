"""Bootstraps on a GPU, checked against exact refits on the CPU."""

import functools

import numpy as np

from experiments.benchmark import data, timing
from experiments.benchmark.bootstraps import Judge


def jobs(seed):
    makers = {
        "logistic 1,000,000 x 50": lambda: data.simulate("logistic", 1_000_000, 50),
        "logistic 10,000 x 20": lambda: data.simulate("logistic", 10_000, 20),
        "constrained 200,000 x 50": lambda: data.constrained(200_000, 50),
        "quantile 5,000 x 10": lambda: data.simulate("quantile", 5000, 10),
        "lasso 5,000 x 10": lambda: data.simulate("squared", 5000, 10)._replace(l1=0.1),
    }
    return {f"{name}, 10,000": functools.partial(measure, make) for name, make in makers.items()}


def measure(make):
    import jax

    import jaxreg

    case = make()
    with jax.default_device(jax.devices("cpu")[0]):
        fit = jaxreg.fit(case.X, case.y, **case.options())
        _, row = timing.ours(lambda: fit.bootstrap(10_000, device="gpu").replicates)
        boot = fit.bootstrap(10_000, device="gpu")
        judge = Judge(case, boot)
    errors = [judge.error(k, x) for k, x in enumerate(boot.replicates.to_numpy()[judge.numbers])]
    return row | {
        "device": boot.device,
        "error: worst, median": f"{max(errors):.0e}, {np.median(errors):.0e}",
    }
