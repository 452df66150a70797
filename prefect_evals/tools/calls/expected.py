"""The calls that a record expects."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from prefect_evals.errors import RowError, suggest
from prefect_evals.tools.calls.parsers import call_of
from prefect_evals.tools.calls.schema import Tool, listed_in
from prefect_evals.utils.json_text import Arguments, Fields, SchemaObject, as_text

_FORMS = 'Write {"name": NAME, "arguments": {...}}, or {NAME: {ARGUMENT: [accepted values]}}'


class ExpectedCall(NamedTuple):
    name: str
    arguments: Arguments | None
    has_sets: bool
    """Each value, in inner objects too, is a list of accepted ones, in which "" allows leaving it out."""
    parameters: SchemaObject


def wanted_in(fields: Fields, column: str, tools: Sequence[Tool]) -> list[ExpectedCall]:
    offered = {tool.name: tool for tool in tools}
    wanted = []
    for call in listed_in(fields, column):
        try:
            name, arguments, has_sets = _read(without_nulls(call))
        except ValueError as error:
            raise RowError(f"{column!r} holds {as_text(call)[:60]}: {error}. {_FORMS}") from None
        if name not in offered:
            raise RowError(f"{column!r} expects the tool {name[:60]!r}, which is not offered. {suggest(name, offered)}")
        wanted.append(ExpectedCall(name, arguments, has_sets, offered[name].parameters))
    return wanted


def sets_in(accepted: Arguments) -> dict[str, list[Any]]:
    """In an inner object, one accepted value may stand alone."""
    return {name: value if isinstance(value, list) else [value] for name, value in accepted.items()}


def without_nulls(value: Any) -> Any:
    """A null argument counts as none, since Arrow fills in, as nulls, the keys that only other records have."""
    if isinstance(value, dict):
        return {name: without_nulls(inner) for name, inner in value.items() if inner is not None}
    return [*map(without_nulls, value)] if isinstance(value, list) else value


def _read(value: Any) -> tuple[str, Arguments | None, bool]:
    match value:
        case str(name):
            return name.strip(), None, False
        case {"function": {"name": str()} as call}:
            return _read(call)
        case {"name": str(name), **rest} if rest.keys() <= {"arguments", "id", "type"}:
            arguments = without_nulls(call_of(name, rest["arguments"]).arguments) if "arguments" in rest else None
            return name, arguments, False
        case dict() if len(value) == 1:
            ((name, sets),) = value.items()
            if isinstance(sets, dict) and all(isinstance(accepted, list) for accepted in sets.values()):
                return name, sets, True
    raise ValueError("this is no call")
