"""The `build` flow."""

import os
from pathlib import Path
from typing import Any

from prefect_evals.flows.server import SelfServingFlow
from prefect_evals.tasks.stages import build_task, plan_task

from prefect_evals.errors import EvaluationFailed
from prefect_evals.planning.planner import scratch_folder
from prefect_evals.preflight import preflight
from prefect_evals.spec import Spec


@SelfServingFlow
def build(spec: str | Path | dict[str, Any] | Spec, store: str | Path | None = None) -> dict[str, Any]:
    """Download, merge, export, quantise and compile what the spec's candidates need, and generate nothing.

    Args:
        spec: A spec, or the path or URL of one.
        store: The store's folder or URL, in place of the spec's.

    Returns:
        The summary that `prefect-evals build --json` prints.

    Raises:
        InputError: The spec, the data or an argument is wrong.
        EvaluationFailed: A build failed. Its `summary` says which.
    """
    spec, location = preflight(spec, os.fspath(store) if store else None, None)
    # Only a compiled model depends on the requests, whose lengths set its shapes.
    needs_all_requests = any(each.engine and each.engine.compiles for each in spec.candidates.values())
    with scratch_folder() as scratch:
        plan = plan_task(spec, location, None if needs_all_requests else 1, scratch, fresh=False)
        builds = [build_task(plan, candidates) for candidates in plan.lanes()]
    errors = [f"{', '.join(each['candidates'])}: {each['error']}." for each in builds if each["error"]]
    summary = {"name": spec.name, "complete": not errors, "builds": builds}
    if errors:
        raise EvaluationFailed(" ".join(errors), summary)
    return summary
