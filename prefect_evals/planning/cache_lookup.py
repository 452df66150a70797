"""Find a run's answers in a store."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.planning.run_db import RunDB
from prefect_evals.store.generations import batches_of, read_batch, read_contents
from prefect_evals.store.store import READ_AT_ONCE, Store


def read_new_completions(store: Store, generator: str, run_db: RunDB) -> Iterator[list[Completion]]:
    """From the batches that this run needs and has not read yet.

    The oldest comes first, so that of several answers to one request, every run picks the same, whatever is added.
    """
    wanted = []
    with ThreadPoolExecutor(READ_AT_ONCE) as threads:
        for paths in _in_turns([path for path in batches_of(store, generator) if not run_db.has_read(store.uri(path))]):
            for path, contents in zip(paths, threads.map(functools.partial(read_contents, store), paths), strict=True):
                if contents is None or run_db.wants_any(contents.keys):
                    wanted.append((contents.written if contents else "", path))
                else:
                    run_db.mark_read(store.uri(path))
        for paths in _in_turns([path for _, path in sorted(wanted)]):
            for path, completions in zip(paths, threads.map(functools.partial(read_batch, store), paths), strict=True):
                if completions is None:
                    run_db.mark_damaged(path)
                else:
                    run_db.mark_read(store.uri(path))
                    yield completions


def _in_turns(paths: list[str]) -> Iterator[list[str]]:
    return (paths[start : start + READ_AT_ONCE] for start in range(0, len(paths), READ_AT_ONCE))
