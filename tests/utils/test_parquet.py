import io
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prefect_evals.utils.parquet import ParquetReader

TABLE = pa.table({name: range(100) for name in "abc"})


@pytest.mark.parametrize(
    "read",
    [
        ParquetReader.read,
        lambda reader: reader.read_groups([0, 1], None),
        lambda reader: pa.Table.from_batches(reader.batches(30)),
    ],
    ids=["whole", "groups", "batches"],
)
def test_no_other_thread_touches_the_file(read):
    threads = set()

    class WatchedFile(io.BytesIO):
        def read(self, size):
            threads.add(threading.get_ident())
            return super().read(size)

    pq.write_table(TABLE, content := io.BytesIO(), row_group_size=50)
    assert read(ParquetReader(WatchedFile(content.getvalue()))) == TABLE
    assert threads == {threading.get_ident()}
