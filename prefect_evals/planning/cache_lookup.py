"""Find a run's completions in a store."""

import functools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.errors import InputError
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.run_db import RunDB
from prefect_evals.store.generations import batches_of, read_batch, read_contents
from prefect_evals.store.store import READ_AT_ONCE, Store


def lookup_cache(store: Store, models: Mapping[str, ResolvedModel], run_db: RunDB, *, fresh: bool) -> None:
    """Give the requests of these candidates their stored completions. A fresh run only notes which have one."""
    for fingerprint in {resolved.fingerprint for resolved in models.values()}:
        for completions in read_new_completions(store, fingerprint, run_db):
            if fresh:
                run_db.mark_stored(completions)
            else:
                run_db.add_completions(completions, fresh=False)
    for name, resolved in models.items():
        if resolved.engine.outage and run_db.count_missing(resolved.fingerprint):
            raise InputError(f"candidate {name!r}: {resolved.engine.outage}")


def read_new_completions(store: Store, fingerprint: str, run_db: RunDB) -> Iterator[list[Completion]]:
    """From the batches that this run needs and has not read yet.

    The oldest comes first, so that of several completions of one request, every run picks the same, whatever is added.
    """
    wanted = []
    with ThreadPoolExecutor(READ_AT_ONCE) as threads:
        for paths in _in_turns(
            [path for path in batches_of(store, fingerprint) if not run_db.has_read(store.uri(path))]
        ):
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
