"""The flow's side of a job: start its lanes, watch them until it is done or none is left, and end the rest."""

import contextlib
import functools
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from prefect_evals.errors import InputError, StaleDescription
from prefect_evals.execution.job import Job, LaneReport
from prefect_evals.execution.job_dir import ABANDONED, COMPLETE, HeartbeatMonitor, JobDir, new_job_dir
from prefect_evals.execution.launchers import LaneRun, LaneStatus, Launcher
from prefect_evals.utils.threads import Background, pause

logger = logging.getLogger(__name__)

TRIES = 4
"""The first, and three retries."""
_USUAL_START_SECONDS = 120.0

Watch = Callable[[Mapping[int, LaneReport], bool], None]
"""Takes the lanes' reports, and whether any lane has a worker and a device. It may extend an open job."""


@dataclass
class JobOutcome:
    reports: dict[int, LaneReport] = field(default_factory=dict)
    lost: str | None = None
    """What became of a lane that ended without finishing or giving up."""
    unserved: str | None = None
    """Why no lane started."""

    def gave_up(self, candidate: str) -> str | None:
        causes = [report.gave_up[candidate] for report in self.reports.values() if candidate in report.gave_up]
        return causes[0] if causes else None


def supervise(launcher: Launcher, job_dir: JobDir, job: Job, watch: Watch = lambda *_: None) -> JobOutcome:
    return _Supervisor(launcher, job_dir, job, watch).run()


def run_alone(launcher: Launcher, job: Job, *, is_cached: bool = False) -> tuple[LaneReport, str | None]:
    """Do a job that has no shards. Return its report, and why it failed if it did."""
    for _ in range(TRIES):
        with new_job_dir(launcher.job_dirs_root, launcher.tick) as job_dir:
            outcome = supervise(launcher, job_dir, job)
        require_current(outcome.reports, is_cached=is_cached)
        if not outcome.lost:
            break
    report = outcome.reports.get(0, LaneReport())
    return report, outcome.unserved or outcome.lost or next(iter(report.gave_up.values()), None)


def require_current(reports: Mapping[int, LaneReport], *, is_cached: bool) -> None:
    if is_cached and any(report.has_another_engine for report in reports.values()):
        raise StaleDescription


def _has_a_place(status: LaneStatus, report: LaneReport | None) -> bool:
    return not report.awaits_a_device if report else status.is_starting or status.is_running


class _Supervisor:
    def __init__(self, launcher: Launcher, job_dir: JobDir, job: Job, watch: Watch) -> None:
        self._launcher = launcher
        self._job_dir = job_dir
        self._job = job
        self._watch = watch
        self._runs: dict[int, LaneRun] = {}  # those that may be alive
        self._heartbeats: dict[int, HeartbeatMonitor] = defaultdict(lambda: HeartbeatMonitor(job.timeouts))
        self._outcome = JobOutcome()
        self._unserved_since: float | None = None
        self._warn = functools.cache(logger.warning)

    def run(self) -> JobOutcome:
        self._job_dir.post(self._job)
        heartbeat_thread, ending = Background(self._beat), ABANDONED
        try:
            for lane in range(self._job.lanes):
                self._runs[lane] = self._launcher.start(self._job_dir, lane, self._title(lane))
            while self._runs and not self._outcome.unserved and not self._is_done():
                next(iter(self._runs.values())).wait(self._job_dir.tick)
                pause()
                if heartbeat_thread.has_ended():
                    heartbeat_thread.result()
                self._look()
            ending = COMPLETE if self._is_done() else ABANDONED
        finally:
            heartbeat_thread.stop()
            self._end_lanes(ending)
        return self._outcome

    def _beat(self) -> None:
        for beat in itertools.count(1):
            pause(self._job.timeouts.heartbeat)
            self._job_dir.write_flow_heartbeat(beat)

    def _title(self, lane: int) -> str:
        names = list(self._job.candidates)
        title = f"{self._job.kind} {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
        return title + (f", lane {lane + 1} of {self._job.lanes}" if self._job.lanes > 1 else "")

    def _is_done(self) -> bool:
        reports = self._outcome.reports.values()
        if self._job.shards:
            return not (self._job.is_open or self._job.unfinished_shards(reports))
        return any(report.engine or report.build for report in reports)

    def _look(self) -> None:
        # Statuses first, so that the report of a lane that has ended is its last.
        statuses = {lane: run.status() for lane, run in self._runs.items()}
        reports = self._outcome.reports = self._job_dir.reports()
        self._watch(reports, any(_has_a_place(status, reports.get(lane)) for lane, status in statuses.items()))
        for lane, status in statuses.items():
            report = reports.get(lane)
            if status.has_ended:
                del self._runs[lane]
                if status.problem:
                    self._lose(lane, status.problem)
                elif not report:
                    raise InputError(
                        f"A lane on {self._launcher.name} does not see the store {self._job.store}, so it is on "
                        "another host. Use a bucket, or a folder that every host mounts at the same path."
                    )
            elif (report or status.is_running) and self._heartbeats[lane].has_stopped(report and report.heartbeat):
                self._runs.pop(lane).dismiss(is_dead=True)
                self._lose(lane, f"sent no heartbeat for {self._job.timeouts.silence:g} seconds")
        self._limit_the_wait([statuses[lane] for lane in self._runs])

    def _lose(self, lane: int, problem: str) -> None:
        self._outcome.lost = f"its lane on {self._launcher.name} {problem}"
        logger.warning("The lane %r %s.", self._title(lane), problem.rstrip("."))

    def _limit_the_wait(self, statuses: list[LaneStatus]) -> None:
        if not statuses or not all(status.problem for status in statuses):
            self._unserved_since = None
            return
        self._unserved_since = self._unserved_since or time.monotonic()
        waited, limit = time.monotonic() - self._unserved_since, self._launcher.wait_seconds
        obstacle = statuses[0].problem
        quiet_for = _USUAL_START_SECONDS if any(status.is_starting for status in statuses) else 0
        if waited >= min(limit, quiet_for):
            self._warn(f"Waiting up to {limit:g} seconds (`max_wait`) for {self._launcher.name}: {obstacle}.")
        if waited >= limit:
            cause = f"no lane started on {self._launcher.name} in {limit:g} seconds: {obstacle}"
            self._outcome.unserved = f"{cause}. See to it, or raise `max_wait`"

    def _end_lanes(self, ending: str) -> None:
        """Those at work get time to save and to report. The others must not start later."""
        try:
            with contextlib.suppress(OSError):
                self._job_dir.write_flow_heartbeat(ending)
                deadline = time.monotonic() + self._job.timeouts.farewell
                while at_work := self._still_at_work():
                    if time.monotonic() > deadline:
                        break
                    at_work[0].wait(self._job_dir.tick / 4)
        finally:
            for run in self._runs.values():
                run.dismiss()

    def _still_at_work(self) -> list[LaneRun]:
        reports = self._outcome.reports = self._job_dir.reports()
        self._runs = {lane: run for lane, run in self._runs.items() if not (lane in reports and reports[lane].ended)}
        return [run for lane, run in self._runs.items() if lane in reports]
