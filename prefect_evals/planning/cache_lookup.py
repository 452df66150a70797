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
        load_stored(store, batches_of(store, fingerprint), run_db, fresh=fresh)
    for name, resolved in models.items():
        if resolved.engine.outage and run_db.count_missing(resolved.fingerprint):
            raise InputError(f"candidate {name!r}: {resolved.engine.outage}")


def load_stored(store: Store, batches: list[str], run_db: RunDB, *, fresh: bool) -> None:
    """Also from those that were read before, since they may hold the completions of requests that are new."""
    for age, completions in _read(store, batches, run_db):
        if fresh:
            run_db.mark_stored(completions)
        else:
            run_db.add_completions(completions, age, fresh=False)


def load_generated(store: Store, fingerprint: str, run_db: RunDB, *, comes_first: bool = False) -> None:
    """From the batches that this run has not read yet. With `comes_first`, they win over any other store's."""
    known = run_db.batches_read()
    new = [path for path in batches_of(store, fingerprint) if store.uri(path) not in known]
    for age, completions in _read(store, new, run_db):
        run_db.add_completions(completions, f" {age}" if comes_first else age, fresh=True)


def _read(store: Store, batches: list[str], run_db: RunDB) -> Iterator[tuple[str, list[Completion]]]:
    """Those that this run needs, each with a text by which the oldest sorts first.

    Of several completions of one request the oldest holds, so that every run picks the same, whatever is added.
    """
    wanted = []
    with ThreadPoolExecutor(READ_AT_ONCE) as threads:
        for paths in _in_turns(batches):
            for path, contents in zip(paths, threads.map(functools.partial(read_contents, store), paths), strict=True):
                if contents is None or run_db.wants_any(contents.keys):
                    wanted.append((contents.written if contents else "", path))
                else:
                    run_db.mark_read(store.uri(path))
        ages = {path: f"at {written} in {path}" for written, path in sorted(wanted)}
        for paths in _in_turns(list(ages)):
            for path, completions in zip(paths, threads.map(functools.partial(read_batch, store), paths), strict=True):
                if completions is None:
                    run_db.mark_damaged(path)
                else:
                    run_db.mark_read(store.uri(path))
                    yield ages[path], completions


def _in_turns(paths: list[str]) -> Iterator[list[str]]:
    return (paths[start : start + READ_AT_ONCE] for start in range(0, len(paths), READ_AT_ONCE))
