"""The stages that `run`, `build` and `generate` share."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from prefect_evals.errors import StaleDescription
from prefect_evals.execution.generate import generate_missing, groups_with_work, start_progress
from prefect_evals.execution.launchers import Launchers
from prefect_evals.execution.prebuild import BuildReport
from prefect_evals.execution.remote_jobs import build_at, describe_at
from prefect_evals.pipeline.hooks import Hooks
from prefect_evals.planning.make_plan import Route, make_plan
from prefect_evals.planning.plan import Plan, scratch_folder
from prefect_evals.results.manifest import keys_used
from prefect_evals.spec import Spec
from prefect_evals.store.documents import KeysUsed
from prefect_evals.store.leases import Uses, leasing
from prefect_evals.store.store import Store
from prefect_evals.store.timing import LaneTiming
from prefect_evals.utils.threads import Background, wait_for_all
from prefect_evals.utils.time_limits import time_limit

logger = logging.getLogger(__name__)

T = TypeVar("T")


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


@contextmanager
def planned(run: Run, route: Route | None = None) -> Iterator[tuple[Plan, KeysUsed]]:
    """Make the rows and requests, and find those that the store can answer. The plan lasts as long as the block."""
    use_cache = run.trusts_descriptions and not run.fresh
    describe = functools.partial(describe_at, run.launchers, run.store, use_cache=use_cache)
    with scratch_folder() as scratch, leasing(Store(run.store)) as narrow_lease, time_limit(run.spec.scorer_timeout):

        def work() -> Plan:
            plan = make_plan(run.spec, run.store, run.limit, scratch, fresh=run.fresh, route=route, describe=describe)
            Store(run.store).prepare_for_writing()
            return plan

        plan = run.hooks.run_stage("plan", work)
        uses = keys_used(plan)
        baselines = [run.spec.gate.baseline] if run.spec.gate and run.spec.gate.baseline else []
        narrow_lease(Uses(references=[run.spec.name, *baselines], **uses))
        yield plan, uses


def build_engines(run: Run, plan: Plan) -> list[BuildReport]:
    """Build what each group of candidates loads."""
    return _for_each_group(run, plan, "build", plan.groups(), lambda group: build_at(plan, group, run.launchers))


def generate_all_missing(run: Run, plan: Plan) -> list[LaneTiming]:
    """Have lanes load each engine that has work, and generate what the store lacks."""
    with start_progress(plan, run.hooks.report_progress) as progress:
        run.hooks.report_progress(progress.percent, "Rows answered")
        generate = functools.partial(generate_missing, plan, progress=progress, launchers=run.launchers)
        by_group = _for_each_group(run, plan, "generate", groups_with_work(plan), generate)
    return [lane for lanes in by_group for lane in lanes]


def _for_each_group(
    run: Run, plan: Plan, stage: str, groups: list[list[str]], work: Callable[[list[str]], T]
) -> list[T]:
    """Groups that run elsewhere start at once. Those on this host take turns meanwhile."""

    def run_stage(group: list[str]) -> T:
        return run.hooks.run_stage(stage, lambda: work(group), candidate=group[0])

    elsewhere = {
        index: Background(functools.partial(run_stage, group))
        for index, group in enumerate(groups)
        if plan.spec.candidates[group[0]].place
    }
    try:
        results = {index: run_stage(group) for index, group in enumerate(groups) if index not in elsewhere}
        wait_for_all(elsewhere.values())
        results |= {index: thread.result() for index, thread in elsewhere.items()}
        return [results[index] for index in range(len(groups))]
    finally:
        for thread in elsewhere.values():
            thread.ask_to_stop()
        for thread in elsewhere.values():
            thread.stop()
