"""When a call to a server is tried again, and when the request or the server is given up."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

from prefect_evals.engines.worker.messages import WARNING_PREFIX
from prefect_evals.engines.worker.protocol import ServerWorkerOptions
from prefect_evals.errors import EngineError, RowError
from prefect_evals.utils.json_text import storable

T = TypeVar("T")

START_SECONDS = 10
"""How long a server has to describe itself."""
# If a fifth of all calls fail, this loses one request in ten million.
_TRIES = 10
_QUIET_SECONDS = 30
_BACK_OFF = tenacity.wait_random_exponential(multiplier=0.2, max=10)


class Failed(Exception):
    """The server broke on this call, which may be chance or the request's doing."""

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Unavailable(Failed):
    """The server is down or busy, which is no request's doing and costs it no try."""


class Retrier:
    def __init__(self, options: ServerWorkerOptions) -> None:
        self._timeout = options["timeout"]
        self._patience = options["patience"]
        self._failing_since: float | None = None
        self._quiet_until = 0.0

    async def call(self, attempt: Callable[[], Awaitable[T]]) -> T:
        failures = 0

        def pause(state: tenacity.RetryCallState) -> float:
            nonlocal failures
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, Failed)
            self._require_patience(error)
            if not isinstance(error, Unavailable):
                failures += 1
            if failures == _TRIES:
                raise RowError(f"{_TRIES} tries failed, the last with: {error}")
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _QUIET_SECONDS
                print(f"{WARNING_PREFIX}A call to the server failed, and is tried again: {error}.", file=sys.stderr)
            return error.retry_after + _BACK_OFF(state)

        retrying = tenacity.AsyncRetrying(retry=tenacity.retry_if_exception_type(Failed), wait=pause)
        result: T = await retrying(self._in_time, attempt)
        self._failing_since = None
        return result

    def note_success(self) -> None:
        """For a streamed call, which is cancelled once its completion is finished."""
        self._failing_since = None

    async def _in_time(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await asyncio.wait_for(attempt(), self._timeout)
        except asyncio.TimeoutError:  # noqa: UP041  In Python 3.10 it is not the built-in one.
            raise Failed(f"no answer in {self._timeout:g} seconds (`timeout`)") from None

    def _require_patience(self, error: Failed) -> None:
        """One clock for all requests, or each in turn would wait for a server that has gone."""
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() + error.retry_after - self._failing_since > self._patience:
            why = f"asks for a wait of {error.retry_after:g} seconds" if error.retry_after else "answers nothing"
            raise EngineError(
                f"the server {why}, and `patience` is {self._patience:g} seconds: {error}. Run again to resume"
            )


def cause_in(text: object, options: ServerWorkerOptions) -> str:
    """A server's message, made short, and without any secret that it repeats."""
    cause = storable(str(text))
    for secret in options["secrets"]:
        cause = cause.replace(secret, "***")
    return " ".join(cause.split())[:400].rstrip(".")
