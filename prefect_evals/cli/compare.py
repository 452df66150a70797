"""`compare`, `report`, `promote` and `aliases`."""

from typing import Literal

from prefect_evals.cli.common import JsonFlag, StoreFlag, VerboseFlag, VersionArgument, print_result, set_up_logs


def compare(
    baseline: str,
    candidate: str,
    /,
    *,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Show how a candidate differs from a baseline, row by row, and how sure that is.

    Args:
        baseline: NAME:CANDIDATE, NAME@VERSION:CANDIDATE or NAME@ALIAS:CANDIDATE.
        candidate: The same. Each difference is this less the baseline.
    """
    set_up_logs(verbose)
    from prefect_evals.results.compare.comparison import compare_references, comparison_as_text
    from prefect_evals.store.store import open_store

    found = compare_references(open_store(store), baseline, candidate)
    print_result(found, comparison_as_text(found), as_json=as_json)


def report(
    name: VersionArgument,
    /,
    *,
    output: str | None = None,
    format: Literal["html", "markdown"] | None = None,
    baseline: str | None = None,
    store: StoreFlag = None,
    verbose: VerboseFlag = False,
) -> None:
    """Write a version's report: one HTML file that works offline, or Markdown for a pull request.

    Args:
        output: A .html or .md file. Default: NAME-VERSION.html here, or standard output for Markdown.
        format: Default: by the suffix of --output, or html.
        baseline: One of its candidates, or NAME@VERSION:CANDIDATE. Default: the gate's, the drift's, or its first.
    """
    set_up_logs(verbose)
    from prefect_evals.results.report.write import write_report
    from prefect_evals.store.store import open_store

    print(write_report(open_store(store), name, output, format, baseline))


def promote(
    name: VersionArgument,
    alias: str,
    /,
    *,
    force: bool = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Point an alias at a version, so that NAME@ALIAS means it.

    Args:
        alias: Such as production.
        force: Take a version that is incomplete, or has only run under --limit.
    """
    set_up_logs(verbose)
    from prefect_evals.results.promote import promote_version
    from prefect_evals.store.store import open_store

    done = promote_version(open_store(store), name, alias, force=force)
    text = "{name}@{alias} is {version}".format_map(done)
    if done["previous"]:
        text += ", as it was" if done["previous"] == done["version"] else f", and was {done['previous']}"
    print_result(done, f"{text}.", as_json=as_json)


def aliases(name: str, /, *, store: StoreFlag = None, as_json: JsonFlag = False, verbose: VerboseFlag = False) -> None:
    """List an evaluation's aliases, each with its promotions, the newest first.

    Args:
        name: The `name` in the spec.
    """
    set_up_logs(verbose)
    from prefect_evals.results.promote import alias_history
    from prefect_evals.results.text.tables import as_plain_text
    from prefect_evals.store.store import open_store

    promotions = alias_history(open_store(store), name)
    table = [["alias", "version", "promoted (UTC)", "by", "gate", "state"]]
    for promotion in promotions:
        facts = [promotion["time"][:19].replace("T", " "), promotion["by"], promotion["verdict"] or "-"]
        state = "current" if promotion["current"] else "replaced"
        table.append([promotion["alias"], promotion["version"], *facts, state])
    text = as_plain_text(table) if promotions else f"{name} has no aliases. `prefect-evals promote` makes one."
    print_result(promotions, text, as_json=as_json)
