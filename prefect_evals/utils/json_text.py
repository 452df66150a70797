"""JSON in which a number keeps its spelling, and any string survives being written as UTF-8."""

import base64
import hashlib
import json
import math
from collections import Counter
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any, Literal

from prefect_evals.errors import RowError

JsonObject = dict[str, object]
"""An object that is hashed, stored or passed on whole, and whose keys this code does not rely on."""

# Users and models write these. We do not choose their keys, so they can have no stricter type.
Fields = dict[str, Any]  # One record of a dataset.
RawConfig = dict[str, Any]  # A spec, or a section of one, as plain data.
SchemaObject = dict[str, Any]  # A JSON schema.
Arguments = dict[str, Any]  # Of a call to a tool.

DEEPEST = 200
TOO_DEEP = f"nested deeper than the limit of {DEEPEST} levels"


class SpelledFloat(float):
    """A number that prints as it was written: 1.50, not 1.5."""

    spelling: str

    def __new__(cls, spelling: str) -> "SpelledFloat":
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number

    def __repr__(self) -> str:
        return self.spelling


def _object_with_unique_keys(pairs: list[tuple[str, Any]]) -> JsonObject:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        repeated = next(name for name, count in Counter(name for name, _ in pairs).items() if count > 1)
        raise ValueError(f"the key {repeated!r} appears twice in one object")
    return fields


def _finite(spelling: str) -> float:
    number = float(spelling)
    if not math.isfinite(number):
        raise ValueError(f"{spelling} is no number in JSON")
    return number


def decoder(
    *, floats: Literal["plain", "spelled", "finite"] = "plain", allow_nan: bool = True, allow_repeated_keys: bool = True
) -> json.JSONDecoder:
    """`spelled` keeps 1.50 as it is, and `finite` rejects 1e999. `allow_nan` also covers the word Infinity."""
    return json.JSONDecoder(
        parse_float={"plain": float, "spelled": SpelledFloat, "finite": _finite}[floats],
        parse_constant=None if allow_nan else _finite,
        object_pairs_hook=None if allow_repeated_keys else _object_with_unique_keys,
    )


loads = decoder(floats="spelled", allow_repeated_keys=False).decode
_encode_plain = json.JSONEncoder(ensure_ascii=False).encode
_encode_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def is_too_deep(value: Any) -> bool:
    """Of what `loads` gave. Deeper values would overflow the stack of whatever walks them."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(DEEPEST):
        inner = []
        for container in level:
            items = container.values() if type(container) is dict else container
            for item in items:
                if type(item) is dict or type(item) is list:
                    inner.append(item)
        if not inner:
            return False
        level = inner
    return True


def from_cell(text: str, *, keep_spelling: bool = True) -> Any:
    """A table's cell holds its list or object as JSON, where other formats hold the thing itself."""
    try:
        value = loads(text) if keep_spelling else json.loads(text)
        if len(text) <= 2 * DEEPEST or not is_too_deep(value):
            return value
    except ValueError as error:
        raise RowError(f'{text[:60]!r} is not JSON ({error}). In a table, write a list like ["a", "b"]') from None
    except RecursionError:
        pass
    raise RowError(f"{text[:60]!r} is {TOO_DEEP}. Flatten it")


def dumps(value: Any) -> str:
    """Write a value on one line, with non-ASCII text readable."""
    return storable(_spelled(value))


def _spelled(value: Any) -> str:
    """The commonest kinds come first: this runs for every value of every row."""
    if type(value) is str:
        return encode_basestring(value)
    if value is None:
        return "null"
    if type(value) is int:
        return str(value)
    if isinstance(value, dict):
        pairs = [f"{encode_basestring(str(name))}: {_spelled(item)}" for name, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_spelled, value)) + "]"
    if isinstance(value, SpelledFloat):
        return value.spelling
    if isinstance(value, Decimal):
        return format(value, "f")
    return _encode_plain(value if isinstance(value, bool | int | float) else as_text(value))


def as_text(value: Any) -> str:
    """Spell a record's value for a prompt or a cell: text as it is, the rest as in JSON."""
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, dict | list | tuple | bool | int | float | Decimal):
        return dumps(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def storable(text: str) -> str:
    """Write lone surrogates, which UTF-8 cannot hold, as the escapes that JSON reads back."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def digest(*parts: Any) -> str:
    """Hash plain data. Stored keys depend on this exact form."""
    return hashlib.sha256(_encode_canonical(parts).encode()).hexdigest()[:32]
