"""Read Parquet on the calling thread alone."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


class ParquetReader:
    """Arrow's own threads may let go of a Python file or buffer while the interpreter exits, which aborts it."""

    def __init__(self, source: Any, **options: Any) -> None:
        self._file = pq.ParquetFile(source, pre_buffer=False, **options)  # noqa: TID251
        self.metadata: pq.FileMetaData = self._file.metadata

    @property
    def schema(self) -> pa.Schema:
        return self._file.schema_arrow

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self._file.read(columns, use_threads=False)

    def read_groups(self, indexes: list[int], columns: Sequence[str] | None) -> pa.Table:
        return self._file.read_row_groups(indexes, columns, use_threads=False)

    def batches(self, rows: int, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        return self._file.iter_batches(rows, columns=columns, use_threads=False)
