"""The `build` flow."""

from typing import Any

from prefect_evals.flows.parameters import SpecParameter, StoreParameter, begin
from prefect_evals.flows.server import SelfServingFlow
from prefect_evals.tasks.placing import for_each_group, open_sites
from prefect_evals.tasks.stages import build_task, with_a_plan

from prefect_evals.errors import EvaluationFailed
from prefect_evals.planning.planner import Plan


@SelfServingFlow
def build(spec: SpecParameter, store: StoreParameter = None) -> dict[str, Any]:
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
    spec, location = begin(spec, store, None)
    # Only a compiled model depends on the requests, whose lengths set its shapes.
    needs_all_requests = any(each.engine and each.engine.compiles for each in spec.candidates.values())
    with open_sites(spec, location) as sites:

        def build_all(plan: Plan) -> list[dict[str, Any]]:
            return for_each_group(plan, plan.groups(), lambda group: build_task(plan, group, sites))

        builds = with_a_plan(spec, location, None if needs_all_requests else 1, sites, build_all)
    errors = [f"{', '.join(each['candidates'])}: {each['error']}." for each in builds if each["error"]]
    summary = {"name": spec.name, "complete": not errors, "builds": builds}
    if errors:
        raise EvaluationFailed(" ".join(errors), summary)
    return summary
