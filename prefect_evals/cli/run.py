"""`run`, `build` and `check`."""

import contextlib
import logging
import sys
from collections.abc import Callable
from typing import Any, TypeVar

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

T = TypeVar("T")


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
    from prefect_evals.pipeline.runs import run_evaluation
    from prefect_evals.results.text.scores import summary_as_text, timing_lines

    summary = _summary_of(run_evaluation, "evaluate", spec, store, prefect=prefect, limit=limit, fresh=fresh)
    counts = "{generated} generated, {reused} reused, {failed} failed".format(**summary["requests"])
    lines = [summary_as_text(summary), *timing_lines(summary["timing"])]
    lines.append(f"{counts}, in {summary['seconds']['total']:.1f} s")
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
    from prefect_evals.pipeline.runs import run_build
    from prefect_evals.results.text.tables import as_plain_text

    summary = _summary_of(run_build, "build", spec, store, prefect=prefect)
    table = [["candidate", "engine", "build", "where, or why not"]]
    for built in summary["builds"]:
        state = f"{built['state']}, compiled" if built["compiled"] else built["state"]
        place = built["error"] or built["uri"] or built["folder"] or "-"
        table += [[candidate, built["engine"], state, place] for candidate in built["candidates"]]
    print_result(summary, as_plain_text(table), as_json=as_json)
    return 0 if summary["complete"] else INCOMPLETE


def _summary_of(
    function: Callable[..., T], flow: str, source: str, store: str | None, *, prefect: bool, **arguments: Any
) -> T:
    """From the function, or from the flow that wraps it; whether or not it is complete."""
    from prefect_evals.cli.routing import needs_prefect
    from prefect_evals.pipeline.preflight import preflight

    # Ray and users' scorers print, and the standard output is for the result alone.
    with contextlib.redirect_stdout(sys.stderr):
        spec, location = preflight(source, store, arguments.get("limit"))
        if not (prefect or needs_prefect(spec)):
            return function(spec, location, **arguments)
        logger.info("Starting the flow for %s.", spec.name)
        from prefect_evals import flows
        from prefect_evals.flows.server import explaining_server_errors

        try:
            with explaining_server_errors("Start it, or set PREFECT_API_URL to nothing to run without it."):
                return getattr(flows, flow)(source, store=store, **arguments)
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
