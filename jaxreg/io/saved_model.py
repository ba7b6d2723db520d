"""The saved format, key by key, and its reading and writing as JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator

from jaxreg.errors import ConfigError
from jaxreg.files import write_whole
from jaxreg.io.saved_encoder import SavedDesign, SavedResponse
from jaxreg.io.saved_inference import SavedInference
from jaxreg.io.saved_values import (
    Finite,
    FiniteArray,
    Part,
    require,
    require_shape,
    tagged,
    untagged,
)
from jaxreg.losses.links import LINKS

FORMAT, VERSION = "jaxreg-model", 2
LOSS_ARGUMENTS: dict[str, set[str]] = {
    "squared": set(),
    "logistic": set(),
    "probit": set(),
    "poisson": set(),
    "quasibinomial": set(),
    "quasipoisson": set(),
    "gamma": {"link"},
    "tweedie": {"power"},
    "negative_binomial": {"shape"},
    "multinomial": set(),
    "ordinal": {"link"},
    "zero_inflated_poisson": set(),
    "zero_inflated_negative_binomial": set(),
    "beta": set(),
    "normal": set(),
    "student_t": {"df"},
    "tobit": {"left", "right"},
    "weibull": set(),
    "lognormal": set(),
    "huber": {"k", "scale"},
    "quantile": {"tau"},
    "expectile": {"tau"},
}
"""The built-in losses. A file states every argument, so that it does not depend on a default."""


class SavedLoss(Part):
    name: str
    arguments: dict[str, Finite | str | None] | None
    """None for a user's own loss."""
    has_mean: bool
    predictors: dict[str, str] = Field(default_factory=dict)
    """The link of each further predictor."""

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        require(set(self.predictors.values()) <= LINKS.keys(), "a predictor has an unknown link")
        if self.arguments is not None:
            require(self.name in LOSS_ARGUMENTS, f"there is no loss {self.name!r}")
            expected = LOSS_ARGUMENTS[self.name]
            require(self.arguments.keys() == expected, f"its arguments must be {sorted(expected)}")
        return self


Source = str | Literal[True] | None
"""A column's name, True for an array, or None if the fit had no such values."""


class SavedRoles(Part):
    weights: Source
    frequency: Source
    offset: Source
    exposure: Source
    cluster: Source | list[str]


class SavedReading(Part):
    missing: list[str] | None = None
    decimal: Literal[".", ","] | None = None


class SavedShares(Part):
    """How the training rows are spread over bins, of which the last is for gaps."""

    edges: FiniteArray | None
    levels: list[bool | int | float | str]
    """Where there are no `edges`. The other levels share one more bin."""
    shares: FiniteArray
    size: Annotated[Finite, Field(gt=0)]
    least_size: Annotated[Finite, Field(gt=0)]

    @model_validator(mode="after")
    def _has_every_bin(self) -> Self:
        n_inner = len(self.levels) if self.edges is None else self.edges.size
        require_shape("shares", self.shares, n_inner + 2)
        return self


class SavedProfile(Part):
    score: SavedShares
    columns: dict[str, SavedShares]


class SavedModel(Part):
    format: str
    version: int
    terms: Annotated[list[str], Field(min_length=1)]
    coef: FiniteArray
    loss: SavedLoss
    predictors: SavedDesign
    response: SavedResponse
    columns: SavedRoles
    reading: SavedReading = SavedReading()
    effects: list[FiniteArray] = Field(default_factory=list)
    """Of each absorbed factor, by level."""
    null: FiniteArray | None = None
    """A row has no prediction if its product with these coefficients is not within 1 of zero."""
    inference: SavedInference
    profile: SavedProfile | None = None

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        require(1 <= self.version <= VERSION, f"there is no version {self.version}")
        require(self.terms == self.predictors.terms, "its terms and its predictors disagree")
        require_shape("coef", self.coef, len(self.terms))
        if self.null is not None:
            n_effects = sum(x.size - 1 for x in self.effects) + bool(self.effects)
            require_shape("null", self.null, len(self.terms) + n_effects)
        self.inference.check_shapes(len(self.terms))
        return self

    def as_json(self) -> str:
        """The text of the file, with one line for each key."""
        lines = (
            f"{json.dumps(key)}: {json.dumps(tagged(value), allow_nan=False)}"
            for key, value in self.model_dump(exclude_unset=True).items()
        )
        return "{\n" + ",\n".join(lines) + "\n}\n"


@contextmanager
def blaming_damage(path: Path) -> Iterator[None]:
    """Turn what goes wrong in making sense of a model's file into an error that names the file."""
    try:
        yield
    except ConfigError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        reason = _first_problem(error) if isinstance(error, ValidationError) else str(error)
        raise ConfigError(
            f"{path} is not a jaxreg model, or is damaged ({reason.rstrip('.')})."
        ) from None


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    where, what = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what


def read_model(path: Path) -> SavedModel:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"The model {path} cannot be read: {error.strerror}.") from None
    with blaming_damage(path):
        document = json.loads(content, object_hook=untagged)
        require(isinstance(document, dict), "it is not a JSON object")
        require(document.get("format") == FORMAT, "its format is another")
        if isinstance(version := document.get("version"), int) and version > VERSION:
            raise ConfigError(
                f"{path} has format version {version}, and this jaxreg reads up to {VERSION}. "
                "Upgrade jaxreg."
            )
        return SavedModel.model_validate(document)


def write_model(model: SavedModel, path: Path) -> None:
    """Write the file. It may replace another saved model, but no other kind of file."""
    try:
        if path.exists() and path.stat().st_size and not _is_model(path):
            raise ConfigError(f"{path} exists and is not a jaxreg model, so it was left alone.")
        write_whole({path: model.as_json()})
    except OSError as error:
        raise ConfigError(f"The model cannot be saved to {path}: {error.strerror}.") from None


def _is_model(path: Path) -> bool:
    with path.open("rb") as file:
        return f'"format": "{FORMAT}"'.encode() in file.read(100)
