"""Find a run's answers in a store."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from prefect_evals.planning.ledger import Ledger
from prefect_evals.store.generations import batches_of, read_batch, read_keys
from prefect_evals.store.store import READ_AT_ONCE, Store
from prefect_evals.worker.protocol import Answer


def read_new_answers(
    store: Store, generator: str, ledger: Ledger, *, keys_first: bool = True
) -> Iterator[list[Answer]]:
    """From the batches that this run has not read yet, by name. `keys_first` skips those that it does not need."""
    unread = [path for path in batches_of(store, generator) if not ledger.has_read(store.uri(path))]
    with ThreadPoolExecutor(READ_AT_ONCE) as threads:
        for start in range(0, len(unread), READ_AT_ONCE):
            paths = unread[start : start + READ_AT_ONCE]
            if keys_first:
                for path, keys in list(
                    zip(paths, threads.map(functools.partial(read_keys, store), paths), strict=True)
                ):
                    if keys is not None and not ledger.wants_any(keys):
                        ledger.mark_read(store.uri(path))
                        paths.remove(path)
            for path, answers in zip(paths, threads.map(functools.partial(read_batch, store), paths), strict=True):
                # A damaged one stays unread, since a lane may write it anew under the same name.
                if answers is not None:
                    ledger.mark_read(store.uri(path))
                    yield answers
