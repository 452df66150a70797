"""A draft's keys with their comments, as ruamel writes them."""

import io
import re
import textwrap
from typing import Any, NamedTuple

from ruamel.yaml import YAML, CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, SingleQuotedScalarString

from prefect_evals.utils.json_text import RawConfig

# ruamel would also leave bare what YAML 1.1 reads as a boolean, and prompts, which their users go on to edit.
_BARE = re.compile(r"(?!(?:true|false|null|yes|no|on|off|y|n)$)[a-z][\w./-]*", re.ASCII | re.IGNORECASE)


class Commented(NamedTuple):
    value: Any
    """With `None`, the comment stands in the key's place."""
    comment: str


def as_read(content: RawConfig) -> RawConfig:
    return YAML(typ="safe").load(as_yaml(content))


def as_yaml(content: RawConfig) -> str:
    yaml = YAML()
    yaml.width = 10**9  # No text is folded.
    text = io.StringIO()
    yaml.dump(_section(content, indent=0), text)
    return text.getvalue()


def _section(content: RawConfig, indent: int) -> CommentedMap:
    section = CommentedMap()
    lines: list[str] = []
    for key, given in content.items():
        value, comment = given if isinstance(given, Commented) else (given, "")
        lines += map(_printable, textwrap.wrap(comment, 110))
        if value is not None:
            section[_styled(key)] = _section(value, indent + 2) if isinstance(value, dict) else _styled(value)
            section.yaml_set_comment_before_after_key(key, before="\n".join(lines) or None, indent=indent)
            lines = []
    if lines:
        # ruamel takes a closing comment only as tokens, which `yaml_set_start_comment` makes.
        closing = CommentedMap()
        closing.yaml_set_start_comment("\n".join(lines), indent)
        section.ca.comment = [None, None]
        section.yaml_end_comment_extend(closing.ca.comment[1])
    return section


def _styled(value: Any) -> Any:
    if isinstance(value, list):
        items = CommentedSeq(map(_styled, value))
        items.fa.set_flow_style()
        return items
    if isinstance(value, dict):
        return {key: _styled(inner) for key, inner in value.items()}
    if not isinstance(value, str) or _BARE.fullmatch(value):
        return value
    saves_escapes = value.isprintable() and "'" not in value and ('"' in value or "\\" in value)
    return SingleQuotedScalarString(value) if saves_escapes else DoubleQuotedScalarString(value)


def _printable(line: str) -> str:
    """ruamel writes a comment as it is, and a control character in one could end it."""
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in line)
