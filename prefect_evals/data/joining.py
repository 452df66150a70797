"""A benchmark's records, whose expected calls may lie in a file of their own, as the Berkeley leaderboard's do."""

import posixpath
from collections.abc import Iterator

from prefect_evals.data.sources import Record, find_files, read_records
from prefect_evals.jsontext import as_text
from prefect_evals.locations import without_query
from prefect_evals.spec import Benchmark


def records_of(benchmark: Benchmark) -> Iterator[Record]:
    if (tools := benchmark.tools) and tools.expected_in:
        return with_expected(str(benchmark.data), tools.expected_in, str(benchmark.id), str(tools.expected))
    return read_records(benchmark.data or "")


def with_expected(source: str, folder: str, id_column: str, column: str) -> Iterator[Record]:
    """Each record, with the column from the file of the same name in that folder, unless it has its own."""
    for file in find_files(source):
        parent, name = posixpath.split(without_query(file))
        known = None
        for place, fields in read_records(file):
            if column not in fields:
                known = known or {
                    as_text(each.get(id_column)): each.get(column)
                    for _, each in read_records(posixpath.join(parent, folder, name))
                }
                fields[column] = known.get(as_text(fields.get(id_column)))
            yield Record(place, fields)
