"""Paths and URLs: where they start, how they are shown, and writing a file whole or not at all."""

import errno
import functools
import glob
import logging
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from prefect_evals.errors import InputError
from prefect_evals.utils.retry import patiently

logger = logging.getLogger(__name__)

FsspecOptions = dict[str, Any]

_URL = re.compile(r"\b(?P<scheme>[a-z][a-z0-9+.-]*://)(?P<login>[^/\s]*@)?(?P<rest>[^\s?'\"]*)(?P<query>\?[^\s'\"]*)?")
BLOCK = "block://"
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure"}
_CONNECT_SECONDS = 30
_SILENCE_SECONDS = 300


def is_url(location: str) -> bool:
    return "://" in location


def is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def redact(text: str) -> str:
    """Drop the login and the query, where credentials travel, from every URL in a text."""
    return _URL.sub(r"\g<scheme>\g<rest>", text)


def without_query(location: str) -> str:
    return location.partition("?")[0] if is_http(location) else location


def absolute(location: str, base: str | None = None) -> str:
    """Resolve a path from the file `base`, or else from the working directory."""
    if is_url(location):
        return location
    location = os.path.expanduser(location)
    if base and is_url(base) and not os.path.isabs(location):
        if is_http(base):
            return urljoin(base, location)
        scheme, _, path = base.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(posixpath.dirname(path), location))}"
    return os.path.abspath(os.path.join(os.path.dirname(base or ""), location))


def plain_location(location: str) -> tuple[str, FsspecOptions]:
    """The path or URL that a location stands for, and fsspec's options for it."""
    if not location.startswith(BLOCK):
        return location, {}
    # A block's name can travel wherever a URL can, and its secrets need not. Only a block needs Prefect.
    from prefect_evals.blocks import store_block

    name, _, path = location.removeprefix(BLOCK).partition("/")
    block = store_block(name)
    return f"{block.url.rstrip('/')}/{path}".rstrip("/"), block.options.get_secret_value()


def filesystem(location: str) -> tuple[AbstractFileSystem, str]:
    location, options = plain_location(location)
    if not is_url(location):
        return LocalFileSystem(), location
    if is_http(location):
        options = options | {"client_kwargs": _http_client_options() | options.get("client_kwargs", {})}
    try:
        return url_to_fs(location, **options | {"use_listings_cache": False})
    except (ImportError, ValueError) as error:
        extra = _EXTRAS.get(location.partition("://")[0]) if isinstance(error, ImportError) else None
        problem = f"install prefect-evals with its [{extra}] extra." if extra else error
        raise InputError(redact(f"Cannot open {location}: {problem}")) from None


def _http_client_options() -> dict[str, object]:
    """aiohttp's defaults end any download after five minutes, and ignore proxies."""
    from aiohttp import ClientTimeout

    return {"timeout": ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS), "trust_env": True}


def exists(fs: AbstractFileSystem, path: str) -> bool:
    """Over HTTP, fsspec would take a refusal or an error for a missing file."""
    return bool(fs.exists(path, strict=True) if is_http(path) else fs.exists(path))


@contextmanager
def reaching(place: str) -> Iterator[None]:
    """For a first contact, where a file system's error means that the place or the credentials are wrong."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each kind of file system raises its own.
        problem = f"{type(error).__name__}: {error}"
        raise InputError(redact(f"Cannot open {place} ({problem}). Check its place and the credentials.")) from None


def matching_files(pattern: str) -> list[str]:
    return matching_paths(pattern, filesystem(pattern)[0].isfile)


def matching_paths(pattern: str, is_wanted: Callable[[str], bool]) -> list[str]:
    """List what a path, URL or glob names, in name order. A name that exists is never taken as a glob."""
    fs, path = filesystem(pattern)
    is_glob = glob.has_magic(without_query(pattern))
    # A server may refuse a glob as a name, and yet list its folder.
    is_a_name = fs.exists(path) if is_glob else exists(fs, path)
    if is_a_name:
        return [pattern]
    if is_url(pattern):
        wanted = sorted(filter(is_wanted, fs.glob(path) if is_glob else []))
        if is_glob and not wanted and is_http(path):
            exists(fs, path)  # Raises the reason, if there is one.
        if not pattern.startswith(BLOCK):
            return list(map(fs.unstrip_protocol, wanted))
        block = "/".join(pattern.split("/")[:3])
        return [f"{block}/{posixpath.relpath(match, filesystem(block)[1])}" for match in wanted]
    # Folders that exist are literal, whatever their names hold.
    folder = next(parent for parent in Path(path).parents if parent.is_dir())
    matches = glob.glob(os.path.relpath(path, folder), root_dir=folder, recursive=True)
    return sorted(str(folder / match) for match in matches if is_wanted(str(folder / match)))


@contextmanager
def whole_file(location: str) -> Iterator[Path]:
    """Yield a scratch path, whose content appears at `location` only if the block ends well."""
    fs, path = filesystem(location)
    if not isinstance(fs, LocalFileSystem):
        with tempfile.TemporaryDirectory() as folder:
            # A bucket takes the content type from this file's suffix.
            scratch = Path(folder, "upload" + posixpath.splitext(path)[1])
            yield scratch
            upload = functools.partial(fs.put_file, str(scratch), path)
            try:
                patiently(fs, upload)
            except FileNotFoundError:  # A bucket has no folders, and asking for one each time would double the calls.
                _warn_of_a_new_bucket(fs, path)
                patiently(fs, lambda: fs.makedirs(posixpath.dirname(path), exist_ok=True))
                patiently(fs, upload)
        return
    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    scratch = final.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)


def create_file(location: str, content: bytes) -> None:
    """Write a whole file, or raise `FileExistsError`: by a hard link in a folder, and a conditional put in a bucket."""
    fs, path = filesystem(location)
    if not isinstance(fs, LocalFileSystem):
        return patiently(fs, lambda: _put_if_absent(fs, path, content))
    scratch = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with whole_file(str(scratch)) as draft:
            draft.write_bytes(content)
        os.link(scratch, path)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        with open(path, "xb") as file:  # This file system has no hard links.
            file.write(content)
    finally:
        scratch.unlink(missing_ok=True)


def _put_if_absent(fs: AbstractFileSystem, path: str, content: bytes) -> None:
    try:
        fs.pipe_file(path, content, mode="create")
    except Exception:  # Each server has its own words for a condition that did not hold.
        if fs.exists(path):
            raise FileExistsError(path) from None
        raise


def _warn_of_a_new_bucket(fs: AbstractFileSystem, path: str) -> None:
    if fs.unstrip_protocol(path).partition("://")[0] in _EXTRAS:
        logger.warning(
            "There is no bucket %r, so it is being created. If it is misspelt, correct it and delete that bucket.",
            path.partition("/")[0],
        )


def require_writable(location: str, what: str) -> None:
    """Refuse, before the work is done, a local folder that could not take its result."""
    fs, path = filesystem(location)
    if is_http(location):
        raise InputError(f"The {what} {redact(location)} cannot be written over HTTP. Name a folder or a bucket.")
    if isinstance(fs, LocalFileSystem):
        nearest = next(folder for folder in (Path(path), *Path(path).parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write the {what}: {nearest} is not a writable folder. Name another place.")
