"""The folder through which a flow and the lanes of one job talk, so that Prefect carries only its address.

    job.json      the flow      what to do
    shards/N      the flow      the requests
    postings/N    the flow      the shards that it has added since job.json, if the job is open
    pulse.json    the flow      its heartbeat
    reports/LANE  each lane     its heartbeat, and what it has saved
    marks/...     each lane     the shards that it has claimed
    failures/...  each lane     the requests that failed

Each file has one writer. Nothing is locked: a claim only advises, and a request that is done twice does no harm.
"""

import contextlib
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from prefect_evals.execution.job import Claim, Job, LaneReport, Posting
from prefect_evals.store.store import Store
from prefect_evals.utils.json_text import JsonObject
from prefect_evals.utils.timeouts import Timeouts, current_timeouts

COMPLETE, ABANDONED = "complete", "abandoned"


class JobDir:
    def __init__(self, location: str, tick: float = 2.0) -> None:
        self.files = Store(location)
        self.tick = min(tick, current_timeouts().heartbeat)
        """Seconds between two looks at it."""

    def post(self, job: Job) -> None:
        self.write_flow_heartbeat(0)
        self.files.write_json("job.json", job.model_dump(mode="json"))

    def posted(self) -> JsonObject | None:
        """Not parsed, since another release may have written it."""
        return self._read("job.json")

    def add_posting(self, number: int, posting: Posting) -> None:
        self.files.write_json(f"postings/{number}", posting.model_dump(mode="json"))

    def posting(self, number: int) -> Posting | None:
        found = self._read(f"postings/{number}")
        return found and Posting.model_validate(found)

    def write_flow_heartbeat(self, heartbeat: int | str) -> None:
        """A count, and in the end `COMPLETE` or `ABANDONED`."""
        self.files.write_json("pulse.json", heartbeat)

    def flow_heartbeat(self) -> int | str | None:
        return self._read("pulse.json")

    def write_report(self, lane: int, report: LaneReport) -> None:
        self.files.write_json(f"reports/{lane}", report.model_dump(mode="json"))

    def reports(self) -> dict[int, LaneReport]:
        found = {int(lane): self._read(f"reports/{lane}") for lane in self.files.names_in("reports")}
        return {lane: LaneReport.model_validate(report) for lane, report in found.items() if report}

    def write_claim(self, shard: int, claim: Claim) -> None:
        self.files.write_json(f"marks/{shard}-{claim.attempt}-{claim.lane}", {})

    def claims(self) -> dict[int, Claim]:
        """By shard, the claim that holds."""
        holding: dict[int, Claim] = {}
        for name in self.files.names_in("marks"):
            shard, attempt, lane = map(int, name.split("-"))
            claim = Claim(attempt, lane)
            if shard not in holding or claim.beats(holding[shard]):
                holding[shard] = claim
        return holding

    def add_failures(self, errors: Mapping[str, str]) -> None:
        self.files.write_json(f"failures/{uuid.uuid4().hex}", errors)

    def failure_files(self) -> set[str]:
        return set(self.files.names_in("failures"))

    def failures(self, file: str) -> dict[str, str]:
        return dict(self.files.read_json(f"failures/{file}"))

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


class HeartbeatMonitor:
    """Tells that a heartbeat has stopped changing, by our own clock, since hosts' clocks differ."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._latest: object = None
        self._silent_for = 0.0
        self._looked = time.monotonic()

    def has_stopped(self, heartbeat: object) -> bool:
        # While the store is down, neither side can be heard, so a long gap between our looks counts as a short one.
        gap = min(time.monotonic() - self._looked, self._timeouts.heartbeat)
        self._silent_for = self._silent_for + gap if heartbeat == self._latest else 0.0
        self._latest, self._looked = heartbeat, time.monotonic()
        return self._silent_for >= self._timeouts.silence
