"""Where lanes run. Here is the launcher beside the flow; work pools and Ray are in `prefect_evals.tasks`."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from prefect_evals.execution.job_dir import JobDir
from prefect_evals.execution.lane_main import do_job
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.utils.threads import Background


class LaneStatus(NamedTuple):
    is_starting: bool = False
    is_running: bool = False
    has_ended: bool = False
    problem: str | None = None
    """Why it has failed, or may never start."""


class LaneRun(Protocol):
    def status(self) -> LaneStatus: ...

    def wait(self, seconds: float) -> None:
        """It may return early if the lane ends."""

    def dismiss(self, *, is_dead: bool = False) -> None:
        """End it, whether or not it has started."""


class Launcher(Protocol):
    name: str
    job_dirs_root: str
    """A folder that the flow and the lanes both see."""
    tick: float
    lanes: int
    """How many, unless the spec says."""
    wait_seconds: float
    """How long to wait for a lane that may never start."""
    stamp: str | None
    """Changes when the launcher's engines are known to have changed. With none, they are described for each run."""

    def start(self, job_dir: JobDir, lane: int, title: str) -> LaneRun: ...


Launchers = Mapping[str, Launcher]
"""By `Candidate.place`."""


class LocalLauncher:
    name = "this host"
    wait_seconds = 0.0
    stamp: str | None = None

    def __init__(self, models: dict[str, ResolvedModel], scratch: Path, tick: float) -> None:
        self.tick = tick
        self._models = models
        self.job_dirs_root = str(scratch)
        self.lanes = len(next(iter(models.values())).engine.description.slots) or 1

    def start(self, job_dir: JobDir, lane: int, title: str) -> LaneRun:
        return _ThreadRun(Background(lambda: do_job(job_dir, lane, self._models)))


class _ThreadRun:
    def __init__(self, thread: Background[int]) -> None:
        self._thread = thread

    def status(self) -> LaneStatus:
        if not self._thread.has_ended():
            return LaneStatus(is_running=True)
        # Its error, such as a full disk, is the flow's own.
        self._thread.result()
        return LaneStatus(has_ended=True)

    def wait(self, seconds: float) -> None:
        self._thread.has_ended(seconds)

    def dismiss(self, *, is_dead: bool = False) -> None:
        self._thread.stop()
