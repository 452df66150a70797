"""Write YAML with comments, in which any text stays the text that it is."""

import json
import re
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

_BARE = re.compile(r"(?!(?:true|false|null|yes|no|on|off|y|n)$)[a-z][\w./-]*", re.ASCII | re.IGNORECASE)
_ESCAPES = {"\n": r"\n", '"': r"\"", "\\": r"\\"}


class Commented(NamedTuple):
    value: Any
    """With `None`, the comment stands in the key's place."""
    comment: str


def without_comments(content: Mapping[str, Any]) -> dict[str, Any]:
    values = {key: each.value if isinstance(each, Commented) else each for key, each in content.items()}
    return {
        key: without_comments(each) if isinstance(each, dict) else each
        for key, each in values.items()
        if each is not None
    }


def as_yaml(content: Mapping[str, Any], indent: str = "") -> str:
    text = ""
    for key, given in content.items():
        value, comment = given if isinstance(given, Commented) else (given, "")
        text += "".join(f"{indent}# {''.join(map(_printable, line))}\n" for line in textwrap.wrap(comment, 110))
        if isinstance(value, dict):
            text += f"{indent}{_inline(key)}:\n{as_yaml(value, indent + '  ')}"
        elif value is not None:
            text += f"{indent}{_inline(key)}: {_inline(value)}\n"
    return text


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _BARE.fullmatch(value):
        return value
    if value.isprintable() and "'" not in value and ('"' in value or "\\" in value):
        return f"'{value}'"
    return '"' + "".join(_ESCAPES.get(character) or _printable(character) for character in value) + '"'


def _printable(character: str) -> str:
    return character if character.isprintable() else f"\\U{ord(character):08x}"
