"""How the levels of one factor map to columns: formulaic's contrasts, as sparse matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from formulaic.transforms.contrasts import (
    Contrasts,
    CustomContrasts,
    SumContrasts,
    TreatmentContrasts,
)

from jaxreg.data.formula.variables import Groups
from jaxreg.data.levels import match
from jaxreg.errors import DataError, listing, suggestion


class Contrast(NamedTuple):
    names: list[str]
    matrix: scipy.sparse.csr_array
    """Shape (levels, columns)."""
    indicates: bool
    """Whether each column is the dummy of one level."""
    baseline: str | None = None
    """The name of a stated baseline's column, if the model gives every level one."""

    def without(self, dropped: list[bool]) -> "Contrast":
        kept = np.flatnonzero(np.logical_not(dropped))
        return self._replace(names=[self.names[j] for j in kept], matrix=self.matrix[:, kept])


def contrast_of(name: str, groups: Groups, seen: list[Any], reduced: bool) -> Contrast:
    """The columns of a factor, with a row for each level in `seen`.

    `reduced` says that the model spans the constant without it, so it gets one column less.
    """
    levels = seen if groups.listed is None else list(groups.listed)
    try:
        contrast = _contrast(name, _as_contrasts(groups.contrasts), levels, reduced)
        if groups.listed is None:
            return contrast
        rows = match(seen, levels)
    except DataError:
        raise
    except (ValueError, TypeError, LookupError) as error:
        raise DataError(f"The contrasts of {name!r} cannot be made: {error}") from None
    if (rows < 0).any():
        absent = listing(repr(seen[i]) for i in np.flatnonzero(rows < 0))
        raise DataError(f"The data have levels that {name!r} does not list: {absent}. Add them.")
    return contrast._replace(matrix=contrast.matrix[rows])


def is_sparse(given: Any) -> bool:
    """Whether contrasts have a few entries a level, and not one for each pair of levels."""
    kind = given if isinstance(given, type) else type(given)
    return given is None or issubclass(kind, TreatmentContrasts | SumContrasts)


def _as_contrasts(given: Any) -> Contrasts:
    if given is None:
        return TreatmentContrasts()
    given = given() if callable(given) else given
    return given if isinstance(given, Contrasts) else CustomContrasts(given)


def _contrast(name: str, contrasts: Contrasts, levels: list[Any], reduced: bool) -> Contrast:
    fields: Sequence[Any]
    n_levels, indicates, stated = len(levels), True, None
    if isinstance(contrasts, TreatmentContrasts):
        baseline = contrasts.get_drop_field(levels, reduced_rank=False)
        at = _position(name, baseline, levels)
        fields = levels[:at] + levels[at + 1 :] if reduced else levels
        matrix = _dummies(n_levels, at if reduced else None)
        stated = None if reduced or contrasts.base is TreatmentContrasts.base else at
    elif n_levels == 1 and reduced:
        fields, matrix = [], _dummies(1, 0)
    elif not reduced and not isinstance(contrasts, CustomContrasts):
        fields, matrix = levels, _dummies(n_levels, None)
    elif isinstance(contrasts, SumContrasts):  # formulaic's matrix is slow for many levels.
        fields, indicates, last = levels[:-1], False, np.full((1, n_levels - 1), -1.0)
        matrix = scipy.sparse.vstack(
            [_dummies(n_levels - 1, None), scipy.sparse.csr_array(last)], format="csr"
        )
    else:
        fields, indicates = contrasts.get_coding_column_names(levels, reduced), False
        matrix = scipy.sparse.csr_array(
            contrasts.get_coding_matrix(levels, reduced).to_numpy(float)
        )
        if not np.isfinite(matrix.data).all():
            raise ValueError("they are not finite")
    head, _, tail = contrasts.get_factor_format(levels, reduced).partition("{field}")
    head = head.format(name=name)
    names = [f"{head}{field}{tail}" for field in fields]
    return Contrast(names, matrix, indicates, None if stated is None else names[stated])


def _position(name: str, baseline: Any, levels: list[Any]) -> int:
    at = 0 if baseline is levels[0] else int(match([baseline], levels)[0])
    if at < 0:
        raise DataError(
            f"The baseline {baseline!r} of {name!r} is not a level. {suggestion(baseline, levels)}"
        )
    return at


def _dummies(n_levels: int, baseline: int | None) -> scipy.sparse.csr_array:
    """The identity, less the column of the baseline if there is one."""
    starts = np.arange(n_levels + 1)
    if baseline is not None:
        starts[baseline + 1 :] -= 1
    width = starts[-1]
    return scipy.sparse.csr_array((np.ones(width), np.arange(width), starts), (n_levels, width))
