"""Wait for a remote file system that is down for a while."""

import logging
from collections.abc import Callable
from typing import TypeVar

import tenacity
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LASTING = (FileNotFoundError, FileExistsError, PermissionError)


def patiently(fs: AbstractFileSystem, call: Callable[[], T]) -> T:
    """`call` must be harmless to repeat. Whatever the file system's own errors are, an `OSError` comes out."""
    if isinstance(fs, LocalFileSystem):
        return call()
    timeout = _outage_seconds()
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, Exception) and not isinstance(error, _LASTING)
        ),
        stop=tenacity.stop_after_delay(timeout),
        wait=tenacity.wait_exponential(max=5),
        before_sleep=_announce,
    )
    try:
        return retrying(_telling_refusals, call)
    except tenacity.RetryError as failure:
        cause = failure.last_attempt.exception()
        raise ConnectionError(f"The storage has failed for {timeout:g} seconds ({cause})") from None


def _outage_seconds() -> float:
    from prefect_evals.utils.timeouts import current_timeouts  # With pydantic, which reading a folder does without.

    return current_timeouts().outage


def _telling_refusals(call: Callable[[], T]) -> T:
    """Of the buckets' file systems, only s3fs raises `PermissionError`."""
    try:
        return call()
    except Exception as error:
        from_gcs = isinstance(error, OSError) and str(error).startswith("Forbidden")
        from_azure = getattr(error, "status_code", None) in (401, 403)
        if from_gcs or from_azure:
            raise PermissionError(" ".join(str(error).split())) from None
        raise


def _announce(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1:
        logger.warning("The storage does not answer. Trying again for up to %g seconds.", _outage_seconds())
