"""The spec's JSON Schema, for editors. The models describe what they hold, so this adds the shorthands that they read.

After a change to a key: `prefect-evals schema > prefect_evals/spec/spec.schema.json`.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from prefect_evals.engines.registry import ENGINES, load_plugin
from prefect_evals.scoring.custom import Function
from prefect_evals.scoring.registry import SCORERS
from prefect_evals.spec.builtin import LM_EVAL, built_in_names
from prefect_evals.spec.schema import Spec, adapter_source
from prefect_evals.utils.config_model import ConfigModel, number_as_text, on_or_off, one_or_many
from prefect_evals.utils.json_text import SchemaObject

SCHEMA_FILE = Path(__file__).with_name("spec.schema.json")
# The latest draft that all editors read.
_DRAFT = "http://json-schema.org/draft-07/schema#"
_REFERENCE = "#/definitions/{model}"
# By the validator that reads it: the shorthand, given the schema of the full form.
_SHORTHANDS: dict[Any, Callable[[SchemaObject], SchemaObject]] = {
    one_or_many.func: lambda full: full["items"],
    number_as_text: lambda full: {"type": "integer"},
    adapter_source: lambda full: {"type": "string", "minLength": 1},
    on_or_off: lambda full: {"type": "boolean"},
}


class _Generator(GenerateJsonSchema):
    def function_before_schema(self, schema: Any) -> SchemaObject:
        full = super().function_before_schema(schema)
        shorthand = _SHORTHANDS.get(schema["function"]["function"])
        return {"anyOf": [full, shorthand(full)]} if shorthand else full

    def tuple_schema(self, schema: Any) -> SchemaObject:
        found = super().tuple_schema(schema)
        return {"items" if key == "prefixItems" else key: value for key, value in found.items()}

    def default_schema(self, schema: Any) -> SchemaObject:
        """Nulls and whole sections would only clutter an editor's hints."""
        found = super().default_schema(schema)
        if not isinstance(found.get("default"), str | int | float):
            found.pop("default", None)
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text(plugins: Sequence[str] = (), engine_plugins: Sequence[str] = ()) -> str:
    """The arguments are the names of the scorers and of the engines that other packages bring."""
    loaded = {name: load_plugin(name) for name in engine_plugins}
    engines = ENGINES | {name: options for name, options in loaded.items() if options}
    models: list[type[ConfigModel]] = [Spec, *engines.values(), *SCORERS.values(), Function]
    _, found = models_json_schema(
        [(model, "validation") for model in dict.fromkeys(models)], ref_template=_REFERENCE, schema_generator=_Generator
    )
    parts = found["$defs"]
    users: list[SchemaObject] = [{"type": "string", "pattern": ":"}, *([{"enum": sorted(plugins)}] if plugins else [])]
    parts["EngineOptions"] = _by_name(engines)
    parts["Scorer"] = _by_name(SCORERS, users)
    parts["Tools"] = {"anyOf": [parts["Tools"], {"type": "string"}, {"type": "array", "minItems": 1}]}
    _allow_overriding_a_built_in(parts)
    return json.dumps({"$schema": _DRAFT, **parts.pop("Spec"), "definitions": parts}, indent=1) + "\n"


def _by_name(kinds: Mapping[str, type[ConfigModel]], function_names: Sequence[SchemaObject] = ()) -> SchemaObject:
    """A name alone, or with options. Under `if`, an editor reports the errors of that one kind only."""
    named = [({"const": name}, kind) for name, kind in kinds.items()]
    named += [(name, Function) for name in function_names]
    alone = [name for name, kind in kinds.items() if not _needs_options(kind)]
    with_options = {
        "type": "object",
        "required": ["name"],
        "properties": {"name": {"anyOf": [{"enum": list(kinds)}, *function_names]}},
        "allOf": [
            {"if": {"properties": {"name": name}, "required": ["name"]}, "then": _reference(kind)}
            for name, kind in named
        ],
    }
    return {"anyOf": [{"enum": alone}, *function_names, with_options]}


def _needs_options(kind: type[ConfigModel]) -> bool:
    return any(field.is_required() for key, field in kind.model_fields.items() if key != "name")


def _reference(kind: type[ConfigModel]) -> SchemaObject:
    return {"$ref": _REFERENCE.format(model=kind.__name__)}


def _allow_overriding_a_built_in(parts: dict[str, SchemaObject]) -> None:
    """Beside `use`, a section may be given in part, and `shots` as a count."""
    benchmark = parts["Benchmark"]
    keys = benchmark["properties"]
    keys["use"] = {
        "anyOf": [{"enum": built_in_names()}, {"type": "string", "pattern": f"^{LM_EVAL}"}, {"type": "null"}]
    }
    keys["shots"]["anyOf"].append({"type": "integer", "minimum": 0})
    data = {"data": {"anyOf": [{"required": parts[kind].pop("required")} for kind in ("HubData", "NeedleData")]}}
    shots = {"type": ["object", "null"], "required": [*parts["Shots"].pop("required"), "data"], "properties": data}
    benchmark["if"] = {"required": ["use"], "properties": {"use": {"type": "string"}}}
    benchmark["else"] = {"required": ["data"], "properties": data | {"shots": shots}}
