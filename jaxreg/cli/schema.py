"""The keys of a config and their types. docs/reference/config-keys.md explains them."""

import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from jaxreg.io.keys import Name, Names, Reading, Section, Whole, listed, one_of

Share = Annotated[float, Field(gt=0, lt=1)]
Strength = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Device = Annotated[str, one_of("cpu", "gpu")]
OR_FALSE = BeforeValidator(lambda value: None if value is False else value)
Hypotheses = Annotated[list[str], BeforeValidator(listed)]


def _items(value: Any) -> Any:
    return None if value is None or value is False else listed(value)


def _anova(value: Any) -> Any:
    return "wald" if value is True else None if value is False else value


class Data(Section):
    file: str | None = None
    simulate: Annotated[str, one_of("linear", "credit", "ratings", "loans", "policies")] | None = (
        None
    )
    rows: Annotated[Whole, Field(ge=1, le=10_000_000)] = 1000
    seed: Whole = 0
    coef: Annotated[list[float], Field(min_length=2, max_length=101)] = Field([1.0, 2.0, -1.0, 0.5])
    noise: Strength = 1.0

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_source(self) -> Any:
        return self.exactly_one("file", "simulate")


class Penalty(Section):
    ridge: Strength | None = None
    lasso: Strength | None = None
    elastic_net: Strength | None = None
    firth: Literal[True] | None = None
    l1_ratio: Annotated[float, Field(ge=0, le=1)] = 0.5
    standardize: bool = False
    terms: Names | None = None

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(inner := value.get("elastic_net"), dict):
            return {**value, **{"elastic_net" if k == "alpha" else k: v for k, v in inner.items()}}
        return {value: True} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Any:
        if self.elastic_net is None and self.l1_ratio != 0.5:
            raise ValueError("l1_ratio goes with elastic_net.")
        if self.firth and self.terms is not None:
            raise ValueError("Firth's correction takes no terms.")
        return self.exactly_one("ridge", "lasso", "elastic_net", "firth")


# A tag with brackets, like pydantic's own, is left out of the place that an error names.
Penalties = Annotated[
    Annotated[Penalty, Tag("one[]")] | Annotated[list[Penalty], Tag("list[]")],
    Discriminator(lambda value: "list[]" if isinstance(value, list) else "one[]"),
]


class Descent(Section):
    optimizer: Any = "sgd"
    learning_rate: Any = None
    batch_size: Any = "auto"
    patience: Whole = 100
    decay: float = 0.9
    max_epochs: Whole = 10_000
    seed: Whole = 0
    scale: bool = True
    tolerance: float | None = None


class Solver(Section):
    name: Annotated[str, one_of("auto", "direct", "newton", "sgd")] = "sgd"
    sgd: Descent | None = None

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        if isinstance(value, dict) and value and value.keys() <= Descent.model_fields.keys():
            return {"sgd": value}
        return {"name": value} if isinstance(value, str) else value

    @classmethod
    def other_keys(cls) -> list[str]:
        return list(Descent.model_fields)


class Decaying(Section):
    terms: Names
    sign: Literal[1, -1] = 1

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        return {"terms": value} if isinstance(value, str | list) else value


class Monotone(Section):
    column: Name
    direction: Annotated[str, one_of("increasing", "decreasing")] = "increasing"
    levels: Names | None = None


class Inequalities(Section):
    G: list[list[float]]
    h: list[float]
    terms: Names | None = None


class Constraint(Section):
    text: str | None = None
    decaying: Decaying | None = None
    monotone: Monotone | None = None
    inequalities: Inequalities | None = None

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Any:
        return self.exactly_one("text", "decaying", "monotone", "inequalities")


class Resampling(Section):
    n_replicates: Annotated[Whole, Field(ge=2, le=10_000_000)] = 2000
    seed: Whole = 0
    scheme: str = "auto"
    method: str = "auto"
    cluster: Names | None = None
    strata: Name | None = None
    block_length: Whole | None = None
    wild_weights: str | None = None
    device: Device | None = None

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        return {} if value is True else {"n_replicates": value} if type(value) is int else value


class PenaltyPath(Section):
    penalty: Annotated[str, one_of("lasso", "ridge", "elastic_net")] = "lasso"
    alphas: int | list[float] = 50
    l1_ratio: Annotated[float, Field(ge=0, le=1)] = 0.5
    standardize: bool = False
    terms: Names | None = None
    folds: int | str = 5
    seed: Whole = 0


class Holdout(Section):
    share: Share | None = None
    data: str | None = None
    column: Name | None = None
    start: Annotated[float | datetime.date | str | None, Field(alias="from")] = None
    seed: Whole = 0

    @model_validator(mode="after")
    def _one_kind(self) -> Any:
        if (self.column is None) != (self.start is None):
            raise ValueError("column and from go together.")
        return self.exactly_one("share", "data", "column")


class CrossValidation(Section):
    folds: Annotated[Whole, Field(ge=2, le=100)] = 5
    seed: Whole = 0

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        return {"folds": value} if type(value) is int else value


class Comparison(Section):
    weights: Literal[False] | Name | None = None
    frequency: Literal[False] | Name | None = None
    cluster: Literal[False] | Names | None = None


class Validating(Section):
    by: Name | None = None
    n_replicates: Annotated[Whole, Field(ge=1, le=1_000_000)] = 1000
    seed: Whole = 0

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        return {} if value is True else {"by": value} if isinstance(value, str) else value


class Optimism(Section):
    n_replicates: Annotated[Whole, Field(ge=2)] = 500

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        return Resampling.shorthand(value)


class Scorecard(Section):
    points: Annotated[float, Field(allow_inf_nan=False)] = 600
    odds: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 50
    pdo: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 20
    reasons: Annotated[Whole, Field(le=100)] = 3

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        return {} if value is True else value


class Variant(Reading):
    """One model to run: a config after its variant's keys and its sweep's values are put in."""

    data: Data
    formula: str
    loss: Any = "squared"
    predictors: dict[str, str] | None = None
    penalty: Penalties | None = None
    constraints: Annotated[list[Constraint], BeforeValidator(listed)] | None = None
    solver: Solver = Solver.model_validate("auto")
    start: list[float] | dict[str, float] | None = None
    weights: Name | None = None
    frequency: Name | None = None
    offset: Name | None = None
    exposure: Name | None = None
    cluster: Names | None = None
    cov_type: str | None = None
    lags: Whole | None = None
    intercept: bool = True
    event: Any = None
    classes: list[Any] | None = None
    device: Device | None = None
    path: PenaltyPath | None = None
    bootstrap: Annotated[Resampling | None, OR_FALSE] = None
    holdout: Holdout | None = None
    cross_validation: CrossValidation | None = None
    compare: Comparison | None = None
    tests: Annotated[list[Hypotheses] | None, BeforeValidator(_items)] = None
    anova: Annotated[Annotated[str, one_of("wald", "lr")] | None, BeforeValidator(_anova)] = None
    margins: bool | Names | None = None
    influence: bool | None = None
    validation: Annotated[Validating | None, OR_FALSE, Field(alias="validate")] = None
    optimism: Annotated[Optimism | None, OR_FALSE] = None
    rating_table: bool | None = None
    scorecard: Annotated[Scorecard | None, OR_FALSE] = None
    level: Share = 0.95
    threshold: float | None = None
    report: bool = True

    @classmethod
    def other_keys(cls) -> list[str]:
        return ["variants", "sweep"]

    @model_validator(mode="after")
    def _compatible(self) -> Any:
        for first, second in (("holdout", "cross_validation"), ("penalty", "path")):
            if getattr(self, first) and getattr(self, second):
                raise ValueError(f"give {first} or {second}, not both.")
        return self

    @property
    def validating(self) -> Validating | None:
        """A report has a validation whenever rows are held out."""
        is_scored = self.holdout or self.cross_validation
        return self.validation or (Validating() if self.report and is_scored else None)

    @property
    def reading(self) -> Reading:
        return Reading(**{key: getattr(self, key) for key in Reading.model_fields})
