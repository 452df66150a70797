"""What a run leaves in Prefect. The results are in the store, so an artifact that fails costs only a warning."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import artifacts

from prefect_evals.results.report.markdown import gate_as_markdown
from prefect_evals.results.text.scores import notices, score_table
from prefect_evals.results.text.tables import escape_markdown
from prefect_evals.store.documents import Summary
from prefect_evals.store.store import slug
from prefect_evals.utils.paths import is_url

logger = logging.getLogger(__name__)


@contextmanager
def _optional(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("Prefect did not take the %s artifact: %s", kind, error)


class ProgressArtifact:
    def __init__(self, name: str) -> None:
        self._key = f"{slug(name)}-progress"
        self._id: Any = None

    def update(self, percent: float, description: str) -> None:
        with _optional("progress"):
            if self._id is None:
                self._id = artifacts.create_progress_artifact(percent, self._key, description)
            else:
                artifacts.update_progress_artifact(self._id, percent, description)


def leave_result_artifacts(summary: Summary) -> None:
    key = slug(summary["name"])
    title = escape_markdown(f"{summary['name']}@{summary['version']}")
    description = "\n\n".join([title, *map(escape_markdown, notices(summary))])
    header, *rows = score_table(summary)
    with _optional("scores"):
        table = [dict(zip(header, row, strict=True)) for row in rows]
        artifacts.create_table_artifact(table, f"{key}-scores", description)
    with _optional("version"):
        artifacts.create_link_artifact(_address(summary["uri"]), title, f"{key}-version", description)
    if report := summary["report"]:
        with _optional("report"):
            artifacts.create_link_artifact(_address(report), f"The report on {title}", f"{key}-report", title)
    if gate := summary["gate"]:
        with _optional("gate"):
            artifacts.create_markdown_artifact(gate_as_markdown(gate), f"{key}-gate", title)


def _address(place: str) -> str:
    return place if is_url(place) else Path(place).as_uri()
