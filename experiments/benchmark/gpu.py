"""Bootstraps on a GPU, checked against exact refits on the CPU."""

import functools

import numpy as np

from experiments.benchmark import data, exact, factor_data, timing
from experiments.benchmark.bootstraps import Judge
from experiments.benchmark.tariff_bootstraps import CHECKED, resampler

REPLICATES = 10_000


def jobs(seed):
    makers = {
        "logistic 1,000,000 x 50": lambda: data.simulate("logistic", 1_000_000, 50),
        "logistic 10,000 x 20": lambda: data.simulate("logistic", 10_000, 20),
        "constrained 200,000 x 50": lambda: data.constrained(200_000, 50),
        "quantile 5,000 x 10": lambda: data.simulate("quantile", 5000, 10),
        "lasso 5,000 x 10": lambda: data.simulate("squared", 5000, 10)._replace(l1=0.1),
    }
    found = {name: functools.partial(of_dense, make) for name, make in makers.items()}
    for zones in (10, 2000):
        found[f"large tariff, {zones:,} zones"] = functools.partial(of_tariff, zones)
    return {f"{name}, {REPLICATES:,}": job for name, job in found.items()}


def of_dense(make):
    import jaxreg

    case = make()
    boot, row = timed(jaxreg.fit(case.X, case.y, device="cpu", **case.options()))
    judge = Judge(case, boot)
    errors = [judge.error(k, x) for k, x in enumerate(boot.replicates.to_numpy()[judge.numbers])]
    return row | accuracy(errors)


def of_tariff(zones):
    tariff = factor_data.large(factor_data.LARGE_ROWS, zones)
    (boot, row), truth = timed(tariff.fit()), exact.ExactTariff(tariff)
    ours = boot.replicates[tariff.terms].to_numpy()[:CHECKED]
    refits = [truth.refit(boot.resample_weights(i)) for i in range(CHECKED)]
    return row | accuracy([exact.gap(*both, truth.se) for both in zip(ours, refits)])


def timed(fit):
    run = resampler(fit, REPLICATES, device="gpu")
    _, row = timing.ours(run)
    return run.result, row | {"device": run.result.device}


def accuracy(errors):
    return {"error: worst, median": f"{max(errors):.0e}, {np.median(errors):.0e}"}
