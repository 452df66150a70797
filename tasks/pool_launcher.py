"""A work pool as a launcher: each lane is a run of the deployment `lane/POOL`."""

import contextlib
import json
import os
import time
from pathlib import PurePath
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import WorkQueueStatus
from prefect.context import FlowRunContext
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelling, Crashed, State

from prefect_evals.errors import InputError
from prefect_evals.execution.job_dir import JobDir
from prefect_evals.execution.launchers import LaneStatus
from prefect_evals.spec import Candidate
from prefect_evals.tasks.client import ask
from prefect_evals.tasks.pool_lanes import PoolLanes
from prefect_evals.tasks.pools import (
    count_live_workers,
    lane_deployment,
    needs_workers,
    read_deployment,
    read_pool,
    read_queue,
    require_lane_deployment,
)
from prefect_evals.tasks.temporary_server import configured_url
from prefect_evals.utils.json_text import digest
from prefect_evals.utils.paths import is_url, plain_location

LANE_TAG = "prefect-evals-lane"


class PoolLauncher:
    """Making one refuses whatever could not work."""

    tick = 2.0

    def __init__(self, candidate: Candidate, store: str, wait_seconds: float) -> None:
        assert candidate.pool and candidate.place
        if not configured_url():
            raise InputError("a `pool` needs a Prefect server. Set PREFECT_API_URL, or remove it")
        self.name = candidate.place
        self.job_dirs_root = store
        self.wait_seconds = wait_seconds
        self._pool = read_pool(candidate.pool)
        found = read_deployment(lane_deployment(candidate.pool))
        self._queue = read_queue(self._pool, candidate.queue or (found.work_queue_name if found else None))
        live = count_live_workers(self._pool)
        self._refuse_starving(live)
        deployment = require_lane_deployment(candidate.pool)
        self._deployment = deployment.id
        infrastructure = [self._pool.base_job_template, deployment.job_variables]
        self._refuse_unmounted(store, json.dumps(infrastructure, ensure_ascii=False))
        self.stamp: str | None = digest(infrastructure)
        free_workers = live - 1 if self._holds_the_flow() else live
        self.lanes = 1 if candidate.queue else max(free_workers, 1)
        self._started = PoolLanes(self._obstacle)

    def start(self, job_dir: JobDir, lane: int, title: str) -> "_PoolRun":
        arguments = {"board": job_dir.files.location, "number": lane, "parent": self._flow_run_id()}
        run: Any = ask(
            lambda _: run_deployment(
                self._deployment,
                parameters=arguments,
                flow_run_name=title,
                work_queue_name=self._queue.name,
                tags=[LANE_TAG],
                idempotency_key=digest(arguments),
                timeout=0,
            )
        )
        self._started.watch(run.id)
        return _PoolRun(run.id, self._started)

    def _obstacle(self) -> str | None:
        """What keeps a scheduled lane from starting. A worker that is only busy is none."""
        if ask(lambda client: client.read_work_pool(self._pool.name)).is_paused:
            return "it is paused"
        queue = ask(lambda client: client.read_work_queue(self._queue.id))
        if queue.is_paused:
            return "its queue is paused"
        return "it has no live worker" if needs_workers(self._pool) and queue.status != WorkQueueStatus.READY else None

    def _holds_the_flow(self) -> bool:
        run = _deployed_run()
        return bool(run and run.work_pool_name == self._pool.name)

    def _refuse_starving(self, live_workers: int) -> None:
        if not self._holds_the_flow():
            return
        shares_queue = _deployed_run().work_queue_id == self._queue.id
        limits = (self._pool.concurrency_limit, self._queue.concurrency_limit if shares_queue else None)
        if 1 in limits:
            why = "takes the one run that its concurrency limit allows"
        elif live_workers == 1:
            # Prefect does not say what --limit a worker has.
            why = "occupies its only worker"
        else:
            return
        raise InputError(
            f"the flow itself runs on {self.name} and {why}, so it would starve its lanes. "
            "Deploy it on a pool of its own, or remove `pool` to run the lanes beside it"
        )

    def _refuse_unmounted(self, store: str, infrastructure: str) -> None:
        """A container sees a folder only if its job names it. A process worker's first lane tells for itself."""
        path = plain_location(store)[0].removeprefix("file://")
        if is_url(path) or self._pool.type == "process":
            return
        folders = [str(folder) for folder in (PurePath(path), *PurePath(path).parents[:-1])]
        if not any(f"{folder}{end}" in infrastructure for folder in folders for end in ('"', '/"', ":")):
            raise InputError(
                f"the store {path} is a local folder, but {self.name} runs lanes on other hosts or in containers. "
                "Use a bucket, or mount the folder at that path in the pool's job template"
            )

    @staticmethod
    def _flow_run_id() -> str | None:
        context = FlowRunContext.get()
        return str(context.flow_run.id) if context and context.flow_run else None


def _deployed_run() -> Any:
    """The flow run that holds a worker's slot: this one, or the team's own flow that called it."""
    run_id = os.environ.get("PREFECT__FLOW_RUN_ID")
    return run_id and ask(lambda client: client.read_flow_run(UUID(run_id)))


class _PoolRun:
    def __init__(self, run_id: UUID, lanes: PoolLanes) -> None:
        self._id = run_id
        self._lanes = lanes

    def status(self) -> LaneStatus:
        return self._lanes.status(self._id)

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def dismiss(self, *, is_dead: bool = False) -> None:
        # With its worker gone too, nothing else would ever end it.
        state: State = Crashed(message="It sent no heartbeat.") if is_dead else Cancelling()
        # A lane that misses this finds its job closed.
        with contextlib.suppress(httpx.HTTPError, ObjectNotFound), get_client(sync_client=True) as client:
            current = client.read_flow_run(self._id).state
            if not current or not current.is_final():
                client.set_flow_run_state(self._id, state)
