"""A scratch SQLite file that one thread uses at a time."""

import errno
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

# Nothing is ever rolled back or read after a crash.
_SETTINGS = "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; PRAGMA cache_size = -196608;"

_kept: dict[Path, tuple[sqlite3.Connection, threading.RLock]] = {}


@contextmanager
def kept_open(path: Path, tables: str) -> Iterator[None]:
    """Within the block, all users of the file share one connection, and so its cache. They need never commit."""
    connection, lock = _connect(path, tables), threading.RLock()
    _kept[path] = connection, lock
    try:
        yield
    finally:
        del _kept[path]
        with lock:
            connection.close()


@contextmanager
def connected(path: Path, tables: str) -> Iterator[sqlite3.Connection]:
    with _explaining_a_full_disk(path):
        if path in _kept:
            connection, lock = _kept[path]
            with lock:
                yield connection
        else:
            with closing(_connect(path, tables)) as connection:
                yield connection
                connection.commit()


def _connect(path: Path, tables: str) -> sqlite3.Connection:
    with _explaining_a_full_disk(path):
        connection = sqlite3.connect(path, check_same_thread=False)
        connection.executescript(_SETTINGS + tables)
    return connection


@contextmanager
def _explaining_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
            raise
        raise OSError(errno.ENOSPC, "No space left for the run's working files (see TMPDIR)", str(path)) from None
