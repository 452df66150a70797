"""The `evaluate` flow."""

from prefect import get_run_logger

from prefect_evals.errors import EvaluationFailed
from prefect_evals.flows.parameters import SpecParameter, StoreParameter, begin
from prefect_evals.flows.server import SelfServingFlow
from prefect_evals.notebook.display import displayed
from prefect_evals.pipeline.labels import labels_of
from prefect_evals.pipeline.runs import run_evaluation
from prefect_evals.results.text.scores import notices
from prefect_evals.results.text.terminal import summary_as_text
from prefect_evals.results.text.verdicts import verdict_line
from prefect_evals.spec.trial import Trial
from prefect_evals.store.documents import SpecDump, Summary
from prefect_evals.tasks.artifacts import leave_result_artifacts
from prefect_evals.tasks.events import announcing_failure
from prefect_evals.tasks.hooks import PrefectHooks


@SelfServingFlow
def evaluate(
    spec: SpecParameter,
    store: StoreParameter = None,
    limit: int | None = None,
    fresh: bool = False,
    raise_on_gate: bool = True,
    overrides: SpecDump | None = None,
    only: list[str] | None = None,
    promote: bool = True,
    note: str | None = None,
    tags: dict[str, str] | None = None,
) -> Summary:
    """Generate what the store lacks, score it, publish a version, and apply the gate.

    Args:
        spec: A spec, or the path or URL of one.
        store: The store's folder or URL, in place of the spec's.
        limit: Evaluate only this many samples of each benchmark.
        fresh: Generate anew what the store has, to time it.
        raise_on_gate: Fail unless the gate passes. If false, the verdict is only in the summary.
        overrides: Values in place of the spec's, by keys such as `benchmarks.quiz.sample`.
        only: Run these candidates alone, with any baseline and judge, and promote nothing.
        promote: If false, move no alias even if the gate passes.
        note: A remark for the run's record.
        tags: Keys and values for the run's record.

    Returns:
        The summary that `prefect-evals run --json` prints.

    Raises:
        InputError: The spec, the data or an argument is wrong.
        EvaluationFailed: The run is incomplete, or its gate did not pass. Its `summary` describes the version.
    """
    with announcing_failure() as failure_event:
        checked, location = begin(spec, store, limit, Trial(overrides or {}, only or (), promote))
        failure_event["name"] = checked.name
        labels = labels_of(spec, note, tags)
        summary = displayed(run_evaluation(checked, location, limit, fresh, PrefectHooks(checked), labels))
        leave_result_artifacts(summary, location)
        get_run_logger().info("Scores:\n%s", summary_as_text(summary))
        if not summary["complete"]:
            raise EvaluationFailed(" ".join(notices(summary)), summary)
        if raise_on_gate and summary["gate"] and summary["gate"]["verdict"] != "pass":
            raise EvaluationFailed(verdict_line(summary["gate"]), summary)
    return summary
