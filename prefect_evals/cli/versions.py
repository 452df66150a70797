"""`versions`, `history`, `show` and `export`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from prefect_evals.cli.common import (
    INCOMPLETE,
    GroupsFlag,
    JsonFlag,
    StoreFlag,
    VerboseFlag,
    VersionArgument,
    print_result,
    set_up_logs,
)
from prefect_evals.errors import InputError


def versions(name: str, /, *, store: StoreFlag = None, as_json: JsonFlag = False, verbose: VerboseFlag = False) -> None:
    """List an evaluation's versions with their dates, scores and notes, the most recently run first.

    Args:
        name: The `name` in the spec.
    """
    set_up_logs(verbose)
    from prefect_evals.results.history import list_versions
    from prefect_evals.results.text.history import versions_table
    from prefect_evals.results.text.tables import as_plain_text
    from prefect_evals.store.store import open_store

    listed = list_versions(open_store(store), name)
    print_result(listed, as_plain_text(versions_table(listed)), as_json=as_json)


def history(
    name: str,
    /,
    *,
    metric: str | None = None,
    as_csv: Annotated[bool, Parameter(name="--csv")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Show one metric by date, over an evaluation's full runs.

    Args:
        name: The `name` in the spec, with :CANDIDATE for one candidate.
        metric: METRIC or BENCHMARK.METRIC. Default: `overall`, or else the latest run's first.
        as_csv: Print CSV, with a line for each run and candidate.
    """
    set_up_logs(verbose)
    from prefect_evals.results.history import metric_history
    from prefect_evals.results.text.history import history_as_csv, history_table
    from prefect_evals.results.text.tables import as_plain_text
    from prefect_evals.store.store import open_store
    from prefect_evals.utils.escapes import visible_line

    if as_csv and as_json:
        raise InputError("--csv and --json contradict each other. Remove one.")
    points = metric_history(open_store(store), name, metric)
    if as_csv:
        print(history_as_csv(points), end="")
    else:
        text = f"{visible_line(points[0]['metric'])}\n\n{as_plain_text(history_table(points))}"
        print_result(points, text, as_json=as_json)
    if len({point["version"] for point in points}) > 1:
        print("Versions may differ in their data or scorers. Use `compare` to test a change.", file=sys.stderr)


def show(
    name: VersionArgument,
    /,
    *,
    groups: GroupsFlag = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Show a version's scores, its verdict, and which candidates tie with the best."""
    set_up_logs(verbose)
    from prefect_evals.results.show import ranking_table, show_version
    from prefect_evals.results.text.terminal import version_as_text
    from prefect_evals.store.store import open_store

    shown = show_version(open_store(store), name)
    text = version_as_text(shown, shown["gate"], groups=groups, ranking=ranking_table(shown["ranking"]))
    print_result(shown, text, as_json=as_json)


def export(
    name: VersionArgument,
    /,
    *,
    output: str | None = None,
    hub: str | None = None,
    to: str | None = None,
    rows: bool = False,
    alias: str | None = None,
    store: StoreFlag = None,
    verbose: VerboseFlag = False,
) -> int:
    """Write a version's rows to one file, push the version to the Hub, or send its results to a tracker.

    Args:
        output: A .jsonl, .json, .csv, .tsv or .parquet file.
        hub: A dataset on the Hub, as OWNER/NAME. A new one is private.
        to: mlflow://EXPERIMENT or wandb://PROJECT.
        rows: Send the rows to the tracker too.
        alias: MODEL@ALIAS in MLflow's registry, which moves to the candidate that passed the gate.
    """
    set_up_logs(verbose)
    from prefect_evals.results.export import export_version

    return 0 if export_version(store, name, output, hub, to=to, rows=rows, alias=alias) else INCOMPLETE
