"""What the flow asks of another host besides completions: to describe its engine, and to build for it."""

import logging

from prefect_evals.errors import InputError
from prefect_evals.execution.group_run import job_for
from prefect_evals.execution.job import Job
from prefect_evals.execution.launchers import Launchers
from prefect_evals.execution.prebuild import BuildReport, failed_build, prebuild
from prefect_evals.execution.supervisor import run_alone
from prefect_evals.planning.engine_cache import DescribedEngine, EngineCache, EngineQuery
from prefect_evals.planning.plan import Plan
from prefect_evals.spec import Candidate
from prefect_evals.store.store import Store

logger = logging.getLogger(__name__)


def describe_at(
    launchers: Launchers, store: str, candidate: Candidate, query: EngineQuery, *, use_cache: bool
) -> DescribedEngine:
    assert candidate.place
    launcher, cache = launchers[candidate.place], EngineCache(Store(store), candidate, query)
    if use_cache and launcher.stamp and (cached := cache.read_if_current(launcher.stamp)):
        return cached
    logger.info("Asking %s to describe its engine.", launcher.name)
    Store(store).prepare_for_writing()
    job = Job(kind="describe", store=store, candidates={"the engine": candidate}, query=query)
    report, error = run_alone(launcher, job)
    if not report.engine:
        raise InputError(error)
    cache.write(report.engine, launcher.stamp)
    return report.engine.described(query, is_cached=False)


def build_at(plan: Plan, group: list[str], launchers: Launchers) -> BuildReport:
    """Build what these candidates' engine loads, where it would load it."""
    models = {name: plan.models[name] for name in group}
    job = job_for(plan, group, "compile")
    if not (place := plan.spec.candidates[group[0]].place):
        return prebuild(models, Store(plan.store), job.workload)
    report, error = run_alone(launchers[place], job, is_cached=models[group[0]].engine.is_cached)
    return report.build if report.build and not error else failed_build(models, str(error))
