"""NAME[@VERSION][:CANDIDATE], by which users name what a store holds."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Reference(NamedTuple):
    name: str
    version: str | None
    """An alias, or the start of a version's id."""
    candidate: str = ""

    @classmethod
    def parse(cls, text: str, is_name: Callable[[str], bool] | None = None) -> "Reference":
        """Names may hold colons, so `is_name` tells where one ends. Without it, the text names no candidate."""
        name, at, rest = text.partition("@")
        if not is_name:
            return cls(name, rest if at else None)
        if at:
            version, _, candidate = rest.partition(":")
            return cls(name, version, candidate)
        while ":" in name and not is_name(name):
            name = name.rpartition(":")[0]
        return cls(name, None, text[len(name) + 1 :])

    @property
    def without_candidate(self) -> str:
        return self.name if self.version is None else f"{self.name}@{self.version}"


def is_version(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]*", text))


def require_alias(text: str) -> str:
    if not re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", text) or len(text) > 60:
        raise ValueError("an alias is up to 60 lower-case letters, digits and dashes, such as production or eu-live")
    if is_version(text):
        raise ValueError(f"{text!r} could be the start of a version's id. Choose an alias with a letter after f")
    return text
