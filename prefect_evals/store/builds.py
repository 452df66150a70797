"""Builds in the store. `build.json` is written last, and lists each file with its SHA-256."""

import logging
import shutil
from pathlib import Path

from prefect_evals.cache import file_digest
from prefect_evals.errors import InputError
from prefect_evals.jsontext import digest
from prefect_evals.store.store import Store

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


def fetch_build(store: Store, key: str, folder: Path) -> bool:
    """Fill the folder with a build, if the store has a whole one. Otherwise leave it empty."""
    if not has_build(store, key):
        return False
    try:
        files = store.read_json(f"builds/{key}/build.json")["files"]
        for name, sha256 in files.items():
            copy = folder / Path(name).name
            with store.open(f"builds/{key}/{digest(files)}/{name}") as source, copy.open("wb") as target:
                shutil.copyfileobj(source, target)
            if file_digest(copy) != sha256:
                raise InputError(f"{name} does not have its checksum")
    except (InputError, FileNotFoundError, KeyError) as error:
        logger.warning("The store's build %s is damaged, and is made again: %s", key, error)
        for path in folder.iterdir():
            path.unlink()
        return False
    return True
