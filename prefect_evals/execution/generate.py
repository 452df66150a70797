"""Give each missing request of some candidates a completion or an error, retrying what lost lanes leave behind."""

import logging
from collections.abc import Iterable, Mapping

from prefect_evals.execution.build import build_keys
from prefect_evals.execution.job import Job, JobKind, LaneReport
from prefect_evals.execution.job_dir import JobDir, new_job_dir
from prefect_evals.execution.launchers import Launcher, Launchers, LocalLauncher
from prefect_evals.execution.progress import JobTotals, Listener, RunProgress
from prefect_evals.execution.shards import post_shards
from prefect_evals.execution.supervisor import TRIES, JobOutcome, require_current, run_alone, supervise
from prefect_evals.planning.cache_lookup import read_new_completions
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.resolve import pinned
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.store.builds import has_build
from prefect_evals.store.store import Store
from prefect_evals.store.timing import LaneTiming

logger = logging.getLogger(__name__)


def start_progress(plan: Plan, listener: Listener | None = None) -> RunProgress:
    with open_run_db(plan.run_db) as run_db:
        counts = run_db.request_counts()
    logger.info("Requests: %d to generate, %d reused.", counts["missing"], counts["reused"])
    return RunProgress(counts["reused"], counts["reused"] + counts["missing"], listener)


def groups_with_work(plan: Plan) -> list[list[str]]:
    """The candidates that have missing requests, by the engine that they share. Each fingerprint is in one group."""
    groups: list[list[str]] = []
    dealt: set[str] = set()
    for candidates in plan.groups():
        busy = [name for name in _with_work(plan, candidates) if plan.models[name].fingerprint not in dealt]
        if busy:
            groups.append(busy)
            dealt.update(plan.models[name].fingerprint for name in busy)
    return groups


def generate_missing(plan: Plan, group: list[str], progress: RunProgress, launchers: Launchers) -> list[LaneTiming]:
    """Return each lane's timing."""
    timing: list[LaneTiming] = []
    first = plan.models[group[0]]
    launcher = _launcher_for(plan, group, launchers)
    lanes = max(plan.spec.candidates[name].lanes or 0 for name in group) or launcher.lanes
    job = job_for(plan, group, "generate")
    builds = build_keys(first, job.workload)
    # Otherwise each lane's host would build it.
    if lanes > 1 and builds and not has_build(Store(plan.store), builds[-1]):
        building = job.model_copy(update={"kind": "build"})
        report, error = run_alone(launcher, building, is_cached=first.engine.is_cached)
        timing += _timings({0: report})
        _fail(plan, dict.fromkeys(group, error))
    for tries_left in reversed(range(TRIES)):
        if not (missing := _count_missing(plan, group)):
            break
        if tries_left < TRIES - 1:
            logger.warning("Retrying: %d requests are still missing.", missing)
        outcome = _try_once(plan, job.model_copy(update={"lanes": lanes}), launcher, progress)
        timing += _timings(outcome.reports)
        _fail(plan, {name: _final_error(outcome, name, tries_left) for name in _with_work(plan, group)})
    progress.report()
    return timing


def job_for(plan: Plan, group: list[str], kind: JobKind) -> Job:
    return Job(
        kind=kind,
        store=plan.store,
        candidates={name: pinned(plan.spec.candidates[name], plan.models[name]) for name in group},
        identities={name: plan.models[name].identity for name in group},
        cache_scope=plan.cache_scope.name if plan.cache_scope else None,
        workload=plan.workload(group[0]),
        tool_configs=plan.tool_configs,
        is_fresh=plan.is_fresh,
        engine_timeout=plan.spec.engine_timeout,
    )


def _launcher_for(plan: Plan, group: list[str], launchers: Launchers) -> Launcher:
    if place := plan.spec.candidates[group[0]].place:
        return launchers[place]
    return LocalLauncher({name: plan.models[name] for name in group}, plan.run_db.parent)


def _try_once(plan: Plan, job: Job, launcher: Launcher, progress: RunProgress) -> JobOutcome:
    models = [plan.models[name] for name in job.candidates]
    # An engine loads the base model first in any case, to check the adapters against it.
    base_first = sorted(models, key=lambda resolved: resolved.adapter is not None)
    fingerprints = list(dict.fromkeys(resolved.fingerprint for resolved in base_first))
    missing = _count_missing(plan, job.candidates)

    def watch(reports: Mapping[int, LaneReport]) -> None:
        require_current(reports, is_cached=models[0].engine.is_cached)
        if at_work := [report for report in reports.values() if report.is_generating]:
            rows, tokens = sum(report.rows for report in at_work), sum(report.tokens for report in at_work)
            under_way = sum(report.under_way for report in at_work if not report.ended)
            progress.note(job_dir, JobTotals(min(rows, missing), tokens, under_way))

    with new_job_dir(launcher.job_dirs_root, launcher.tick) as job_dir:
        with open_run_db(plan.run_db) as run_db:
            shards = post_shards(job_dir, run_db, fingerprints, min(job.lanes, missing))
        job = job.model_copy(update={"shards": shards, "lanes": min(job.lanes, len(shards))})
        outcome = supervise(launcher, job_dir, job, watch)
        _collect(plan, job_dir, fingerprints)
    tokens = sum(report.tokens for report in outcome.reports.values())
    progress.note(job_dir, JobTotals(missing - _count_missing(plan, job.candidates), tokens))
    return outcome


def _collect(plan: Plan, job_dir: JobDir, fingerprints: list[str]) -> None:
    """From the store, in the order in which the next run will read it, so that both pick the same of two outputs."""
    with open_run_db(plan.run_db) as run_db:
        for fingerprint in fingerprints:
            for source in (job_dir.files, Store(plan.store)):
                for completions in read_new_completions(source, fingerprint, run_db):
                    run_db.add_completions(completions, fresh=True)
        for failures in job_dir.failures():
            run_db.add_failures(failures)


def _final_error(outcome: JobOutcome, candidate: str, tries_left: int) -> str | None:
    """`None` if the candidate's missing requests deserve another try."""
    if outcome.lost and tries_left and not outcome.unserved:
        return None
    exhausted = None if tries_left else f"missing after {TRIES} tries: {outcome.lost or 'the store lost its answer'}"
    return outcome.gave_up(candidate) or outcome.unserved or exhausted


def _fail(plan: Plan, errors: Mapping[str, str | None]) -> None:
    with open_run_db(plan.run_db) as run_db:
        for name, error in errors.items():
            if error:
                run_db.fail_missing(plan.models[name].fingerprint, error)


def _with_work(plan: Plan, candidates: list[str]) -> list[str]:
    return [name for name in candidates if _count_missing(plan, [name])]


def _count_missing(plan: Plan, candidates: Iterable[str]) -> int:
    with open_run_db(plan.run_db) as run_db:
        return sum(map(run_db.count_missing, {plan.models[name].fingerprint for name in candidates}))


def _timings(reports: Mapping[int, LaneReport]) -> list[LaneTiming]:
    return [report.timing for _, report in sorted(reports.items()) if report.timing]
