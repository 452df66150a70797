"""The `evaluate` flow."""

import datetime
import os
from pathlib import Path
from typing import Any

from prefect import get_run_logger
from prefect_evals.flows.server import SelfServingFlow
from prefect_evals.tasks.artifacts import ProgressArtifact, leave_result_artifacts
from prefect_evals.tasks.stages import generate_task, plan_task, publish_task

from prefect_evals.errors import EvaluationFailed
from prefect_evals.lane import lanes_with_work, start_progress
from prefect_evals.planning.planner import scratch_folder
from prefect_evals.preflight import preflight
from prefect_evals.spec import Spec
from prefect_evals.tables import notices, scores_as_text


@SelfServingFlow
def evaluate(
    spec: str | Path | dict[str, Any] | Spec,
    store: str | Path | None = None,
    limit: int | None = None,
    fresh: bool = False,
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
    spec, location = preflight(spec, os.fspath(store) if store else None, limit)
    with scratch_folder() as scratch:
        plan = plan_task(spec, location, limit, scratch, fresh=fresh)
        artifact = ProgressArtifact(spec.name)
        progress = start_progress(plan, artifact.update)
        artifact.update(progress.percent, "Rows answered")
        timing = [generate_task(plan, candidates, progress) for candidates in lanes_with_work(plan)]
        summary = publish_task(plan, started, timing)
    leave_result_artifacts(summary)
    get_run_logger().info("Scores:\n%s", scores_as_text(summary))
    if not summary["complete"]:
        raise EvaluationFailed(" ".join(notices(summary)), summary)
    return summary
