"""Ray as a launcher: each lane is a prefect-ray task."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from typing import Any

import ray
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect_ray import RayTaskRunner
from prefect_ray.context import remote_options

from prefect_evals.errors import InputError
from prefect_evals.execution.job_dir import JobDir
from prefect_evals.execution.lane_main import do_job
from prefect_evals.execution.launchers import LaneStatus
from prefect_evals.spec import Candidate
from prefect_evals.tasks.logs import send_logs_to_prefect
from prefect_evals.tasks.temporary_server import configured_url

_TICK = 1.0


@task(name="lane", task_run_name="{title}", cache_policy=NO_CACHE, persist_result=False)
def lane_task(job_dir: str, number: int, title: str) -> None:
    send_logs_to_prefect()
    do_job(JobDir(job_dir, _TICK), number)


@contextlib.contextmanager
def open_ray() -> Iterator[RayTaskRunner]:
    """The cluster at RAY_ADDRESS, or else one on this host for the length of the run."""
    address = os.environ.get("RAY_ADDRESS")
    own = {"address": "local", "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    with contextlib.ExitStack() as stack:
        try:
            runner = RayTaskRunner(init_kwargs={"log_to_driver": False} | ({} if address else own))
            stack.enter_context(runner)
        except ConnectionError as error:
            raise InputError(f"cannot reach Ray at {address} ({error}). Start it, or unset RAY_ADDRESS") from None
        if not configured_url() and len({node["NodeManagerAddress"] for node in ray.nodes()}) > 1:
            raise InputError("Ray's other hosts cannot reach a temporary Prefect server. Set PREFECT_API_URL")
        yield runner


class RayLauncher:
    tick = _TICK
    stamp: str | None = None

    def __init__(self, runner: RayTaskRunner, candidate: Candidate, store: str, wait_seconds: float) -> None:
        assert candidate.ray and candidate.place
        self.name = candidate.place
        self.job_dirs_root = store
        self.wait_seconds = wait_seconds
        self._runner = runner
        # prefect-ray pickles the context of the call. A task's would bring its parameters, so we use the flow's.
        self._context = contextvars.copy_context()
        self._asked = candidate.ray
        self._needs = {"GPU": candidate.ray.gpus, "CPU": candidate.ray.cpus} | candidate.ray.resources
        # A cluster of our own will not grow.
        obstacle = None if os.environ.get("RAY_ADDRESS") else self.obstacle()
        if obstacle:
            raise InputError(
                f"{self.name}: {obstacle}. Lower `ray`'s `gpus` or `cpus`, or set RAY_ADDRESS to a cluster"
            )
        self.lanes = max(self._room(), 1) if candidate.ray.gpus else 1

    def start(self, job_dir: JobDir, lane: int, title: str) -> "_RayRun":
        parameters = {"job_dir": job_dir.files.location, "number": lane, "title": title}
        return _RayRun(self._context.copy().run(self._submit, parameters), self)

    def _submit(self, parameters: dict[str, object]) -> Any:
        # Here, because each lane imports this module, and would pay seconds for it.
        from prefect.server.api.server import SubprocessASGIServer

        asked = self._asked
        # Given the URL, a lane shares the temporary server of a team's own flow, and starts none of its own.
        url = get_current_settings().api.url or SubprocessASGIServer().api_url
        with (
            temporary_settings({PREFECT_API_URL: url}),
            # The run's own retries take the place of Ray's.
            remote_options(num_gpus=asked.gpus, num_cpus=asked.cpus, resources=asked.resources, max_retries=0),
        ):
            return self._runner.submit(lane_task, parameters)

    def obstacle(self) -> str | None:
        return None if self._room() else "no node has these resources"

    def _room(self) -> int:
        """How many lanes the cluster could hold."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        needs = {name: amount for name, amount in self._needs.items() if amount}
        return sum(min((int(has.get(name, 0) / amount) for name, amount in needs.items()), default=1) for has in nodes)


class _RayRun:
    def __init__(self, future: Any, launcher: RayLauncher) -> None:
        self._future = future
        self._launcher = launcher

    def status(self) -> LaneStatus:
        if not ray.wait([self._future.wrapped_future], timeout=0)[0]:
            return LaneStatus(problem=self._launcher.obstacle())
        self._future.wait()
        state = self._future.state
        return LaneStatus(
            has_ended=True, problem=None if state.is_completed() else f"ended as {state.name}: {state.message}"
        )

    def wait(self, seconds: float) -> None:
        ray.wait([self._future.wrapped_future], timeout=seconds)

    def dismiss(self, *, is_dead: bool = False) -> None:
        ray.cancel(self._future.wrapped_future, force=True)
