"""`run` and `check`."""

import logging

from prefect_evals.cli.common import INCOMPLETE, JsonFlag, LimitFlag, StoreFlag, VerboseFlag, print_result, set_up_logs
from prefect_evals.errors import EvaluationFailed

logger = logging.getLogger(__name__)


def run(
    spec: str,
    /,
    *,
    store: StoreFlag = None,
    limit: LimitFlag = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> int:
    """Run an evaluation: generate what is missing, score it and publish a version.

    Args:
        spec: The spec's path or URL.
    """
    set_up_logs(verbose)
    from prefect_evals.preflight import preflight
    from prefect_evals.tables import scores_as_text

    checked, _ = preflight(spec, store, limit)
    logger.info("Starting the flow for %s.", checked.name)
    from prefect_evals.flows import evaluate
    from prefect_evals.flows.server import explaining_server_faults

    try:
        with explaining_server_faults():
            summary = evaluate(spec, store=store, limit=limit)
    except EvaluationFailed as failure:
        summary = failure.summary
    counts = "{generated} generated, {reused} reused, {failed} failed".format(**summary["requests"])
    text = f"{scores_as_text(summary)}\n{counts}, in {summary['seconds']['total']:.1f} s"
    print_result(summary, text, as_json=as_json)
    return 0 if summary["complete"] else INCOMPLETE


def check(
    spec: str,
    /,
    *,
    store: StoreFlag = None,
    limit: LimitFlag = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Validate a spec, and show a prompt and what a run would generate and reuse. Loads no engine.

    Args:
        spec: The spec's path or URL.
    """
    set_up_logs(verbose)
    from prefect_evals.preflight import preflight
    from prefect_evals.preview import preview, preview_as_text

    forecast = preview(*preflight(spec, store, limit), limit)
    print_result(forecast, preview_as_text(forecast), as_json=as_json)
