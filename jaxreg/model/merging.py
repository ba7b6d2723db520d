"""Shows the bands of `cut` that an order has tied as one band, in a summary's tables."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from jaxreg.data.encoders import Columns
from jaxreg.data.predictors import members_of
from jaxreg.model.fitted import FittedModel

NOTE = (
    "Bands that tie are shown merged, with limits that hold for each of them. Those that tie "
    "with the baseline count as part of it. table() has them one by one."
)
LEAST = ("lower", "df")
"""The columns in which the least value is the cautious one. In the others it is the greatest."""


class Merging(NamedTuple):
    names: dict[str, str]
    """For each term of a tied band, the baseline's included: that of the merged band."""
    relations: set[str]
    """The labels of the relations that hold those bands together."""
    baseline: set[str]
    """The terms of bands that tie with the baseline, and so are shown as a part of it."""

    def table(self, by_term: pd.DataFrame) -> pd.DataFrame:
        if not self.names or by_term.columns.empty:
            return by_term
        ways = {name: "min" if name in LEAST else "max" for name in by_term}
        by_term = by_term[~by_term.index.isin(self.baseline)]
        return by_term.rename(index=self.names).groupby(level=0, sort=False).agg(ways)


def merging_of(model: FittedModel) -> Merging:
    merging = Merging({}, set(), set())
    for prefix, label, terms, names in _runs(model) if model.inference.active else ():
        merging.names.update({prefix + name: prefix + label for name in names})
        if None in terms:
            merging.baseline.update(prefix + term for term in terms if term)
        start = f"{prefix.removesuffix('~')}: " * bool(prefix)
        for earlier, later in itertools.pairwise(term or "0" for term in terms):
            merging.relations.update(f"{start}{later} {sign} {earlier}" for sign in ("<=", ">="))
    return merging


def _runs(model: FittedModel) -> Iterator[tuple[str, str, list[str | None], list[str]]]:
    """For each run of tied bands: its predictor's prefix, its name, its terms and their names."""
    for member in members_of(model.predictor.encoder):
        if isinstance(encoder := member.encoder, Columns):
            continue
        from jaxreg.data.formula.ties import cuts_of, merged_bands  # formulaic is slow to import.

        coef = model.coef[[member.prefix + name for name in encoder.names]].to_numpy()
        bands, cuts = merged_bands(encoder, coef), cuts_of(encoder)
        for factor in (factor for factor in encoder.factors if factor.name in cuts):
            start = f"{factor.name}[{'T.' * (None in factor.terms)}"
            for label, positions, _ in (x for x in bands[factor.name] if x.positions[1:]):
                terms = [factor.terms[at] for at in positions]
                names = [f"{start}{factor.levels[at]}]" for at in positions]
                yield member.prefix, f"{start}{label}]", terms, names
