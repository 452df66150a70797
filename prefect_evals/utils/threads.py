"""Work in a thread that can be told to stop. Signals reach the main thread only, which passes them on this way."""

import contextvars
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, as_completed, wait
from typing import Generic, TypeVar

T = TypeVar("T")

_stop: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("stop")
# Long enough to save completions. A download cannot be stopped, and is left to end with the process.
_STOPPING_SECONDS = 25


class Stopped(BaseException):
    """Like Ctrl-C, it passes every `except Exception`."""


def pause(seconds: float = 0) -> None:
    """Sleep, unless this thread has been told to stop."""
    if _stop.get(threading.Event()).wait(seconds):
        raise Stopped


def wait_for_all(threads: "Collection[Background[T]]") -> None:
    """Raise the first error at once, so that it does not wait for another thread's work."""
    for future in as_completed(thread.future for thread in threads):
        future.result()


class Background(Generic[T]):
    def __init__(self, call: Callable[[], T]) -> None:
        self._stop = threading.Event()
        self.future: Future[T] = Future()
        threading.Thread(target=contextvars.copy_context().run, args=(self._run, call), daemon=True).start()

    def has_ended(self, within: float = 0) -> bool:
        return bool(wait([self.future], within).done)

    def result(self) -> T:
        return self.future.result()

    def ask_to_stop(self) -> None:
        self._stop.set()

    def stop(self) -> None:
        self.ask_to_stop()
        self.has_ended(_STOPPING_SECONDS)

    def _run(self, call: Callable[[], T]) -> None:
        _stop.set(self._stop)
        try:
            self.future.set_result(call())
        except BaseException as error:
            self.future.set_exception(error)
