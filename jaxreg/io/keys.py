"""Checked groups of keys, and the group that says how to read a data file."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from jaxreg.errors import suggestion


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def one_of(*names: str) -> Any:
    def check(value: Any) -> Any:
        if value not in names:
            raise ValueError(f"{value!r} is not valid. {suggestion(value, names)}")
        return value

    return BeforeValidator(check)


Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0)]
Name = Annotated[str, BeforeValidator(_text)]
Names = Annotated[list[Name], BeforeValidator(listed)]


class Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @classmethod
    def shorthand(cls, value: Any) -> Any:
        """The mapping that a bare value stands for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        value = cls.shorthand(value)
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in value if isinstance(value, dict) else ():
            if key not in valid:
                context = {"key": key, "hint": suggestion(key, valid + cls.other_keys())}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return value

    @classmethod
    def other_keys(cls) -> list[str]:
        return []

    def given(self, *leave_out: str) -> dict[str, Any]:
        """The keys that the config sets, as keywords."""
        return {k: v for k, v in self if k in self.model_fields_set and k not in leave_out}

    def exactly_one(self, *keys: str) -> Any:
        if sum(getattr(self, key) is not None for key in keys) != 1:
            raise ValueError(f"give exactly one of {', '.join(keys)}.")
        return self


class Reading(Section):
    """How to read a data file, where that is not plain from the file itself."""

    encoding: str = "utf-8-sig"
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Annotated[str, one_of(".", ",")] | None = None
    sheet: Name | None = None
    header_row: Annotated[Whole, Field(ge=1)] | None = None
    skip_footer: Whole | None = None
    row_names: bool | None = None
    totals: Annotated[str, one_of("skip", "keep")] | None = None
    missing: Names | None = None
    text: Names | None = None

    def with_text(self, columns: Iterable[str]) -> "Reading":
        return self.model_copy(update={"text": sorted({*(self.text or ()), *columns})})
