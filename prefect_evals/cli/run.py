"""`run`, `build` and `check`."""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from cyclopts import Parameter

from prefect_evals.cli.common import (
    INCOMPLETE,
    NOT_PASSED,
    FreshFlag,
    GroupsFlag,
    JsonFlag,
    LimitFlag,
    PrefectFlag,
    StoreFlag,
    VerboseFlag,
    print_result,
    set_up_logs,
)
from prefect_evals.cli.flags import Repeatable, key_value_pairs
from prefect_evals.cli.trial import TrialFlags
from prefect_evals.errors import EvaluationFailed

if TYPE_CHECKING:
    from prefect_evals.spec.trial import Trial

logger = logging.getLogger(__name__)

T = TypeVar("T")


def run(
    spec: str,
    /,
    *,
    store: StoreFlag = None,
    limit: LimitFlag = None,
    fresh: FreshFlag = False,
    changes: TrialFlags | None = None,
    note: str | None = None,
    tag: Repeatable = None,
    no_promote: Annotated[bool, Parameter(negative="")] = False,
    groups: GroupsFlag = False,
    junit: str | None = None,
    markdown: str | None = None,
    prefect: PrefectFlag = False,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> int:
    """Run an evaluation: generate what is missing, score it, publish a version and apply the gate.

    Args:
        spec: The spec's path or URL.
        note: A remark for the run's record.
        tag: KEY=VALUE for the run's record; repeatable.
        no_promote: Move no alias, even if the gate passes.
        junit: Write the gate's checks to this .xml file, as JUnit tests.
        markdown: Write the verdict and a few broken samples to this .md file, for a pull request.
    """
    set_up_logs(verbose)
    from prefect_evals.pipeline.labels import labels_of
    from prefect_evals.pipeline.runs import run_evaluation
    from prefect_evals.results.ci.files import CiFiles
    from prefect_evals.results.text.scores import request_counts, timing_lines
    from prefect_evals.results.text.terminal import summary_as_text
    from prefect_evals.store.store import Store

    files = CiFiles(junit, markdown)
    files.check()
    trial, tags = (changes or TrialFlags()).trial(promotes=not no_promote), key_value_pairs("--tag", tag)
    directly = functools.partial(run_evaluation, limit=limit, fresh=fresh, labels=labels_of(spec, note, tags))
    parameters: dict[str, Any] = {"overrides": trial.overrides, "only": list(trial.only), "promote": trial.promotes}
    parameters |= {"limit": limit, "fresh": fresh, "note": note, "tags": tags}
    summary, location = _summary_of(directly, "evaluate", spec, store, prefect=prefect, trial=trial, **parameters)
    lines = [summary_as_text(summary, groups=groups), *timing_lines(summary["timing"])]
    lines.append(f"{request_counts(summary['requests'], summary['rows'])}, in {summary['seconds']['total']:.1f} s")
    print_result(summary, "\n".join(lines), as_json=as_json)
    files.write(Store(location), summary)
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

    summary, _ = _summary_of(run_build, "build", spec, store, prefect=prefect)
    table = [["candidate", "engine", "build", "where, or why not"]]
    for built in summary["builds"]:
        state = f"{built['state']}, compiled" if built["compiled"] else built["state"]
        place = built["error"] or built["uri"] or built["folder"] or "-"
        table += [[candidate, built["engine"], state, place] for candidate in built["candidates"]]
    print_result(summary, as_plain_text(table), as_json=as_json)
    return 0 if summary["complete"] else INCOMPLETE


def _summary_of(
    function: Callable[..., T],
    flow: str,
    source: str,
    store: str | None,
    *,
    prefect: bool,
    trial: "Trial | None" = None,
    **parameters: Any,
) -> tuple[T, str]:
    """From the function, or from the flow with these parameters, complete or not; and the store's place."""
    from prefect_evals.cli.routing import needs_prefect
    from prefect_evals.pipeline.preflight import preflight

    # Ray and users' scorers print, and the standard output is for the result alone.
    with contextlib.redirect_stdout(sys.stderr):
        spec, location = preflight(source, store, parameters.get("limit"), trial=trial)
        if not (prefect or needs_prefect(spec)):
            return function(spec, location), location
        logger.info("Starting the flow for %s.", spec.name)
        from prefect_evals import flows
        from prefect_evals.flows.server import explaining_server_errors

        try:
            with explaining_server_errors("Start it, or set PREFECT_API_URL to nothing to run without it."):
                return getattr(flows, flow)(source, store=store, **parameters), location
        except EvaluationFailed as failure:
            return failure.summary, location


def check(
    spec: str,
    /,
    *,
    store: StoreFlag = None,
    limit: LimitFlag = None,
    changes: TrialFlags | None = None,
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

    checked, location = preflight(spec, store, limit, trial=(changes or TrialFlags()).trial())
    pools = []
    if any(candidate.pool for candidate in checked.candidates.values()):
        from prefect_evals.tasks.pool_status import pool_statuses

        pools = pool_statuses(checked)
    forecast = preview(checked, location, limit, pools)
    print_result(forecast, preview_as_text(forecast), as_json=as_json)
