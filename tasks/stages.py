"""A task for each stage of a run."""

import datetime
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from prefect_evals.lane import run_lane
from prefect_evals.planning.planner import Plan, make_plan
from prefect_evals.prebuilding import prebuild
from prefect_evals.progress import Progress
from prefect_evals.publishing import Summary, publish
from prefect_evals.spec import Spec
from prefect_evals.store.store import Store

# The store is the cache. Prefect's would answer by arguments, not by the content that they name.


@task(name="plan", cache_policy=NO_CACHE, persist_result=False)
def plan_task(spec: Spec, store: str, limit: int | None, scratch: Path, *, fresh: bool) -> Plan:
    """Make the rows and requests, and find those that the store can answer."""
    plan = make_plan(spec, store, limit, scratch, fresh=fresh)
    Store(store).prepare_for_writing()
    return plan


@task(name="build", task_run_name="build {candidates[0]}", cache_policy=NO_CACHE, persist_result=False)
def build_task(plan: Plan, candidates: list[str]) -> dict[str, Any]:
    """Build what these candidates' engine loads."""
    return prebuild(plan, candidates)


@task(name="generate", task_run_name="generate {candidates[0]}", cache_policy=NO_CACHE, persist_result=False)
def generate_task(plan: Plan, candidates: list[str], progress: Progress) -> dict[str, Any]:
    """Build and load the engine that these candidates share, and generate what is missing."""
    return run_lane(plan, candidates, progress)


@task(name="publish", cache_policy=NO_CACHE, persist_result=False)
def publish_task(plan: Plan, started: datetime.datetime, timing: list[dict[str, Any]]) -> Summary:
    """Score the rows, publish the version and record the run."""
    return publish(plan, started, timing, flow_run.id)
