"""`jaxreg init`: a config to start from, for a table."""

import json
import keyword
from pathlib import Path
from typing import Any

import pandas as pd

from jaxreg.cli.output import check_new, deliver, way_to
from jaxreg.data.columns import holds_levels
from jaxreg.io.keys import Reading
from jaxreg.io.reading import read_table

STARTER = """\
# Run this with: jaxreg run {name}
data: {data}  # relative to this file
{reading}
# The last column is taken as the response. Change it if that is wrong.
formula: {formula}
{left_out}loss: {loss}  # or squared, logistic, probit, poisson, gamma, huber, {{quantile: 0.9}}

# Standard errors and intervals from refits on resampled rows.
bootstrap: {{n_replicates: 2000, seed: 0}}

# To measure the model on rows that it has not seen:
# holdout: {{share: 0.2}}

# To fit several models and compare them:
# variants:
#   free: {{}}
#   ridge: {{penalty: {{ridge: 0.1, standardize: true}}}}
#   constrained:
#     constraints: [{constraint}]
"""
MAX_STARTER_LEVELS = 30


def init(data: Path, out: Path | None, reading: Reading) -> None:
    out = out or Path(f"{data.stem}.yaml")
    check_new(out)
    table = read_table(data, reading)
    columns = dict(table.frame.items())
    response = list(columns)[-1]
    table.check([response])
    usable = [
        name
        for name in columns
        if name != response and name not in table.doubts and _suits(columns[name])
    ]
    numeric = [name for name in usable if not holds_levels(columns[name])]
    skipped = [name for name in columns if name != response and name not in usable]
    formula = f"{_quoted(response)} ~ {' + '.join(map(_quoted, usable)) or 1}"
    text = STARTER.format(
        name=" ".join(out.name.split()),
        data=_yaml(way_to(data, out.resolve().parent)),
        reading="".join(f"{key}: {_yaml(value)}\n" for key, value in reading.given().items()),
        formula=_yaml(formula),
        left_out=f"# Left out, as constant, spoilt or like an ID: {_yaml(skipped)}\n"
        * bool(skipped),
        loss="logistic" if columns[response].nunique() == 2 else "squared",
        constraint=_yaml(f"{_quoted(numeric[0] if numeric else 'x')} >= 0"),
    )
    deliver(text, out)
    print(f"Wrote {out}")


def _suits(column: pd.Series) -> bool:
    distinct = column.nunique()
    if holds_levels(column):
        return 1 < distinct <= min(MAX_STARTER_LEVELS, len(column) // 2)
    counts_up = column.dtype.kind == "i" and (column.diff().dropna() == 1).all()
    return distinct > 1 and column.dtype.kind != "M" and not counts_up


def _quoted(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def _yaml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
