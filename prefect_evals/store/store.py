"""A store's place and format. Every write is of a whole file, and doing it twice is harmless."""

import hashlib
import json
import posixpath
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

from fsspec.implementations.local import LocalFileSystem

from prefect_evals.errors import InputError
from prefect_evals.jsontext import storable
from prefect_evals.locations import absolute, filesystem, is_url, redact, require_writable, whole_file

FORMAT = 1
DEFAULT_STORE = "evals-store"
_MARKER = "store.json"


def slug(name: str) -> str:
    """A name as a folder or an artifact key: lower-case letters, digits and dashes, distinct for distinct names."""
    plain = "-".join(re.findall(r"[a-z0-9]+", name.lower()))
    # A plain name never has two dashes in a row, so it cannot meet a hashed one.
    return name if plain == name else f"{plain[:60] or 'x'}--{hashlib.sha256(storable(name).encode()).hexdigest()[:8]}"


class Store:
    def __init__(self, location: str | None) -> None:
        self.location = absolute(location or DEFAULT_STORE)
        self._fs, self._root = filesystem(self.location)
        if is_url(self.location) and isinstance(self._fs, LocalFileSystem):
            self.location = self._root
        try:
            found = self.read_json(_MARKER)["format"] if self.has(_MARKER) else FORMAT
        except Exception as error:  # Each kind of file system raises its own.
            raise InputError(redact(f"Cannot open the store {self}: {error}. Check its place and access.")) from None
        if found > FORMAT:
            raise InputError(f"The store {self} has format {found}, from a newer release. Upgrade prefect-evals.")

    def __str__(self) -> str:
        return redact(self.location)

    def prepare_for_writing(self) -> None:
        require_writable(self.location, "store")
        if not self.has(_MARKER):
            self.write_json(_MARKER, {"format": FORMAT})

    def uri(self, path: str) -> str:
        return posixpath.join(self.location, path)

    def has(self, path: str) -> bool:
        return bool(self._fs.exists(posixpath.join(self._root, path)))

    def names_in(self, folder: str) -> list[str]:
        if not self.has(folder):
            return []
        entries = self._fs.ls(posixpath.join(self._root, folder), detail=False)
        return sorted(name for entry in entries if not (name := posixpath.basename(entry.rstrip("/"))).startswith("."))

    def open(self, path: str) -> IO[bytes]:
        file: IO[bytes] = self._fs.open(posixpath.join(self._root, path), "rb")
        return file

    def read_json(self, path: str) -> Any:
        with self.open(path) as file:
            try:
                return json.load(file)
            except ValueError as error:
                raise InputError(f"{redact(self.uri(path))} is damaged ({error}). Restore or remove it.") from None

    def writing(self, path: str) -> AbstractContextManager[Path]:
        return whole_file(self.uri(path))

    def write_json(self, path: str, content: Any) -> None:
        with self.writing(path) as scratch:
            scratch.write_bytes(storable(json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode())
