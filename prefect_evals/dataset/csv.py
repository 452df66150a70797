"""Rows of text under a header, and the CSV and TSV files that hold them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prefect_evals.dataset.files import LARGEST_RECORD, File, Records, too_large
from prefect_evals.dataset.headers import MOST_TITLE_LINES, note_a_title
from prefect_evals.errors import InputError

Rows = Iterator[tuple[str, list[str]]]
"""The place and the cells of each row that is not blank."""

_LARGEST_CELL = 2**31 - 1
_LONGEST_HEADER = 100_000
_NO_TITLE = "remove any title above the header or note below the rows"


def records_in(rows: Rows, *, is_sheet: bool = False) -> Records:
    """A sheet stores no cells after a row's last value."""
    header_place, cells = next(rows, ("", []))
    header = [cell.strip() for cell in cells]
    # Spreadsheets pad every row to the width of the widest.
    while header and not header[-1]:
        header.pop()
    if repeated := [column for column, count in Counter(header).items() if column and count > 1]:
        raise InputError(f"{header_place}: the header names the column {repeated[0]!r} twice. Rename one.")
    # One column may go unnamed, as pandas' index does. Several can only be margins.
    margins = [index for index, column in enumerate(header) if not column] if header.count("") > 1 else []
    width = len(header)
    for place, cells in rows:
        if len(cells) != width:
            if is_sheet:
                cells += [""] * (width - len(cells))
            if len(cells) < width or "".join(cells[width:]).strip():
                advice = "Name every column" if is_sheet else "Put a cell that holds the separator in quotes"
                advice = f"{advice}, and {_NO_TITLE}."
                if width == 1:
                    advice = f"If {header[0][:60]!r} is a title above the header, remove it. Otherwise: {advice}"
                raise InputError(f"{place}: {len(cells)} cells, but the header ({header_place}) has {width}. {advice}")
        fields = dict(zip(header, cells, strict=False))
        if margins:
            if any(cells[index].strip() for index in margins):
                raise InputError(f"{header_place}: several columns have no name. Name them, and {_NO_TITLE}.")
            del fields[""]
        elif is_sheet and fields.get("") == "":  # The table starts in the second column.
            del fields[""]
        yield place, fields


def _rows(lines: Iterable[str], name: str, **dialect: Any) -> Rows:
    start = 1
    size = 0

    def measured() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line)
            if size > LARGEST_RECORD:
                raise too_large(f"{name}, line {start}", "Look there for a quote that is never closed.")
            yield line

    csv.field_size_limit(_LARGEST_CELL)
    reader = csv.reader(measured(), strict=True, **dialect)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield f"{name}, line {start}", cells
            start = reader.line_num + 1
            size = 0
    except csv.Error as error:
        advice = 'Close the quoted cell, and write a quote inside it as "".'
        raise InputError(f"{name}, line {start}: misplaced quote ({error}). {advice}") from None


def _below_any_title(file: File) -> Callable[[], Iterator[str]]:
    """A title's lines are read as blank, so that the others keep their numbers."""

    def cells_in(line: str) -> Iterator[str]:
        """By any separator, since the header will tell which it is."""
        for separator in ",;\t":
            yield from (cell.strip().strip('"') for cell in line[:_LONGEST_HEADER].split(separator))

    named = file.named
    if not (named.fields or named.alternatives):
        return file.lines
    header = _header_line(file.lines())
    title = 0
    if not (named.are_in(cells_in(header)) or header.lower().startswith("sep=")):
        first = itertools.islice(file.lines(), MOST_TITLE_LINES)
        if title := named.header_among([list(cells_in(line)) for line in first]):
            note_a_title(f"{file.name}, line {title + 1}")
    return lambda: itertools.chain(["\n"] * title, itertools.islice(file.lines(), title, None))


def _header_line(all_lines: Iterator[str]) -> str:
    """With all its lines, where a column's name has several."""
    lines = itertools.dropwhile(lambda line: re.fullmatch(r'(?:[\s,;]|""(?!"))*+', line), all_lines)
    header = next(lines, "")
    if re.search(r'(?:^|[,;\t])"(?:[^"]|"")*+$', header) and header.count('"') % 2:
        for line in itertools.islice(lines, 100):
            header += line
            if not header.count('"') % 2 or len(header) > LARGEST_RECORD:
                break
    return header


def read_csv(file: File) -> Records:
    read = _below_any_title(file)
    lines = read()
    header = _header_line(read())
    unquoted = '""'.join(header.rstrip().split('"')[::2])
    if header.lower().startswith("sep=") and len(header.rstrip("\r\n")) == 5:  # Excel's way to name the separator
        separator = header[4]
        lines = itertools.chain(["\n"], itertools.islice(lines, 1, None))
    else:
        separator = max(",;\t", key=unquoted.count)
    # Typed by hand as `a, b`, the space belongs to the separator.
    is_spaced = 0 < unquoted.count(separator) == unquoted.count(f"{separator} ")
    return records_in(_rows(lines, file.name, delimiter=separator, skipinitialspace=is_spaced))


def read_tsv(file: File) -> Records:
    read = _below_any_title(file)
    header = _header_line(read())
    if "\t" not in header and re.search("[,;]", header):
        raise InputError(
            f"{file.name}: its header has no tab. If commas or semicolons separate it, rename it to .csv. If it has a "
            "title above the header, remove that."
        )
    # Spreadsheets and pandas quote cells as in CSV. To other writers a quote is text, and shows by breaking that rule.
    try:
        for _ in _rows(read(), file.name, delimiter="\t"):
            pass
        quoting: int = csv.QUOTE_MINIMAL
    except InputError:
        quoting = csv.QUOTE_NONE
    return records_in(_rows(read(), file.name, delimiter="\t", quoting=quoting))
