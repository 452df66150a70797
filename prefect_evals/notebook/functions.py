"""The functions of `prefect_evals`. Each does what the command of its name does."""

import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, cast

import pandas

from prefect_evals.errors import InputError
from prefect_evals.notebook.display import DisplayedComparison, DisplayedMarkdown, DisplayedPage, DisplayedVersions
from prefect_evals.results.compare.comparison import Comparison, compare_references
from prefect_evals.results.history import ListedVersion, list_versions
from prefect_evals.results.report.write import write_report
from prefect_evals.results.rows.query import RowQuery, find_rows
from prefect_evals.results.rows.records import metrics_in, score_columns, with_score_columns
from prefect_evals.store.store import Store, open_store
from prefect_evals.store.versions import row_schema
from prefect_evals.utils.escapes import visible_line

Place = str | os.PathLike[str]

_FIRST_COLUMNS = ("benchmark", "candidate", "sample_id", "repeat", "question", "output", "target")


def rows(
    name: str,
    *,
    wrong: bool = False,
    broken: bool = False,
    fixed: bool = False,
    failed: bool = False,
    disagree: bool = False,
    id: str | int | Sequence[str | int] | None = None,
    search: str | None = None,
    benchmark: str | None = None,
    baseline: str | None = None,
    limit: int | None = None,
    store: Place | None = None,
) -> pandas.DataFrame:
    """The rows of NAME[@VERSION][:CANDIDATE], with a `question`, and a column `scores.METRIC` for each metric."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Make it 1 or more, or leave it out.")
    ids = [] if id is None else [str(id)] if isinstance(id, str | int) else [str(sample_id) for sample_id in id]
    kinds = {"wrong": wrong, "broken": broken, "fixed": fixed, "failed": failed, "disagree": disagree}
    query = RowQuery(**kinds, benchmark=benchmark, ids=ids, search=search, baseline=baseline)
    found = find_rows(_opened(store), name, query)
    for notice in found.notices:
        logging.getLogger(__name__).warning("%s", visible_line(notice))
    metrics = metrics_in(found.manifest)
    columns = [*_FIRST_COLUMNS, *score_columns(metrics), *(["baseline"] if found.baseline else [])]
    columns += ["disagreements"] if disagree else []
    columns += [column for column in row_schema(metrics).names if column not in columns]
    records = [] if id is not None and not ids else list(map(with_score_columns, found.read(limit)))
    return pandas.DataFrame(records, columns=columns).astype(dict.fromkeys(score_columns(metrics), float))


def compare(baseline: str, candidate: str, *, store: Place | None = None) -> Comparison:
    """How a candidate differs from a baseline, as `compare --json` prints it. Each is NAME[@VERSION]:CANDIDATE."""
    return cast(Comparison, DisplayedComparison(compare_references(_opened(store), baseline, candidate)))


def report(
    name: str,
    *,
    output: Place | None = None,
    format: Literal["html", "markdown"] | None = None,
    baseline: str | None = None,
    store: Place | None = None,
) -> str:
    """The text of a version's report. With `output`, it is written there, and that file's place is returned."""
    if format not in (None, "html", "markdown"):
        raise InputError(f"There is no format {format!r}. Choose html or markdown.")
    opened = _opened(store)
    if output:
        return write_report(opened, name, os.fspath(output), format, baseline)
    if format == "markdown":
        return DisplayedMarkdown(write_report(opened, name, None, format, baseline))
    with tempfile.TemporaryDirectory() as folder:
        page = write_report(opened, name, os.path.join(folder, "report.html"), format, baseline)
        return DisplayedPage(Path(page).read_text(encoding="utf-8"))


def versions(name: str, *, store: Place | None = None) -> list[ListedVersion]:
    """An evaluation's versions, the most recently run first, as `versions --json` prints them."""
    return DisplayedVersions(list_versions(_opened(store), name))


def _opened(store: Place | None) -> Store:
    return open_store(os.fspath(store) if store else None)
