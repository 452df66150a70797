"""Read some columns and row groups of a version where it lies, without fetching or hashing whole files."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from prefect_evals.errors import DamagedVersion
from prefect_evals.results.rows.arrays import as_indices
from prefect_evals.store.documents import Manifest
from prefect_evals.store.store import READ_AT_ONCE, Store
from prefect_evals.store.versions import REPUBLISH, ArrowRecord, version_folder
from prefect_evals.utils.parquet import ParquetReader

T = TypeVar("T")

_GROUPS_AT_ONCE = 10


class _Groups(NamedTuple):
    """Row groups that follow each other in one file."""

    path: str
    metadata: pq.FileMetaData
    indexes: list[int]
    rows: range
    """Their rows' numbers in the version."""


class RowFiles:
    """Parquet's own checksums guard each page that is read."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store = store
        self._groups: list[_Groups] = []
        folder = version_folder(manifest["name"], manifest["version"])
        start = 0
        for path in (f"{folder}/{file}" for file in manifest["files"]):
            metadata = self._read(path, pq.read_metadata)
            for index in range(metadata.num_row_groups):
                end = start + metadata.row_group(index).num_rows
                self._groups.append(_Groups(path, metadata, [index], range(start, end)))
                start = end
        if start != sum(counts["expected"] for counts in manifest["rows"]):
            raise DamagedVersion(f"{store}/{folder}/rows has other rows than its manifest counts. {REPUBLISH}")

    def scan(
        self, rows: range, columns: Sequence[str], compute: Callable[[pa.Table], T], mask: np.ndarray | None = None
    ) -> list[T]:
        """Compute something of each run of these rows, or of the masked ones. A column may be missing in old stores."""

        def scan_one(groups: _Groups) -> T:
            start, stop = max(groups.rows.start, rows.start), min(groups.rows.stop, rows.stop)
            table = self._table(groups, columns).slice(start - groups.rows.start, stop - start)
            if mask is not None:
                table = table.take(as_indices(np.flatnonzero(mask[start - rows.start : stop - rows.start])))
            return compute(table)

        overlapping = [group for group in self._groups if group.rows.start < rows.stop and rows.start < group.rows.stop]
        with ThreadPoolExecutor(min(READ_AT_ONCE, pa.cpu_count())) as threads:
            return list(threads.map(scan_one, _joined(overlapping)))

    def take(self, numbers: np.ndarray, columns: Sequence[str] | None = None) -> Iterator[ArrowRecord]:
        """`numbers` rise."""
        for group in self._groups:
            first, last = np.searchsorted(numbers, [group.rows.start, group.rows.stop])
            if first < last:
                yield from (
                    self._table(group, columns).take(as_indices(numbers[first:last] - group.rows.start)).to_pylist()
                )

    def _table(self, groups: _Groups, columns: Sequence[str] | None) -> pa.Table:
        def read(file: IO[bytes]) -> pa.Table:
            parquet = ParquetReader(file, metadata=groups.metadata, page_checksum_verification=True)
            return parquet.read_groups(groups.indexes, columns)

        # Whole rows come in one request, rather than in one for each column.
        return self._read(groups.path, read, ahead=0 if columns else _stored_bytes(groups))

    def _read(self, path: str, reader: Callable[[IO[bytes]], T], *, ahead: int = 0) -> T:
        try:
            return self._store.read(path, reader, ahead=ahead)
        except (OSError, pa.ArrowInvalid) as error:
            # Arrow raises a plain OSError for a wrong checksum. The storage's own errors are of narrower kinds.
            is_storage = isinstance(error, OSError) and (type(error) is not OSError or error.errno)
            if is_storage and not isinstance(error, FileNotFoundError):
                raise
            raise DamagedVersion(f"{self._store}/{path} is missing or damaged. {REPUBLISH}") from None


def _stored_bytes(groups: _Groups) -> int:
    each = map(groups.metadata.row_group, groups.indexes)
    return sum(group.column(index).total_compressed_size for group in each for index in range(group.num_columns))


def _joined(groups: list[_Groups]) -> list[_Groups]:
    """Each read has a fixed cost, and all that it reads is held in memory."""
    joined: list[_Groups] = []
    for group in groups:
        last = joined[-1] if joined else None
        if last and last.path == group.path and len(last.indexes) < _GROUPS_AT_ONCE:
            rows = range(last.rows.start, group.rows.stop)
            joined[-1] = last._replace(indexes=last.indexes + group.indexes, rows=rows)
        else:
            joined.append(group)
    return joined
