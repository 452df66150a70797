"""What all parts of a spec share: unknown keys are refused, and a name selects a kind."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from prefect_evals.errors import suggest

Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        for key in value if isinstance(value, Mapping) else ():
            if key not in cls.model_fields:
                context = {"key": str(key), "hint": suggest(str(key), cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return value


def chosen_by_name(noun: str, kinds: Mapping[str, type[Section]]) -> BeforeValidator:
    """Read `NAME` or `{name: NAME, options...}` as the section of that name."""

    def choose(value: Any) -> Any:
        if isinstance(value, Section):
            return value
        options = {"name": value} if isinstance(value, str) else value
        if not isinstance(options, Mapping) or not isinstance(options.get("name"), str):
            raise ValueError(f"give the {noun}'s name, alone or as {{name: ..., options}}. {suggest('', kinds)}")
        if options["name"] not in kinds:
            raise ValueError(f"unknown {noun} {options['name']!r}. {suggest(options['name'], kinds)}")
        return kinds[options["name"]].model_validate(options)

    return BeforeValidator(choose)


one_or_many = BeforeValidator(lambda value: [value] if isinstance(value, str | Mapping) else value)
