"""The folder through which a flow and the lanes of one job talk, so that Prefect carries only its address.

Each file has one writer. Nothing is locked: a mark only advises, and a request that is done twice does no harm.
"""

import contextlib
import time
import uuid
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.spec import Candidate
from prefect_evals.store.store import Store
from prefect_evals.tools.loop.config import ToolConfig
from prefect_evals.utils.timeouts import Timeouts, current_timeouts

RELEASE = version("prefect-evals")
COMPLETE, ABANDONED = "complete", "abandoned"
ALL = -1
"""The mask of a finished shard."""
JobKind = Literal["describe", "build", "compile", "generate"]


class Shard(NamedTuple):
    generator: str
    size: int
    owner: int


class Job(BaseModel):
    kind: JobKind
    store: str
    lanes: int = 1
    candidates: dict[str, Candidate]
    identities: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By candidate, the generator that the flow planned with."""
    cache_scope: str | None = None
    question: dict[str, Any] = Field(default_factory=dict)
    """What `describe` must know of the model."""
    workload: WorkloadSize = WorkloadSize(0, 0, 0, False)
    shards: list[Shard] = Field(default_factory=list)
    setups: dict[str, ToolConfig] = Field(default_factory=dict)
    is_fresh: bool = False
    engine_timeout: float | None = None
    timeouts: Timeouts = Field(default_factory=current_timeouts)
    release: str = RELEASE

    def missing(self, reports: Mapping[int, "LaneReport"]) -> dict[int, int]:
        """For each unfinished shard, a mask of the requests that no lane has saved."""
        masks = {index: (1 << shard.size) - 1 for index, shard in enumerate(self.shards)}
        for report in reports.values():
            for index, finished in report.finished.items():
                masks[index] &= ~finished
        return {index: mask for index, mask in masks.items() if mask}


class LaneReport(BaseModel):
    """What a lane has done. Another thread writes it out, so its mappings are replaced and never changed."""

    host: str = ""
    beat: int = 0
    is_generating: bool = False
    rows: int = 0
    tokens: int = 0
    under_way: float = 0.0
    seconds: float = 0.0
    """Spent on those tokens."""
    finished: dict[int, int] = Field(default_factory=dict)
    """By shard, a mask of the requests whose answer or failure is saved."""
    gave_up: dict[str, str] = Field(default_factory=dict)
    """By candidate, why."""
    has_another_engine: bool = False
    timing: dict[str, Any] | None = None
    result: dict[str, Any] | None = None
    ended: bool = False


class Claim(NamedTuple):
    """A lane has taken a shard, after `turn` others."""

    turn: int
    lane: int


class JobDir:
    def __init__(self, location: str, tick: float = 2.0) -> None:
        self.files = Store(location)
        self.tick = min(tick, current_timeouts().heartbeat)
        """Seconds between two looks at it."""

    def post(self, job: Job) -> None:
        self.write_flow_heartbeat(0)
        self.files.write_json("job.json", job.model_dump(mode="json"))

    def posted(self) -> dict[str, Any] | None:
        return self._read("job.json")

    def write_flow_heartbeat(self, sign: int | str) -> None:
        """The flow's heartbeat: a count, and in the end `COMPLETE` or `ABANDONED`."""
        self.files.write_json("pulse.json", sign)

    def flow_heartbeat(self) -> int | str | None:
        return self._read("pulse.json")

    def write_report(self, lane: int, report: LaneReport) -> None:
        self.files.write_json(f"reports/{lane}", report.model_dump(mode="json"))

    def reports(self) -> dict[int, LaneReport]:
        found = {int(lane): self._read(f"reports/{lane}") for lane in self.files.names_in("reports")}
        return {lane: LaneReport.model_validate(report) for lane, report in found.items() if report}

    def mark(self, shard: int, mark: Claim) -> None:
        self.files.write_json(f"marks/{shard}-{mark.turn}-{mark.lane}", {})

    def holders(self) -> dict[int, Claim]:
        """By shard, the mark of its latest turn. Of lanes that took one turn at once, the lowest has it."""
        marks = [tuple(map(int, name.split("-"))) for name in self.files.names_in("marks")]
        return {shard: Claim(turn, lane) for shard, turn, lane in sorted(marks, key=lambda mark: (mark[1], -mark[2]))}

    def add_failures(self, errors: Mapping[str, str]) -> None:
        self.files.write_json(f"failures/{uuid.uuid4().hex}", errors)

    def failures(self) -> Iterator[dict[str, str]]:
        return (self.files.read_json(f"failures/{name}") for name in self.files.names_in("failures"))

    def _read(self, path: str) -> Any:
        try:
            return self.files.read_json(path)
        except FileNotFoundError:
            return None


@contextlib.contextmanager
def new_job_dir(parent: str, tick: float) -> Iterator[JobDir]:
    job_dir = JobDir(f"{parent.rstrip('/')}/work/{uuid.uuid4().hex}", tick)
    try:
        yield job_dir
    finally:
        # What stays is left to `prune`.
        with contextlib.suppress(OSError):
            job_dir.files.remove_all()


class Silence:
    """Tells that a heartbeat has stopped changing, by our own clock, since hosts' clocks differ."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._sign: object = None
        self._seconds = 0.0
        self._looked = time.monotonic()

    def is_too_long(self, sign: object) -> bool:
        # While the store is away, neither side can be heard, so a long gap between our looks counts as a short one.
        gap = min(time.monotonic() - self._looked, self._timeouts.heartbeat)
        self._seconds = self._seconds + gap if sign == self._sign else 0.0
        self._sign, self._looked = sign, time.monotonic()
        return self._seconds >= self._timeouts.silence
