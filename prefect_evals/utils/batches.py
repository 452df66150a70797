"""Call a pure function on many batches: in this process while that is quick, and then in workers."""

import logging
import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from prefect_evals.utils.threads import pause
from prefect_evals.utils.time_limits import holding_the_alarm

logger = logging.getLogger(__name__)

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_FIRST_SIZE = 8
_LARGEST_SIZE = 1000
_BATCH_SECONDS = 0.25
_BATCHES_A_WORKER = 2


class CannotLoad(Exception):
    """A worker lacks something that the function needs, such as a module that lives only in the main process."""


class Job(NamedTuple):
    function: bytes
    """Pickled, with a token that keeps a worker from using it for a later run."""
    timeout: float


class Timed(NamedTuple, Generic[Result]):
    result: Result
    seconds: float


class Executor(Protocol):
    size: int
    """How many batches it runs at once."""

    def is_worth_using(self, seconds_spent: float, seconds_left: float) -> bool:
        """Given the time that the last batch took in this process, and that the rest would."""

    def submit(self, job: Job, batch: object) -> Future[Timed[Any]]: ...


def run_timed(function: Callable[[Batch], Result], batch: Batch) -> Timed[Result]:
    started = time.monotonic()
    with holding_the_alarm():
        result = function(batch)
    return Timed(result, time.monotonic() - started)


class BatchRunner(Generic[Batch, Result]):
    """`take` gets the results in the order of their batches. With no executor, the function stays in this process."""

    def __init__(
        self,
        function: Callable[[Batch], Result],
        take: Callable[[Result], None],
        executor: Executor | None,
        timeout: float,
    ) -> None:
        self.batch_size = _FIRST_SIZE
        """How many items the next batch should have."""
        self._function = function
        self._take = take
        self._executor = executor
        self._timeout = timeout
        self._job: Job | None = None
        self._running: deque[tuple[Future[Timed[Result]], Batch, int]] = deque()
        self._seconds_an_item = self._seconds_here = 0.0

    @property
    def has_room(self) -> bool:
        return not self._executor or len(self._running) < max(1, self._executor.size * _BATCHES_A_WORKER)

    def submit(self, batch: Batch, size: int, left: int) -> None:
        """`left` counts the items of this batch and of all that will follow."""
        while not self.has_room:
            self._take_oldest()
        spent, self._seconds_here = self._seconds_here, 0
        if self._executor and self._executor.is_worth_using(spent, self._seconds_an_item * left):
            self._job = self._job or Job(pickle.dumps((uuid.uuid4(), self._function)), self._timeout)
            self._running.append((self._executor.submit(self._job, batch), batch, size))
            return
        self.finish()
        timed = run_timed(self._function, batch)
        self._seconds_here = timed.seconds
        self._note(timed, size)

    def take_finished(self) -> None:
        while self._running and self._running[0][0].done():
            self._take_oldest()

    def finish(self) -> None:
        while self._running:
            self._take_oldest()

    def _take_oldest(self) -> None:
        future, batch, size = self._running.popleft()
        while not wait([future], 1).done:
            pause()
        try:
            timed = future.result()
        except CannotLoad as error:
            if self._executor:
                logger.warning("Going on in one process, since a worker cannot load its part (%s).", error)
            self._executor = None
            timed = run_timed(self._function, batch)
        self._note(timed, size)

    def _note(self, timed: Timed[Result], size: int) -> None:
        self._seconds_an_item = max(timed.seconds / size, 1e-9)
        fitting = int(_BATCH_SECONDS / self._seconds_an_item)
        self.batch_size = max(1, min(fitting, 8 * self.batch_size, _LARGEST_SIZE))
        self._take(timed.result)
