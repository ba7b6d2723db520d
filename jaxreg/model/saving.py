"""Saves a model as versioned JSON, and loads it without running anything that the file says."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg.data.encoders import Columns, Encoder, Factor
from jaxreg.data.response import Outcome
from jaxreg.data.sample import RowOptions
from jaxreg.errors import ConfigError, JaxregError
from jaxreg.files import write_whole
from jaxreg.inference.covariance import Covariance
from jaxreg.inference.statistics import Statistics
from jaxreg.intervals.boundary import Geometry
from jaxreg.losses import BUILT_IN, Loss, as_loss
from jaxreg.losses.definition import RowFunction
from jaxreg.losses.tracing import trace_mean
from jaxreg.model.evidence import Boundary, Evidence, Record, Tested
from jaxreg.model.fit import Fit
from jaxreg.model.predictor import Predictor

FORMAT, VERSION = "jaxreg-model", 1


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    path, text = Path(path), as_json(fit)
    try:
        if path.exists() and path.stat().st_size and not _is_model(path):
            raise ConfigError(f"{path} exists and is not a jaxreg model, so it was left alone.")
        write_whole({path: text})
    except OSError as error:
        raise ConfigError(f"The model cannot be saved to {path}: {error.strerror}.") from None


def _is_model(path: Path) -> bool:
    with path.open("rb") as file:
        return f'"format": "{FORMAT}"'.encode() in file.read(100)


def as_json(fit: Fit) -> str:
    predictor, evidence = fit.predictor, fit.evidence
    loss, outcome = predictor.loss, predictor.outcome
    document = {
        "format": FORMAT,
        "version": VERSION,
        "terms": predictor.terms,
        "coef": predictor.coef,
        "loss": {"name": loss.name, "arguments": loss.arguments, "has_mean": loss.mean is not None},
        "predictors": _describe(predictor.encoder),
        "response": outcome._replace(encoder=outcome.encoder and _describe(outcome.encoder)),
        "columns": predictor.columns,
        "reading": predictor.reading,
        "inference": evidence.record() if isinstance(evidence, Evidence) else evidence,
    }
    lines = (
        f"{json.dumps(k)}: {json.dumps(_plain(v), allow_nan=False)}" for k, v in document.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _describe(encoder: Encoder) -> Any:
    if isinstance(encoder, Columns):
        return {"kind": "columns", **vars(encoder)}
    fields = dict(vars(encoder))
    if borrowed := fields.pop("borrowed"):
        raise ConfigError(
            f"The formula uses {next(iter(borrowed))!r} from the program that fitted it, which a "
            "saved model cannot hold. Write its value into the formula, or compute a column first."
        )
    fields["side"].check_safe()
    del fields["relative"]  # No safe expression is.
    return {"kind": "formula", **fields}


def _plain(value: Any) -> Any:
    """A value as JSON, with tags for what JSON lacks. Any other level is kept as its text."""
    if isinstance(value, np.ndarray):
        flat = value.ravel().tolist()
        return {"$array": flat if np.isfinite(value).all() else _plain(flat), "shape": value.shape}
    if isinstance(value, np.generic):
        value = value.item()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _plain(item) for key, item in value.items()}
        return {"$pairs": _plain(list(value.items()))}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value if isinstance(value, str | int | float | None) else str(value)


def _untag(value: dict[str, Any]) -> Any:
    if "$array" in value:
        return np.array(value["$array"], float).reshape(value["shape"])
    if "$pairs" in value:
        return dict(value["$pairs"])
    return float(value["$float"]) if "$float" in value else value


def load(path: str | os.PathLike[str], loss: RowFunction | None = None) -> Fit:
    """Read a saved model. If it was fitted with your own loss that has a mean, pass that `loss`."""
    try:
        document = json.loads(Path(path).read_text(encoding="utf-8-sig"), object_hook=_untag)
        if document["format"] != FORMAT:
            raise ValueError("its format is another")
        if document["version"] != VERSION:
            raise ConfigError(
                f"{path} has format version {document['version']}, and this jaxreg reads up to "
                f"{VERSION}. Upgrade jaxreg."
            )
        return _rebuild(document, loss)
    except OSError as error:
        raise ConfigError(f"The model {path} cannot be read: {error.strerror}.") from None
    except JaxregError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ConfigError(f"{path} is not a jaxreg model, or is damaged ({error}).") from None


def _rebuild(document: dict[str, Any], given: RowFunction | None) -> Fit:
    loss, response, found = (
        _loss(document["loss"], given),
        document["response"],
        document["inference"],
    )
    outcome = Outcome(
        tuple(response["columns"]),
        response["classes"] and tuple(response["classes"]),
        tuple(response["codes"]),
        response["encoder"] and _encoder(response["encoder"]),
    )
    encoder, columns = _encoder(document["predictors"]), RowOptions(**document["columns"])
    coef, reading = document["coef"], dict(document.get("reading", {}))
    predictor = Predictor(encoder, coef, loss, trace_mean(loss), outcome, columns, reading)
    if predictor.terms != document["terms"] or predictor.coef.shape != (len(predictor.terms),):
        raise ValueError("its terms and coefficients do not match")
    edge = found["boundary"]
    parts = {
        "covariance": Covariance(**found["covariance"]),
        "statistics": Statistics(**found["statistics"]),
        "boundary": edge and Boundary(Geometry(**edge["geometry"]), edge["ranges"]),
        "tested": found["tested"] and Tested(**found["tested"]),
    }
    return Fit(predictor, Record(**{**found, **parts}))


def _loss(stored: dict[str, Any], given: RowFunction | None) -> Loss:
    name = stored["name"]
    if stored["arguments"] is not None:
        return BUILT_IN[name](**stored["arguments"])
    loss = Loss(_absent, name) if given is None else as_loss(given)
    if loss.name != name:
        raise ConfigError(f"The model was fitted with the loss {name!r}, not {loss.name!r}.")
    if stored["has_mean"] != (loss.mean is not None):
        raise ConfigError(
            f"The model was fitted with the loss {name!r}, which declares "
            f"{'a' if stored['has_mean'] else 'no'} mean. A saved model holds no code, so pass "
            "that loss: jaxreg.load(path, loss=...), or --loss FILE:FUNCTION."
        )
    return loss


def _absent(eta: Any, y: Any) -> Any:
    raise ConfigError("This needs the model's own loss: jaxreg.load(path, loss=...).")


def _encoder(stored: dict[str, Any]) -> Encoder:
    if stored["kind"] == "columns":
        return Columns(tuple(stored["names"]), stored["intercept"], stored["named"])
    from jaxreg.data.formula import Formula
    from jaxreg.data.sides import Side

    terms = tuple(
        tuple((str(text), bool(bare)) for text, bare in t) for t in stored["side"]["terms"]
    )
    side = Side(terms, stored["side"]["intercept"])
    side.check_safe()
    factors = tuple(Factor(**factor) for factor in stored["factors"])
    text = tuple(stored.get("text", ()))
    variables, names = tuple(stored["variables"]), tuple(stored["names"])
    return Formula(side, variables, stored["levels"], stored["state"], names, factors, text)
