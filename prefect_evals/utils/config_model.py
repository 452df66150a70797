"""What all parts of a spec share: unknown keys are rejected, and a name selects a kind."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator
from pydantic_core import PydanticCustomError

from prefect_evals.errors import suggest
from prefect_evals.utils.json_text import SchemaObject


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def on_or_off(value: Any) -> Any:
    return ({} if value else None) if isinstance(value, bool) else value


def valid_schema(schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"not a valid JSON schema, at {error.json_path}: {error.message}") from None
    return schema


def validator_of(schema: SchemaObject) -> Any:
    import jsonschema
    import referencing

    # With an empty registry, a $ref fetches nothing.
    return jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())


Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1, strict=True)]
Label = Annotated[Text, BeforeValidator(number_as_text)]
Location = Annotated[Text, BeforeValidator(_path_as_text)]
JsonSchema = Annotated[dict[str, JsonValue], Field(min_length=1), AfterValidator(valid_schema)]


class ConfigModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in value:
            if key not in known:
                context = {"key": str(key), "hint": suggest(str(key), known)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return value


def chosen_by_name(
    noun: str,
    kinds: Mapping[str, type[ConfigModel]],
    other: Callable[[str], type[ConfigModel] | None] = lambda name: None,
    other_names: Callable[[], list[str]] = list,
) -> BeforeValidator:
    """Read `NAME` or `{name: NAME, options...}` as the section of that name. `other` may know further names."""

    def known() -> list[str]:
        return [*kinds, *other_names()]

    def choose(value: Any) -> Any:
        if isinstance(value, ConfigModel):
            return value
        options = {"name": value} if isinstance(value, str) else value
        if not isinstance(options, Mapping) or not isinstance(options.get("name"), str):
            raise ValueError(f"give the {noun}'s name, alone or as {{name: ..., options}}. {suggest('', known())}")
        kind = kinds.get(options["name"]) or other(options["name"])
        if not kind:
            raise ValueError(f"unknown {noun} {options['name']!r}. {suggest(options['name'], known())}")
        return kind.model_validate(options)

    return BeforeValidator(choose)


one_or_many = BeforeValidator(lambda value: [value] if isinstance(value, str | Mapping) else value)
