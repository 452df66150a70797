"""End a user's function or regular expression that runs too long, without moving it to another process.

A signal interrupts sleeping, waiting and backtracking alike, but only the main thread can take one. From any other
thread, a function runs in a helper thread that is left behind, and a regular expression in a child that is killed.
"""

import contextvars
import multiprocessing
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from multiprocessing.pool import Pool
from queue import SimpleQueue
from typing import Any, TypeVar

from prefect_evals.errors import RowError

T = TypeVar("T")


class TimedOut(RowError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"it did not end in {seconds:g} seconds. Mend it, or raise `scorer_timeout`")


class _Alarm(BaseException):
    """It passes the function's own `except Exception`."""


class _Limit:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._is_armed = False
        self._holds_the_alarm = False
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] | None = None
        self._matcher: Pool | None = None

    def call(self, work: Callable[[], T]) -> T:
        return self._under_an_alarm(work) if _is_main() else self._in_the_helper(work)

    def match(self, function: Callable[..., T], *arguments: Any) -> T:
        if _is_main():
            return self._under_an_alarm(lambda: function(*arguments))
        # A match holds the interpreter's lock, so no thread could time it.
        matcher = self._matcher = self._matcher or multiprocessing.get_context("fork").Pool(1, _die_when_told)
        try:
            return matcher.apply_async(function, arguments).get(self._seconds)
        except multiprocessing.TimeoutError:
            if self._matcher is matcher:
                self._end_the_matcher()
            raise TimedOut(self._seconds) from None

    def close(self) -> None:
        if self._calls:
            self._calls.put(None)
        self._calls = None
        self._end_the_matcher()

    def _end_the_matcher(self) -> None:
        matcher, self._matcher = self._matcher, None
        if matcher:
            matcher.terminate()

    @contextmanager
    def holding_the_alarm(self) -> Iterator[None]:
        handler = signal.signal(signal.SIGALRM, self._ring)
        started = time.monotonic()
        callers_delay, callers_interval = signal.setitimer(signal.ITIMER_REAL, 0)
        self._holds_the_alarm = True
        try:
            yield
        finally:
            self._holds_the_alarm = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)
            if callers_delay:  # Such as the time-out of a flow that called ours.
                left = max(callers_delay - (time.monotonic() - started), 1e-6)
                signal.setitimer(signal.ITIMER_REAL, left, callers_interval)

    def _under_an_alarm(self, work: Callable[[], T]) -> T:
        if self._is_armed:
            return work()
        if not self._holds_the_alarm:
            with self.holding_the_alarm():
                return self._under_an_alarm(work)
        # It rings again each second, for a function that catches everything.
        signal.setitimer(signal.ITIMER_REAL, self._seconds, 1)
        try:
            try:
                self._is_armed = True
                return work()
            finally:
                self._is_armed = False
        except _Alarm:
            raise TimedOut(self._seconds) from None

    def _ring(self, *_: object) -> None:
        if self._is_armed:
            raise _Alarm

    def _in_the_helper(self, work: Callable[[], T]) -> T:
        if not self._calls:
            self._calls = SimpleQueue()
            # An executor's thread would keep the process from ending.
            threading.Thread(target=contextvars.copy_context().run, args=(_serve, self._calls), daemon=True).start()
        result: Future[T] = Future()
        self._calls.put((result, work))
        if not wait([result], self._seconds).done:
            self.close()
            raise TimedOut(self._seconds)
        return result.result()


def _serve(calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]) -> None:
    for result, work in iter(calls.get, None):
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)


def _die_when_told() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


_limit: contextvars.ContextVar[_Limit | None] = contextvars.ContextVar("time limit", default=None)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """For each call of the functions below. Outside such a block they have none."""
    limit = _Limit(seconds)
    token = _limit.set(limit)
    try:
        yield
    finally:
        _limit.reset(token)
        limit.close()


def holding_the_alarm() -> AbstractContextManager[None]:
    """For many short calls, which would spend most of their time on taking the signal and giving it back."""
    limit = _limit.get()
    return limit.holding_the_alarm() if limit and _is_main() else nullcontext()


def in_time(work: Callable[[], T]) -> T:
    limit = _limit.get()
    return limit.call(work) if limit else work()


def find_all(pattern: str, text: str, flags: int = 0) -> list[str]:
    return _match(re.findall, pattern, text, flags)


def substitute(pattern: str, replacement: str, text: str) -> str:
    return str(_match(re.sub, pattern, replacement, text))


def _match(function: Callable[..., T], *arguments: Any) -> T:
    limit = _limit.get()
    return limit.match(function, *arguments) if limit else function(*arguments)
