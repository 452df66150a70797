"""`rows`."""

import json
import os
import sys
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from prefect_evals.cli.common import JsonFlag, StoreFlag, VerboseFlag, set_up_logs
from prefect_evals.cli.flags import Repeatable
from prefect_evals.errors import InputError
from prefect_evals.utils.escapes import visible_line

if TYPE_CHECKING:
    from prefect_evals.results.rows.query import FoundRows

_SCREENFUL = 5


def rows(
    name: str,
    /,
    *,
    wrong: bool = False,
    broken: bool = False,
    fixed: bool = False,
    failed: bool = False,
    disagree: bool = False,
    ids: Annotated[Repeatable, Parameter(name="--id")] = None,
    search: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    benchmark: str | None = None,
    baseline: str | None = None,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    show_all: Annotated[bool, Parameter(name="--all")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Show a version's rows: the question, the answer, the target and the scores.

    Args:
        name: NAME, NAME@VERSION or NAME@ALIAS, with :CANDIDATE for one candidate's rows.
        wrong: Those that have an answer, but less than the best score on their benchmark's first metric.
        broken: Those that score worse than on the baseline, on any metric.
        fixed: Those that score better than on the baseline, on any metric.
        failed: Those whose record is unusable, or that met an error.
        disagree: Those whose grade from a judge is not the one in its `labels`.
        ids: Only this sample's, with their texts in full; repeatable.
        search: Only those with this text, in any case, in their id, record, answer, target or error.
        benchmark: Only this benchmark's.
        baseline: One of its candidates, or NAME@VERSION:CANDIDATE. Default: the gate's, the drift's, or its first.
        limit: Show this many. Default: 5, or all with --json or --id.
        show_all: Show them all.
    """
    set_up_logs(verbose)
    from prefect_evals.results.rows.query import RowQuery, find_rows
    from prefect_evals.store.store import open_store

    if limit and show_all:
        raise InputError("--limit and --all contradict each other. Remove one.")
    kinds = {"wrong": wrong, "broken": broken, "fixed": fixed, "failed": failed, "disagree": disagree}
    query = RowQuery(**kinds, benchmark=benchmark, ids=ids or (), search=search, baseline=baseline)
    found = find_rows(open_store(store), name, query)
    try:
        if as_json:
            _print_list(found, limit)
        else:
            _print_text(found, limit or (None if show_all or ids else _SCREENFUL), whole=bool(ids))
        sys.stdout.flush()
        for notice in found.notices:
            print(visible_line(notice), file=sys.stderr)
    except BrokenPipeError:  # A reader such as `head` has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_list(found: "FoundRows", limit: int | None) -> None:
    print("[", end="")
    for index, row in enumerate(found.read(limit)):
        print(",\n" if index else "", json.dumps(row), sep="", end="")
    print("]")


def _print_text(found: "FoundRows", limit: int | None, *, whole: bool) -> None:
    from prefect_evals.results.rows.text import row_as_text

    for row in found.read(limit):
        print(row_as_text(row, whole=whole), end="\n\n")
    total = len(found)
    is_cut = limit is not None and limit < total
    count = f"{limit:,} of {total:,}" if is_cut else f"{total:,}"
    line = f"{count} {'row' if total == 1 else 'rows'} of {found.manifest['name']}@{found.manifest['version']}"
    line += f", against {found.baseline}." if found.baseline else "."
    print(visible_line(line + (" Add --all for the rest, or --id ID for one in full." if is_cut else "")))
