"""This host's cache of downloads, builds and digests. All of it can be made again."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from prefect_evals.utils.json_text import digest
from prefect_evals.utils.paths import whole_file

_WORTH_REMEMBERING_BYTES = 8 * 2**20


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "prefect-evals")
    return Path(os.environ.get("PREFECT_EVALS_CACHE") or default).expanduser().absolute()


def cached_folder(kind: str, key: str, fill: Callable[[Path], object]) -> Path:
    """Return the folder for `key`, filling it first if need be. One that exists is finished."""
    folder = cache_root() / kind / key
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                scratch = folder.with_suffix(".partial")
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                fill(scratch)
                scratch.rename(folder)
    return folder


def file_digest(path: Path) -> str:
    """SHA-256 of a file. A large one is read again only after it has changed."""
    stat = path.stat()
    # ctime also moves when a copy restores the old size and mtime.
    stamp = digest(str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    memo = cache_root() / "digests" / stamp
    if memo.exists():
        return memo.read_text()
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if stat.st_size >= _WORTH_REMEMBERING_BYTES:
        with whole_file(str(memo)) as scratch:
            scratch.write_text(sha256)
    return sha256
