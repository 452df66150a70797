"""How programs have ended, kept in the store so that none runs twice and a near time-out cannot change a version.

They lie among the generations, as tools' results do, and are verified and pruned with them.
"""

from collections import defaultdict
from collections.abc import Iterable

from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.scoring.base import ProgramFailures, ProgramKey, Scorer
from prefect_evals.store.generations import batches_of, read_batch, store_completions
from prefect_evals.store.store import Store
from prefect_evals.utils.json_text import storable

_SAVED_AT_ONCE = 1000


def programs_keys(scorers: Iterable[Scorer]) -> set[str]:
    return {scorer.programs_key for scorer in scorers if scorer.programs_key}


class ProgramCache:
    def __init__(self, store: Store, scorers: Iterable[Scorer], *, is_fresh: bool) -> None:
        self._store = store
        stored: ProgramFailures = {}
        for group in programs_keys(scorers):
            for path in batches_of(store, group):
                for entry in read_batch(store, path) or ():
                    failure = entry.text if entry.finish_reason == "failed" else None
                    stored.setdefault(ProgramKey(group, entry.key), failure)
        # A fresh run uses none of them, but must not give the store a second result.
        self._passed_over = set(stored) if is_fresh else set()
        self.failures: ProgramFailures = {} if is_fresh else stored
        self._unsaved: list[ProgramKey] = []

    def add(self, found: ProgramFailures) -> bool:
        """The first result of a program stands. Return whether these agree with that."""
        new = [key for key in found if key not in self.failures]
        self.failures.update({key: found[key] for key in new})
        self._unsaved += (key for key in new if key not in self._passed_over)
        if len(self._unsaved) >= _SAVED_AT_ONCE:
            self.save()
        return all(self.failures[key] == failure for key, failure in found.items())

    def save(self) -> None:
        by_group = defaultdict(list)
        for key in self._unsaved:
            failure = self.failures[key]
            reason = "passed" if failure is None else "failed"
            by_group[key.group].append(Completion(key.program, storable(failure or ""), reason, None, None))
        for group, entries in by_group.items():
            store_completions(self._store, group, entries)
        self._unsaved = []
