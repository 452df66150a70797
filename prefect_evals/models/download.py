"""Bring a model, an adapter or a tokenizer, named by path, URL or Hub id, to a local folder."""

import posixpath
import uuid
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from prefect_evals.errors import InputError
from prefect_evals.models.files import TEMPLATES_FOLDER, Folder, Wanted
from prefect_evals.utils.cache import cached_folder
from prefect_evals.utils.json_text import digest
from prefect_evals.utils.paths import exists, filesystem, is_url, reaching, redact, without_query

# What file systems report that changes when a file does.
_VERSION_FIELDS = ("ETag", "etag", "md5Hash", "Content-MD5", "blob_id", "mtime", "LastModified", "Last-Modified")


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


def fetch(name: str, revision: str | None, wanted: Wanted) -> Folder:
    """Bring the small files, and the first format of weights that is there."""
    if without_query(name).lower().endswith(".gguf"):
        raise InputError("no local engine reads a GGUF file. Serve it with `llama-server`, and use the engine openai.")
    on_hub = not (is_url(name) or Path(name).is_absolute())
    if revision and not on_hub:
        raise InputError(f"`revision` applies to a Hub id, but {redact(name)} is a folder. Remove it.")
    if on_hub:
        from prefect_evals.models.hub import fetch_from_hub

        return fetch_from_hub(name, revision, wanted)
    try:
        return Folder(_from_location(name, wanted))
    except InputError:
        raise
    except Exception as error:  # Each kind of file system raises its own.
        first_line = next(iter(str(error).strip().splitlines()), "")
        cause = f"{type(error).__name__}: {first_line}"
        raise InputError(redact(f"cannot fetch {name} ({cause}). Check that it is a folder that lists.")) from None


def _from_location(location: str, wanted: Wanted) -> Path:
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
        listed |= {f"{TEMPLATES_FOLDER}/{name}": file for name, file in inside.items()}
    loaded, unused = wanted.weight_files(listed, lambda name: _download(fs, location, {name: listed[name]}) / name)
    # Here only its content tells an unused file's digest, which is part of the model's key.
    names = wanted.small_files(listed) + sorted(loaded + unused)
    return _download(fs, location, {name: listed[name] for name in names})


def _listing(fs: AbstractFileSystem, folder: str) -> dict[str, str]:
    """A web server ends a folder's name with a slash, which stays here so that it matches no file's pattern."""
    entries = fs.ls(folder.rstrip("/") + "/", detail=False)
    return {posixpath.basename(entry.rstrip("/")) + ("/" if entry.endswith("/") else ""): entry for entry in entries}


def _download(fs: AbstractFileSystem, location: str, listed: dict[str, str]) -> Path:
    def stamp(name: str) -> list[str]:
        info = fs.info(listed[name])
        versions = [str(info[key]) for key in _VERSION_FIELDS if info.get(key)]
        # With nothing to show that a file is unchanged, an old copy could be yesterday's model.
        return [name, str(info.get("size")), *(versions or [uuid.uuid4().hex])]

    def download(folder: Path) -> None:
        for name in listed:
            (folder / name).parent.mkdir(exist_ok=True)
            fs.get_file(listed[name], str(folder / name))

    return cached_folder("downloads", digest(location, [stamp(name) for name in listed]), download)
