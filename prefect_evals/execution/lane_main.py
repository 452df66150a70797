"""A lane's side of a job: do it in one thread, while another reports and watches the flow."""

import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prefect_evals.errors import InputError
from prefect_evals.execution.job import RELEASE, Job, LaneReport
from prefect_evals.execution.job_dir import HeartbeatMonitor, JobDir
from prefect_evals.execution.lane import Lane
from prefect_evals.execution.prebuild import prebuild
from prefect_evals.planning.engine_cache import EngineRecord, describe_here
from prefect_evals.planning.resolve import ResolvedModel, Resolver
from prefect_evals.store.store import Store
from prefect_evals.utils.threads import Background, pause

logger = logging.getLogger(__name__)


def do_job(
    job_dir: JobDir,
    lane: int,
    models: dict[str, ResolvedModel] | None = None,
    flow_has_ended: Callable[[], bool] = lambda: False,
) -> int:
    """Return how many requests it finished. A lane beside the flow gets its `models`; others find their own."""
    posted = job_dir.posted()
    if not posted or not isinstance(job_dir.flow_heartbeat(), int):
        logger.info("There is no open job at %s.", job_dir.files)
        return 0
    if posted["release"] != RELEASE:
        releases = f"The flow has prefect-evals {posted['release']}, and this worker has {RELEASE}"
        raise InputError(f"{releases}. Install the same release on both.")
    job, report = Job.model_validate(posted), LaneReport(host=socket.gethostname())
    job_dir.write_report(lane, report)
    if flow_has_ended():
        return 0
    work = Background(lambda: _work(job_dir, job, lane, models, report))
    try:
        _report_while_wanted(job_dir, job, lane, report, work, flow_has_ended)
    finally:
        work.stop()
        report.ended = True
        if job_dir.flow_heartbeat() is not None:
            job_dir.write_report(lane, report)
    return report.rows


def _report_while_wanted(
    job_dir: JobDir, job: Job, lane: int, report: LaneReport, work: Background[None], flow_has_ended: Callable[[], bool]
) -> None:
    flow_monitor = HeartbeatMonitor(job.timeouts)
    written = report.model_copy()
    last_beat = time.monotonic()
    while not work.has_ended(min(job_dir.tick, job.timeouts.heartbeat)):
        pause()
        is_due = time.monotonic() - last_beat >= job.timeouts.heartbeat
        if is_due:
            report.heartbeat += 1
            last_beat = time.monotonic()
        flow_beat = job_dir.flow_heartbeat()
        if not isinstance(flow_beat, int) or flow_monitor.has_stopped(flow_beat) or (is_due and flow_has_ended()):
            logger.debug("The flow has ended, or needs no more from this lane.")
            return
        if report != written:
            written = report.model_copy()
            job_dir.write_report(lane, written)
    work.result()


def _work(job_dir: JobDir, job: Job, lane: int, models: dict[str, ResolvedModel] | None, report: LaneReport) -> None:
    if job.kind == "describe":
        for name, candidate in job.candidates.items():
            with _or_give_up(name, report):
                report.engine = EngineRecord.of(*describe_here(candidate.engine, job.query))
        return
    models = {name: models[name] for name in job.candidates} if models else _as_planned(job, report)
    if not models:
        return
    if job.kind == "compile":
        report.build = prebuild(models, Store(job.store), job.workload)
    else:
        Lane(job_dir, job, lane, models, report).run()


def _as_planned(job: Job, report: LaneReport) -> dict[str, ResolvedModel]:
    """Completions are filed under the planned keys, so a model that differs on this host must give none."""
    resolver, models = Resolver(), {}
    for name, candidate in job.candidates.items():
        with _or_give_up(name, report):
            resolved = resolver.resolve(candidate).in_scope(job.cache_scope)
            planned, found = job.identities[name], resolved.identity
            if planned["engine"] != found["engine"]:
                report.has_another_engine = True
                raise InputError(
                    f"the engine is {found['engine']}, but another worker described {planned['engine']}. "
                    "Give each kind of device and installation a pool or a queue of its own"
                )
            if changed := [part for part in planned if planned[part] != found.get(part)]:
                raise InputError(f"its {' and '.join(changed)} changed since the flow read them. Run it again")
            models[name] = resolved
    return models


@contextmanager
def _or_give_up(candidate: str, report: LaneReport) -> Iterator[None]:
    """For that candidate alone: training may have removed one checkpoint of many."""
    try:
        yield
    except InputError as error:
        logger.error("This host cannot run %s: %s", candidate, error)
        report.gave_up = report.gave_up | {candidate: f"on {report.host}: {str(error).rstrip('.')}"}
