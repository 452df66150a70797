"""What a run leaves in Prefect. The results are in the store, so an artifact that fails costs only a warning."""

import logging
import shlex
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from prefect import artifacts

from prefect_evals.results.report.markdown import gate_as_markdown
from prefect_evals.results.report.write import markdown_of_run
from prefect_evals.results.text.scores import notices, score_table
from prefect_evals.results.text.suite import suite_table
from prefect_evals.results.text.tables import as_markdown, escape_markdown
from prefect_evals.store.documents import Summary
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import version_folder
from prefect_evals.utils.escapes import visible
from prefect_evals.utils.paths import redact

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


def leave_result_artifacts(summary: Summary, location: str) -> None:
    """`location` is the store's. The summary tells the place, but not the block that leads there."""
    folder = version_folder(summary["name"], summary["version"])
    key = slug(summary["name"])
    title = f"{escape_markdown(summary['name'])}, version {summary['version']}"
    description = "\n\n".join([title, *map(escape_markdown, notices(summary))])
    with _optional("version"):
        parts = _link_if_public(Store(location), f"{folder}/manifest.json", "Open the manifest")
        parts += ["The version is in this folder:", _code(summary["uri"])]
        artifacts.create_markdown_artifact("\n\n".join(parts), f"{key}-version", title)
    header, *rows = score_table(summary)
    with _optional("scores"):
        table = [dict(zip(header, row, strict=True)) for row in rows]
        artifacts.create_table_artifact(table, f"{key}-scores", description)
    if overall := summary.get("overall"):
        with _optional("overall"):
            artifacts.create_markdown_artifact(as_markdown(suite_table(overall)), f"{key}-overall", title)
    if report := summary["report"]:
        with _optional("report"):
            artifacts.create_markdown_artifact(_report(Store(location), summary, report), f"{key}-report", title)
    if gate := summary["gate"]:
        with _optional("gate"):
            # The run's page shows only an artifact's description.
            headline = f"**{gate['verdict'].upper()}**: {title}"
            artifacts.create_markdown_artifact(gate_as_markdown(gate), f"{key}-gate", headline)


def _report(store: Store, summary: Summary, place: str) -> str:
    command = ["prefect-evals", "report", f"{summary['name']}@{summary['version']}", "--store", str(store)]
    parts = _link_if_public(store, place.removeprefix(store.shown("").rstrip("/") + "/"), "Open the full report")
    parts += ["This fetches the full report, with its charts and samples:", _code(shlex.join(command))]
    parts += ["The store keeps it here:", _code(place)]
    try:
        parts.append(markdown_of_run(store, summary))
    except Exception as error:  # The way to the full report is worth keeping without it.
        logger.warning("The report's artifact lacks its tables: %s", redact(str(error)))
    return "\n\n".join(parts)


def _link_if_public(store: Store, path: str, words: str) -> list[str]:
    """Browsers open neither file:// nor s3://. The words are ours, since the UI shows escapes in a link's text."""
    address = store.public_address(path)
    return [f"**[{words}]({quote(address, safe=':/%[]')})**"] if address else []


def _code(text: str) -> str:
    """No text can end an indented block."""
    return textwrap.indent(visible(text), "    ")
