"""The stages that `run`, `build` and `generate` share."""

import functools
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from prefect_evals.errors import StaleDescription
from prefect_evals.execution.generate import Dispatcher
from prefect_evals.execution.launchers import Launchers
from prefect_evals.execution.prebuild import BuildReport
from prefect_evals.execution.progress import RunProgress
from prefect_evals.execution.remote_jobs import build_at, describe_at
from prefect_evals.pipeline.hooks import Hooks
from prefect_evals.planning.make_plan import start_plan
from prefect_evals.planning.plan import Plan, scratch_folder
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.planning.run_records import Route
from prefect_evals.planning.waves import Waves
from prefect_evals.results.manifest import keys_used
from prefect_evals.results.score import ScoringStage
from prefect_evals.results.unchanged import Unchanged, find_unchanged
from prefect_evals.sandbox.sandbox import SHARED
from prefect_evals.spec import Spec
from prefect_evals.store.leases import Uses, leasing
from prefect_evals.store.store import Store
from prefect_evals.store.timing import LaneTiming
from prefect_evals.utils.threads import Background, wait_for_all
from prefect_evals.utils.time_limits import time_limit
from prefect_evals.utils.workers import Workers

logger = logging.getLogger(__name__)

T = TypeVar("T")

# A plan that is done by then gives its engines exact sizes. One that starts earlier may have to load again.
_HEAD_START_SECONDS = 10.0


@dataclass(frozen=True)
class Run:
    spec: Spec
    store: str
    limit: int | None = None
    fresh: bool = False
    hooks: Hooks = field(default_factory=Hooks)
    launchers: Launchers = field(default_factory=dict)
    trusts_descriptions: bool = True
    """Whether to take a pool's engine to be what the store remembers of it."""


def replanning_once(stages: Callable[[Run], T], run: Run) -> T:
    """Go through the stages, and once more if a pool's engine has changed since it was described."""
    try:
        return stages(run)
    except StaleDescription:
        logger.warning("A pool's engine has changed since it was described. Planning again.")
        return stages(replace(run, trusts_descriptions=False))


class Planned(NamedTuple):
    plan: Plan
    waves: Waves
    workers: Workers
    unchanged: Unchanged | None
    """If there is one, no wave has been planned."""


@contextmanager
def planned(run: Run, route: Route | None = None, *, overlaps: bool = False, reuses: bool = False) -> Iterator[Planned]:
    """Make the rows and requests, and find those that the store can answer. The plan lasts as long as the block.

    With `overlaps`, a large plan leaves its later waves to `generate_first_pass`.
    """
    use_cache = run.trusts_descriptions and not run.fresh
    describe = functools.partial(describe_at, run.launchers, run.store, use_cache=use_cache)
    with (
        scratch_folder() as scratch,
        leasing(Store(run.store)) as narrow_lease,
        time_limit(run.spec.scorer_timeout),
        Workers() as workers,
        SHARED.in_use(),
    ):

        def work() -> Planned:
            keys = run.spec, run.store, run.limit, scratch
            waves = start_plan(*keys, fresh=run.fresh, route=route, describe=describe, executor=workers)
            unchanged = find_unchanged(waves.plan) if reuses else None
            if not unchanged:
                waves.advance(_HEAD_START_SECONDS if overlaps and waves.can_overlap else math.inf)
            Store(run.store).prepare_for_writing()
            return Planned(waves.plan, waves, workers, unchanged)

        # Prefect searches a task's result, and would walk through the planners.
        found: list[Planned] = []
        run.hooks.run_stage("plan", lambda: found.append(work()))
        plan, _, _, unchanged = found[0]
        uses = unchanged.manifest["uses"] if unchanged else keys_used(plan)
        baselines = [run.spec.gate.baseline] if run.spec.gate and run.spec.gate.baseline else []
        narrow_lease(Uses(references=[run.spec.name, *baselines], has_media=plan.has_media, **uses))
        yield found[0]


def build_engines(run: Run, plan: Plan) -> list[BuildReport]:
    """Build what each group of candidates loads."""
    groups = plan.groups()

    def build(group: list[str]) -> BuildReport:
        return run.hooks.run_stage("build", lambda: build_at(plan, group, run.launchers), candidate=group[0])

    # Groups that build elsewhere start at once. Those on this host take turns meanwhile.
    elsewhere = {
        index: Background(functools.partial(build, group))
        for index, group in enumerate(groups)
        if plan.spec.candidates[group[0]].place
    }
    try:
        reports = {index: build(group) for index, group in enumerate(groups) if index not in elsewhere}
        wait_for_all(elsewhere.values())
        reports |= {index: thread.result() for index, thread in elsewhere.items()}
        return [reports[index] for index in range(len(groups))]
    finally:
        for thread in elsewhere.values():
            thread.ask_to_stop()
        for thread in elsewhere.values():
            thread.stop()


@contextmanager
def dispatching(run: Run, plan: Plan, rows_unplanned: int = 0, *, may_stop: bool = False) -> Iterator[Dispatcher]:
    with open_run_db(plan.run_db) as run_db:
        counts = run_db.request_counts()
    if rows_unplanned:
        logger.info("Generation starts while %d more rows are planned.", rows_unplanned)
    else:
        up_to = "up to " if may_stop and counts["missing"] else ""
        logger.info("Requests: %s%d to generate, %d reused.", up_to, counts["missing"], counts["reused"])
    total = counts["reused"] + counts["missing"] + rows_unplanned

    def run_stage(work: Callable[[], list[LaneTiming]], candidate: str) -> list[LaneTiming]:
        return run.hooks.run_stage("generate", work, candidate=candidate)

    with (
        RunProgress(counts["reused"], total, run.hooks.report_progress) as progress,
        Dispatcher(plan, run.launchers, progress, run_stage) as dispatcher,
    ):
        run.hooks.report_progress(progress.percent, "Rows answered")
        yield dispatcher


def generate_first_pass(run: Run, waves: Waves, scoring: ScoringStage | None = None) -> list[LaneTiming]:
    """Generate what the store lacks. Meanwhile, plan the waves that are left, and score the samples that are done."""
    plan = waves.plan
    queued_to = {resolved.fingerprint: 0 for resolved in plan.models.values()}
    scoring_from = dict.fromkeys(plan.benchmarks, 0)
    with dispatching(run, plan, waves.rows_left) as dispatcher:
        dispatcher.orders.expects_more, dispatcher.orders.is_planned = not waves.is_done, waves.is_done
        is_overlapped, queued = not waves.is_done, 0
        while True:
            with open_run_db(plan.run_db) as run_db:
                last_row = run_db.last_row()
            for fingerprint in waves.look_up():
                queued += dispatcher.enqueue(queued_to[fingerprint], [fingerprint])
                queued_to[fingerprint] = last_row
            if scoring:
                for benchmark, candidate in plan.spec.pairs():
                    scoring.add((benchmark, candidate), range(scoring_from[benchmark], waves.samples_done[benchmark]))
                scoring_from = dict(waves.samples_done)
            if waves.is_done:
                break
            dispatcher.start()
            waves.advance(seconds=0)
        dispatcher.orders.is_planned = True
        if is_overlapped:
            dispatcher.progress.expect_only(queued)
        timing = dispatcher.finish(scoring.step if scoring else lambda: False)
    _settle_outcomes(plan)
    return timing


def generate_second_pass(run: Run, plan: Plan, add_requests: Callable[[], None]) -> list[LaneTiming]:
    """For judges and drift, which read the outputs of the first."""
    with open_run_db(plan.run_db) as run_db:
        last_row = run_db.last_row()
    add_requests()
    with dispatching(run, plan) as dispatcher:
        dispatcher.enqueue(last_row, {resolved.fingerprint for resolved in plan.models.values()})
        return [{**lane, "second_pass": True} for lane in dispatcher.finish()]


def _settle_outcomes(plan: Plan) -> None:
    with open_run_db(plan.run_db) as run_db:
        run_db.settle_outcomes()
