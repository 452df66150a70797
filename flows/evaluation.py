"""The `evaluate` flow."""

import datetime
from typing import Any

from prefect import get_run_logger
from prefect_evals.flows.parameters import SpecParameter, StoreParameter, begin
from prefect_evals.flows.server import SelfServingFlow
from prefect_evals.tasks.artifacts import ProgressArtifact, leave_result_artifacts
from prefect_evals.tasks.events import announcing_failure
from prefect_evals.tasks.placing import for_each_group, open_sites
from prefect_evals.tasks.stages import generate_task, publish_task, with_a_plan

from prefect_evals.errors import EvaluationFailed
from prefect_evals.lanes.rounds import Timing, groups_with_work, start_progress
from prefect_evals.lanes.sites import Sites
from prefect_evals.planning.planner import Plan
from prefect_evals.publishing import Summary
from prefect_evals.tables import notices, scores_as_text


@SelfServingFlow
def evaluate(
    spec: SpecParameter, store: StoreParameter = None, limit: int | None = None, fresh: bool = False
) -> dict[str, Any]:
    """Generate what the store lacks, score it, and publish a version.

    Args:
        spec: A spec, or the path or URL of one.
        store: The store's folder or URL, in place of the spec's.
        limit: Evaluate only this many samples of each benchmark.
        fresh: Generate anew what the store has, to time it.

    Returns:
        The summary that `prefect-evals run --json` prints.

    Raises:
        InputError: The spec, the data or an argument is wrong.
        EvaluationFailed: The run is incomplete. Its `summary` describes the version that it published.
    """
    started = datetime.datetime.now(datetime.UTC)
    with announcing_failure() as known:
        checked, location = begin(spec, store, limit)
        known["name"] = checked.name
        with open_sites(checked, location) as sites:
            summary = with_a_plan(checked, location, limit, sites, lambda plan: _run(plan, sites, started), fresh=fresh)
        leave_result_artifacts(summary)
        get_run_logger().info("Scores:\n%s", scores_as_text(summary))
        if not summary["complete"]:
            raise EvaluationFailed(" ".join(notices(summary)), summary)
    return summary


def _run(plan: Plan, sites: Sites, started: datetime.datetime) -> Summary:
    plan.begin()
    artifact = ProgressArtifact(plan.spec.name)
    timing = _answer_what_is_missing(plan, sites, artifact)
    if plan.judgings:
        plan.add_judges_calls()
        timing += _answer_what_is_missing(plan, sites, artifact)
    summary = publish_task(plan, started, timing)
    plan.finish(is_complete=summary["complete"])
    return summary


def _answer_what_is_missing(plan: Plan, sites: Sites, artifact: ProgressArtifact) -> Timing:
    progress = start_progress(plan, artifact.update)
    artifact.update(progress.percent, "Rows answered")
    timing = for_each_group(plan, groups_with_work(plan), lambda group: generate_task(plan, group, progress, sites))
    return [lane for lanes in timing for lane in lanes]
