"""Versions, and a metric over time, as tables."""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path

from prefect_evals.dataset.writers import write_records
from prefect_evals.results.history import ListedVersion, Point, values_in
from prefect_evals.results.text.scores import rows_of
from prefect_evals.results.text.tables import Table, without_idle_columns
from prefect_evals.results.text.verdicts import number
from prefect_evals.store.documents import RunLabels
from prefect_evals.utils.escapes import visible

_MOST_SCORES = 3
_LONGEST_NOTE = 60


def versions_table(versions: Sequence[ListedVersion]) -> Table:
    table = [["version", "last run (UTC)", "runs", "rows", "scores", "state", "note"]]
    for listed in versions:
        state = [] if listed["complete"] else ["incomplete"]
        state += ["stopped early"] if "stopped" in listed else []
        state = state or ["complete"]
        state += ["limited"] if listed["limited"] else []
        state += [f"gate: {listed['verdict']}"] if listed["verdict"] else []
        state += [f"@{alias}" for alias in listed["aliases"]]
        facts = [_minute(listed["finished"]), str(listed["runs"]), rows_of(*listed["rows"])]
        table.append([listed["version"], *facts, _headline(listed), ", ".join(state), _note(listed)])
    return without_idle_columns(table, ["scores", "note"])


def history_table(points: Sequence[Point]) -> Table:
    """A line for each run, and a column for each candidate."""
    candidates = list(dict.fromkeys(point["candidate"] for point in points))
    table = [["run (UTC)", "version", "rows", *candidates, "note"]]
    for _, of_run in itertools.groupby(points, key=lambda point: (point["finished"], point["version"])):
        by_candidate = {point["candidate"]: point for point in of_run}
        first = next(iter(by_candidate.values()))
        cells = [_cell(by_candidate[name]) if name in by_candidate else "-" for name in candidates]
        table.append([_minute(first["finished"]), first["version"], str(first["rows"] or "-"), *cells, _note(first)])
    return without_idle_columns(table, ["rows", "note"])


def history_as_csv(points: Sequence[Point]) -> str:
    """By way of the writer of exports, which keeps a spreadsheet from taking a note for a formula."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "history.csv")
        write_records(str(file), ({**point, "tags": point["tags"] or None} for point in points), list(points[0]))
        return visible(file.read_text(encoding="utf-8"))


def _cell(point: Point) -> str:
    return f"{number(point['value'])} ({point['verdict']})" if point["verdict"] else number(point["value"])


def _minute(moment: str) -> str:
    return moment[:16].replace("T", " ")


def _headline(listed: ListedVersion) -> str:
    values = list(values_in(listed))
    own = [value for value in values if value.metric == values[0].metric]
    if not own:
        return "-"
    more = f", and {len(own) - _MOST_SCORES} more" if len(own) > _MOST_SCORES else ""
    scores = ", ".join(f"{value.candidate} {number(value.value)}" for value in own[:_MOST_SCORES])
    return f"{own[0].metric}: {scores}{more}"


def _note(labels: RunLabels) -> str:
    note = " ".join((labels["note"] or "").split())
    parts = [note[:_LONGEST_NOTE] + "..." * (len(note) > _LONGEST_NOTE)]
    parts += [f"{key}={value}" for key, value in labels["tags"].items()]
    parts += [f"git {labels['git_commit'][:7]}"] if labels["git_commit"] else []
    return ", ".join(filter(None, parts)) or "-"
