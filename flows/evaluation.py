"""The `evaluate` flow."""

import datetime
import logging
from typing import Any

from prefect import get_run_logger
from prefect_evals.flows.parameters import SpecParameter, StoreParameter, begin
from prefect_evals.flows.server import SelfServingFlow
from prefect_evals.tasks.artifacts import ProgressArtifact, leave_result_artifacts
from prefect_evals.tasks.events import announcing_failure
from prefect_evals.tasks.placing import for_each_group, open_sites
from prefect_evals.tasks.stages import generate_task, publish_task, with_a_plan

from prefect_evals.comparing.rules import doubts_about_gate, rules_of
from prefect_evals.errors import EvaluationFailed
from prefect_evals.lanes.rounds import Timing, groups_with_work, start_progress
from prefect_evals.lanes.sites import Sites
from prefect_evals.planning.planner import Plan
from prefect_evals.publishing.publisher import Summary
from prefect_evals.wording.scores import notices, scores_as_text
from prefect_evals.wording.verdicts import verdict_line

logger = logging.getLogger(__name__)


@SelfServingFlow
def evaluate(
    spec: SpecParameter, store: StoreParameter = None, limit: int | None = None, fresh: bool = False
) -> dict[str, Any]:
    """Generate what the store lacks, score it, publish a version, and apply the gate.

    Args:
        spec: A spec, or the path or URL of one.
        store: The store's folder or URL, in place of the spec's.
        limit: Evaluate only this many samples of each benchmark.
        fresh: Generate anew what the store has, to time it.

    Returns:
        The summary that `prefect-evals run --json` prints.

    Raises:
        InputError: The spec, the data or an argument is wrong.
        EvaluationFailed: The run is incomplete, or its gate did not pass. Its `summary` describes the version.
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
        if summary["gate"] and summary["gate"]["verdict"] != "pass":
            raise EvaluationFailed(verdict_line(summary["gate"]), summary)
    return summary


def _run(plan: Plan, sites: Sites, started: datetime.datetime) -> Summary:
    rules = rules_of(plan)
    for doubt in doubts_about_gate(plan, rules) if rules else ():
        logger.warning(doubt)
    plan.begin()
    artifact = ProgressArtifact(plan.spec.name)
    timing = _answer_what_is_missing(plan, sites, artifact)
    if plan.has_second_pass:
        plan.add_second_pass()
        timing += [lane | {"second_pass": True} for lane in _answer_what_is_missing(plan, sites, artifact)]
    summary = publish_task(plan, rules, started, timing)
    plan.finish(is_complete=summary["complete"])
    return summary


def _answer_what_is_missing(plan: Plan, sites: Sites, artifact: ProgressArtifact) -> Timing:
    progress = start_progress(plan, artifact.update)
    artifact.update(progress.percent, "Rows answered")
    timing = for_each_group(plan, groups_with_work(plan), lambda group: generate_task(plan, group, progress, sites))
    return [lane for lanes in timing for lane in lanes]
