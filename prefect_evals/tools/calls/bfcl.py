"""Whether a call's arguments are accepted by the Berkeley Function Calling Leaderboard's rules for Python."""

import re
from typing import Any

from prefect_evals.tools.calls.expected import ExpectedCall, sets_in

_KINDS = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


def accepts(wanted: ExpectedCall, given: dict[str, Any]) -> bool:
    sets, schemas = wanted.arguments or {}, wanted.parameters.get("properties", {})
    needed = {*wanted.parameters.get("required", ()), *(name for name in sets if "" not in sets[name])}
    if not needed <= given.keys() <= sets.keys() & schemas.keys():
        return False
    return all(_is_accepted(value, sets[name], schemas[name]) for name, value in given.items())


def _is_accepted(value: Any, accepted: list[Any], schema: dict[str, Any]) -> bool:
    kind, written = _kind_in(schema), _kind_of(accepted)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) not in (kind or type(value), written):
        return False
    if type(value) is list is kind and not any(_has_items_like(value, each, schema) for each in accepted):
        return False
    # Accepted values of another type than the schema's stand for variables, and are compared as they are.
    if written not in (kind, None):
        return value in accepted
    if kind is dict:
        return any(_fits(value, each) for each in accepted)
    if kind is not list:
        return _plain(value) in map(_plain, accepted)
    lists = (each or [] for each in accepted if each == "" or isinstance(each, list))
    is_alike = _fits if _kind_in(schema.get("items")) is dict else lambda one, other: _plain(one) == _plain(other)
    return any(len(value) == len(each) and all(map(is_alike, value, each)) for each in lists)


def _has_items_like(items: list[Any], accepted: Any, schema: dict[str, Any]) -> bool:
    """One level deep, where a whole number is no float."""
    if not isinstance(accepted, list) or not (kind := _kind_in(schema.get("items"))):
        return True
    return all(type(each) in (kind, _kind_of(accepted)) for each in items)


def _fits(value: Any, sets: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(sets, dict)):
        return False
    listed = sets_in(sets)
    is_complete = all(name in value or "" in listed[name] for name in listed)
    return is_complete and all(_plain(each) in map(_plain, listed.get(name, ())) for name, each in value.items())


def _kind_in(schema: Any) -> type | None:
    return _KINDS.get(str(schema.get("type"))) if isinstance(schema, dict) else None


def _kind_of(accepted: list[Any]) -> type | None:
    return next((type(each) for each in accepted if each != ""), None)


def _plain(value: Any) -> Any:
    return re.sub(r"[ ,./\-_*^]", "", value).lower().replace("'", '"') if isinstance(value, str) else value
