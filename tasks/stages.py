"""A task for each stage of a run."""

import datetime
from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from prefect_evals.lane import run_lane
from prefect_evals.planning.planner import Plan, make_plan
from prefect_evals.progress import Progress
from prefect_evals.publishing import Summary, publish
from prefect_evals.spec import Spec
from prefect_evals.store.store import Store

# The store is the cache. Prefect's would answer by arguments, not by the content that they name.


@task(name="plan", cache_policy=NO_CACHE, persist_result=False)
def plan_task(spec: Spec, store: str, limit: int | None, scratch: Path) -> Plan:
    """Make the rows and requests, and find those that the store can answer."""
    plan = make_plan(spec, store, limit, scratch)
    Store(store).prepare_for_writing()
    return plan


@task(name="generate", task_run_name="generate {candidate}", cache_policy=NO_CACHE, persist_result=False)
def generate_task(plan: Plan, candidate: str, progress: Progress) -> dict[str, float]:
    """Build and load a candidate's engine, and generate what is missing."""
    return run_lane(plan, candidate, progress)


@task(name="publish", cache_policy=NO_CACHE, persist_result=False)
def publish_task(plan: Plan, started: datetime.datetime, seconds: dict[str, float]) -> Summary:
    """Score the rows, publish the version and record the run."""
    return publish(plan, started, seconds, flow_run.id)
