"""Bootstraps of models with factors, against the fastest loop of refits."""

import functools

import numpy as np
import pandas as pd

from experiments.benchmark import bootstraps, data, exact, factor_data, timing

CHECKED = 3
"""Replicates that are refitted exactly. The peer's loop is timed on them, and scaled."""


def jobs(seed):
    makers = factor_data.tariffs(seed)
    found = {f"{name}, 1,000": functools.partial(compare, m, 1000) for name, m in makers.items()}
    if data.REAL.is_dir():
        found["German credit, 2,000"] = functools.partial(german, 2000)
    return found


def compare(make, replicates):
    timing.hold_runtimes_to_one_thread()
    tariff = make()
    fit = tariff.fit()
    run = resampler(fit, replicates)
    seconds, row = timing.ours(run)

    from experiments.benchmark import factor_peers  # after the peak memory has been read

    boot, truth = run.result, exact.ExactTariff(tariff)
    weights = [boot.resample_weights(i) for i in range(CHECKED)]
    refits = [truth.refit(one) for one in weights]
    n, random = len(tariff.frame), np.random.default_rng(0)

    def errors(found):
        return [exact.gap(coef, refit, truth.se) for coef, refit in zip(found, refits)]

    def loop(refit, tolerance):
        for _ in weights:
            np.bincount(random.integers(n, size=n), minlength=n)
        return [refit(one, tolerance) for one in weights]

    refitters = factor_peers.refitters(tariff, truth.coef)
    loops = {name: functools.partial(loop, refit) for name, refit in refitters.items()}
    peer, each = timing.race(loops, lambda found: exact.within_promise(errors(found)), True)
    ours = boot.replicates[tariff.terms].to_numpy()[:CHECKED]
    row |= timing.against(seconds, peer, each * replicates / CHECKED)
    return row | accuracy(errors(ours), ours, refits)


def resampler(fit, replicates, **options):
    """A call that keeps its `Bootstrap`, and is timed until the replicates are a table."""

    def run():
        boot = fit.bootstrap(replicates, **options)
        assert len(boot.replicates) == replicates
        return boot

    return timing.Kept(run)


def accuracy(errors, found, refits):
    """A term is lost when it has no finite estimate, and the two must agree on which are."""
    lost, agree = ~np.isfinite(refits), np.isfinite(found) == np.isfinite(refits)
    return {
        "error: worst, median": f"{max(errors):.0e}, {np.median(errors):.0e}",
        "terms lost, misjudged": f"{lost.sum()}, {(~agree).sum()}",
    }


def german(replicates):
    """Rare levels separate many replicates. The peer need be right only on the others."""
    import jaxreg

    frame = pd.read_csv(data.REAL / "german_credit.csv")
    fit = jaxreg.fit("bad ~ .", frame, loss="logistic")
    run = resampler(fit, replicates)
    seconds, row = timing.ours(run)

    from experiments.benchmark import peers  # after the peak memory has been read

    case, boot = data.german(), run.result
    columns = pd.get_dummies(frame.drop(columns="bad"), drop_first=True, prefix_sep="[T.")
    terms = ["Intercept", *(name + "]" * ("[" in name) for name in columns)]
    X, se = peers.with_ones(case.X), fit.se[terms].to_numpy()
    refits = [exact.separable_logistic(X, case.y, boot.resample_weights(i)) for i in range(50)]
    ours = boot.replicates[terms].to_numpy()[: len(refits)]
    errors = [exact.gap(coef, refit, se) for coef, refit in zip(ours, refits)]

    judge = bootstraps.Judge(case, jaxreg.fit(case.X, case.y, loss="logistic").bootstrap(100))
    start = fit.coef[terms].to_numpy()
    peer, each = bootstraps.fastest_loop(case, start, peers.able_to_fit(case), judge)
    return row | timing.against(seconds, peer, each * replicates) | accuracy(errors, ours, refits)
