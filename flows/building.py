"""The `build` flow."""

from prefect_evals.errors import EvaluationFailed
from prefect_evals.flows.parameters import SpecParameter, StoreParameter, begin
from prefect_evals.flows.server import SelfServingFlow
from prefect_evals.pipeline.runs import BuildSummary, run_build
from prefect_evals.tasks.hooks import PrefectHooks


@SelfServingFlow
def build(spec: SpecParameter, store: StoreParameter = None) -> BuildSummary:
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
    summary = run_build(spec, location, PrefectHooks(spec))
    errors = [f"{', '.join(built['candidates'])}: {built['error']}." for built in summary["builds"] if built["error"]]
    if errors:
        raise EvaluationFailed(" ".join(errors), summary)
    return summary
