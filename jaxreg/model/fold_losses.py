"""The held-out losses of a path, for each fold and strength. A fold that fails is left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data.encoders import Columns
from jaxreg.data.predictors import map_encoders
from jaxreg.data.sample import Block, Sample
from jaxreg.data.source import Source
from jaxreg.errors import ConvergenceError, JaxregError, listing, warn
from jaxreg.inference.solved import SolvedProblem
from jaxreg.model.solving import solve_model
from jaxreg.model.specification import Specification, Statement, specify
from jaxreg.penalties import Penalty
from jaxreg.resampling.folds import solve_path


@dataclass(frozen=True)
class CrossValidation:
    """The folds and the penalties of a path."""

    statement: Statement
    sample: Sample
    fold: np.ndarray
    penalties: Sequence[Penalty]
    devices: Sequence[jax.Device]

    def run(self, spec: Specification) -> tuple[SolvedProblem, np.ndarray, np.ndarray]:
        """The first fit, the working coefficients on all the rows, and the held-out losses.

        The losses have shape (strengths, folds), and are NaN for a fold that has no fit at all.
        """
        n_folds, errors = int(self.fold.max()) + 1, list[JaxregError]()
        folds = [k for k in range(n_folds) if not self._is_separated(k)]
        lanes = [] if self._relearns else folds
        first, coefs = self._solve(spec, [*lanes, n_folds])
        losses = np.full((len(self.penalties), n_folds), np.nan)
        for lane, k in enumerate(folds):
            try:
                losses[:, k] = (
                    self._losses(first, coefs[:, lane], k) if lanes else self._anew(k, spec.alphas)
                )
            except JaxregError as error:
                errors.append(error)
        return first, coefs[:, -1], _usable(losses, coefs[:, -1], errors)

    def _is_separated(self, k: int) -> bool:
        """Whether an intercept, which no penalty holds, is infinite without the rows of fold `k`.

        A solver would stop somewhere on its way there, and the held-out loss would mean nothing.
        """
        loss, y = self.statement.loss, self.sample.response.y
        rest = y[self.fold != k]
        if loss.classes:
            return len(np.unique(rest)) < len(np.unique(y))
        is_flat = y.ndim == 1 and rest.min() == rest.max()
        return is_flat and rest[0] in loss.y_range and self.sample.blocks[0].encoder.intercept

    def _solve(self, spec: Specification, lanes: list[int]) -> tuple[SolvedProblem, np.ndarray]:
        first, _, held = solve_model(spec, self.penalties[0], self.devices[0])
        problems = [held.with_penalty(penalty) for penalty in self.penalties]
        return first, solve_path(first, problems, self.fold, lanes, self.devices)

    def _losses(self, first: SolvedProblem, coefs: np.ndarray, k: int) -> np.ndarray:
        """With NaN where the fold has no fit, and infinity where the loss is undefined."""
        held = first.problem.take(self.fold == k)
        etas = np.ascontiguousarray(np.moveaxis(held.design.matvec(coefs.T), -1, 0) + held.offset)
        losses = np.array([held.shares @ held.terms(eta).value / held.shares.sum() for eta in etas])
        losses[~np.isfinite(losses)] = np.inf
        return np.where(np.isnan(coefs).any(axis=1), np.nan, losses)

    @property
    def _relearns(self) -> bool:
        if all(isinstance(block.encoder, Columns) for block in self.sample.blocks):
            return False
        from jaxreg.data.formula.relearning import must_relearn  # formulaic is slow to import.

        return any(must_relearn(block.encoder) for block in self.sample.blocks)

    def _anew(self, k: int, alphas: np.ndarray) -> np.ndarray:
        """The losses of fold `k`, on a design of its own, with these strengths of the priors."""
        sample = self._relearnt_sample(k)
        spec = specify(self.statement, sample, self.penalties[0], one_strength=False)
        first, coefs = self._solve(spec.with_alphas(alphas), [k])
        return self._losses(first, coefs[:, 0], k)

    def _relearnt_sample(self, k: int) -> Sample:
        """All the rows, in the terms that those outside fold `k` teach."""
        from jaxreg.data.formula.relearning import must_relearn, relearnt

        sample = self.sample
        if isinstance(self.statement.X, str):
            frame, used = (
                col.as_frame(sample.rows.frame, sample.encoder.variables),
                sample.rows.used,
            )
        else:  # Only a further predictor has a formula, on the columns of X.
            frame = pd.DataFrame(sample.X.dense(), columns=sample.blocks[0].encoder.names)
            used = np.ones(len(frame), bool)
        taught = used.copy()
        taught[used] = self.fold != k
        source = Source(frame)
        if sample.frequency is not None:
            source.counts = np.zeros(len(frame))
            source.counts[used] = sample.frequency
        blocks: dict[int, Any] = {id(block.encoder): block for block in sample.blocks}
        for key, block in blocks.items():
            if must_relearn(block.encoder):
                encoder, X = relearnt(block.encoder, source, used, taught)
                given = dict(zip(block.encoder.names, block.rounding))
                rounding = [given.get(name, np.finfo(float).eps) for name in encoder.names]
                blocks[key] = Block(encoder, X, np.array(rounding))
        return replace(
            sample,
            blocks=tuple(blocks[id(block.encoder)] for block in sample.blocks),
            encoder=map_encoders(sample.encoder, lambda encoder: blocks[id(encoder)].encoder),
        )


def _usable(losses: np.ndarray, coef: np.ndarray, errors: list[JaxregError]) -> np.ndarray:
    """Strengths are compared on the same folds, so one that a fold has no fit at gets infinity."""
    failed, n_strengths = np.isnan(losses), len(losses)
    lost = failed.all(axis=0)
    why = (
        str(errors[0])
        if errors
        else "The rows that remain are separated, as when they have no event."
    )
    if lost.all():
        kind = type(errors[0]) if errors else ConvergenceError
        raise kind(f"The model fits all the rows, but not with any fold held out. {why}")
    if lost.any():
        warn(
            f"There is no fit without the rows of fold {listing(np.flatnonzero(lost))} (counted "
            f"from 0), so the held-out loss is that of the other folds. {why}"
        )
    if (undefined := np.isinf(losses).any(axis=1)).any():
        warn(
            f"At {undefined.sum()} of {n_strengths} strengths a held-out row is predicted outside "
            "the range of the loss, so the held-out loss is infinite and they cannot be the best. "
            "A log link has no such limit."
        )
    failed = (failed | np.isnan(coef).any(axis=1)[:, None]) & ~lost
    if failed.any():
        warn(
            f"At {failed.any(axis=1).sum()} of {n_strengths} strengths a fit did not converge, so "
            "their held-out loss is infinite and they cannot be the best. A fold may be separated."
        )
    return np.where(failed, np.inf, losses)
