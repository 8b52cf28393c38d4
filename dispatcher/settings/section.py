"""What every mapping in the configuration has in common."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from dispatcher.settings.errors import advice_on


class Section(BaseModel):
    """Frozen, with camelCase keys. Python callers may also use the attributes' names.

    An attribute's docstring is its key's description in `dispatcher config schema`.
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object, info: ValidationInfo) -> object:
        if not isinstance(data, dict):
            return data
        by_key = {field.alias or name: field for name, field in cls.model_fields.items()}
        fields = by_key if info.context else by_key | cls.model_fields
        given = cls._respelled(data)
        for key in given:
            if key not in fields:
                context = {"key": key, "advice": advice_on(str(key), by_key)}
                raise PydanticCustomError("unknown_key", "unknown key; {advice}", context)
        # A key without a value sets nothing, unless null is its default.
        return {k: v for k, v in given.items() if v is not None or fields[k].default is None}

    @classmethod
    def _respelled(cls, data: dict[str, Any]) -> dict[str, Any]:
        """A section that accepts other spellings of its keys translates them here."""
        return data

    def without(self, name: str) -> Self:
        """As if that attribute had not been set."""
        return type(self)().model_copy(
            update={each: getattr(self, each) for each in self.model_fields_set - {name}}
        )

    def overlaid(self, other: Self) -> Self:
        """With what `other` sets on top: mappings merge, and all else replaces."""
        update = {
            name: _overlay(getattr(self, name), getattr(other, name))
            for name in other.model_fields_set
        }
        return self.model_copy(update=update)


def _overlay(below: object, above: object) -> object:
    if isinstance(below, Section) and isinstance(above, Section):
        return below.overlaid(above)
    if isinstance(below, dict) and isinstance(above, dict):
        return below | above
    return above
