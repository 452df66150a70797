"""One candidate's samples on one benchmark. Their ids and numbers are held as arrays, and their texts never."""

import functools
import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_evals.dataset.prompts.clusters import Asked, cluster_labels
from prefect_evals.results.compare.sides import Side
from prefect_evals.scoring.failures import is_unusable
from prefect_evals.scoring.metrics import CUT_OFF
from prefect_evals.store.documents import SpecDump
from prefect_evals.store.store import Store
from prefect_evals.store.versions import ArrowRecord, download_row_file
from prefect_evals.utils.json_text import Fields, as_text, loads, storable
from prefect_evals.utils.parquet import ParquetReader

HEALTH_WORDS = {"failed": "are unusable or had an error", "cut_off": "were cut off", "truncated": "had a cut prompt"}
_DIGEST_LENGTH = 16

ReadColumns = Callable[[Sequence[str]], Iterator[pa.Table]]
Cells = tuple[Any, ...]
"""A row's values in the columns that were asked for."""


class SampleTable:
    """In the order of the data, in which a sample's repeats follow each other. A position counts samples, not rows."""

    def __init__(self, read: ReadColumns, definition: SpecDump, cluster_file: Path | None = None) -> None:
        self._read = read
        self._definition = definition
        self._cluster_file = cluster_file
        self._groups: dict[str, tuple[dict[str | None, int], np.ndarray]] = {}
        ids, is_first_repeat, failed, cut_off, truncated = [], [], [], [], []
        for table in read(["sample_id", "repeat", "finish_reason", "truncated"]):
            is_first_repeat.append(table["repeat"].to_numpy() == 0)
            ids += table["sample_id"].filter(is_first_repeat[-1]).chunks
            failed.append(pc.is_in(table["finish_reason"], pa.array(["error"])).to_numpy())
            cut_off.append(pc.is_in(table["finish_reason"], pa.array(CUT_OFF)).to_numpy())
            truncated.append(table["truncated"].to_numpy())
        self.ids = pa.concat_arrays(ids)
        self._row_starts = np.flatnonzero(np.concatenate([*is_first_repeat, [True]]))
        """Each sample's first row, and then the number of rows."""
        by_row = {"failed": failed, "cut_off": cut_off, "truncated": truncated}
        self.health = {condition: self._in_any_row(np.concatenate(masks)) for condition, masks in by_row.items()}

    def __len__(self) -> int:
        return len(self.ids)

    def has_positional_ids(self) -> bool:
        """With no `id` and nothing asked, samples are numbered. No manifest says so, but a digest is longer."""
        return "id" not in self._definition and pc.any(pc.less(pc.binary_length(self.ids), _DIGEST_LENGTH)).as_py()

    def positions_where(self, mask: np.ndarray) -> np.ndarray:
        """Sorted by id, so that the order of the data cannot reach a result."""
        holds_in_id_order = mask[self._id_order]
        return self._id_order[holds_in_id_order]

    @functools.cached_property
    def _id_order(self) -> np.ndarray:
        return np.asarray(pc.sort_indices(self.ids), np.int32)

    def ids_at(self, positions: np.ndarray) -> list[str]:
        return list(self.ids.take(positions).to_pylist())

    def row_span(self, position: int) -> list[int]:
        """A sample's first row, and the row after its last."""
        return self._row_starts[position : position + 2].tolist()

    def scores(self, metric: str) -> np.ndarray:
        """Each sample's mean over its repeats, or NaN."""
        row_scores = self._row_scores(metric)
        if len(row_scores) == len(self):
            return row_scores
        means = (_mean_of_known(row_scores[start:end].tolist()) for start, end in itertools.pairwise(self._row_starts))
        return np.fromiter(means, float, len(self))

    def scores_of_answers(self, metric: str) -> np.ndarray:
        """NaN where a row has no answer, and so got its score from us and not from the scorer."""
        return np.where(self.lacks_answer(metric), np.nan, self.scores(metric))

    def lacks_answer(self, metric: str) -> np.ndarray:
        """Which have a row in which the scorer found no answer, and which got 0 or no score for that."""
        extracted = (pc.struct_field(table["extracted"], [metric]) for table in self._read(["extracted"]))
        has_no_answer = np.concatenate([column.is_null().to_numpy() for column in extracted])
        has_no_credit = np.nan_to_num(self._row_scores(metric)) == 0
        return self._in_any_row(has_no_answer & has_no_credit)

    def unusable(self) -> np.ndarray:
        """Of the samples that failed, those whose record is the cause."""
        if not self.health["failed"].any():
            return np.zeros(len(self), bool)
        errors = (error for table in self._read(["error"]) for error in table["error"].to_pylist())
        return self._in_any_row(np.fromiter((bool(error and is_unusable(error)) for error in errors), bool))

    @functools.cached_property
    def cluster_labels(self) -> np.ndarray:
        if self._cluster_file:
            return np.load(self._cluster_file)
        return cluster_labels(self._definition, (Asked(*rows[0]) for rows in self.rows_by_sample(Asked._fields)))

    def in_group(self, field: str, group: str) -> np.ndarray:
        """Which samples have this value of the field."""
        if field not in self._groups:
            numbers: dict[str | None, int] = {}
            names = (group_of(loads(rows[0][0]), field) for rows in self.rows_by_sample(["input"]))
            labels = np.fromiter((numbers.setdefault(name, len(numbers)) for name in names), np.int32, len(self))
            self._groups[field] = numbers, labels
        numbers, labels = self._groups[field]
        return np.equal(labels, numbers.get(group, -1))

    def rows(self, columns: Sequence[str]) -> Iterator[Cells]:
        for table in self._read(list(dict.fromkeys(columns))):
            yield from zip(*(table[name].to_pylist() for name in columns), strict=True)

    def rows_by_sample(self, columns: Sequence[str]) -> Iterator[list[Cells]]:
        rows = self.rows(columns)
        return (list(itertools.islice(rows, repeats)) for repeats in np.diff(self._row_starts))

    def _row_scores(self, metric: str) -> np.ndarray:
        columns = (pc.struct_field(table["scores"], [metric]) for table in self._read(["scores"]))
        return np.concatenate([column.to_numpy() for column in columns])

    def _in_any_row(self, row_mask: np.ndarray) -> np.ndarray:
        return np.logical_or.reduceat(row_mask, self._row_starts[:-1])


def group_of(fields: Fields, field: str) -> str | None:
    """As a manifest's `groups` name it."""
    return storable(as_text(fields[field])) if field in fields else None


def _mean_of_known(scores: list[float]) -> float:
    known = [score for score in scores if not math.isnan(score)]
    return math.fsum(known) / len(known) if known else math.nan


class VersionReader:
    """Fetches each version's files once, and reads them a row group at a time."""

    def __init__(self, store: Store, folder: Path) -> None:
        self.store = store
        self._folder = folder
        self._copies: dict[str, list[Path]] = {}
        self.cluster_files: dict[tuple[Side, str], Path] = {}
        """By side and benchmark, the cluster labels that this run has worked out already."""
        self.samples = functools.lru_cache(maxsize=3)(self._samples)

    def adopt(self, side: Side, files: list[Path]) -> None:
        """Rows that are in no stored version."""
        self._copies[side.version] = files

    def rows(self, side: Side, benchmark: str, columns: Sequence[str], ids: Sequence[str]) -> Iterator[ArrowRecord]:
        wanted = pa.array(ids, pa.string())
        for table in self._tables(side, benchmark, columns):
            yield from table.filter(pc.is_in(table["sample_id"], wanted)).to_pylist()

    def _samples(self, side: Side, benchmark: str) -> SampleTable:
        read = functools.partial(self._tables, side, benchmark)
        return SampleTable(read, side.definition(benchmark), self.cluster_files.get((side, benchmark)))

    def _tables(self, side: Side, benchmark: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """A column that an older version lacks is null."""
        wanted = side.row_numbers(benchmark)
        start = 0
        for copy in self._files(side):
            with pa.OSFile(str(copy)) as opened:
                file = ParquetReader(opened)
                for group in range(file.metadata.num_row_groups):
                    end = start + file.metadata.row_group(group).num_rows
                    if overlap := range(max(start, wanted.start), min(end, wanted.stop)):
                        table = file.read_groups([group], columns)
                        table = table.slice(overlap.start - start, len(overlap))
                        found = dict(zip(table.column_names, table.columns, strict=True))
                        yield pa.table({name: found.get(name, pa.nulls(len(overlap))) for name in columns})
                    start = end

    def _files(self, side: Side) -> list[Path]:
        if side.version not in self._copies:
            copies = []
            for part, path in enumerate(side.manifest["files"]):
                copies.append(self._folder / f"{len(self._copies)}-{part}.parquet")
                download_row_file(self.store, side.manifest, path, copies[-1])
            self._copies[side.version] = copies
        return self._copies[side.version]


@contextmanager
def open_reader(store: Store) -> Iterator[VersionReader]:
    with tempfile.TemporaryDirectory(prefix="prefect-evals-") as folder:
        yield VersionReader(store, Path(folder))
