"""Calls to the Prefect server that wait for it while it is down, or limits their rate."""

from collections.abc import Callable
from typing import TypeVar

import httpx
import tenacity
from prefect.client.orchestration import SyncPrefectClient, get_client

from prefect_evals.utils.threads import pause
from prefect_evals.utils.timeouts import current_timeouts

T = TypeVar("T")


def _is_an_outage(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == httpx.codes.TOO_MANY_REQUESTS
    return isinstance(error, httpx.TransportError)


@tenacity.retry(
    retry=tenacity.retry_if_exception(_is_an_outage),
    stop=lambda state: tenacity.stop_after_delay(current_timeouts().outage)(state),
    wait=tenacity.wait_fixed(2),
    sleep=pause,
    reraise=True,
)
def ask(call: Callable[[SyncPrefectClient], T]) -> T:
    """`call` must be harmless to repeat."""
    with get_client(sync_client=True) as client:
        return call(client)
