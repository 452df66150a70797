"""Notice an engine that lives but gets nowhere."""

import time
from typing import Any

from prefect_evals.engines.process import WorkerProcess
from prefect_evals.errors import EngineCrash

_SIGNS_OF_PROGRESS = ("phase", "probe", "tokens", "answers", "failures")


class StallDetector:
    """Only the time spent waiting for the engine counts, and not that for tools, other lanes or the store."""

    def __init__(self, limit: float | None) -> None:
        self._limit = limit
        self._waited = 0.0

    def receive(self, child: WorkerProcess) -> dict[str, Any]:
        """The next message, or an empty one within a second."""
        started = time.monotonic()
        message = child.receive(timeout=min(1, self._limit or 1))
        self._waited = 0 if any(map(message.get, _SIGNS_OF_PROGRESS)) else self._waited + time.monotonic() - started
        if self._limit and self._waited > self._limit:
            child.kill_its_group()
            raise EngineCrash(f"the engine made no progress for {self._limit:g} seconds (`engine_timeout`)")
        return message
