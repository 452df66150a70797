"""The steps and tool results that a lane knows, from the store or its own work, in a scratch database."""

import json
import sqlite3
from collections import defaultdict

from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.store.generations import batches_of, read_batch, steps_key, store_completions
from prefect_evals.store.store import Store


class StepCache:
    def __init__(self, store: Store, *, is_fresh: bool) -> None:
        self._store = store
        self._is_fresh = is_fresh
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE steps (key PRIMARY KEY, completion)")
        self._read: set[str] = set()
        self._unsaved: dict[str, list[Completion]] = defaultdict(list)

    def close(self) -> None:
        self._database.close()

    def load(self, fingerprint: str) -> None:
        """A fresh run uses none of them, but must not give the store a second completion."""
        if fingerprint in self._read:
            return
        for path in batches_of(self._store, steps_key(fingerprint)):
            batch = read_batch(self._store, path) or []
            found = [(step.key, None if self._is_fresh else json.dumps(step)) for step in batch]
            self._database.executemany("INSERT OR IGNORE INTO steps VALUES (?, ?)", found)
        self._read.add(fingerprint)

    def get(self, key: str) -> Completion | None:
        found = self._row(key)
        return Completion(*json.loads(found[0])) if found and found[0] else None

    def add(self, fingerprint: str, completion: Completion) -> None:
        if not self._row(completion.key):
            self._unsaved[fingerprint].append(completion)
        self._database.execute("INSERT OR REPLACE INTO steps VALUES (?, ?)", (completion.key, json.dumps(completion)))

    def save(self) -> None:
        while self._unsaved:
            fingerprint, completions = self._unsaved.popitem()
            store_completions(self._store, steps_key(fingerprint), completions)

    def _row(self, key: str) -> list[str | None]:
        return list(self._database.execute("SELECT completion FROM steps WHERE key = ?", (key,)).fetchone() or ())
