"""A run's images between the reading of its records and its start, which puts them into the store."""

import functools
import hashlib
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from prefect_evals.errors import RowError
from prefect_evals.media.locations import Origin, fetched
from prefect_evals.media.references import FOLDER, Unusable, reference_to
from prefect_evals.media.sources import is_embedded, shown

_REMEMBERED_SOURCES = 4096
_DECODED_AT_ONCE = 2


class Spool:
    """It holds a link to each local file that the store lacks, and a copy of any other. Threads may share it."""

    def __init__(self, scratch: Path, is_stored: Callable[[str], bool]) -> None:
        self.folder = scratch / FOLDER
        self._is_stored = is_stored
        self._decoding = threading.Semaphore(_DECODED_AT_ONCE)
        self._add_named = functools.lru_cache(_REMEMBERED_SOURCES)(self._add)

    def add(self, source: str, origin: Origin) -> tuple[str, tuple[int, int]] | Unusable:
        """Return its reference, and its width and height."""
        return (self._add if is_embedded(source) else self._add_named)(source, origin)

    def _add(self, source: str, origin: Origin) -> tuple[str, tuple[int, int]] | Unusable:
        from prefect_evals.media.images import read_header, require_decodable

        self.folder.mkdir(exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(dir=self.folder.parent) as folder:
                scratch = Path(folder, "image")
                file = fetched(source, origin, scratch)
                with file.open("rb") as content:
                    sha256 = hashlib.file_digest(content, "sha256").hexdigest()
                header = read_header(file)
                reference = reference_to(sha256, header.suffix)
                kept = self.folder.parent / reference
                if not (kept.exists() or self._is_stored(reference)):
                    with self._decoding:
                        require_decodable(file)
                    if file != scratch:
                        scratch.symlink_to(file)
                    scratch.replace(kept)
                return reference, header.size
        except RowError as error:
            return Unusable(error=f"the image {shown(source)} {error}")
        except PermissionError:
            return Unusable(error=f"the image {shown(source)} may not be read. Change its permissions")
