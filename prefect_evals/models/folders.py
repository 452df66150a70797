"""Bring a model, an adapter or a tokenizer, named by path, URL or Hub id, to a local folder."""

import json
import posixpath
import uuid
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from prefect_evals.cache import cached_folder
from prefect_evals.errors import InputError
from prefect_evals.jsontext import digest
from prefect_evals.locations import exists, filesystem, is_url, reaching, redact, without_query

# Configuration, vocabularies and chat templates.
SMALL_FILES = ("*.json", "*.model", "*.jinja", "*.tiktoken", "vocab.txt", "merges.txt")
TEMPLATES_FOLDER = "additional_chat_templates"
OPENVINO_FILES = ("openvino_model.xml", "openvino_model.bin")
TENSORRT_FILES = ("rank*.engine", "rank*_managed_weights.safetensors")
# The first kind that a folder has is its weights.
WEIGHT_FILES = (OPENVINO_FILES, TENSORRT_FILES, ("model*.safetensors",), ("pytorch_model*.bin",))
# What file systems report that changes when a file does.
_CHANGE_MARKS = ("ETag", "etag", "md5Hash", "Content-MD5", "blob_id", "mtime", "LastModified", "Last-Modified")


Kinds = Sequence[Sequence[str]]


class Folder(NamedTuple):
    path: Path
    commit: str | None = None


def files_like(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def weight_files(folder: Path) -> list[Path]:
    return next((files for patterns in WEIGHT_FILES if (files := files_like(folder, patterns))), [])


def read_json(path: Path) -> dict[str, Any]:
    """An object, which is empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Restore the file.") from None


def fetch_file(location: str, beside: str) -> Path:
    """Bring one file, and the one of this name beside it if there is one."""
    fs, path = filesystem(location)
    with reaching("it"):
        # `isfile` alone would report refused credentials as a missing file.
        if not (exists(fs, path) and fs.isfile(path)):
            raise InputError("there is no such file. Check the path: in a spec, it starts at the spec's folder.")
        if isinstance(fs, LocalFileSystem):
            return Path(path)
        folder, name = posixpath.split(without_query(path))
        neighbour = {beside: f"{folder}/{beside}"} if _is_offered(fs, f"{folder}/{beside}") else {}
        return _download(fs, location, {name: path} | neighbour) / name


def _is_offered(fs: AbstractFileSystem, path: str) -> bool:
    try:
        return exists(fs, path)
    except Exception as error:
        # A signed URL opens one file, and its server refuses every other, present or not.
        if getattr(error, "status", 500) < 500:
            return False
        raise


def fetch(name: str, revision: str | None, weights: Kinds) -> Folder:
    """Bring the small files, and the first kind of weights that is there."""
    on_hub = not (is_url(name) or Path(name).is_absolute())
    if revision and not on_hub:
        raise InputError(f"`revision` applies to a Hub id, but {redact(name)} is a folder. Remove it.")
    try:
        return _from_hub(name, revision, weights) if on_hub else Folder(_from_location(name, weights))
    except InputError:
        raise
    except Exception as error:  # The Hub and each kind of file system raise their own.
        cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else ''}"
        if on_hub:
            raise InputError(
                f"{name} is no folder here, and the Hub did not give it ({redact(cause)}). Check the name and the "
                "revision; for a private or gated model, set HF_TOKEN."
            ) from None
        raise InputError(redact(f"cannot fetch {name} ({cause}). Check that it is a folder that lists.")) from None


def _from_hub(repository: str, revision: str | None, weights: Kinds) -> Folder:
    from huggingface_hub import snapshot_download

    for patterns in weights or [()]:
        allowed = [*SMALL_FILES, *patterns]
        # A `*` also matches a slash, and of what lies in folders only chat templates are wanted.
        nested = sorted({f"*/*{Path(pattern).suffix}" for pattern in allowed} - {"*/*.jinja"})
        path = Path(snapshot_download(repository, revision=revision, allow_patterns=allowed, ignore_patterns=nested))
        revision = path.name
        if files_like(path, patterns):
            break
    return Folder(path, revision)


def _from_location(location: str, weights: Kinds) -> Path:
    fs, path = filesystem(location)
    if isinstance(fs, LocalFileSystem):
        if not fs.isdir(path):
            raise InputError(
                f"there is no folder at {path}. Check the path: in a spec, it starts at the spec's folder. "
                "If you meant a Hub id, give its revision too."
            )
        return Path(path)
    listed = _listing(fs, path)
    if templates := listed.get(TEMPLATES_FOLDER) or listed.get(f"{TEMPLATES_FOLDER}/"):
        inside = _listing(fs, templates)
        listed |= {f"{TEMPLATES_FOLDER}/{name}": file for name, file in inside.items() if name.endswith(".jinja")}

    def named_like(patterns: Sequence[str]) -> list[str]:
        return sorted(name for name in listed if any(fnmatch(name, pattern) for pattern in patterns))

    names = named_like(SMALL_FILES) + next(filter(None, map(named_like, weights)), [])
    return _download(fs, location, {name: listed[name] for name in names})


def _listing(fs: AbstractFileSystem, folder: str) -> dict[str, str]:
    """A web server ends a folder's name with a slash, which stays here so that it matches no file's pattern."""
    entries = fs.ls(folder.rstrip("/") + "/", detail=False)
    return {posixpath.basename(entry.rstrip("/")) + "/" * entry.endswith("/"): entry for entry in entries}


def _download(fs: AbstractFileSystem, location: str, listed: dict[str, str]) -> Path:
    def stamp(name: str) -> list[str]:
        info = fs.info(listed[name])
        marks = [str(info[key]) for key in _CHANGE_MARKS if info.get(key)]
        # With nothing to show that a file is unchanged, an old copy could be yesterday's model.
        return [name, str(info.get("size")), *(marks or [uuid.uuid4().hex])]

    def download(folder: Path) -> None:
        for name in listed:
            (folder / name).parent.mkdir(exist_ok=True)
            fs.get_file(listed[name], str(folder / name))

    return cached_folder("downloads", digest(location, [stamp(name) for name in listed]), download)
