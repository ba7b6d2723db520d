"""Rows that have no prediction: going on without them, and saying why each has none."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.data.columns import as_floats
from jaxreg.data.encoders import Columns, Encoder
from jaxreg.data.predictors import map_encoders, members_of
from jaxreg.data.reasons import Reasons
from jaxreg.data.source import Source
from jaxreg.errors import check_choice
from jaxreg.model.fitted import FittedModel

UNDETERMINED = "the fit does not determine its prediction"
COMMONEST = 5
"""So many reasons are counted one by one."""


def on_unseen(model: FittedModel, unseen: str) -> FittedModel:
    """The model for which an unseen level or an undefined term is an "error", or "missing"."""
    check_choice("unseen", unseen, ("error", "missing"))
    if unseen == "error":
        return model

    def tolerant(encoder: Any) -> Encoder:
        return replace(encoder, tolerant=True)

    encoder = map_encoders(model.predictor.encoder, tolerant)
    return replace(model, predictor=replace(model.predictor, encoder=encoder))


def reasons_of(model: FittedModel, unscored: pd.DataFrame, kind: str = "mean") -> pd.Series:
    """Why each of these rows has no prediction."""
    predictor, reasons = model.predictor, Reasons(Source(unscored), tolerant=True)
    exposure = None if kind == "rate" else predictor.columns.exposure
    plain = [predictor.columns.offset, exposure]
    encoders: dict[int, Any] = {id(x.encoder): x.encoder for x in members_of(predictor.encoder)}
    for encoder in encoders.values():
        if isinstance(encoder, Columns):
            plain += encoder.names
        else:
            encoder.encode(unscored, reasons)
    for name in (name for name in plain if isinstance(name, str) and name in unscored):
        reasons.gaps(unscored[name].isna().to_numpy(), name, [name])
        if (infinite := unscored[name].isin([np.inf, -np.inf]).to_numpy()).any():
            reasons.undefined(infinite, name, [name])
    if isinstance(exposure, str) and exposure in unscored:
        negative = as_floats(unscored[exposure]) < 0
        reasons.add(negative, lambda at: (f"{exposure} is negative" for _ in at))
    return pd.Series([x or UNDETERMINED for x in reasons.by_row()], unscored.index, object)


def counted(reasons: pd.Series, n_rows: int, rows: str = "rows") -> str:
    """A sentence with the commonest reasons, and the first row that each holds for."""
    counts, firsts = reasons.value_counts(), reasons.drop_duplicates()
    first = dict(zip(firsts, firsts.index.tolist()))
    parts = [f"{n:,} since {why} (row {first[why]})" for why, n in counts[:COMMONEST].items()]
    if rest := int(np.sum(counts[COMMONEST:])):
        parts.append(f"{rest:,} for other reasons")
    return f"{len(reasons):,} of {n_rows:,} {rows} have no prediction: {', '.join(parts)}."
