"""The images that rows refer to. Each is stored once, under the digest of its bytes."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from prefect_evals.errors import InputError, RowError
from prefect_evals.media.references import FOLDER, REFERENCE, sha256_in
from prefect_evals.store.documents import Manifest
from prefect_evals.store.store import READ_AT_ONCE, Store
from prefect_evals.store.versions import read_rows
from prefect_evals.utils.cache import cache_root
from prefect_evals.utils.paths import is_url, whole_file

_SENT_AT_ONCE = 256


def store_media(store: Store, spool: Path) -> None:
    """Empty the folder of a `Spool` into the store."""

    def send(entry: os.DirEntry[str]) -> None:
        with store.writing(f"{FOLDER}/{entry.name}") as scratch:
            if not (entry.is_file() and _is_whole(shutil.copyfile(entry.path, scratch), entry.name)):
                raise InputError(f"The image {os.path.realpath(entry.path)} changed during the run. Run it again.")
        os.unlink(entry.path)

    if spool.exists():
        with os.scandir(spool) as entries, ThreadPoolExecutor(READ_AT_ONCE) as threads:
            while batch := list(islice(entries, _SENT_AT_ONCE)):
                list(threads.map(send, batch))


def local_copy(store: Store, reference: str) -> str:
    """Its path on this host, which ends with the reference."""
    is_here = not is_url(store.location)
    file = Path(store.uri(reference)) if is_here else cache_root() / reference
    try:
        if is_here or file.exists():
            file.stat()
        else:
            with whole_file(str(file)) as scratch:
                store.download(reference, scratch)
                if not _is_whole(scratch, reference):
                    raise RowError(f"the stored image {store}/{reference} has changed. Remove it, and run again")
    except FileNotFoundError:
        raise RowError(f"the store lacks the image {reference}. Run it again") from None
    return str(file)


def local_copies(store: Store, references: Collection[str]) -> dict[str, str | RowError]:
    def copy_or_error(reference: str) -> str | RowError:
        try:
            return local_copy(store, reference)
        except RowError as error:
            return error

    with ThreadPoolExecutor(READ_AT_ONCE) as threads:
        return dict(zip(references, threads.map(copy_or_error, references), strict=True))


def media_used(store: Store, manifest: Manifest) -> Iterator[str]:
    """By a version's rows, once each."""
    seen = set()
    for row in read_rows(store, manifest, ["media"]) if manifest.get("has_media") else ():
        for reference in row["media"] or ():
            if reference not in seen and REFERENCE.fullmatch(reference):
                seen.add(reference)
                yield reference


def whole_copies(store: Store, references: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """For an export, which must not pass on a damaged image or leave one out."""
    for reference in references:
        try:
            file = Path(local_copy(store, reference))
        except RowError:
            file = None
        if not (file and _is_whole(file, reference)):
            raise InputError(f"{store}/{reference} is missing or damaged. Remove it, and run its spec again.")
        yield reference, file


def _is_whole(file: Path, name: str) -> bool:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == sha256_in(name)
