"""`fit.rating_table`: a base, and a row for each factor and level with its exposure and effect."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.sparse import csr_array

from jaxreg.data.encoders import Columns
from jaxreg.data.predictors import members_of
from jaxreg.errors import OptionError
from jaxreg.linalg.matrices import has_entries, indicators, scale_rows
from jaxreg.losses import Loss
from jaxreg.losses.links import LINKS
from jaxreg.model import limits
from jaxreg.model.bins import MISSING
from jaxreg.model.effects import (
    Effect,
    Filled,
    Portfolio,
    all_coefficients,
    effects_of,
    filled_gaps,
    with_limits,
)
from jaxreg.model.fitted import FittedModel
from jaxreg.runtime.backend import float64

BASE = "(base)"
N_POINTS = 20
"""A number of many values is shown at the middles of so many bands of equal exposure."""


def check_rating(loss: Loss) -> None:
    """A further predictor that only says how outcomes spread is no part of the table."""
    of_eta = None, LINKS[loss.link or "identity"].mean
    if loss.classes or (loss.predictors and loss.mean not in of_eta):
        raise OptionError(
            f"A prediction of the {loss.name} loss comes from several predictors, so it is no "
            "product of relativities. plots.effect shows the effects on each predictor."
        )


@float64()
def rating_table(model: FittedModel, data: Any, level: float) -> pd.DataFrame:
    check_rating(model.predictor.loss)
    tail, rows = limits.tail_of(level, "both"), Portfolio.of(model, data)
    effects = [effect for effect in effects_of(model, rows, N_POINTS) if effect.predictor == 0]
    table = effect_table(model, rows, effects, tail)
    if model.ratio is not None:
        table[["effect", "lower", "upper"]] = np.exp(table[["effect", "lower", "upper"]])
    return table.rename(columns={"effect": model.ratio or "effect"})


def effect_table(
    model: FittedModel, rows: Portfolio, effects: list[Effect], tail: float
) -> pd.DataFrame:
    """On the scale of `eta`, which is the first row plus one row of each factor."""
    n_terms = len(all_coefficients(model))
    has_constant = members_of(model.predictor.encoder)[0].encoder.intercept or bool(
        model.predictor.effects
    )
    origin = indicators(np.zeros(1, int), n_terms) * has_constant
    index, contrasts = [(BASE, "")], []
    exposure, is_base = [rows.exposure.sum(keepdims=True)], [np.array([False])]
    for effect in _as_listed(model, rows, effects):
        own, marked = effect.rows, ~has_entries(effect.rows)
        if effect.kind == "curve":
            base = np.full(len(marked), _base_of_curve(effect))
            origin, own = origin + own[base[:1]], own - own[base]
            marked = np.arange(len(base)) == base
        elif marked.sum() > 1:
            marked &= np.array(effect.labels) != MISSING
        index += [(effect.name, label) for label in effect.labels]
        exposure.append(effect.exposure)
        contrasts.append(own)
        is_base.append(marked)
    found = with_limits(model, scipy.sparse.vstack([origin, *contrasts], "csr"), tail)
    columns = {
        "exposure": np.concatenate(exposure),
        **dict(zip(("effect", "lower", "upper"), found)),
    }
    table = pd.DataFrame(columns, pd.MultiIndex.from_tuples(index, names=["factor", "level"]))
    return table.assign(base=np.concatenate(is_base))


def _base_of_curve(effect: Effect) -> int:
    """The cell with the median value."""
    assert effect.values is not None
    below = np.cumsum(effect.exposure * ~np.isnan(effect.values))
    return int(np.searchsorted(below, below[-1] / 2))


def _as_listed(model: FittedModel, rows: Portfolio, effects: list[Effect]) -> list[Effect]:
    """With tied bands merged, and with a row for the gaps that a factor imputes."""
    encoder = members_of(model.predictor.encoder)[0].encoder
    if isinstance(encoder, Columns):
        return effects
    from jaxreg.data.formula.ties import merged_bands  # formulaic is slow to import.

    bands = merged_bands(encoder, model.predictor.coef[encoder.intercept :])
    filled = filled_gaps(encoder, rows)

    def listed(effect: Effect) -> Effect:
        runs, gaps = bands.get(effect.terms[0]), filled.get(effect.terms[0])
        run = np.arange(len(effect.labels))
        if runs is not None and len(runs) < len(run):
            run = np.repeat(np.arange(len(runs)), [len(band.positions) for band in runs])
            effect = _merged(effect, run, [band.label for band in runs])
        if gaps is None or effect.kind != "levels":
            return effect
        return _with_gaps(effect, gaps._replace(position=int(run[gaps.position])))

    return list(map(listed, effects))


def _merged(effect: Effect, run: np.ndarray, labels: list[str]) -> Effect:
    """A run of tied bands gets the mean of their rows, or none if the baseline is among them."""
    members = csr_array(indicators(run, len(labels)).T)
    kept = members @ ~has_entries(effect.rows) == 0
    rows = scale_rows(members @ effect.rows, kept / members.sum(axis=1))
    return effect._replace(labels=labels, rows=rows, exposure=members @ effect.exposure)


def _with_gaps(effect: Effect, gaps: Filled) -> Effect:
    """The gaps have the effect of the level that they are put in, and their own exposure."""
    exposure = np.append(effect.exposure, gaps.exposure)
    exposure[gaps.position] = max(exposure[gaps.position] - gaps.exposure, 0)
    rows = effect.rows[np.append(np.arange(len(effect.labels)), gaps.position)]
    return effect._replace(labels=[*effect.labels, MISSING], rows=rows, exposure=exposure)
