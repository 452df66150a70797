"""A task for each stage of a run."""

import datetime
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from prefect import task
from prefect.assets import add_asset_metadata, materialize
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run
from prefect_evals.tasks.events import announce_verdict, announce_version, facts_of, versions_asset

from prefect_evals.comparing.rules import Rules
from prefect_evals.errors import StaleDescription
from prefect_evals.lanes.asking import build_at, describe_at
from prefect_evals.lanes.progress import Progress
from prefect_evals.lanes.rounds import Timing, generate_missing
from prefect_evals.lanes.sites import Sites
from prefect_evals.planning.planner import Plan, make_plan, scratch_folder
from prefect_evals.publishing.publisher import Summary, publish
from prefect_evals.spec import Spec
from prefect_evals.store.store import Store

logger = logging.getLogger(__name__)

T = TypeVar("T")


def with_a_plan(
    spec: Spec, store: str, limit: int | None, sites: Sites, work: Callable[[Plan], T], *, fresh: bool = False
) -> T:
    """Plan and do the work, and once more if a pool's engine has changed since it was described."""

    def attempt(*, may_recall: bool) -> T:
        with scratch_folder() as scratch:
            return work(plan_task(spec, store, limit, scratch, sites, fresh=fresh, may_recall=may_recall))

    try:
        return attempt(may_recall=not fresh)
    except StaleDescription:
        logger.warning("A pool's engine has changed since it was described. Planning again.")
        return attempt(may_recall=False)


# The store is the cache. Prefect's would answer by arguments, not by the content that they name.


@task(name="plan", cache_policy=NO_CACHE, persist_result=False)
def plan_task(
    spec: Spec, store: str, limit: int | None, scratch: Path, sites: Sites, *, fresh: bool, may_recall: bool
) -> Plan:
    """Make the rows and requests, and find those that the store can answer."""
    describe = functools.partial(describe_at, sites, store, may_recall=may_recall)
    plan = make_plan(spec, store, limit, scratch, fresh=fresh, describe=describe)
    Store(store).prepare_for_writing()
    return plan


@task(name="build", task_run_name="build {candidates[0]}", cache_policy=NO_CACHE, persist_result=False)
def build_task(plan: Plan, candidates: list[str], sites: Sites) -> dict[str, Any]:
    """Build what these candidates' engine loads."""
    return build_at(plan, candidates, sites)


@task(name="generate", task_run_name="generate {candidates[0]}", cache_policy=NO_CACHE, persist_result=False)
def generate_task(plan: Plan, candidates: list[str], progress: Progress, sites: Sites) -> Timing:
    """Have lanes load the engine that these candidates share, and generate what is missing."""
    return generate_missing(plan, candidates, progress, sites)


def publish_task(plan: Plan, rules: Rules | None, started: datetime.datetime, timing: Timing) -> Summary:
    """Score the rows, publish the version, apply the gate and record the run."""
    asset = versions_asset(plan.store, plan.spec.name)

    @materialize(asset, by="prefect-evals", name="publish", cache_policy=NO_CACHE, persist_result=False)
    def publish_version() -> Summary:
        summary = publish(plan, rules, started, timing, flow_run.id)
        add_asset_metadata(asset, facts_of(summary))
        announce_version(summary)
        announce_verdict(summary)
        return summary

    return publish_version()
