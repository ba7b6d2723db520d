"""The values that a saved model is made of, and the tags that stand for what JSON lacks."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, InstanceOf, Strict


class Part(BaseModel):
    """An object in the file. Its field names are the file's keys, so they can never change."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")


def require(holds: Any, problem: str) -> None:
    """In a validator, reject the part unless the condition holds."""
    if not holds:
        raise ValueError(problem)


def require_shape(name: str, array: Any, *shape: int) -> None:
    require(array.shape == shape, f"{name} has the shape {array.shape}, not {shape}")


def _finite(array: np.ndarray) -> np.ndarray:
    require(np.isfinite(array).all(), "it holds a value that is not finite")
    return array


Array = InstanceOf[np.ndarray]
FiniteArray = Annotated[Array, AfterValidator(_finite)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
FROM_LIST = Strict(False)
"""Marks a tuple, which JSON holds as a list."""


class _TaggedArray(Part):
    values: list[float] = Field(alias="$array")
    shape: list[Count]


def tagged(value: Any) -> Any:
    """A value in the types of JSON."""
    if isinstance(value, np.ndarray):
        flat = value.ravel().tolist()
        return {"$array": flat if np.isfinite(value).all() else tagged(flat), "shape": value.shape}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: tagged(item) for key, item in value.items()}
        return {"$pairs": tagged(list(value.items()))}
    if isinstance(value, list | tuple):
        return [tagged(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value


def untagged(value: dict[str, Any]) -> Any:
    """What a JSON object stands for: the `object_hook` that undoes `tagged`."""
    if "$array" in value:
        array = _TaggedArray.model_validate(value)
        return np.array(array.values, float).reshape(array.shape)
    if "$pairs" in value:
        return dict(value["$pairs"])
    if "$float" in value:
        require(value["$float"] in ("nan", "inf", "-inf"), "$float must be nan, inf or -inf")
        return float(value["$float"])
    return value
