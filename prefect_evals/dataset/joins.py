"""A benchmark's records, whose expected calls may lie in a file of their own, as the Berkeley leaderboard's do."""

import posixpath
from collections.abc import Iterator

from prefect_evals.dataset.headers import Named
from prefect_evals.dataset.sources import NoteOrigin, Record, find_files, read_records, source_of
from prefect_evals.spec import Benchmark
from prefect_evals.utils.json_text import as_text
from prefect_evals.utils.paths import without_query


def records_of(benchmark: Benchmark, named: Named, note: NoteOrigin) -> Iterator[Record]:
    tools = benchmark.tools
    if tools and tools.expected_in:
        keys = benchmark.encoding, benchmark.sheet
        return with_expected(str(benchmark.data), tools.expected_in, str(benchmark.id), str(tools.expected), *keys)
    return read_records(*source_of(benchmark), named, note)


def with_expected(
    source: str, folder: str, id_column: str, column: str, encoding: str | None = None, sheet: str | None = None
) -> Iterator[Record]:
    """Each record, with the column from the file of the same name in that folder, unless it has its own."""
    for file in find_files(source):
        parent, name = posixpath.split(without_query(file))
        known = None
        for place, fields in read_records(file, encoding, sheet):
            if column not in fields:
                known = known or {
                    as_text(other.get(id_column)): other.get(column)
                    for _, other in read_records(posixpath.join(parent, folder, name), encoding, sheet)
                }
                fields[column] = known.get(as_text(fields.get(id_column)))
            yield Record(place, fields)
