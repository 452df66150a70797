"""A tool as a model is told of it, from the forms in which people write one."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from prefect_evals.errors import RowError, suggest
from prefect_evals.utils.config_model import valid_schema, validator_of
from prefect_evals.utils.json_text import Arguments, Fields, SchemaObject, from_cell

_KEYS = ("name", "description", "parameters", "result", "type", "strict")
# The Berkeley leaderboard's names for types.
_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_FORM = "Write it as {name: ..., description: ..., parameters: {type: object, properties: ...}}"


class DeclaredFunction(TypedDict):
    name: str
    description: str
    parameters: SchemaObject


class DeclaredTool(TypedDict):
    """As OpenAI's API and chat templates take it."""

    type: Literal["function"]
    function: DeclaredFunction


class Tool(NamedTuple):
    name: str
    description: str
    parameters: SchemaObject
    result: str | None = None
    """As JSON, if it is fixed."""
    function: str | None = None
    """`module:function`. Only a spec or a flag names one."""

    @property
    def ends_the_conversation(self) -> bool:
        return self.result is None and self.function is None

    def declared(self) -> DeclaredTool:
        described = DeclaredFunction(name=self.name, description=self.description, parameters=self.parameters)
        return {"type": "function", "function": described}

    def error_in(self, arguments: Arguments) -> str | None:
        import referencing.exceptions

        try:
            errors = [*validator_of(self.parameters).iter_errors(arguments)]
        except referencing.exceptions.Unresolvable as error:
            raise RowError(f"the schema of {self.name!r} refers to {error.ref}, which it does not hold") from None
        problems = sorted(": ".join([*map(str, problem.path), problem.message[:200]]) for problem in errors)
        return "; ".join(problems[:5]) or None


def read_tool(value: Any, *, is_data: bool = False) -> Tool:
    """Raises `ValueError`. In data, a null may be Arrow's filling for a key that only other records have."""
    if isinstance(value, Mapping) and isinstance(value.get("function"), Mapping):
        value = {key: inner for key, inner in value.items() if key != "function"} | dict(value["function"])
    name = value.get("name") if isinstance(value, Mapping) else None
    if not (name and isinstance(name, str)):
        raise ValueError(f"{json.dumps(value, default=str)[:60]} is no tool's schema. {_FORM}")
    given = {key: inner for key, inner in value.items() if inner is not None or (key == "result" and not is_data)}
    if unknown := sorted(given.keys() - set(_KEYS)):
        raise ValueError(f"the tool {name!r} has the unknown key {unknown[0]!r}. {suggest(unknown[0], _KEYS)}")
    parameters = _standard(given.get("parameters") or {"properties": {}})
    if not isinstance(parameters, dict) or parameters.setdefault("type", "object") != "object":
        raise ValueError(f"the `parameters` of {name!r} are not the schema of an object. {_FORM}")
    try:
        valid_schema(parameters)
    except ValueError as error:
        raise ValueError(f"the `parameters` of {name!r} are {error}") from None
    result = json.dumps(given["result"], ensure_ascii=False, default=str) if "result" in given else None
    return Tool(name, str(given.get("description", "")), parameters, result)


def listed_in(fields: Fields, column: str) -> list[Any]:
    """A table's cell holds its list as JSON, and one item may stand alone."""
    if column not in fields:
        raise RowError(f"there is no field {column!r}. {suggest(column, fields)}")
    value = fields[column]
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            # Requests' keys depend on how a chat template prints a schema's numbers.
            value = from_cell(value, keep_spelling=False)
        except RowError as error:
            raise RowError(f"{column!r}: {error}") from None
    if value in (None, ""):
        raise RowError(f"{column!r} is blank. Fill it in, or write [] for none")
    return value if isinstance(value, list) else [value]


def tools_in(fields: Fields, column: str) -> list[Tool]:
    try:
        return [read_tool(schema, is_data=True) for schema in listed_in(fields, column)]
    except ValueError as error:
        raise RowError(f"{column!r}: {error}") from None


def repeated_name(tools: Iterable[Tool]) -> str | None:
    names = [tool.name for tool in tools]
    return next((name for name in names if names.count(name) > 1), None)


def _standard(schema: Any) -> Any:
    if not isinstance(schema, Mapping):
        return schema
    found = {key: inner for key, inner in schema.items() if inner is not None or key in ("default", "const")}
    if isinstance(found.get("type"), str):
        found["type"] = _TYPES.get(found["type"], found["type"])
    properties = found.get("properties")
    if isinstance(properties, Mapping):
        found["properties"] = {name: _standard(inner) for name, inner in properties.items() if inner is not None}
    return found | ({"items": _standard(found["items"])} if "items" in found else {})
