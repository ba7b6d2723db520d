"""`jaxreg predict`: scores a table with a saved model."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxreg.cli.loss_file import load_loss
from jaxreg.cli.notices import say
from jaxreg.cli.output import as_csv, check_new, deliver
from jaxreg.data.encoders import Columns, Encoder
from jaxreg.data.predictors import members_of
from jaxreg.errors import ConfigError
from jaxreg.io.keys import Reading
from jaxreg.io.reading import NOT_PLAIN_TEXT, read_table
from jaxreg.io.saved_model import read_model
from jaxreg.model.fit import Fit
from jaxreg.model.saving import restore
from jaxreg.model.unscored import counted, reasons_of


class Wanted(NamedTuple):
    """What `predict` is to give."""

    kind: str
    threshold: float | None
    interval: str | None
    level: float | None
    at: list[float] | None = None
    unseen: str = "error"

    def check(self) -> None:
        kinds = ["mean"] if self.interval == "outcome" else ["mean", "linear", "rate"]
        if self.interval and self.kind not in kinds:
            raise ConfigError(f"--interval {self.interval} goes with --kind {' or '.join(kinds)}.")
        if self.level is not None and not self.interval:
            raise ConfigError("--level goes with --interval.")
        if self.threshold is not None and self.kind != "class":
            raise ConfigError("--threshold goes with --kind class.")

    def table(self, fit: Fit, frame: pd.DataFrame) -> pd.DataFrame:
        if self.interval is None:
            found = fit.predict(
                frame, self.kind, threshold=self.threshold, at=self.at, unseen=self.unseen
            )
            return found.rename(columns=str) if found.ndim > 1 else found.to_frame("prediction")
        of = "outcome" if self.interval == "outcome" else self.kind
        level = 0.95 if self.level is None else self.level
        found = fit.predict_interval(frame, of, level, unseen=self.unseen)
        found = found.rename(columns={"estimate": "prediction"})
        if found.index.nlevels == 1:
            return found
        each = found.groupby(level=-1, sort=False)
        return pd.concat([x.droplevel(-1).add_prefix(f"{name} ") for name, x in each], axis=1)


def predict(
    model: Path,
    data: Path,
    out: Path | None,
    loss: str | None,
    reading: Reading,
    keep: list[str],
    wanted: Wanted,
) -> None:
    wanted.check()
    if out is not None and out.suffix.lower() in NOT_PLAIN_TEXT:
        raise ConfigError(f"Predictions are written as CSV, so --out cannot end in {out.suffix}.")
    if out is not None:
        check_new(out)
    saved = read_model(model)
    fitted = restore(saved, model, None if loss is None else load_loss(loss, Path()))
    fit, predictor = Fit(fitted), fitted.predictor
    reading = Reading(**saved.reading.model_dump(exclude_none=True) | reading.given())
    # What a cell means must not depend on which other rows the file happens to have.
    table = read_table(data, reading.with_text(predictor.encoder.text))
    factors = _coded_columns(predictor.encoder)
    used = [*predictor.encoder.variables, predictor.columns.offset, predictor.columns.exposure]
    used += [predictor.columns.weights] * (wanted.interval == "outcome")
    table.check([name for name in used if name not in factors])
    predictions = wanted.table(fit, table.frame)
    mark = "term" if wanted.kind == "terms" else "predicted"
    predictions = predictions.rename(columns={x: f"{x} ({mark})" for x in [*keep, "row"]})
    reasons = reasons_of(fitted, table.frame[predictions.isna().all(axis=1)], wanted.kind)
    if len(reasons) or wanted.unseen == "missing":
        name = "reason (unscored)" if "reason" in [*keep, *predictions] else "reason"
        predictions[name] = reasons
    kept = [table.as_written(name) for name in keep]
    numbers = [name for name in keep if table.frame[name].dtype.kind in "iuf"]
    deliver(as_csv(pd.concat([*kept, predictions], axis=1).rename_axis("row"), numbers), out)
    if len(reasons):
        say(f"warning: {counted(reasons, len(predictions))}")


def _coded_columns(encoder: Encoder) -> set[str | None]:
    """Those whose cells are levels as they stand, however much they look like numbers."""
    encoders: list[Any] = [member.encoder for member in members_of(encoder)]
    formulas = [own for own in encoders if not isinstance(own, Columns)]
    factors = (x for own in formulas for x in own.side.expressions if x.text in own.learnt.levels)
    return {x.text if x.bare else x.coded_column for x in factors}
