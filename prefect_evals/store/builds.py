"""Builds in the store. `build.json` is written last, and lists each file with its SHA-256."""

import logging
import shutil
from pathlib import Path

from prefect_evals.errors import InputError
from prefect_evals.store.store import Store
from prefect_evals.utils.cache import file_digest
from prefect_evals.utils.json_text import digest

logger = logging.getLogger(__name__)


def has_build(store: Store, key: str) -> bool:
    return store.has(f"builds/{key}/build.json")


def store_build(store: Store, key: str, folder: Path) -> None:
    files = {path.name: file_digest(path) for path in sorted(folder.iterdir()) if path.is_file()}
    # Two hosts may build different bytes at once, so the files lie under their own digest and never mix.
    for name in files:
        with store.writing(f"builds/{key}/{digest(files)}/{name}") as scratch:
            shutil.copyfile(folder / name, scratch)
    store.write_json(f"builds/{key}/build.json", {"files": files})


def build_files(store: Store, key: str) -> dict[str, str]:
    """Each file's SHA-256, by its path in the store."""
    files = store.read_json(f"builds/{key}/build.json")["files"]
    return {f"builds/{key}/{digest(files)}/{Path(name).name}": sha256 for name, sha256 in files.items()}


def fetch_build(store: Store, key: str, folder: Path) -> bool:
    """Fill the folder with a build, if the store has a whole one. Otherwise leave it empty."""
    if not has_build(store, key):
        return False
    try:
        for stored, sha256 in build_files(store, key).items():
            copy = folder / Path(stored).name
            store.download(stored, copy)
            if file_digest(copy) != sha256:
                raise InputError(f"{copy.name} does not have its checksum")
    except (InputError, FileNotFoundError, KeyError) as error:
        logger.warning("The store's build %s is damaged, and is made again: %s", key, error)
        for path in folder.iterdir():
            path.unlink()
        return False
    return True
