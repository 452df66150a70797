"""The `lane` flow, which a work pool runs for `evaluate` and `build`."""

import contextlib
from uuid import UUID

import httpx
from prefect import flow, get_run_logger
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from prefect_evals.execution.job_dir import JobDir
from prefect_evals.execution.lane_main import do_job
from prefect_evals.tasks.logs import send_logs_to_prefect
from prefect_evals.utils.paths import filesystem, reaching

_REQUEST_SECONDS = 3


@flow(persist_result=False)
def lane(board: str, number: int, parent: UUID | None = None) -> None:
    """Describe, build or generate on one worker. `evaluate` and `build` start it: it is not run by hand.

    Args:
        board: The job directory, in the store.
        number: Which of the job's lanes this is.
        parent: The flow run that it works for.
    """
    send_logs_to_prefect()
    fs, path = filesystem(board)
    with reaching(f"the store's {board}"):
        fs.exists(path)
    rows = do_job(JobDir(board), number, flow_has_ended=lambda: bool(parent and _has_ended(parent)))
    if rows:
        get_run_logger().info("This lane finished %d requests.", rows)


def _has_ended(run_id: UUID) -> bool:
    # A server that is down must not hold up the lane's own heartbeats.
    with (
        contextlib.suppress(httpx.HTTPError),
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
        get_client({"timeout": _REQUEST_SECONDS}, sync_client=True) as client,
    ):
        try:
            state = client.read_flow_run(run_id).state
        except ObjectNotFound:
            return True
        return bool(state and state.is_final())
    return False
