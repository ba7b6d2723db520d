"""Scores held-out rows, and gives the models that can be compared the same rows and weights.

Nothing here depends on the order of the models.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data.rows import not_negative
from jaxreg.errors import DataError, OptionError, listing, warn
from jaxreg.linalg.columns import is_nested
from jaxreg.model.fitted import FittedModel
from jaxreg.model.predictor import NewRows, Predictor
from jaxreg.model.scores import Scorer
from jaxreg.model.unscored import on_unseen
from jaxreg.runtime.backend import first_column, float64

CLUSTERS = ("cluster", "second_cluster")
SAME = 1e-9
"""Weights that differ by less than this share differ by rounding."""


class Roles(NamedTuple):
    """For held-out rows: a column's name or values, False for none, or None for the fit's own."""

    weights: Any = None
    frequency: Any = None
    cluster: Any = None


class SharedRows(NamedTuple):
    """The rows on which some models are compared: those that all of them can predict."""

    scores: dict[str, pd.DataFrame]
    weights: np.ndarray
    frequency: np.ndarray
    clusters: list[np.ndarray]
    """Codes from 0, for at most two kinds of cluster."""
    n_missing: int

    @property
    def table(self) -> pd.DataFrame:
        """The scores of the first model, or the only one."""
        return next(iter(self.scores.values()))

    @property
    def totals(self) -> np.ndarray:
        """The weight of all the occurrences of each row."""
        return self.weights * self.frequency

    def take(self, rows: np.ndarray) -> "SharedRows":
        """The rows at these positions."""
        return self._replace(
            scores={name: table.iloc[rows] for name, table in self.scores.items()},
            weights=self.weights[rows],
            frequency=self.frequency[rows],
            clusters=[pd.factorize(codes[rows])[0] for codes in self.clusters],
        )


def frame_of(test: Any) -> tuple[pd.DataFrame, bool]:
    """The table of a frame or of a pair `(X, y)`, and whether its index is the user's own."""
    X = test[0] if isinstance(test, tuple) else test
    return col.table_of(X), isinstance(X, pd.DataFrame)


@float64()
def score(model: FittedModel, test: Any, roles: Roles, needs_outcome: bool = True) -> pd.DataFrame:
    """What the metrics need of each test row. Which columns there are depends on the loss.

    Unless it `needs_outcome`, a table without the response has a gap for every outcome.
    """
    predictor = model.predictor
    loss, response = predictor.loss, predictor.response
    frame, labelled = frame_of(test)
    by_role: dict[str, Any] = {}
    for role, chosen in roles._asdict().items():
        chosen = getattr(predictor.columns, role) if chosen is None else chosen
        by_role |= _read_role(role, chosen, frame, labelled)
    # As in a fit, a row of no weight may have any outcome, such as an amount of 0 for no claim.
    is_idle = by_role.get("weights", 1) * by_role.get("frequency", 1) == 0
    try:
        rows, y = _read(predictor, test, needs_outcome)
    except DataError:
        if isinstance(test, tuple) or not np.any(is_idle):
            raise
        _read(predictor, frame[~is_idle], needs_outcome)  # It refuses a fault in a row that counts.
        lenient = response.encoder and replace(response.encoder, tolerant=True)  # type: ignore[type-var]
        predictor = on_unseen(model, "missing").predictor
        predictor = replace(predictor, response=response._replace(encoder=lenient))
        rows, y = _read(predictor, frame, needs_outcome)
    first = first_column(y)
    beyond = (first < loss.y_range[0]) | (first > loss.y_range[1])
    outcome = pd.Series(first, frame.index, name=response.name)
    col.refuse_rows(beyond & np.logical_not(is_idle), outcome, "is out of range")
    if isinstance(name := predictor.columns.exposure, str):
        problem = "is an exposure, so must be above 0 (leave such rows out)"
        col.refuse_rows(np.isneginf(rows.offset) & np.logical_not(is_idle), frame[name], problem)
    found = Scorer(model, y, rows.offset)(predictor.eta(rows)) | by_role
    return pd.DataFrame(found, frame.index)


def _read(predictor: Predictor, test: Any, needs_outcome: bool) -> tuple[NewRows, np.ndarray]:
    """The design of the test rows, and their outcomes."""
    rows = predictor.read(test[0] if isinstance(test, tuple) else test, "mean")
    (frame, labelled), response = frame_of(test), predictor.response
    if isinstance(test, tuple):
        given = col.as_table(test[1], "y", frame, labelled).set_axis(list(response.columns), axis=1)
        return rows, response._replace(encoder=None).read(given)
    if needs_outcome or _has_response(predictor, frame):
        return rows, response.read(frame)
    y = np.full((len(frame), len(response.columns)), np.nan)
    return rows, y[:, 0] if y.shape[1] == 1 else y


def _has_response(predictor: Predictor, frame: pd.DataFrame) -> bool:
    """Whether the table has any column that only the response uses, or else all that it does."""
    response = predictor.response
    names = set(response.columns if response.encoder is None else response.encoder.variables)
    own = names - set(predictor.encoder.variables) - predictor.columns.named
    return any(name in frame for name in own) or all(name in frame for name in names)


@float64()
def fitted_rows(
    model: FittedModel, what: str, clusters: Sequence[np.ndarray] | None = None
) -> SharedRows:
    """The rows of the fit, scored as held-out ones are. `clusters` replace its own."""
    training = model.training(what)
    sample, solved = training.spec.sample, training.solved
    table = pd.DataFrame(Scorer(model, solved.problem.y, sample.offset)(solved.eta))
    weights = solved.problem.weights * solved.weight_scale
    kinds = sorted(sample.clusters if clusters is None else clusters, key=np.max)
    return SharedRows({"the fit": table}, weights, solved.problem.counts, kinds, 0)


def _read_role(role: str, value: Any, frame: pd.DataFrame, labelled: bool) -> dict[str, Any]:
    if value is True:
        warn(
            f"A model was fitted with {role} as an array, so it has none for the held-out rows. "
            f"Give {role}= for them, or {role}=False."
        )
    if value is None or isinstance(value, bool):
        return {}
    if role != "cluster":
        return {role: not_negative(col.as_column(value, role, frame, labelled), "a weight")}
    table = col.as_table(value, role, frame, labelled)
    if table.shape[1] > len(CLUSTERS):
        raise OptionError(f"cluster takes one or two columns, not {table.shape[1]}.")
    return {name: column.to_numpy() for name, (_, column) in zip(CLUSTERS, table.items())}


def same_response(*scores: pd.DataFrame) -> bool:
    """Whether two tables agree in the rows that both have. One may lack those of a failed fold."""
    by_label = all("class" in table for table in scores)  # Models may number classes differently.
    first, second = (x["class"] if by_label else x.get("event", x["y"]) for x in scores)
    both = (first.notna() & second.notna()).to_numpy()
    is_same = np.array_equal(first[both], second[both])
    return is_same and bool(both.any() or first.equals(second))


def shared_rows(scores: Mapping[str, pd.DataFrame]) -> SharedRows:
    """Weights, frequencies and clusters that any of these models has apply to all of them."""
    complete = np.logical_and.reduce([table.notna().all(axis=1) for table in scores.values()])
    if not complete.any():
        raise DataError(f"No held-out row is complete for {listing(scores)}.")
    weights, frequency = (_agreed(scores, role, complete) for role in ("weights", "frequency"))
    has_both = any({"weights", "frequency"} <= set(table) for table in scores.values())
    if not has_both and np.array_equal(weights[complete], frequency[complete]):
        # One column, which some models take as weights and others as frequency, counts once.
        weights = np.ones(len(complete))
    used = complete & (weights * frequency > 0)
    if not used.any():
        raise DataError("Every held-out row has a weight of zero.")
    tables = {name: table[used] for name, table in scores.items()}
    clusters = list(_outermost_clusters(tables))
    if len(clusters) > len(CLUSTERS):
        raise OptionError(
            f"The models have {len(clusters)} kinds of cluster that cross each other. Say with "
            "cluster= which one or two the held-out rows are to be compared by."
        )
    n_missing = int((~complete & (weights * frequency != 0)).sum())
    return SharedRows(tables, weights[used], frequency[used], clusters, n_missing)


def _agreed(scores: Mapping[str, pd.DataFrame], role: str, complete: np.ndarray) -> np.ndarray:
    """The values of the models that have any. Weights may differ by a constant factor."""
    given = {name: table[role].to_numpy(float) for name, table in scores.items() if role in table}
    if not given:
        return np.ones(len(complete))
    largest = max(given.values(), key=lambda values: values[complete].sum())
    total = largest[complete].sum()
    for values in (values[complete] for values in given.values()):
        scale = values.sum() / total if role == "weights" and total else 1
        if not np.allclose(values, scale * largest[complete], SAME, 0):
            raise OptionError(
                f"The models {listing(given)} differ in their {role}, and a comparison needs the "
                f"same for all. Choose a column with {role}=, or none with {role}=False."
            )
    return largest


def _outermost_clusters(scores: Mapping[str, pd.DataFrame]) -> Iterator[np.ndarray]:
    """Each kind of cluster that is not nested in another, from the one with the fewest."""
    columns = (table[name] for table in scores.values() for name in CLUSTERS if name in table)
    distinct = {codes.tobytes(): codes for codes in map(col.as_codes, columns)}
    kinds = sorted(distinct.values(), key=lambda codes: (codes.max(), codes.tobytes()))
    for number, codes in enumerate(kinds):
        if not any(is_nested(codes, outer) for outer in kinds[:number]):
            yield codes


def could_be_trials(rows: SharedRows) -> bool:
    """Whether the weights are whole numbers, and not all 1."""
    trials = rows.totals
    return bool(np.allclose(trials, trials.round(), SAME, 0) and trials.max() > 1)


def are_grouped(rows: SharedRows) -> bool:
    """Whether some outcomes are shares of events, and the weights are their numbers of trials."""
    if not all("probability" in table for table in rows.scores.values()):
        return False
    share = rows.table["event"].to_numpy(float)
    return bool(((share > 0) & (share < 1)).any()) and could_be_trials(rows)


def as_trials(rows: SharedRows, independent: bool) -> SharedRows:
    """Grouped binary outcomes as the trials that they stand for; any other rows as they are.

    Unless the trials are `independent`, those of one row form a cluster.
    """
    if not are_grouped(rows):
        return rows
    share, trials = rows.table["event"].to_numpy(float), rows.totals
    origin = np.r_[np.flatnonzero(share > 0), np.flatnonzero(share < 1)]
    event = np.arange(len(origin)) < (share > 0).sum()
    part = np.where(event, share[origin], 1 - share[origin])
    scores = {name: _as_outcomes(x.iloc[origin], event, part) for name, x in rows.scores.items()}
    # The value of a user's own loss cannot be split by outcome, so its rows stay whole too.
    independent &= not any("loss" in table for table in scores.values())
    clusters = [codes[origin] for codes in rows.clusters] or [origin] * (not independent)
    return SharedRows(scores, np.ones(len(origin)), trials[origin] * part, clusters, rows.n_missing)


def _as_outcomes(table: pd.DataFrame, event: np.ndarray, part: np.ndarray) -> pd.DataFrame:
    """Rows of shares as events or non-events, which made up `part` of their trials."""
    chance = table["probability"].to_numpy(float)
    # Only the likelier outcome's log loss is accurate from the chance. The other's is what is left.
    likelier = -np.log(np.maximum(chance, 1 - chance))
    other = (table["log_loss"].to_numpy() - (1 - part) * likelier) / part
    log_loss = np.where(event == (chance > 0.5), likelier, other)
    table = table.assign(event=1.0 * event, log_loss=log_loss)
    return table.assign(deviance=2 * log_loss) if "deviance" in table else table
