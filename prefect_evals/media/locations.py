"""Bring a record's image to this host. A record is data, so it may name only what the spec has allowed."""

import contextlib
import os
import posixpath
import re
import time
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import httpx

from prefect_evals.errors import InputError, RowError
from prefect_evals.media.sources import embedded_bytes, is_embedded
from prefect_evals.utils.paths import filesystem, is_http, is_url, redact

LARGEST_FILE = 100_000_000
_MOST_REDIRECTS = 5
_SILENCE_SECONDS = 30
_MOST_SECONDS = 300
_CHUNK = 2**20
_MISSING = "does not exist. Check its path and its letter case. It starts at the data file's folder or `image_folder`"
_OUTSIDE = "is outside the data's folder. Move it there, or name its own folder as the benchmark's `image_folder`"


class Origin(NamedTuple):
    """Where a record's images may lie."""

    folder: str | None
    hosts: tuple[str, ...] = ()
    linked_folder: str | None = None
    """That of the file to which the data file is a link. In Hugging Face's cache, its images lead there too."""


def fetched(source: str, origin: Origin, scratch: Path) -> Path:
    """The image's own path if it is on this host, and otherwise `scratch`. An error's text follows the image's name."""
    if is_embedded(source):
        return _saved([embedded_bytes(source)], scratch)
    if source.lower().startswith(("http://", "https://")):
        return _saved(_downloaded(source, origin), scratch)
    name = unquote(source.removeprefix("file://")) if source.startswith("file://") else source.replace("\\", "/")
    if not origin.folder or "\0" in name:
        raise RowError(_OUTSIDE)
    if not is_url(origin.folder):
        return _local(name, origin.folder, origin.linked_folder)
    return _saved(_remote(_under(origin.folder, name)), scratch)


def _local(name: str, folder: str, linked_folder: str | None) -> Path:
    if is_url(name):
        raise RowError(_OUTSIDE)
    # macOS writes a letter and its accent apart, and takes either spelling for the other.
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    name = next((spelling for spelling in spellings if os.path.lexists(os.path.join(folder, spelling))), name)
    written = Path(os.path.abspath(os.path.join(folder, name)))
    real = Path(os.path.realpath(written))
    is_linked_alike = linked_folder and written.is_relative_to(folder) and real.parent == Path(linked_folder)
    if not (real.is_relative_to(os.path.realpath(folder)) or is_linked_alike):
        raise RowError(_OUTSIDE)
    if not os.path.isfile(real):
        raise RowError(_why_missing(name, real))
    _require_small(real.stat().st_size)
    return real


def _why_missing(name: str, real: Path) -> str:
    if os.path.isdir(real):
        return "is a folder. Name a file in it"
    if re.match("[A-Za-z]:/", name):
        return "is on a drive of Windows. Write its path from the data file's folder, or from `image_folder`"
    if name.startswith("['") or re.search(r"\.\w{3,4}\s*[,;|\n]", name):
        return 'does not exist. If these are several, write them as ["a.png", "b.png"]'
    return _MISSING


def _under(folder: str, name: str) -> str:
    if folder.startswith("hf://") and name.startswith(folder.partition("@")[0] + "@"):
        # `datasets` names a file of the same repository by its commit.
        folder = name[: name.index("/", name.index("@"))]
    relative = name.removeprefix(f"{folder}/")
    steps = unquote(relative).replace("\\", "/").split("/")
    # With two colons, fsspec would chain another file system.
    if is_url(relative) or "::" in relative or not steps[0] or ".." in steps:
        raise RowError(_OUTSIDE)
    return f"{folder}/{posixpath.normpath(relative)}"


def _remote(location: str) -> Iterator[bytes]:
    if is_http(location):
        yield from _downloaded(location, Origin(posixpath.dirname(location)))
        return
    fs, path = filesystem(location)
    try:
        with fs.open(path, "rb") as file:
            yield from iter(lambda: file.read(_CHUNK), b"")
    except FileNotFoundError:
        raise RowError(_MISSING) from None
    except InputError:
        raise
    except Exception as error:  # Each kind of file system raises its own.
        raise RowError(_unreachable(error)) from None


def _downloaded(url: str, origin: Origin) -> Iterator[bytes]:
    deadline = time.monotonic() + _MOST_SECONDS
    try:
        for _ in range(_MOST_REDIRECTS + 1):
            _require_allowed(httpx.URL(url), origin)
            with httpx.stream("GET", url, timeout=_SILENCE_SECONDS) as response:
                if response.next_request:
                    url = str(response.next_request.url)
                    continue
                if not response.is_success:
                    raise RowError(f"cannot be fetched: the server's status is {response.status_code}. Check the URL")
                for chunk in response.iter_bytes():
                    if time.monotonic() > deadline:
                        raise RowError(f"took over {_MOST_SECONDS} seconds to fetch. Save it beside the data")
                    yield chunk
                return
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise RowError(_unreachable(error)) from None
    raise RowError(f"is redirected over {_MOST_REDIRECTS} times. Check the URL")


def _require_allowed(url: httpx.URL, origin: Origin) -> None:
    if url.scheme in ("http", "https") and {url.host, f"{url.host}:{url.port}"} & set(origin.hosts):
        return
    if origin.folder and is_http(origin.folder):
        with contextlib.suppress(RowError):
            _under(str(httpx.URL(origin.folder)), str(url))
            return
    raise RowError(f"is on the host {url.host!r}, which the spec does not allow. List it in `image_hosts`")


def _saved(chunks: Iterable[bytes], scratch: Path) -> Path:
    with scratch.open("wb") as file:
        for chunk in chunks:
            _require_small(file.tell() + len(chunk))
            file.write(chunk)
    return scratch


def _require_small(size: int) -> None:
    if size > LARGEST_FILE:
        raise RowError(f"is larger than the limit of {LARGEST_FILE:,} bytes. Make it smaller")


def _unreachable(error: Exception) -> str:
    return redact(f"cannot be fetched ({type(error).__name__}: {error}). Check that it can be reached")
