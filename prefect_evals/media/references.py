"""A file of any kind of media is known by its path in the store, which holds the SHA-256 of its bytes."""

import posixpath
import re
from typing import TypedDict

from prefect_evals.errors import RowError
from prefect_evals.utils.json_text import Fields

FOLDER = "media"
FIELD = "_media"
"""Of a record that has been read, and has media: a reference or an `Unusable` for each, in the prompt's order."""
REFERENCE = re.compile(rf"{FOLDER}/[0-9a-f]{{64}}\.[a-z0-9]+")


class Unusable(TypedDict):
    error: str


def reference_to(sha256: str, suffix: str) -> str:
    return f"{FOLDER}/{sha256}.{suffix}"


def sha256_in(path: str) -> str:
    """Of a reference, or of a copy that has kept its name."""
    return posixpath.basename(path).partition(".")[0]


def media_of(fields: Fields) -> list[str]:
    """All of the record's, or else the reason why one cannot be used."""
    media = fields.get(FIELD, [])
    for item in media:
        if not isinstance(item, str):
            raise RowError(item["error"])
    return list(media)


def usable_media_of(fields: Fields) -> list[str]:
    return [item for item in fields.get(FIELD, ()) if isinstance(item, str) and REFERENCE.fullmatch(item)]
