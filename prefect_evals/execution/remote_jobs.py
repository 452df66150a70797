"""What the flow asks of another launcher besides answers: to describe its engine, and to build for it."""

import logging
from typing import Any

from prefect_evals.errors import InputError
from prefect_evals.execution.generate import job_for
from prefect_evals.execution.job_dir import Job
from prefect_evals.execution.launchers import Launchers
from prefect_evals.execution.prebuild import failed_build, prebuild
from prefect_evals.execution.supervisor import run_alone
from prefect_evals.planning.engine_cache import Description, recall, remember
from prefect_evals.planning.plan import Plan
from prefect_evals.spec import Candidate
from prefect_evals.store.store import Store

logger = logging.getLogger(__name__)


def describe_at(
    launchers: Launchers, store: str, candidate: Candidate, question: dict[str, Any], *, may_recall: bool
) -> Description:
    assert candidate.place
    launcher, opened = launchers[candidate.place], Store(store)
    if may_recall and launcher.stamp and (recalled := recall(opened, candidate, question, launcher.stamp)):
        return recalled
    logger.info("Asking %s to describe its engine.", launcher.name)
    opened.prepare_for_writing()
    job = Job(kind="describe", store=store, candidates={"the engine": candidate}, question=question)
    report, cause = run_alone(launcher, job)
    if not report.result:
        raise InputError(cause)
    return remember(opened, candidate, question, launcher.stamp, report.result)


def build_at(plan: Plan, candidates: list[str], launchers: Launchers) -> dict[str, Any]:
    """Build what these candidates' engine loads, where it would load it."""
    generators = {name: plan.models[name] for name in candidates}
    job = job_for(plan, candidates, "compile")
    if not (place := plan.spec.candidates[candidates[0]].place):
        return prebuild(generators, Store(plan.store), job.workload)
    report, cause = run_alone(launchers[place], job, is_remembered=generators[candidates[0]].engine.is_remembered)
    return report.result if report.result and not cause else failed_build(generators, str(cause))
