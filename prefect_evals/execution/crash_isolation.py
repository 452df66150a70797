"""Find the request that keeps crashing an engine, so that it fails alone."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator

from prefect_evals.engines.worker.protocol import Request
from prefect_evals.execution.engine_client import LoadedModel

# One crash may be chance, so the first retry runs at full speed.
_CRASHES_TO_SUSPECT = 2
_CRASHES_TO_BLAME = 3
# Each narrowing costs a load of the engine, so it takes large steps.
_GROUPS = 16


class CrashIsolation:
    def __init__(self) -> None:
        self._running: set[str] = set()
        self._unsettled: dict[str, tuple[LoadedModel, Request]] = {}
        self._crashes: Counter[str] = Counter()
        self.blamed_in_a_row = 0

    @property
    def any_running(self) -> bool:
        return bool(self._running)

    def start(self, model: LoadedModel, requests: list[Request]) -> None:
        self._unsettled |= {request.key: (model, request) for request in requests}
        self._running.update(request.key for request in requests)

    def settle(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._forget(key)
            self.blamed_in_a_row = 0

    def blame(self) -> str | None:
        """Count a crash against what was running, and return the request that caused it, if that is now clear."""
        self._crashes.update(self._running)
        key, *others = self._running
        if others or self._crashes[key] < _CRASHES_TO_BLAME:
            return None
        self._forget(key)
        self.blamed_in_a_row += 1
        return key

    def groups(self, models: list[LoadedModel]) -> Iterator[tuple[LoadedModel, list[Request]]]:
        """What a new engine should run first, one group at a time, the likeliest first."""
        suspected = [key for key, crashes in self._crashes.most_common() if crashes >= _CRASHES_TO_SUSPECT]
        levels = [list(keys) for _, keys in itertools.groupby(suspected, self._crashes.get)]
        for keys, model in itertools.product(levels, models):
            held = (self._unsettled[key] for key in keys if key in self._unsettled)
            requests = [request for owner, request in held if owner is model]
            size = math.ceil(len(keys) / _GROUPS)
            for start in range(0, len(requests), size):
                yield model, requests[start : start + size]

    def forget_running(self) -> None:
        self._running.clear()

    def _forget(self, key: str) -> None:
        self._running.discard(key)
        del self._unsettled[key], self._crashes[key]
