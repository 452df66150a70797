"""A version in the scratch folder: the one that a run will publish, or its rows so far."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB, open_run_db
from prefect_evals.planning.run_records import Pair
from prefect_evals.results.clusters import cached_clusters
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.score_batch import SCORER_FAILED
from prefect_evals.results.tally import CandidateTally
from prefect_evals.scoring.row import Row
from prefect_evals.store.versions import row_schema, write_row_files

Extent = Mapping[Pair, np.ndarray]
"""For each candidate on a benchmark that has not run all its samples, a mask of those that it has."""


@dataclass(frozen=True)
class Draft:
    tallies: list[CandidateTally]
    rows_digest: str
    row_files: list[Path]
    cluster_files: Mapping[Pair, Path]
    scorer_errors: dict[str, str]
    """By benchmark, the first."""

    def lend_to(self, reader: VersionReader, side: Side) -> None:
        """So that it reads these files as that side's version."""
        reader.adopt(side, self.row_files)
        for (benchmark, candidate), file in self.cluster_files.items():
            reader.cluster_files[Side(side.manifest, candidate), benchmark] = file


@contextmanager
def drafted(plan: Plan, extent: Extent) -> Iterator[Draft]:
    """Of samples that have been scored. Its files last as long as the block."""
    tallies = [CandidateTally(plan, *pair, extent.get(pair)) for pair in plan.spec.pairs()]
    metrics = dict.fromkeys(scorer.metric_name for loaded in plan.benchmarks.values() for scorer in loaded.scorers)
    rows_hash = hashlib.sha256()
    scorer_errors: dict[str, str] = {}

    def hashed_rows(run_db: RunDB) -> Iterator[Row]:
        for tally in tallies:
            for scored in tally.rows(run_db):
                rows_hash.update(scored.hashed_text.encode())
                if (error := scored.row.error) and error.startswith(SCORER_FAILED):
                    scorer_errors.setdefault(scored.row.benchmark, error)
                yield scored.row

    with tempfile.TemporaryDirectory(dir=plan.run_db.parent) as folder:
        with open_run_db(plan.run_db) as run_db:
            row_files = write_row_files(hashed_rows(run_db), row_schema(list(metrics)), Path(folder))
            cluster_files = {pair: Path(folder, f"{index}.npy") for index, pair in enumerate(plan.spec.pairs())}
            for pair, file in cluster_files.items():
                labels = cached_clusters(plan, run_db, *pair)
                np.save(file, labels[extent[pair]] if pair in extent else labels)
        yield Draft(tallies, rows_hash.hexdigest(), row_files, cluster_files, scorer_errors)
