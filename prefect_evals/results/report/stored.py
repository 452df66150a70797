"""The report that a run leaves in the store."""

import logging
from typing import NamedTuple

from prefect_evals.errors import InputError
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.report.content import HISTORY_RUNS, gather, speeds_of
from prefect_evals.results.report.html import as_html
from prefect_evals.store.documents import Manifest, RunRecord
from prefect_evals.store.runs import latest_runs
from prefect_evals.store.store import Store, slug
from prefect_evals.utils.json_text import digest

logger = logging.getLogger(__name__)


class StoredReport(NamedTuple):
    address: str | None
    speeds: dict[str, float]


def store_report(reader: VersionReader, manifest: Manifest, run: RunRecord) -> StoredReport:
    store = reader.store
    path = f"reports/{slug(run['name'])}/{run['version']}/{digest(run['gate'], run['limit'])[:12]}.html"
    try:
        runs = [run, *latest_runs(store, run["name"], HISTORY_RUNS)]
        if not _is_as_last_time(store, path, runs):
            with store.writing(path) as scratch:
                scratch.write_text(as_html(reader, gather(reader, manifest, runs)), encoding="utf-8")
    except InputError as error:  # Damage elsewhere in the store must not fail this run.
        logger.warning("There is no report: %s", error)
        return StoredReport(None, speeds_of([run]))
    return StoredReport(store.shown(path), speeds_of(runs))


def _is_as_last_time(store: Store, path: str, runs: list[RunRecord]) -> bool:
    """The run before this one left the same report, and this one has no speed to add to it."""
    has_same_report = len(runs) > 1 and runs[1].get("report") == store.shown(path)
    return has_same_report and not runs[0]["timing"] and store.has(path)
