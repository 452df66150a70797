"""Give each missing request of some candidates an answer or an error, in a first round and rounds of repair."""

import logging
from typing import Any

from prefect_evals.execution.build import build_keys
from prefect_evals.execution.job_dir import Job, JobDir, JobKind, LaneReport, new_job_dir
from prefect_evals.execution.launchers import Launcher, Launchers, LocalLauncher
from prefect_evals.execution.progress import Listener, Progress
from prefect_evals.execution.shards import post_shards
from prefect_evals.execution.supervisor import TRIES, JobOutcome, require_current, run_alone, supervise
from prefect_evals.planning.cache_lookup import read_new_completions
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.resolve import pinned
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.store.builds import has_build
from prefect_evals.store.store import Store

logger = logging.getLogger(__name__)

Timing = list[dict[str, Any]]


def start_progress(plan: Plan, listener: Listener | None = None) -> Progress:
    with open_run_db(plan.run_db) as run_db:
        counts = run_db.request_counts()
    logger.info("Requests: %d to generate, %d reused.", counts["missing"], counts["reused"])
    return Progress(counts["reused"], counts["reused"] + counts["missing"], listener)


def groups_with_work(plan: Plan) -> list[list[str]]:
    """The candidates that have missing requests, by the engine that they share. Each generator is in one group."""
    groups, dealt = [], set()
    for candidates in plan.groups():
        busy = [name for name in _missing(plan, candidates) if plan.models[name].key not in dealt]
        dealt |= {plan.models[name].key for name in busy}
        groups += [busy] if busy else []
    return groups


def generate_missing(plan: Plan, candidates: list[str], progress: Progress, launchers: Launchers) -> Timing:
    """Return each lane's timing."""
    timing: Timing = []
    first = plan.models[candidates[0]]
    asked = max(plan.spec.candidates[name].lanes or 0 for name in candidates)
    launcher = _launcher_for(plan, candidates, launchers)
    lanes = asked or launcher.lanes
    job = job_for(plan, candidates, "generate")
    # Otherwise each lane's host would build it.
    if lanes > 1 and not all(has_build(Store(plan.store), key) for key in build_keys(first, job.workload)[-1:]):
        building = job.model_copy(update={"kind": "build"})
        report, cause = run_alone(launcher, building, is_remembered=first.engine.is_remembered)
        timing += _timing({0: report})
        _fail(plan, dict.fromkeys(candidates if cause else (), cause))
    for tries_left in reversed(range(TRIES)):
        if not (missing := _missing(plan, candidates)):
            break
        if tries_left < TRIES - 1:
            logger.warning("Repairing: %d requests are still missing.", _count(plan, missing))
        outcome = _round(plan, job.model_copy(update={"lanes": lanes}), launcher, progress)
        timing += _timing(outcome.reports)
        _fail(plan, {name: _lasting_cause(outcome, name, tries_left) for name in _missing(plan, candidates)})
    progress.show()
    return timing


def _launcher_for(plan: Plan, candidates: list[str], launchers: Launchers) -> Launcher:
    if place := plan.spec.candidates[candidates[0]].place:
        return launchers[place]
    return LocalLauncher({name: plan.models[name] for name in candidates}, plan.run_db.parent)


def job_for(plan: Plan, candidates: list[str], kind: JobKind) -> Job:
    return Job(
        kind=kind,
        store=plan.store,
        candidates={name: pinned(plan.spec.candidates[name], plan.models[name]) for name in candidates},
        identities={name: plan.models[name].identity for name in candidates},
        cache_scope=plan.cache_scope.name if plan.cache_scope else None,
        workload=plan.workload(candidates[0]),
        setups=plan.setups,
        is_fresh=plan.is_fresh,
        engine_timeout=plan.spec.engine_timeout,
    )


def _round(plan: Plan, job: Job, launcher: Launcher, progress: Progress) -> JobOutcome:
    generators = [plan.models[name] for name in job.candidates]
    # An engine loads the base model first in any case, for the probe.
    keys = list(dict.fromkeys(each.key for each in sorted(generators, key=lambda each: each.adapter is not None)))
    before = _count(plan, list(job.candidates))

    def watch(reports: dict[int, LaneReport]) -> None:
        require_current(reports, is_remembered=generators[0].engine.is_remembered)
        if at_work := [report for report in reports.values() if report.is_generating]:
            rows, tokens = sum(each.rows for each in at_work), sum(each.tokens for each in at_work)
            under_way = sum(each.under_way for each in at_work if not each.ended)
            progress.note(job_dir, min(rows, before), tokens, under_way)

    with new_job_dir(launcher.job_dirs_root, launcher.tick) as job_dir:
        with open_run_db(plan.run_db) as run_db:
            shards = post_shards(job_dir, run_db, keys, min(job.lanes, before))
        job = job.model_copy(update={"shards": shards, "lanes": min(job.lanes, len(shards))})
        outcome = supervise(launcher, job_dir, job, watch)
        _collect(plan, job_dir, keys)
    tokens = sum(report.tokens for report in outcome.reports.values())
    progress.note(job_dir, before - _count(plan, list(job.candidates)), tokens, 0)
    return outcome


def _collect(plan: Plan, job_dir: JobDir, generators: list[str]) -> None:
    """From the store, in the order in which the next run will read it, so that both pick the same of two answers."""
    with open_run_db(plan.run_db) as run_db:
        for generator in generators:
            for source in (job_dir.files, Store(plan.store)):
                for completions in read_new_completions(source, generator, run_db):
                    run_db.add_completions(completions, fresh=True)
        for failures in job_dir.failures():
            run_db.add_failures(failures)


def _lasting_cause(outcome: JobOutcome, candidate: str, tries_left: int) -> str | None:
    if outcome.lost and tries_left and not outcome.unserved:
        return None
    exhausted = None if tries_left else f"missing after {TRIES} tries: {outcome.lost or 'the store lost its answer'}"
    return outcome.gave_up(candidate) or outcome.unserved or exhausted


def _fail(plan: Plan, causes: dict[str, str | None]) -> None:
    with open_run_db(plan.run_db) as run_db:
        for name, cause in causes.items():
            if cause:
                run_db.fail_unanswered(plan.models[name].key, cause)


def _missing(plan: Plan, candidates: list[str]) -> list[str]:
    return [name for name in candidates if _count(plan, [name])]


def _count(plan: Plan, candidates: list[str]) -> int:
    with open_run_db(plan.run_db) as run_db:
        return sum(map(run_db.count_unanswered, {plan.models[name].key for name in candidates}))


def _timing(reports: dict[int, LaneReport]) -> Timing:
    return [report.timing | {"host": report.host} for _, report in sorted(reports.items()) if report.timing]
