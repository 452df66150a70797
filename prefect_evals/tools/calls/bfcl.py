"""Whether a call's arguments are accepted by the Berkeley Function Calling Leaderboard's rules for Python."""

import re
from typing import Any

from prefect_evals.tools.calls.expected import ExpectedCall, sets_in
from prefect_evals.utils.json_text import Arguments, SchemaObject

_KINDS = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


def accepts(wanted: ExpectedCall, given: Arguments) -> bool:
    sets = wanted.arguments or {}
    schemas = wanted.parameters.get("properties", {})
    needed = {*wanted.parameters.get("required", ()), *(name for name in sets if "" not in sets[name])}
    if not needed <= given.keys() <= sets.keys() & schemas.keys():
        return False
    return all(_is_accepted(value, sets[name], schemas[name]) for name, value in given.items())


def _is_accepted(value: Any, accepted: list[Any], schema: SchemaObject) -> bool:
    kind = _kind_in(schema)
    written = _kind_of(accepted)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) not in (kind or type(value), written):
        return False
    is_list = kind is list and type(value) is list
    if is_list and not any(_has_items_like(value, option, schema) for option in accepted):
        return False
    # Accepted values of another type than the schema's stand for variables, and are compared as they are.
    if written not in (kind, None):
        return value in accepted
    if kind is dict:
        return any(_fits(value, option) for option in accepted)
    if kind is not list:
        return _plain(value) in map(_plain, accepted)
    lists = (option or [] for option in accepted if option == "" or isinstance(option, list))
    if _kind_in(schema.get("items")) is dict:
        return any(len(value) == len(option) and all(map(_fits, value, option)) for option in lists)
    return any([*map(_plain, value)] == [*map(_plain, option)] for option in lists)


def _has_items_like(items: list[Any], accepted: Any, schema: SchemaObject) -> bool:
    """One level deep, where a whole number is no float."""
    kind = _kind_in(schema.get("items"))
    if not (kind and isinstance(accepted, list)):
        return True
    return all(type(item) in (kind, _kind_of(accepted)) for item in items)


def _fits(value: Any, sets: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(sets, dict)):
        return False
    listed = sets_in(sets)
    is_complete = all(name in value or "" in listed[name] for name in listed)
    return is_complete and all(_plain(inner) in map(_plain, listed.get(name, ())) for name, inner in value.items())


def _kind_in(schema: Any) -> type | None:
    return _KINDS.get(str(schema.get("type"))) if isinstance(schema, dict) else None


def _kind_of(accepted: list[Any]) -> type | None:
    return next((type(option) for option in accepted if option != ""), None)


def _plain(value: Any) -> Any:
    return re.sub(r"[ ,./\-_*^]", "", value).lower().replace("'", '"') if isinstance(value, str) else value
