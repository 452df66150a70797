"""One reader for each file format. None guesses a type: a cell is text, and JSON is what it says."""

import itertools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from prefect_evals.dataset.csv import read_csv, read_tsv
from prefect_evals.dataset.excel import read_workbook
from prefect_evals.dataset.files import LARGEST_RECORD, Fields, File, Records, too_large
from prefect_evals.errors import InputError
from prefect_evals.utils import json_text

FormatReader = Callable[[File], Records]

_LARGEST_LIST = 1_000_000_000
ROWS_AT_ONCE = 64
"""Of Arrow's, each of which may hold images."""


def _too_deep(place: str) -> InputError:
    return InputError(f"{place}: the record is {json_text.TOO_DEEP}. Flatten or remove it.")


def _parse_json(text: str, name: str, first_line: int, advice: str) -> Any:
    try:
        return json_text.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{name}, {place}: not valid JSON ({error.msg}). {advice}") from None
    except RecursionError:
        raise _too_deep(f"{name}, from line {first_line}") from None
    except ValueError as error:
        raise InputError(f"{name}, from line {first_line}: {error}. Correct that record.") from None


def _record(value: Any, place: str, *, may_be_deep: bool) -> tuple[str, Fields]:
    if may_be_deep and json_text.is_too_deep(value):
        raise _too_deep(place)
    if not isinstance(value, dict):
        found = json_text.dumps(value)[:40]
        raise InputError(f'{place}: a record must be an object, such as {{"text": "..."}}, but this is {found}.')
    return place, value


def read_jsonl(file: File) -> Records:
    name = file.name
    advice = "Each line must hold one whole object: correct or remove this one."
    for number, line in enumerate(file.lines(newline=None), 1):
        if number == 1 and re.match(r"\s*\[\s*(\{|$)", line):
            raise InputError(f"{name} holds one JSON list, not an object a line. Rename it to end in .json.")
        if line := line.rstrip():
            value = _parse_json(line, name, number, advice)
            yield _record(value, f"{name}, line {number}", may_be_deep=len(line) > 2 * json_text.DEEPEST)


def read_json(file: File) -> Records:
    text = file.start(LARGEST_RECORD + 1)
    is_list = bool(re.match(r"\s*\[", text))
    if not text.strip() or (not is_list and re.search(r"}\s*\n{", text)):
        del text
        # `datasets` writes JSON Lines under this suffix.
        yield from read_jsonl(file)
        return
    is_long = len(text) > LARGEST_RECORD
    if is_long:
        if not is_list:
            raise too_large(file.name, "Write a list of objects, or JSON Lines.")
        text = file.start(_LARGEST_LIST + 1)
        if len(text) > _LARGEST_LIST:
            raise InputError(
                f"{file.name} is longer than the limit of {_LARGEST_LIST:,} characters for a list, which is read "
                "whole. Write it as .jsonl, an object a line."
            )
    content = _parse_json(text, file.name, 1, "The file must hold a list of objects: correct it there.")
    values = content if is_list else [content]
    for number, value in enumerate(values, 1):
        place, fields = _record(value, f"{file.name}, record {number}", may_be_deep=True)
        if is_long and sum(len(str(field)) for field in fields.values()) > LARGEST_RECORD:
            raise too_large(place)
        yield place, fields


def read_parquet(file: File) -> Records:
    from prefect_evals.utils.parquet import ParquetReader

    with file.open() as opened:
        # Without a buffer, Arrow reads a whole row group at once.
        yield from read_batches(ParquetReader(opened, buffer_size=2**20).batches(ROWS_AT_ONCE), file.name)


def read_batches(batches: Iterable[Any], name: str) -> Records:
    """Read Arrow tables or record batches. Dates, decimals and bytes take the form that they have in JSON."""
    records = itertools.chain.from_iterable(_with_short_floats(batch).to_pylist() for batch in batches)
    for number, fields in enumerate(records, 1):
        text = json_text.dumps(fields)
        if len(text) > LARGEST_RECORD:
            raise too_large(f"{name}, record {number}")
        yield f"{name}, record {number}", json_text.loads(text)


def _with_short_floats(batch: Any) -> Any:
    """Widen 32-bit floats by way of their text, so that 0.1 does not become 0.10000000149011612."""
    for index, column in enumerate(batch.schema):
        if column.type == "float":
            batch = batch.set_column(index, column.name, batch[index].cast("string").cast("double"))
    return batch


READERS: dict[str, FormatReader] = {
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_json,
    ".csv": read_csv,
    ".tsv": read_tsv,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
}
