"""When a call to a server is tried again, and when the request or the server is given up."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import tenacity

from prefect_evals.engines.worker.messages import WARNING_PREFIX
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
    """The server is away or busy, which is no request's doing and costs it no try."""


class Retrier:
    def __init__(self, options: dict[str, Any]) -> None:
        self._timeout, self._patience = options["timeout"], options["patience"]
        self._failing_since: float | None = None
        self._quiet_until = 0.0

    async def call(self, attempt: Callable[[], Awaitable[T]]) -> T:
        failures = 0

        def pause(state: tenacity.RetryCallState) -> float:
            nonlocal failures
            fault = state.outcome and state.outcome.exception()
            assert isinstance(fault, Failed)
            self._require_hope(fault)
            failures += not isinstance(fault, Unavailable)
            if failures == _TRIES:
                raise RowError(f"{_TRIES} tries failed, the last with: {fault}")
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _QUIET_SECONDS
                print(f"{WARNING_PREFIX}A call to the server failed, and is tried again: {fault}.", file=sys.stderr)
            return fault.retry_after + _BACK_OFF(state)

        retrying = tenacity.AsyncRetrying(retry=tenacity.retry_if_exception_type(Failed), wait=pause)
        result: T = await retrying(self._in_time, attempt)
        self._failing_since = None
        return result

    def note_success(self) -> None:
        """For a streamed call, which is cancelled once it has said enough."""
        self._failing_since = None

    async def _in_time(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await asyncio.wait_for(attempt(), self._timeout)
        except asyncio.TimeoutError:  # noqa: UP041  In Python 3.10 it is not the built-in one.
            raise Failed(f"no answer in {self._timeout:g} seconds (`timeout`)") from None

    def _require_hope(self, fault: Failed) -> None:
        """One clock for all requests, or each in turn would wait for a server that has gone."""
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() + fault.retry_after - self._failing_since > self._patience:
            why = f"asks for a wait of {fault.retry_after:g} seconds" if fault.retry_after else "answers nothing"
            raise EngineError(
                f"the server {why}, and `patience` is {self._patience:g} seconds: {fault}. Run again to resume"
            )


def cause_in(text: object, options: dict[str, Any]) -> str:
    """A server's words, made short, and without any secret that it repeats."""
    cause = storable(str(text))
    for secret in options["secrets"]:
        cause = cause.replace(secret, "***")
    return " ".join(cause.split())[:400].rstrip(".")
