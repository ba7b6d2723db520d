"""`jaxreg.compare`: models side by side on held-out data, with paired bootstrap intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from jaxreg.data import columns as col
from jaxreg.errors import DataError, OptionError, check_count, warn
from jaxreg.intervals.replicated import percentile
from jaxreg.losses.kernel import trace_loss
from jaxreg.model.fit import Fit, model_of
from jaxreg.model.limits import tail_of
from jaxreg.model.metrics import Metrics
from jaxreg.runtime.backend import first_column, float64
from jaxreg.runtime.threads import in_parallel

LANES = 16
SAME_LOSS_ONLY = ("deviance", "loss")


def compare(
    fits: Mapping[str, Fit] | Sequence[Fit],
    test: Any,
    *,
    level: float = 0.95,
    n_replicates: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """Each model's metrics on `test`, and their differences from the first model's.

    `test` is a frame with the response, or a pair `(X, y)`. Rows that any model cannot predict are
    left out for all. The first model's weights, frequency and cluster columns apply to all.
    The result has a row for each (model, metric), with `value`, `difference`, `lower` and `upper`.
    """
    named = fits if isinstance(fits, Mapping) else {f"model {i}": f for i, f in enumerate(fits)}
    if not named or not all(isinstance(fit, Fit) for fit in named.values()):
        raise OptionError("compare takes a dict or a list of fits.")
    scores = {name: score(fit, test) for name, fit in named.items()}
    losses = {name: repr(model_of(fit).predictor.loss) for name, fit in named.items()}
    return compare_scores(scores, losses, level, n_replicates, seed)


@float64()
def score(fit: Fit, test: Any) -> pd.DataFrame:
    """What the metrics need of each test row. Which columns there are depends on the loss."""
    predictor = model_of(fit).predictor
    loss, response = predictor.loss, predictor.response
    X = test[0] if isinstance(test, tuple) else test
    eta = predictor.eta(predictor.read(X, "mean"))
    frame = col.as_frame(X) if col.is_frame(X) else pd.DataFrame(index=range(len(eta)))
    if isinstance(test, tuple):
        given = col.as_table(test[1], "y", frame, isinstance(X, pd.DataFrame))
        y = response._replace(encoder=None).read(given.set_axis(list(response.columns), axis=1))
    else:
        y = response.read(frame)
    first = first_column(y)
    beyond = (first < loss.y_range[0]) | (first > loss.y_range[1])
    col.refuse_rows(beyond, pd.Series(first, frame.index, name=response.name), "is out of range")
    kernel, saved = trace_loss(loss, y.shape[1:]), fit.settings
    settings = {name: saved.get(name, value) for name, value in loss.settings.items()}
    values = kernel.rows(eta, y, settings).value
    found, mean = {"y": first, "eta": eta}, predictor.convert(eta, "mean")
    if loss.binary or (response.classes is not None and loss.link != "log"):
        found["event"] = (first - response.codes[0]) / (response.codes[1] - response.codes[0])
    if loss.binary:
        chance = np.clip(mean, 1e-15, 1 - 1e-15)
        naive = -found["event"] * np.log(chance) - (1 - found["event"]) * np.log1p(-chance)
        found |= {"probability": mean, "log_loss": naive}
        if loss.has_deviance and loss.takes_labels:
            # The loss stays finite where a probability rounds to 1.
            entropy = entr(first) + entr(1 - first)
            found["log_loss"] = kernel.deviances(values, y, settings) / 2 + entropy
    elif loss.predicts_response:
        found["mean"] = mean
    if not loss.has_deviance or y.ndim > 1:
        found["loss"] = values
    elif not loss.squared:
        found["deviance"] = kernel.deviances(values, y, settings)
    for role in ("weights", "frequency", "cluster"):
        name = getattr(predictor.columns, role)
        name = name[0] if isinstance(name, list) else name
        if isinstance(name, str):
            column = col.column_of(frame, name)
            found[role] = column.to_numpy() if role == "cluster" else col.as_numbers(column)
    return pd.DataFrame(found, frame.index)


def complete_rows(scores: Mapping[str, pd.DataFrame]) -> np.ndarray:
    return np.logical_and.reduce([table.notna().all(axis=1) for table in scores.values()])


def same_response(*scores: pd.DataFrame) -> bool:
    first, second = (table.get("event", table["y"]).to_numpy(float) for table in scores)
    return np.array_equal(first, second, equal_nan=True)


@float64()
def compare_scores(
    scores: Mapping[str, pd.DataFrame],
    losses: Mapping[str, str],
    level: float = 0.95,
    n_replicates: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    tail, n_replicates = tail_of(level, "both"), check_count("n_replicates", n_replicates, 1, 10**6)
    complete = complete_rows(scores)
    if not complete.any():
        raise DataError("No held-out row is complete for all the models.")
    if not complete.all():
        warn(f"{(~complete).sum():,} held-out rows have missing values and are left out.")
    scores = {name: table[complete] for name, table in scores.items()}
    reference, first = next(iter(scores.items()))
    ones = np.ones(len(first))
    weights, frequency = (
        np.asarray(first.get(role, ones), float) for role in ("weights", "frequency")
    )

    metrics = {name: Metrics(table) for name, table in scores.items()}

    def measured(counts: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
        weighted = counts * weights[:, None]
        return {(n, m): x for n, measure in metrics.items() for m, x in measure(weighted).items()}

    values = pd.DataFrame(measured(frequency[:, None])).iloc[0].rename_axis(["model", "metric"])
    table = pd.DataFrame({"value": values, "difference": np.nan, "lower": np.nan, "upper": np.nan})
    paired = [
        (name, metric)
        for name, metric in values.index
        if name != reference
        and (reference, metric) in values.index
        and (metric not in SAME_LOSS_ONLY or losses[name] == losses[reference])
        and same_response(scores[name], first)
    ]
    if paired:
        against = [(reference, metric) for _, metric in paired]
        chunks = np.random.default_rng(check_count("seed", seed, 0)).spawn(
            -(-n_replicates // LANES)
        )
        clusters = col.as_codes(first["cluster"]) if "cluster" in first else None
        found = list(
            in_parallel(lambda random: measured(_counts(frequency, clusters, random)), chunks)
        )
        replicates = pd.DataFrame(
            {key: np.concatenate([part[key] for part in found])[:n_replicates] for key in found[0]}
        )
        gaps = replicates[paired].to_numpy() - replicates[against].to_numpy()
        difference = values[paired].to_numpy() - values[against].to_numpy()
        table.loc[paired, "difference":] = np.column_stack([difference, *percentile(gaps, tail)])
    return table


def _counts(
    frequency: np.ndarray, clusters: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """Row counts of shape (rows, LANES), from resampling the clusters or else the units."""
    if clusters is None and (frequency != 1).any():
        return random.multinomial(int(frequency.sum()), frequency / frequency.sum(), LANES).T
    n = len(frequency) if clusters is None else clusters.max() + 1
    counts = np.array(
        [np.bincount(random.integers(n, size=n), minlength=n) for _ in range(LANES)], np.uint8
    )
    return counts.T.copy() if clusters is None else counts.T[clusters] * frequency[:, None]
