"""Give each missing request of some candidates an answer or an error, in a first round and rounds of repair."""

import logging
from typing import Any

from prefect_evals.execution.build import build_keys
from prefect_evals.execution.job_dir import Board, Job, Kind, Report, new_board
from prefect_evals.execution.launchers import Beside, Site, Sites
from prefect_evals.execution.progress import Listener, Progress
from prefect_evals.execution.shards import post_shards
from prefect_evals.execution.supervisor import TRIES, Outcome, require_current, run_alone, supervise
from prefect_evals.planning.cache_lookup import read_new_answers
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.resolve import pinned
from prefect_evals.planning.run_db import open_ledger
from prefect_evals.store.builds import has_build
from prefect_evals.store.store import Store

logger = logging.getLogger(__name__)

Timing = list[dict[str, Any]]


def start_progress(plan: Plan, listener: Listener | None = None) -> Progress:
    with open_ledger(plan.ledger) as ledger:
        counts = ledger.request_counts()
    logger.info("Requests: %d to generate, %d reused.", counts["missing"], counts["reused"])
    return Progress(counts["reused"], counts["reused"] + counts["missing"], listener)


def groups_with_work(plan: Plan) -> list[list[str]]:
    """The candidates that have missing requests, by the engine that they share. Each generator is in one group."""
    groups, dealt = [], set()
    for candidates in plan.groups():
        busy = [name for name in _missing(plan, candidates) if plan.generators[name].key not in dealt]
        dealt |= {plan.generators[name].key for name in busy}
        groups += [busy] if busy else []
    return groups


def generate_missing(plan: Plan, candidates: list[str], progress: Progress, sites: Sites) -> Timing:
    """Return each lane's timing."""
    timing: Timing = []
    first = plan.generators[candidates[0]]
    asked = max(plan.spec.candidates[name].lanes or 0 for name in candidates)
    site = _site_of(plan, candidates, sites)
    lanes = asked or site.lanes
    job = job_for(plan, candidates, "generate")
    # Otherwise each lane's host would build it.
    if lanes > 1 and not all(has_build(Store(plan.store), key) for key in build_keys(first, job.extent)[-1:]):
        building = job.model_copy(update={"kind": "build"})
        report, cause = run_alone(site, building, is_remembered=first.engine.is_remembered)
        timing += _timing({0: report})
        _fail(plan, dict.fromkeys(candidates if cause else (), cause))
    for tries_left in reversed(range(TRIES)):
        if not (missing := _missing(plan, candidates)):
            break
        if tries_left < TRIES - 1:
            logger.warning("Repairing: %d requests are still missing.", _count(plan, missing))
        outcome = _round(plan, job.model_copy(update={"lanes": lanes}), site, progress)
        timing += _timing(outcome.reports)
        _fail(plan, {name: _lasting_cause(outcome, name, tries_left) for name in _missing(plan, candidates)})
    progress.show()
    return timing


def _site_of(plan: Plan, candidates: list[str], sites: Sites) -> Site:
    if place := plan.spec.candidates[candidates[0]].place:
        return sites[place]
    return Beside({name: plan.generators[name] for name in candidates}, plan.ledger.parent)


def job_for(plan: Plan, candidates: list[str], kind: Kind) -> Job:
    return Job(
        kind=kind,
        store=plan.store,
        candidates={name: pinned(plan.spec.candidates[name], plan.generators[name]) for name in candidates},
        identities={name: plan.generators[name].identity for name in candidates},
        occasion=plan.occasion.name if plan.occasion else None,
        extent=plan.extent(candidates[0]),
        setups=plan.setups,
        is_fresh=plan.is_fresh,
        engine_timeout=plan.spec.engine_timeout,
    )


def _round(plan: Plan, job: Job, site: Site, progress: Progress) -> Outcome:
    generators = [plan.generators[name] for name in job.candidates]
    # An engine loads the base model first in any case, for the probe.
    keys = list(dict.fromkeys(each.key for each in sorted(generators, key=lambda each: each.adapter is not None)))
    before = _count(plan, list(job.candidates))

    def watch(reports: dict[int, Report]) -> None:
        require_current(reports, is_remembered=generators[0].engine.is_remembered)
        if at_work := [report for report in reports.values() if report.is_generating]:
            rows, tokens = sum(each.rows for each in at_work), sum(each.tokens for each in at_work)
            under_way = sum(each.under_way for each in at_work if not each.ended)
            progress.note(board, min(rows, before), tokens, under_way)

    with new_board(site.boards, site.tick) as board:
        with open_ledger(plan.ledger) as ledger:
            shards = post_shards(board, ledger, keys, min(job.lanes, before))
        job = job.model_copy(update={"shards": shards, "lanes": min(job.lanes, len(shards))})
        outcome = supervise(site, board, job, watch)
        _collect(plan, board, keys)
    tokens = sum(report.tokens for report in outcome.reports.values())
    progress.note(board, before - _count(plan, list(job.candidates)), tokens, 0)
    return outcome


def _collect(plan: Plan, board: Board, generators: list[str]) -> None:
    """From the store, in the order in which the next run will read it, so that both pick the same of two answers."""
    with open_ledger(plan.ledger) as ledger:
        for generator in generators:
            for source in (board.files, Store(plan.store)):
                for answers in read_new_answers(source, generator, ledger):
                    ledger.add_answers(answers, fresh=True)
        for failures in board.failures():
            ledger.add_failures(failures)


def _lasting_cause(outcome: Outcome, candidate: str, tries_left: int) -> str | None:
    if outcome.lost and tries_left and not outcome.unserved:
        return None
    exhausted = None if tries_left else f"missing after {TRIES} tries: {outcome.lost or 'the store lost its answer'}"
    return outcome.gave_up(candidate) or outcome.unserved or exhausted


def _fail(plan: Plan, causes: dict[str, str | None]) -> None:
    with open_ledger(plan.ledger) as ledger:
        for name, cause in causes.items():
            if cause:
                ledger.fail_unanswered(plan.generators[name].key, cause)


def _missing(plan: Plan, candidates: list[str]) -> list[str]:
    return [name for name in candidates if _count(plan, [name])]


def _count(plan: Plan, candidates: list[str]) -> int:
    with open_ledger(plan.ledger) as ledger:
        return sum(map(ledger.count_unanswered, {plan.generators[name].key for name in candidates}))


def _timing(reports: dict[int, Report]) -> Timing:
    return [report.timing | {"host": report.host} for _, report in sorted(reports.items()) if report.timing]
