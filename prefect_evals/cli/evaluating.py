"""`run`, `build` and `check`."""

import logging
from typing import Any

from prefect_evals.cli.common import (
    INCOMPLETE,
    NOT_PASSED,
    FreshFlag,
    JsonFlag,
    LimitFlag,
    StoreFlag,
    VerboseFlag,
    print_result,
    set_up_logs,
)
from prefect_evals.errors import EvaluationFailed

logger = logging.getLogger(__name__)


def run(
    spec: str,
    /,
    *,
    store: StoreFlag = None,
    limit: LimitFlag = None,
    fresh: FreshFlag = False,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> int:
    """Run an evaluation: generate what is missing, score it, publish a version and apply the gate.

    Args:
        spec: The spec's path or URL.
    """
    set_up_logs(verbose)
    from prefect_evals.wording.scores import scores_as_text, timing_lines

    summary = _call_flow("evaluate", spec, store=store, limit=limit, fresh=fresh)
    counts = "{generated} generated, {reused} reused, {failed} failed".format(**summary["requests"])
    lines = [scores_as_text(summary), *timing_lines(summary), f"{counts}, in {summary['seconds']['total']:.1f} s"]
    print_result(summary, "\n".join(lines), as_json=as_json)
    if not summary["complete"]:
        return INCOMPLETE
    return NOT_PASSED if summary["gate"] and summary["gate"]["verdict"] != "pass" else 0


def build(spec: str, /, *, store: StoreFlag = None, as_json: JsonFlag = False, verbose: VerboseFlag = False) -> int:
    """Download, merge, export, quantise and compile what a spec's candidates need, and generate nothing.

    Args:
        spec: The spec's path or URL.
    """
    set_up_logs(verbose)
    from prefect_evals.wording.tables import as_plain_text

    summary = _call_flow("build", spec, store=store)
    table = [["candidate", "engine", "build", "where, or why not"]]
    for each in summary["builds"]:
        state = each["state"] + (", compiled" if each["compiled"] else "")
        place = each["error"] or each["uri"] or each["folder"]
        table += [[candidate, each["engine"], state, place] for candidate in each["candidates"]]
    print_result(summary, as_plain_text(table), as_json=as_json)
    return 0 if summary["complete"] else INCOMPLETE


def _call_flow(name: str, spec: str, **arguments: Any) -> dict[str, Any]:
    """The flow's summary, whether or not it is complete."""
    from prefect_evals.commands.preflight import preflight

    checked, _ = preflight(spec, arguments["store"], arguments.get("limit"))
    logger.info("Starting the flow for %s.", checked.name)
    from prefect_evals import flows
    from prefect_evals.flows.server import explaining_server_faults

    try:
        with explaining_server_faults("Start it, or set PREFECT_API_URL to nothing to use a temporary one."):
            return dict(getattr(flows, name)(spec, **arguments))
    except EvaluationFailed as failure:
        return failure.summary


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
    from prefect_evals.commands.preflight import preflight
    from prefect_evals.commands.preview import preview, preview_as_text

    forecast = preview(*preflight(spec, store, limit), limit)
    print_result(forecast, preview_as_text(forecast), as_json=as_json)
