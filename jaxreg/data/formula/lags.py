"""`lag`: the value of an earlier row, in one series or in each of a panel's."""

import ast
from collections.abc import Iterable
from typing import Any

import pandas as pd

from jaxreg.errors import DataError


def lag(data: Any, offset: int = 1, *, by: Any = None, time: Any = None) -> Any:
    """The value `offset` rows before; or, in the same group, that at `time - offset`."""
    if by is None and time is None:
        return data.shift(offset)
    if not (isinstance(by, pd.Series) and isinstance(time, pd.Series) and time.dtype.kind == "f"):
        raise ValueError(
            "give by= a column of groups, and time= a column that numbers the periods, as in "
            "lag(x, by=firm, time=year)"
        )
    known = (by.notna() & time.notna()).to_numpy()
    periods = pd.MultiIndex.from_arrays([by[known], time[known]])
    if periods.has_duplicates:
        group, period = periods[periods.duplicated()][0]
        raise ValueError(f"the group {group} has several rows at the time {period:g}")
    earlier = pd.MultiIndex.from_arrays([by, time - offset])
    return data[known].set_axis(periods).reindex(earlier).set_axis(data.index)


def refuse_plain_lags(expressions: Iterable[Any]) -> None:
    """For rows in groups, where the first of each would get the last value of another group."""
    for expression in (x for x in expressions if "lag" in x.names("library")):
        for node in ast.walk(expression.tree):
            if expression.called(node) == "lag" and "by" not in (x.arg for x in node.keywords):  # type: ignore[attr-defined]
                raise DataError(
                    f"The term {expression.text!r} takes the row before, and so would run across "
                    "the model's clusters or absorbed levels. In a panel, write lag(x, by=firm, "
                    "time=year). If all the rows are one series in time order, write x.shift()."
                )
