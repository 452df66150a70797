"""What a tracker gets of a candidate, and what it must do with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from prefect_evals.spec.export import Export
from prefect_evals.utils.json_text import JsonObject

ROW_COLUMNS = ("benchmark", "sample_id", "repeat", "question", "output", "target", "finish_reason", "error")
MOST_ROWS = 100_000
"""A tracker loads a table whole to show it."""


@dataclass(frozen=True, kw_only=True)
class TrackedRun:
    """One candidate of one version."""

    id: str
    """The same at every export."""
    evaluation: str
    version: str
    uri: str
    candidate: str
    step: int
    metrics: dict[str, float]
    """Their names hold only characters that every tracker takes, as do the keys of the next two."""
    lineage: dict[str, str]
    """What it was made of, which never changes."""
    labels: dict[str, str]
    """The verdict, and what else a later run of the same version may change."""
    read_rows: Callable[[], Iterator[JsonObject]]
    """Each has the same keys: `ROW_COLUMNS`, and the scores."""

    @property
    def outdated_labels(self) -> list[str]:
        """Those that an earlier export may have left, and that would now mislead."""
        return [key for key in ("reason", "baseline", "limit") if key not in self.labels]


class Exporter(Protocol):
    def __init__(self, export: Export) -> None: ...

    def send(self, run: TrackedRun) -> bool:
        """Add what the tracker lacks of it, and return whether there was any. Its rows go only if `export` says so."""

    def move_alias(self, run: TrackedRun) -> None:
        """Register a run that has been sent, and point the export's `alias` at it."""
