"""The command `check`: bootstraps models of each kind on a GPU and on the CPU, and compares."""

import time
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxreg.cli.trials import TRIALS, Trial, trial_table
from jaxreg.errors import DeviceError, check_count
from jaxreg.model.bootstrap import Bootstrap
from jaxreg.model.fit import Fit
from jaxreg.runtime.devices import describe, find_devices

GAP = 0.02
"""In standard errors. Each of two replicates may be 0.01 from the exact one."""
FEWEST_ROWS, FEWEST_REPLICATES = 5000, 20
"""With fewer, levels are lost from replicates, and their standard errors are too rough."""
LINE = "{:20}{:>12}{:>12}{:>12}{:>12}  {}"


class Timed(NamedTuple):
    boot: Bootstrap
    first: float
    """Seconds, with compiling or with loading the programs that an earlier check kept."""
    again: float


def check(device: str, rows: int, n_replicates: int) -> bool:
    """Whether the device is there and its replicates agree. Without a GPU, it checks the CPU."""
    check_count("--rows", rows, FEWEST_ROWS)
    check_count("--replicates", n_replicates, FEWEST_REPLICATES)
    print(", ".join(f"{name} {version(name)}" for name in ("jaxreg", "jax", "jaxlib")))
    absent = None
    try:
        find_devices(device)
    except DeviceError as error:
        absent, device = f"No GPU was checked. {error}", "cpu"
        print(absent)
    against = "an exact refit of the first" if device == "cpu" else "the CPU's"
    print(f"{n_replicates:,} replicates of {rows:,} rows on {describe(find_devices(device))}.")
    print(f"The gap is the largest from {against}, in standard errors. It may be {GAP}.\n")
    print(LINE.format("model", "first, s", "again, s", "CPU, s", "gap", "").rstrip())
    table = trial_table(rows)
    agreed = [_report(name, table, device, n_replicates) for name in TRIALS]
    print(f"\n{sum(agreed)} of {len(agreed)} kinds of model passed on the {device.upper()}.")
    return all(agreed) and absent is None


def _report(name: str, table: pd.DataFrame, device: str, n_replicates: int) -> bool:
    try:
        fit = TRIALS[name].fit(table)
        cpu = _timed(fit, n_replicates, "cpu")
        if device == "cpu":
            own, expected = cpu, _first_replicate(TRIALS[name], table, cpu.boot)
        else:
            own, expected = _timed(fit, n_replicates, device), cpu.boot.replicates.to_numpy()
    except Exception as error:  # A faulty install can raise anything, and other kinds may work.
        print(f"{name:20}FAILED: {type(error).__name__}: {error}", flush=True)
        return False
    gap = largest_gap(own.boot.replicates.to_numpy()[: len(expected)], expected, cpu.boot.se)
    seconds = (f"{x:.2f}" for x in (own.first, own.again, cpu.again))
    print(LINE.format(name, *seconds, f"{gap:.0e}", "ok" if gap <= GAP else "FAILED"), flush=True)
    return gap <= GAP


def _timed(fit: Fit, n_replicates: int, device: str) -> Timed:
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        boot = fit.bootstrap(n_replicates, device=device)
        seconds.append(time.perf_counter() - began)
    return Timed(boot, *seconds)


def _first_replicate(trial: Trial, table: pd.DataFrame, boot: Bootstrap) -> np.ndarray:
    exact = {key: value for key, value in trial.options.items() if key != "solver"}
    refit = Trial(trial.formula, exact | {"frequency": boot.resample_weights(0)}).fit(table)
    return refit.coef.to_numpy()[None]


def largest_gap(found: np.ndarray, expected: np.ndarray, errors: pd.Series) -> float:
    """NaN if either has one. A term that a lasso always leaves at 0 has no error, and no gap."""
    gaps = np.abs(found - expected)
    with np.errstate(all="ignore"):
        return float(np.where(gaps == 0, 0, gaps / np.asarray(errors)).max())
