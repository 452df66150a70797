"""`run`, `build` and `check`."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any, Literal

from prefect_evals.cli.common import (
    INCOMPLETE,
    NOT_PASSED,
    FreshFlag,
    JsonFlag,
    LimitFlag,
    PrefectFlag,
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
    prefect: PrefectFlag = False,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> int:
    """Run an evaluation: generate what is missing, score it, publish a version and apply the gate.

    Args:
        spec: The spec's path or URL.
    """
    set_up_logs(verbose)
    from prefect_evals.results.text.scores import scores_as_text, timing_lines

    summary = _summary_of("evaluate", spec, store, prefect=prefect, limit=limit, fresh=fresh)
    counts = "{generated} generated, {reused} reused, {failed} failed".format(**summary["requests"])
    lines = [scores_as_text(summary), *timing_lines(summary), f"{counts}, in {summary['seconds']['total']:.1f} s"]
    print_result(summary, "\n".join(lines), as_json=as_json)
    if not summary["complete"]:
        return INCOMPLETE
    return NOT_PASSED if summary["gate"] and summary["gate"]["verdict"] != "pass" else 0


def build(
    spec: str,
    /,
    *,
    store: StoreFlag = None,
    prefect: PrefectFlag = False,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> int:
    """Download, merge, export, quantise and compile what a spec's candidates need, and generate nothing.

    Args:
        spec: The spec's path or URL.
    """
    set_up_logs(verbose)
    from prefect_evals.results.text.tables import as_plain_text

    summary = _summary_of("build", spec, store, prefect=prefect)
    table = [["candidate", "engine", "build", "where, or why not"]]
    for each in summary["builds"]:
        state = each["state"] + (", compiled" if each["compiled"] else "")
        place = each["error"] or each["uri"] or each["folder"]
        table += [[candidate, each["engine"], state, place] for candidate in each["candidates"]]
    print_result(summary, as_plain_text(table), as_json=as_json)
    return 0 if summary["complete"] else INCOMPLETE


@contextlib.contextmanager
def _keeping_output_clear() -> Iterator[None]:
    """Ray and users' scorers print, and the standard output is for the result alone."""
    with contextlib.redirect_stdout(sys.stderr):
        yield


@_keeping_output_clear()
def _summary_of(
    command: Literal["evaluate", "build"], source: str, store: str | None, *, prefect: bool, **arguments: Any
) -> dict[str, Any]:
    """From the flow, or from the function that the flow wraps; whether or not it is complete."""
    from prefect_evals.cli.routing import needs_prefect
    from prefect_evals.pipeline.preflight import preflight
    from prefect_evals.pipeline.runs import run_build, run_evaluation

    spec, location = preflight(source, store, arguments.get("limit"))
    if not (prefect or needs_prefect(spec)):
        return run_build(spec, location) if command == "build" else run_evaluation(spec, location, **arguments)
    logger.info("Starting the flow for %s.", spec.name)
    from prefect_evals import flows
    from prefect_evals.flows.server import explaining_server_faults

    try:
        with explaining_server_faults("Start it, or set PREFECT_API_URL to nothing to run without it."):
            return dict(getattr(flows, command)(source, store=store, **arguments))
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
    from prefect_evals.pipeline.preflight import preflight
    from prefect_evals.pipeline.preview import preview, preview_as_text

    checked, location = preflight(spec, store, limit)
    pools = []
    if any(candidate.pool for candidate in checked.candidates.values()):
        from prefect_evals.tasks.pool_status import pool_statuses

        pools = pool_statuses(checked)
    forecast = preview(checked, location, limit, pools)
    print_result(forecast, preview_as_text(forecast), as_json=as_json)
