"""Harrell's bootstrap correction of the metrics of the rows fitted.

Each replicate is scored on its own rows and on the original ones. The mean difference is the
optimism: what fitting the very rows that are scored adds to a metric.
"""

import numpy as np
import pandas as pd

from jaxreg.errors import OptionError, check_count, warn
from jaxreg.linalg.blocks import blocks
from jaxreg.losses import Loss
from jaxreg.model import limits
from jaxreg.model.calibration import Calibration
from jaxreg.model.figures import is_calibrated, joined, measured
from jaxreg.model.fitted import FittedModel
from jaxreg.model.held_out import are_grouped, fitted_rows
from jaxreg.model.metrics import Metrics
from jaxreg.model.scores import Scorer
from jaxreg.model.segments import ALL
from jaxreg.model.uncertainty import RANGES
from jaxreg.resampling.counts import LANES, drawn_counts
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.preparation import RESPONSE_SCHEMES
from jaxreg.resampling.refits import NOT_CONVERGED, Lost, Refits
from jaxreg.runtime import draws
from jaxreg.runtime.threads import in_parallel

INTERVAL_REPLICATES = 400
"""For the apparent metrics' intervals. They only widen a jackknife interval, so few serve."""


def check_scheme(name: str) -> None:
    if name in RESPONSE_SCHEMES:
        raise OptionError(
            f"Optimism needs a scheme that resamples rows, and {name} draws new outcomes. Use "
            '"pairs", "stratified" or "cluster".'
        )


def optimism(
    model: FittedModel,
    local: LocalProblem,
    refits: Refits,
    seed: int,
    n_replicates: int,
    level: float,
) -> pd.DataFrame:
    tail, prepared, loss = limits.tail_of(level, "both"), local.prepared, model.predictor.loss
    n_replicates = check_count("n_replicates", n_replicates, 2)
    check_scheme(prepared.name)
    rows, problem = fitted_rows(model, "Optimism", prepared.clusters), local.solved.problem
    if are_grouped(rows) and not prepared.clusters:
        raise OptionError(
            "Optimism needs the trials to be resampled, and these rows are shares of several "
            "trials, which stay together. Fit one row for the events of each group and one for its "
            "non-events, with outcomes of 1 and 0 and their numbers as frequency=."
        )
    chosen = np.flatnonzero(refits.status != NOT_CONVERGED)[:n_replicates]
    scorer = Scorer(model, problem.y, model.training("Optimism").spec.sample.offset)
    unknown = _unknown_rows(local, refits, chosen)

    def gaps(run: slice) -> list[dict[str, float]]:
        counts = drawn_counts(prepared.scheme, draws.streams(seed, chosen[run]), problem.n_rows)
        found = []
        for i, drawn in zip(chosen[run], counts.T):
            scores = pd.DataFrame(scorer(problem.eta(refits.coef[i])))
            weights = np.c_[drawn * rows.weights, rows.totals]
            weights[unknown.get(i, [])] = 0
            found.append(_gaps(loss, scores, weights))
        return found

    whole = {ALL: np.arange(problem.n_rows)}
    table = measured(loss, rows, whole, tail, INTERVAL_REPLICATES, seed)[ALL]
    found = [each for part in in_parallel(gaps, blocks(len(chosen), LANES)) for each in part]
    differences = pd.DataFrame(found, columns=table.index).replace([np.inf, -np.inf], np.nan)
    if unknown:
        share = sum(map(len, unknown.values())) / len(chosen) / problem.n_rows
        warn(
            f"{len(unknown):,} of {len(chosen):,} replicates have no finite prediction for some "
            f"rows ({100 * share:.2g}% on average), such as those of a level with no event drawn. "
            "They are scored without those rows, so the true optimism is somewhat larger."
        )
    ranges = np.array([RANGES.get(name, (-np.inf, np.inf)) for name in table.index])
    moved = table.sub(differences.mean(), axis=0).clip(ranges[:, 0], ranges[:, 1], axis=0)
    columns = {"apparent": table["value"], "optimism": differences.mean()}
    moved = moved.rename(columns={"value": "corrected"})
    return pd.DataFrame({**columns, **moved, "noise": differences.sem()})


def _gaps(loss: Loss, scores: pd.DataFrame, weights: np.ndarray) -> dict[str, float]:
    """Each metric under the first column of weights, less that under the second."""
    if not (used := weights[:, 1] > 0).any():
        return {}
    if not used.all():
        scores, weights = scores[used], weights[used]
    parts = [Metrics(scores)(weights)]
    if is_calibrated(loss):
        own, original = (Calibration(scores, w)(w[:, None]) for w in weights.T)
        parts.append({name: np.r_[own[name], original[name]] for name in own})
    return {name: both[0] - both[1] for name, both in joined(parts, less=1).items()}


def _unknown_rows(local: LocalProblem, refits: Refits, chosen: np.ndarray) -> dict[int, np.ndarray]:
    """For each of the chosen replicates that has any, the rows that it cannot predict."""
    if not refits.status[chosen].any():
        return {}
    stop = int(chosen[-1]) + 1
    flaws = {i: flaw for i, flaw in refits.flaws.items() if i < stop}
    first = refits._replace(
        flaws=flaws, lost=refits.lost and Lost(*(x[:stop] for x in refits.lost))
    )
    replicates, rows, _ = first.unknown(local.solved.problem.design.matrix())
    return {i: np.unique(part) for i, part in pd.Series(rows).groupby(replicates) if i in chosen}
