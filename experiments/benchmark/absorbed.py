"""Absorbed firm and year effects with clustered errors, against pyfixest and R's fixest."""

import contextlib
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmark import data, exact, factor_data, timing
from experiments.benchmark.tariff_bootstraps import resampler

FORMULA, SLOPES = "y ~ x1 + x2 | firm + year", ["x1", "x2"]
CHECKED = 2
"""Replicates that are refitted exactly. The peers' loops are timed on them, and scaled."""


def jobs(seed):
    rows, firms = data.fresh_shape(seed, (60_000, 200_000), (2000, 10_000))
    shapes = {"": (1_000_000, 50_000, 20), "fresh ": (rows, firms, 5 + seed % 30, seed)}
    return {
        f"{kind}, {label}{loss}, {shape[0]:,} rows, {shape[1]:,} firms": functools.partial(
            measure, loss, shape
        )
        for kind, measure in (("fit", one_fit), ("1,000 replicates", bootstrap))
        for label, shape in shapes.items()
        for loss in ("squared", "poisson")
    }


class ExactPanel:
    def __init__(self, loss, frame):
        Z = exact.columns(frame.astype({"year": "category"}), SLOPES, ["year"])
        firm = frame.firm.to_numpy()
        self.solve = functools.partial(exact.with_effects, loss, Z, firm, frame.y.to_numpy(float))
        self.fit = fit = self.solve()
        # Within a firm the residuals add up to zero, so its score needs no demeaning.
        scores = (exact.dummies(firm).T * fit.residuals @ Z).toarray() @ fit.covariance
        self.se = np.linalg.norm(scores, axis=0)[:2]
        self.eta = Z @ fit.slopes + np.nan_to_num(fit.effects)[firm]

    def error(self, slopes):
        return exact.gap(slopes, self.fit.slopes[:2], self.se)

    def error_of_effects(self, effects):
        """Effects are determined up to a constant."""
        firms = effects.index.to_numpy(int)
        gaps = effects.to_numpy() - self.fit.effects[firms]
        return np.max(np.abs(gaps - np.median(gaps)) * np.sqrt(self.fit.information[firms]))


def one_fit(loss, shape):
    import jaxreg

    frame = factor_data.panel(loss, *shape)

    def with_errors(cov_type="CR1"):
        """CR1 is what the peers compute."""
        fit = jaxreg.fit(FORMULA, frame, loss=loss, cluster="firm", cov_type=cov_type)
        return fit, fit.se

    run = timing.Kept(with_errors)
    seconds, row = timing.ours(run)
    (fit, se), truth = run.result, ExactPanel(loss, frame)
    row |= against_peers(seconds, loss, frame, truth, [], lambda b: truth.error(b[0]) <= 1e-6)
    row["with the default CR2, s"] = timing.ours(lambda: with_errors(None))[1]["warm s"]
    error = max(truth.error(fit.coef[SLOPES]), truth.error_of_effects(fit.absorbed["firm"]))
    ratio = np.max(se[SLOPES] / truth.se)
    return row | {"error, SE": f"{error:.0e}", "SE over the uncorrected": f"{ratio:.4f}"}


def bootstrap(loss, shape, replicates=1000):
    import jaxreg

    timing.hold_runtimes_to_one_thread()
    frame = factor_data.panel(loss, *shape)
    fit = jaxreg.fit(FORMULA, frame, loss=loss, cluster="firm")
    run = resampler(fit, replicates)
    seconds, row = timing.ours(run)

    boot, truth, used = run.result, ExactPanel(loss, frame), fit.residuals.index
    weights = [pd.Series(boot.resample_weights(i), used) for i in range(CHECKED)]
    weights = [one.reindex(frame.index, fill_value=0).to_numpy(float) for one in weights]
    refits = [truth.solve(0.0, one, truth.fit.slopes).slopes[:2] for one in weights]

    def errors(found):
        return [exact.gap(slopes, refit, truth.se) for slopes, refit in zip(found, refits)]

    def is_accurate(found):
        return exact.within_promise(errors(found))

    row |= against_peers(seconds, loss, frame, truth, weights, is_accurate, replicates / CHECKED)
    return row | {"error, SE": f"{max(errors(boot.replicates[SLOPES].to_numpy())):.0e}"}


def against_peers(seconds, loss, frame, truth, weights, is_accurate, scale=1):
    """Without weights the peers fit once, with errors. With them they refit, with none."""
    is_loop = bool(weights)
    peer, each = timing.race(pyfixest_calls(loss, frame, weights), is_accurate, is_loop)
    row = timing.against(seconds, peer, each * scale)
    if shutil.which("Rscript") is None:
        return row
    with r_session(loss, frame.assign(eta=truth.eta), weights) as ask:
        if ask is not None:
            calls = {"fixest": functools.partial(ask, 1 if is_loop else timing.CORES)}
            each = timing.race(calls, is_accurate, is_loop)[1]
            row["R's fixest s"] = timing.figure(each * scale)
            row["times faster than R"] = timing.figure(each * scale / seconds)
    return row


def pyfixest_calls(loss, frame, weights):
    import pyfixest

    def call(demeaner, tolerance):
        options = {"demeaner": demeaner(tolerance), "copy_data": False, "lean": True}
        fitter = pyfixest.feols
        if loss == "poisson":
            fitter, options["iwls_tol"] = pyfixest.fepois, tolerance
        if not weights:
            return [fitter(FORMULA, frame, {"CRV1": "firm"}, **options).coef()[SLOPES]]
        drawn = (frame.assign(weight=one)[one > 0] for one in weights)
        return [
            fitter(FORMULA, d, "iid", weights="weight", **options).coef()[SLOPES] for d in drawn
        ]

    demeaners = {
        "projections": lambda t: pyfixest.MapDemeaner(fixef_tol=t),
        "LSMR": lambda t: pyfixest.LsmrDemeaner(fixef_atol=t, fixef_btol=t),
    }
    return {f"pyfixest {name}": functools.partial(call, d) for name, d in demeaners.items()}


@contextlib.contextmanager
def r_session(loss, frame, weights):
    """A function of the threads and a tolerance, served by one R process; None without fixest."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "panel.bin")
        np.vstack([frame.to_numpy(float).T, *weights]).tofile(path)
        command = ["Rscript", Path(__file__).with_name("fixest.R"), path, str(len(frame)), loss]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as r:

            def ask(threads, tolerance):
                found = []
                for replicate in range(1, len(weights) + 1) or [0]:
                    print(tolerance, threads, replicate, file=r.stdin, flush=True)
                    found.append([float(word) for word in r.stdout.readline().split()])
                return found

            yield ask if r.stdout.readline().strip() == "ready" else None
