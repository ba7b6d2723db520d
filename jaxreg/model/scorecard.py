"""`fit.scorecard`: a logistic model as points, with the main reasons for each row's score."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.errors import OptionError, check_between, check_count
from jaxreg.losses import Loss
from jaxreg.model import limits, predictions
from jaxreg.model.effects import Portfolio, effects_of
from jaxreg.model.fitted import FittedModel
from jaxreg.model.predictor import NewRows, Predictor
from jaxreg.model.rating import N_POINTS, effect_table
from jaxreg.model.summary import Summary
from jaxreg.model.unscored import on_unseen
from jaxreg.runtime.backend import float64

LEAST_SHORTFALL = 1e-9
"""In log odds. A row that is less below the average than this differs from it by rounding."""


@dataclass(frozen=True, repr=False, eq=False)
class Scorecard:
    """Points that rise as the event becomes less likely."""

    table: pd.DataFrame
    """`exposure`, `points`, `lower` and `upper` by factor and level, after the base points."""
    scale: str
    """What the points mean, in words."""
    _model: FittedModel
    _terms: dict[str, list[str]]
    """Those of the formula that make up each factor."""
    _averages: np.ndarray
    """Of each factor's part of `eta`."""
    _at_even_odds: float
    _per_log_odds: float

    @float64()
    def score(self, new: Any, reasons: int = 3, *, unseen: str = "error") -> pd.DataFrame:
        """Each row's `score`, and as `reason_1` and so on the factors that cost it the most points.

        A factor is a reason only where it gives fewer points than it does on average.
        """
        reasons = check_count("reasons", reasons, 0, 100)
        predictor = on_unseen(self._model, unseen).predictor
        rows = predictor.read(new, "linear")
        shortfalls = _parts(predictor, self._terms, rows) - self._averages
        found = {"score": self._at_even_odds - self._per_log_odds * predictor.eta(rows)}
        order = np.argsort(-shortfalls, axis=1, kind="stable")[:, :reasons]
        costs = np.take_along_axis(shortfalls, order, axis=1) > LEAST_SHORTFALL
        for rank, codes in enumerate(np.where(costs, order, -1).T, 1):
            found[f"reason_{rank}"] = pd.Categorical.from_codes(codes, list(self._terms))
        return pd.DataFrame(found, rows.labels)

    def summary(self) -> Summary:
        return Summary.of(
            "Scorecard", [("Scale", self.scale)], [("", limits.shown(self.table))], []
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


def _parts(predictor: Predictor, terms: dict[str, list[str]], rows: NewRows) -> np.ndarray:
    """Each factor's part of `eta`, shape (rows, factors)."""
    by_term = predictions.by_term(predictor, rows)
    parts = [by_term[names].to_numpy().sum(axis=1) for names in terms.values()]
    return np.reshape(parts, (len(terms), len(by_term))).T


def check_scorecard(loss: Loss, has_offset: bool) -> None:
    if loss.link != "logit" or loss.has_several:
        raise OptionError(
            f"Points are log odds, so a scorecard needs the logistic loss, not {loss!r}."
        )
    if has_offset:
        raise OptionError("A scorecard has no place for an offset. Make that column a term.")


@float64()
def scorecard(
    model: FittedModel, points: float, odds: float, pdo: float, data: Any, level: float
) -> Scorecard:
    predictor, roles = model.predictor, model.predictor.columns
    check_scorecard(predictor.loss, bool(roles.offset or roles.exposure))
    if (response := predictor.response).event_by_spelling:
        choices = " or ".join(f"event={label!r}" for label in response.classes or ())
        raise OptionError(
            f"Points fall as the event becomes likelier, so a scorecard must know which label of "
            f"{response.name!r} is the bad outcome. Name it in the fit: {choices}."
        )
    points, tail = check_between("points", points, -math.inf), limits.tail_of(level, "both")
    odds, pdo = check_between("odds", odds, 0), check_between("pdo", pdo, 0)
    per_log_odds = pdo / math.log(2)
    at_even_odds = points - per_log_odds * math.log(odds)
    rows = Portfolio.of(model, data)
    effects = effects_of(model, rows, N_POINTS)
    table = effect_table(model, rows, effects, tail).rename(columns={"effect": "points"})
    scaled = -per_log_odds * table[["points", "upper", "lower"]].to_numpy() + 0.0
    scaled[0] += at_even_odds
    table[["points", "lower", "upper"]] = scaled
    terms = {effect.name: effect.terms for effect in effects}
    parts = _parts(predictor, terms, NewRows(rows.X, np.zeros(len(rows.X)), None))
    averages = rows.exposure @ parts / rows.exposure.sum()
    event = f"{response.name} = {response.classes[1]!r}" if response.classes else response.name
    scale = (
        f"{points:g} points at odds of {odds:g} to 1 against the event ({event}); "
        f"{pdo:g} more double them"
    )
    return Scorecard(table, scale, model, terms, averages, at_even_odds, per_log_odds)
