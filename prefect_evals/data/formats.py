"""One reader for each file format. None guesses a type: a cell is text, and JSON is what it says."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from prefect_evals import jsontext
from prefect_evals.errors import InputError

Fields = dict[str, Any]
Opener = Callable[[], IO[bytes]]
Reader = Callable[[Opener, str], Iterator[tuple[str, Fields]]]
"""Takes a way to open the file and its name. Yields each record's place in the file, and its fields."""

_LARGEST_CELL = 2**31 - 1


def _lines(opener: Opener, name: str, newline: str | None = "") -> Iterator[str]:
    # Bad bytes are let through the decoder, which reads ahead, so that the message can name their line.
    with io.TextIOWrapper(opener(), encoding="utf-8-sig", errors="surrogateescape", newline=newline) as text:
        for number, line in enumerate(text, 1):
            if "\0" in line or (not line.isascii() and jsontext.storable(line) != line):
                raise InputError(f"{name}, line {number}: not UTF-8 text. Save the file as UTF-8.")
            yield line


def _parse_json(text: str, name: str, first_line: int, advice: str) -> Any:
    try:
        return jsontext.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{name}, {place}: not valid JSON ({error.msg}). {advice}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}, from line {first_line}: {error}. Correct that record.") from None


def _record(value: Any, place: str) -> tuple[str, Fields]:
    if not isinstance(value, dict):
        found = jsontext.dumps(value)[:40]
        raise InputError(f'{place}: a record must be an object, such as {{"text": "..."}}, but this is {found}.')
    return place, value


def read_jsonl(opener: Opener, name: str) -> Iterator[tuple[str, Fields]]:
    advice = "Each line must hold one whole object: correct or remove this one."
    for number, line in enumerate(_lines(opener, name, newline=None), 1):
        if number == 1 and re.match(r"\s*\[\s*(\{|$)", line):
            raise InputError(f"{name} holds one JSON list, not an object a line. Rename it to end in .json.")
        if line.strip():
            yield _record(_parse_json(line.rstrip(), name, number, advice), f"{name}, line {number}")


def read_json(opener: Opener, name: str) -> Iterator[tuple[str, Fields]]:
    text = "".join(_lines(opener, name))
    if not text.strip() or (not text.lstrip().startswith("[") and re.search(r"}\s*\n{", text)):
        # `datasets` writes JSON Lines under this suffix.
        yield from read_jsonl(opener, name)
        return
    content = _parse_json(text, name, 1, "The file must hold a list of objects: correct it there.")
    for number, value in enumerate(content if isinstance(content, list) else [content], 1):
        yield _record(value, f"{name}, record {number}")


def _rows(lines: Iterable[str], name: str, **dialect: Any) -> Iterator[tuple[str, list[str]]]:
    csv.field_size_limit(_LARGEST_CELL)
    reader = csv.reader(lines, strict=True, **dialect)
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield f"{name}, line {start}", cells
            start = reader.line_num + 1
    except csv.Error as error:
        advice = 'Close the quoted cell, and write a quote inside it as "".'
        raise InputError(f"{name}, line {start}: misplaced quote ({error}). {advice}") from None


def _records(rows: Iterator[tuple[str, list[str]]]) -> Iterator[tuple[str, Fields]]:
    header_place, cells = next(rows, ("", []))
    header = [cell.strip() for cell in cells]
    # Spreadsheets pad every row to the width of the widest.
    while header and not header[-1]:
        header.pop()
    if repeated := [column for column in header if header.count(column) > 1]:
        raise InputError(f"{header_place}: the header names the column {repeated[0]!r} twice. Rename one.")
    for place, cells in rows:
        if len(cells) < len(header) or any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{place}: {len(cells)} cells, but the header ({header_place}) has {len(header)}. Put a cell that "
                "holds the separator in quotes, and remove any title above the header or note below the rows."
            )
        yield place, dict(zip(header, cells, strict=False))


def _header_line(opener: Opener, name: str) -> str:
    return next((line for line in _lines(opener, name) if line.strip(" ,;\t\r\n")), "")


def read_csv(opener: Opener, name: str) -> Iterator[tuple[str, Fields]]:
    lines = _lines(opener, name)
    header = _header_line(opener, name)
    unquoted = '""'.join(header.rstrip().split('"')[::2])
    if header.lower().startswith("sep=") and len(header.rstrip("\r\n")) == 5:  # Excel's way to name the separator
        separator = header[4]
        lines = itertools.chain(["\n"], itertools.islice(lines, 1, None))
    else:
        separator = max(",;\t", key=unquoted.count)
    # Typed by hand as `a, b`, the space belongs to the separator.
    is_spaced = 0 < unquoted.count(separator) == unquoted.count(f"{separator} ")
    return _records(_rows(lines, name, delimiter=separator, skipinitialspace=is_spaced))


def read_tsv(opener: Opener, name: str) -> Iterator[tuple[str, Fields]]:
    header = _header_line(opener, name)
    if "\t" not in header and re.search("[,;]", header):
        raise InputError(f"{name}: its header has no tab. If commas or semicolons separate it, rename it to .csv.")
    # Spreadsheets and pandas quote cells as in CSV. To other writers a quote is text, and shows by breaking that rule.
    try:
        for _ in _rows(_lines(opener, name), name, delimiter="\t"):
            pass
        quoting: int = csv.QUOTE_MINIMAL
    except InputError:
        quoting = csv.QUOTE_NONE
    return _records(_rows(_lines(opener, name), name, delimiter="\t", quoting=quoting))


def read_parquet(opener: Opener, name: str) -> Iterator[tuple[str, Fields]]:
    import pyarrow.parquet as pq

    with opener() as file:
        yield from read_batches(pq.ParquetFile(file).iter_batches(batch_size=1024), name)


def read_batches(batches: Iterable[Any], name: str) -> Iterator[tuple[str, Fields]]:
    """Read Arrow tables or record batches. Dates, decimals and bytes take the form that they have in JSON."""
    records = itertools.chain.from_iterable(_with_short_floats(batch).to_pylist() for batch in batches)
    for number, fields in enumerate(records, 1):
        yield f"{name}, record {number}", jsontext.loads(jsontext.dumps(fields))


def _with_short_floats(batch: Any) -> Any:
    """Widen 32-bit floats by way of their text, so that 0.1 does not become 0.10000000149011612."""
    for index, column in enumerate(batch.schema):
        if column.type == "float":
            batch = batch.set_column(index, column.name, batch[index].cast("string").cast("double"))
    return batch


READERS: dict[str, Reader] = {
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_json,
    ".csv": read_csv,
    ".tsv": read_tsv,
    ".parquet": read_parquet,
}
