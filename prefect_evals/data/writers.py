"""Write records to a file that appears whole or not at all."""

import csv
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from prefect_evals.data.formats import Fields
from prefect_evals.errors import InputError
from prefect_evals.jsontext import as_text, dumps
from prefect_evals.locations import filesystem, reaching, redact, require_writable, whole_file

TEXT_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")
_FORMULA = re.compile(r"\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"\s*[+-]\d*\.?\d+([eE][+-]?\d+)?\s*")


def suffix_of(location: str) -> str:
    return posixpath.splitext(location)[1].lower()


def check_output(location: str, suffixes: Sequence[str]) -> None:
    fs, path = filesystem(location)
    with reaching(location):
        is_folder = fs.isdir(path)
    if suffix_of(location) not in suffixes or is_folder:
        raise InputError(f"Cannot write {redact(location)}. Name a file that ends in {', '.join(suffixes)}.")
    require_writable(posixpath.dirname(location), "output")


def write_records(location: str, records: Iterable[Fields], columns: Sequence[str]) -> None:
    """Write in the format that the suffix names. Only tables need `columns`."""
    suffix = suffix_of(location)
    is_table = suffix in (".csv", ".tsv")
    with (
        whole_file(location) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if is_table:
            table = csv.writer(file, delimiter="," if suffix == ".csv" else "\t")
            table.writerow(map(_cell, columns))
            table.writerows([_cell(record.get(column)) for column in columns] for record in records)
        elif suffix == ".json":
            _write_list(file, records)
        else:
            file.writelines(dumps(record) + "\n" for record in records)


def _write_list(file: TextIO, records: Iterable[Fields]) -> None:
    file.write("[")
    file.writelines(f"{',' if index else ''}\n{dumps(record)}" for index, record in enumerate(records))
    file.write("\n]\n")


def _cell(value: Any) -> str:
    text = "" if value is None else as_text(value)
    # The apostrophe keeps a spreadsheet from running the text as a formula.
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text
