"""One candidate's samples on one benchmark. Their ids and numbers are held as arrays, and their texts never."""

import functools
import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prefect_evals.dataset.prompts.clusters import Asked, cluster_labels
from prefect_evals.results.compare.sides import Side
from prefect_evals.scoring.metrics import CUT_OFF
from prefect_evals.store.store import Store
from prefect_evals.store.versions import download_row_file
from prefect_evals.tools.calls.transcript import all_it_said


class Row(NamedTuple):
    input: str
    output: str | None
    target: str | None
    finish_reason: str
    transcript: str | None

    @property
    def said(self) -> str | None:
        return all_it_said(self.output, self.transcript)


class Samples:
    """In the order of the data, in which a sample's repeats follow each other."""

    def __init__(self, tables: Callable[[Sequence[str]], Iterator[pa.Table]], definition: dict[str, Any]) -> None:
        self._tables, self._definition = tables, definition
        ids, firsts, ills = [], [], []
        for table in tables(["sample_id", "repeat", "finish_reason", "truncated"]):
            firsts.append(is_first := table["repeat"].to_numpy() == 0)
            ids += table["sample_id"].filter(is_first).chunks
            reasons = (pc.is_in(table["finish_reason"], pa.array(each)) for each in (["error"], CUT_OFF))
            ills.append(np.array([each.to_numpy() for each in (*reasons, table["truncated"])]))
        self.ids = pa.concat_arrays(ids)
        self._starts = np.flatnonzero(np.concatenate(firsts))
        by_sample = np.logical_or.reduceat(np.hstack(ills), self._starts, axis=1)
        self.ills: dict[str, np.ndarray] = dict(zip(("failed", "cut_off", "truncated"), by_sample, strict=True))
        """Which samples have a row that failed, was cut off, or had its prompt cut."""

    def __len__(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def by_id(self) -> np.ndarray:
        """Their positions, sorted by id, so that the order of the data cannot reach a result."""
        return np.asarray(pc.sort_indices(self.ids), np.int32)

    def names(self, positions: np.ndarray) -> list[str]:
        return list(self.ids.take(positions).to_pylist())

    def scores(self, metric: str) -> np.ndarray:
        """Each one's mean over its repeats, or NaN."""
        rows = self._row_scores(metric)
        if len(rows) == len(self):
            return rows
        ends = itertools.pairwise(itertools.chain(self._starts, [len(rows)]))
        known = ([score for score in rows[start:end].tolist() if not math.isnan(score)] for start, end in ends)
        return np.fromiter((math.fsum(each) / len(each) if each else math.nan for each in known), float, len(self))

    def lacks_answer(self, metric: str) -> np.ndarray:
        """Which have a row in which the scorer found no answer, and which got 0 or no score for that."""
        nothing = [
            pc.struct_field(each["extracted"], [metric]).is_null().to_numpy() for each in self._tables(["extracted"])
        ]
        return np.logical_or.reduceat(
            np.concatenate(nothing) & (np.nan_to_num(self._row_scores(metric)) == 0), self._starts
        )

    @functools.cached_property
    def cluster_labels(self) -> np.ndarray:
        return cluster_labels(self._definition, (Asked(*rows[0]) for rows in self.values(Asked._fields)))

    def _row_scores(self, metric: str) -> np.ndarray:
        return np.concatenate(
            [pc.struct_field(each["scores"], [metric]).to_numpy() for each in self._tables(["scores"])]
        )

    def values(self, columns: Sequence[str]) -> Iterator[list[tuple[Any, ...]]]:
        """Read anew: each sample's rows."""
        names = ["sample_id", *columns]
        tables = self._tables(list(dict.fromkeys(names)))
        rows = (row for table in tables for row in zip(*(table[name].to_pylist() for name in names), strict=True))
        return ([row[1:] for row in repeats] for _, repeats in itertools.groupby(rows, lambda row: row[0]))


class VersionReader:
    """Fetches each version's files once, and reads them a row group at a time."""

    def __init__(self, store: Store, folder: Path) -> None:
        self.store, self._folder = store, folder
        self._copies: dict[str, list[Path]] = {}
        self.samples = functools.lru_cache(maxsize=3)(self._samples)

    def adopt(self, side: Side, files: list[Path]) -> None:
        """Rows that are in no stored version."""
        self._copies[side.version] = files

    def rows(self, side: Side, benchmark: str, columns: Sequence[str], ids: Sequence[str]) -> Iterator[dict[str, Any]]:
        wanted = pa.array(ids, pa.string())
        for table in self._tables(side, benchmark, columns):
            yield from table.filter(pc.is_in(table["sample_id"], wanted)).to_pylist()

    def _samples(self, side: Side, benchmark: str) -> Samples:
        return Samples(functools.partial(self._tables, side, benchmark), side.definition(benchmark))

    def _tables(self, side: Side, benchmark: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """A column that the version lacks is null."""
        own, start = side.row_numbers(benchmark), 0
        for copy in self._files(side):
            with pq.ParquetFile(copy) as file:
                for group in range(file.num_row_groups):
                    end = start + file.metadata.row_group(group).num_rows
                    if shared := range(max(start, own.start), min(end, own.stop)):
                        table = file.read_row_group(group, columns, use_threads=False)
                        table = table.slice(shared.start - start, len(shared))
                        found = dict(zip(table.column_names, table.columns, strict=True))
                        yield pa.table({name: found.get(name, pa.nulls(len(shared))) for name in columns})
                    start = end

    def _files(self, side: Side) -> list[Path]:
        if side.version not in self._copies:
            files = enumerate(side.manifest["files"])
            copies = {path: self._folder / f"{len(self._copies)}-{part}.parquet" for part, path in files}
            for path, copy in copies.items():
                download_row_file(self.store, side.manifest, path, copy)
            self._copies[side.version] = list(copies.values())
        return self._copies[side.version]


@contextmanager
def open_reader(store: Store) -> Iterator[VersionReader]:
    with tempfile.TemporaryDirectory(prefix="prefect-evals-") as folder:
        yield VersionReader(store, Path(folder))
