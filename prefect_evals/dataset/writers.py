"""Write records to a file that appears whole or not at all."""

import csv
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from prefect_evals.dataset.files import Fields
from prefect_evals.errors import InputError
from prefect_evals.utils.json_text import as_text, dumps
from prefect_evals.utils.paths import filesystem, reaching, redact, require_writable, whole_file

TEXT_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")
_NUMBER = r"[+-](?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)(?:[eE][+-]?[0-9]++)?"
_FORMULA = re.compile(rf"\s*+(?!{_NUMBER}\s*\Z)[=+\-@]")
# Where semicolons separate cells, a spreadsheet ignores our quotes, and starts a cell after each semicolon and line
# break. A line that only starts like a list's item is too common to alter, unless it could call a function or program.
_INNER_FORMULA = re.compile(
    rf""";(?="*+(?!{_NUMBER}(?:;|\Z))[=+\-@])|[\t\r\n](?="*+(?:=|[+\-@][^\t\r\n]*?(?:\w[(|]|\|\s?')))"""
)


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
            _write_table(file, records, columns, "," if suffix == ".csv" else "\t")
        elif suffix == ".json":
            _write_list(file, records)
        else:
            file.writelines(dumps(record) + "\n" for record in records)


def _write_list(file: TextIO, records: Iterable[Fields]) -> None:
    file.write("[")
    file.writelines(f"{',' if index else ''}\n{dumps(record)}" for index, record in enumerate(records))
    file.write("\n]\n")


def _write_table(file: TextIO, records: Iterable[Fields], columns: Sequence[str], separator: str) -> None:
    def cell(value: Any) -> str:
        text = "" if value is None else as_text(value)
        # The apostrophe keeps a spreadsheet from running the text as a formula.
        if separator == ",":
            text = _INNER_FORMULA.sub(r"\g<0>'", text)
        return f"'{text}" if _FORMULA.match(text) else text

    # Readers tell the separator from what the header has outside quotes.
    is_ambiguous = re.search("[;\t]", "".join(columns))
    header = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL if is_ambiguous else csv.QUOTE_MINIMAL)
    header.writerow(map(cell, columns))
    csv.writer(file, delimiter=separator).writerows([cell(record.get(name)) for name in columns] for record in records)
