"""`versions`, `show` and `export`."""

from typing import Annotated

from cyclopts import Parameter

from prefect_evals.cli.common import JsonFlag, StoreFlag, VerboseFlag, VersionArgument, print_result, set_up_logs


def versions(name: str, /, *, store: StoreFlag = None, as_json: JsonFlag = False, verbose: VerboseFlag = False) -> None:
    """List an evaluation's versions, the most recently run first.

    Args:
        name: The `name` in the spec.
    """
    set_up_logs(verbose)
    from prefect_evals.results.text.scores import history_table
    from prefect_evals.results.text.tables import as_plain_text
    from prefect_evals.store.runs import history
    from prefect_evals.store.store import open_store

    listed = history(open_store(store), name)
    print_result(listed, as_plain_text(history_table(listed)), as_json=as_json)


def show(
    name: VersionArgument, /, *, store: StoreFlag = None, as_json: JsonFlag = False, verbose: VerboseFlag = False
) -> None:
    """Show a version's scores."""
    set_up_logs(verbose)
    from prefect_evals.results.text.scores import version_as_text
    from prefect_evals.store.runs import find_version
    from prefect_evals.store.store import open_store
    from prefect_evals.store.versions import summarise

    opened = open_store(store)
    summary = summarise(opened, find_version(opened, name))
    print_result(summary, version_as_text(summary, gate=None, speeds={}), as_json=as_json)


def export(
    name: VersionArgument,
    /,
    *,
    output: Annotated[str | None, Parameter(help="A .jsonl, .json, .csv, .tsv or .parquet file.")] = None,
    hub: Annotated[str | None, Parameter(help="A dataset on the Hub, as OWNER/NAME. A new one is private.")] = None,
    store: StoreFlag = None,
    verbose: VerboseFlag = False,
) -> None:
    """Write a version's rows to one file, or push the version to the Hub."""
    set_up_logs(verbose)
    from prefect_evals.results.export import export_version

    export_version(store, name, output, hub)
