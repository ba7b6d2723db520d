"""Covariances that come from the replicates' scores, with no further solving."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from jaxreg import draws
from jaxreg.backend import pad_rows
from jaxreg.resampling import programs, stages
from jaxreg.resampling.batches import run_job
from jaxreg.resampling.frame import Frame
from jaxreg.resampling.refit import Refits, at_fit

MOST_PAIRED = 64
"""With more coefficients, the products of pairs of columns no longer stay in cache."""


def score_covariance(frame: Frame, seed: int, n: int, devices: Sequence[jax.Device]) -> np.ndarray:
    """The sandwich whose middle is the covariance of the replicates' gradients at the fit."""
    job = stages.exact_job(frame, devices[0].platform == "cpu", programs.gradient_at, None, rows=1)
    gradients = run_job(job, at_fit(frame, draws.streams(seed, np.arange(n))), devices)
    estimate = frame.estimate
    moves = np.linalg.solve(estimate.root.T, gradients.T).T @ estimate.inverse
    return np.atleast_2d(np.cov(moves, rowvar=False))


def studentizers(
    frame: Frame, seed: int, refits: Refits, rows: np.ndarray, devices: Sequence[jax.Device]
) -> tuple[np.ndarray, np.ndarray]:
    """Sandwich standard errors of `rows @ coef`: at the fit, and at each replicate."""
    estimate, groups = frame.estimate, frame.plan.alike
    method = programs.Sandwich(
        rows @ estimate.root,
        None if groups is None else pad_rows(groups, frame.size),
        frame.exact.counts,
        None if estimate.band is None else estimate.band.width,
    )
    lanes = at_fit(frame, draws.streams(seed, np.arange(len(refits.coef))))
    own = programs.sandwich_errors(frame.exact, method, lanes._replace(coef=lanes.coef[0]))
    lanes = lanes._replace(coef=np.linalg.solve(estimate.root, (refits.coef - estimate.coef).T).T)
    on_cpu = devices[0].platform == "cpu"
    streamed = on_cpu and groups is None and estimate.problem.n_coef <= MOST_PAIRED
    method, held = replace(method, streamed=streamed), 1024 if streamed else None
    job = stages.exact_job(frame, on_cpu, programs.replicate_errors, method, rows=held)
    job = job._replace(cpu_lanes=64) if streamed else job
    return np.asarray(own), run_job(job, lanes, devices)
