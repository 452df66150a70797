"""A store's place and format. Every write is of a whole file, and doing it twice is harmless."""

import contextlib
import datetime
import hashlib
import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import quote

from fsspec.implementations.local import LocalFileSystem

from prefect_evals.errors import InputError
from prefect_evals.utils.json_text import storable
from prefect_evals.utils.paths import (
    BLOCK,
    absolute,
    create_file,
    filesystem,
    is_url,
    plain_location,
    reaching,
    redact,
    require_writable,
    whole_file,
)
from prefect_evals.utils.retry import patiently

T = TypeVar("T")

FORMAT = 1
DEFAULT_STORE = "evals-store"
_MARKER = "store.json"
READ_AT_ONCE = 8
"""A bucket is slow to answer each call."""


def slug(name: str) -> str:
    """A name as a folder or an artifact key: lower-case letters, digits and dashes, distinct for distinct names."""
    plain = "-".join(re.findall(r"[a-z0-9]+", name.lower()))
    # A plain name never has two dashes in a row, so it cannot meet a hashed one.
    return name if plain == name else f"{plain[:60] or 'x'}--{hashlib.sha256(storable(name).encode()).hexdigest()[:8]}"


def open_store(location: str | None, *, must_exist: bool = False) -> "Store":
    """For the start of a command, where a store that cannot be used is refused and not waited for."""
    _public_url_in_environment()
    store = Store(absolute(location or DEFAULT_STORE))
    fs, marker = filesystem(store.uri(_MARKER))
    with reaching(f"the store {store}"):
        exists = fs.exists(marker)
    if must_exist and not exists:
        raise InputError(f"There is no store at {store}: it has no {_MARKER}. Name one with --store.")
    found = store.read_json(_MARKER)["format"] if exists else FORMAT
    if found > FORMAT:
        raise InputError(f"The store {store} has format {found}, from a newer release. Upgrade prefect-evals.")
    return store


def _public_url_in_environment() -> str | None:
    url = os.environ.get("PREFECT_EVALS_PUBLIC_URL", "").strip()
    if url and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise InputError(
            "PREFECT_EVALS_PUBLIC_URL must be an http or https address with no login or query, since everyone sees the "
            "links. Write it like https://evals.example.com/store, or unset it."
        )
    return url or None


def _as_json(content: object) -> bytes:
    return storable(json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


class Store:
    def __init__(self, location: str) -> None:
        self._fs, self._root = filesystem(location)
        self._is_local = isinstance(self._fs, LocalFileSystem)
        self.location = self._root if is_url(location) and self._is_local else location

    def __str__(self) -> str:
        return redact(self.location)

    def exists(self) -> bool:
        return self.has(_MARKER)

    def prepare_for_writing(self) -> None:
        require_writable(self.location, "store")
        if not self.exists():
            self.write_json(_MARKER, {"format": FORMAT})

    def uri(self, path: str) -> str:
        return posixpath.join(self.location, path)

    def shown(self, path: str) -> str:
        """The address that other tools can open."""
        return redact(plain_location(self.uri(path))[0])

    def public_address(self, path: str) -> str | None:
        """Where a browser can open this file, if the store's block or the environment says."""
        base = _public_url_in_environment()
        if self.location.startswith(BLOCK):
            from prefect_evals.blocks import store_block

            name, _, folder = self.location.removeprefix(BLOCK).partition("/")
            if in_block := store_block(name).public_url:
                base, path = in_block, posixpath.join(folder, path)
        return base and f"{base.rstrip('/')}/{quote(path)}"

    def has(self, path: str) -> bool:
        return bool(self._at(path, self._fs.exists))

    def names_in(self, folder: str) -> list[str]:
        try:
            entries = self._at(folder, lambda path: self._fs.ls(path, detail=False))
        except (FileNotFoundError, NotADirectoryError):
            return []
        names = (posixpath.basename(entry.rstrip("/")) for entry in entries)
        return sorted(name for name in names if not name.startswith("."))

    def sizes_under(self, folder: str) -> dict[str, int]:
        """Every file, half-written ones too, by its path in the store."""
        found = self._at(folder, lambda path: self._fs.find(path, detail=True))
        return {posixpath.relpath(path, self._root): info["size"] for path, info in sorted(found.items())}

    def modified(self, path: str) -> datetime.datetime:
        moment: datetime.datetime = self._at(path, self._fs.modified)
        return moment

    def read(self, path: str, reader: Callable[[IO[bytes]], T], *, ahead: int | None = None) -> T:
        """After an outage, `reader` starts again. A bucket reads `ahead` bytes more, by default many megabytes."""
        options: dict[str, object] = {}
        if ahead is not None:
            options = {"cache_type": "readahead", "block_size": ahead} if ahead else {"cache_type": "none"}

        def read_once(full_path: str) -> T:
            with self._fs.open(full_path, "rb", **options) as file:
                return reader(file)

        return self._at(path, read_once)

    def read_bytes(self, path: str) -> bytes:
        return bytes(self._at(path, self._fs.cat_file))

    def read_json(self, path: str) -> Any:
        try:
            return json.loads(self.read_bytes(path))
        except ValueError as error:
            raise InputError(f"{redact(self.uri(path))} is damaged ({error}). Restore or remove it.") from None

    def read_jsons(self, paths: Iterable[str]) -> list[Any]:
        with ThreadPoolExecutor(READ_AT_ONCE) as threads:
            return list(threads.map(self.read_json, paths))

    def sha256(self, path: str) -> str:
        return self.read(path, lambda file: hashlib.file_digest(file, "sha256").hexdigest())  # type: ignore[call-overload]

    def download(self, path: str, target: Path) -> None:
        self._at(path, lambda full_path: self._fs.get_file(full_path, str(target)))

    def writing(self, path: str) -> contextlib.AbstractContextManager[Path]:
        return whole_file(self.uri(path))

    def write_json(self, path: str, content: object) -> None:
        with self.writing(path) as scratch:
            scratch.write_bytes(_as_json(content))

    def create_json(self, path: str, content: object) -> bool:
        """Of several writers of one path, one succeeds. Their contents must differ."""
        encoded = _as_json(content)
        with contextlib.suppress(FileExistsError):
            create_file(self.uri(path), encoded)
        # A write that was repeated after an outage may have met itself.
        return self.read_bytes(path) == encoded

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._at(path, self._fs.rm_file)
        if self._is_local:
            # Only empty folders go, and not the top ones, in which a run may be about to write.
            with contextlib.suppress(OSError):
                for folder in Path(path).parents[:-2]:
                    Path(self._root, folder).rmdir()

    def remove_all(self) -> None:
        patiently(self._fs, lambda: self._fs.rm(self._root, recursive=True))

    def _at(self, path: str, call: Callable[[str], T]) -> T:
        return patiently(self._fs, lambda: call(posixpath.join(self._root, path)))
