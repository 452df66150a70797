"""An Excel workbook's sheet, as the rows that its CSV would hold."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any

from prefect_evals.dataset.csv import Rows, records_in
from prefect_evals.dataset.excel_cells import text_of
from prefect_evals.dataset.files import LARGEST_RECORD, File, Records, too_large
from prefect_evals.dataset.headers import MOST_TITLE_LINES, note_a_title
from prefect_evals.errors import InputError, suggest

_MOST_ROWS = 2**20
_TIGHTEST_PACKING = 100


def read_workbook(file: File) -> Records:
    with ExitStack() as stack:
        rows = _Workbook(file, stack).rows()
        first = list(itertools.islice(rows, MOST_TITLE_LINES))
        if header := file.named.header_among([cells for _, cells in first]):
            note_a_title(first[header][0])
        yield from records_in(itertools.chain(first[header:], rows), is_sheet=True)


class _Workbook:
    def __init__(self, file: File, stack: ExitStack) -> None:
        self._file = file
        self._stack = stack
        self._is_uncalculated = self._inspect_archive()
        self._values = self._load(data_only=True)

    def rows(self) -> Rows:
        sheet = self._chosen_sheet()
        place = f"{self._file.name}, sheet {sheet.title!r}"
        written = self._written_rows(sheet.title)
        written_number = 0
        for number, row in self._numbered(sheet):
            for cell in row:
                if cell.data_type == "e":
                    raise InputError(
                        f"{place}, cell {cell.coordinate}: it holds the error {cell.value}. Correct or clear it. If "
                        "that is the text that you mean, type an apostrophe before it."
                    )
                if self._may_lack_its_value(cell):
                    while written_number < number:
                        written_number, written_row = next(written)
                    if written_row[cell.column - 1].data_type == "f":
                        raise InputError(
                            f"{place}, cell {cell.coordinate}: its formula has no saved value. Open the workbook in "
                            "a spreadsheet, recalculate it and save it."
                        )
            cells = [text_of(cell) for cell in row]
            if sum(map(len, cells)) > LARGEST_RECORD:
                raise too_large(f"{place}, row {number}")
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield f"{place}, row {number}", cells

    def _inspect_archive(self) -> bool:
        """Refuse what would fill the memory. Return whether the writer left the formulas to whoever opens it."""
        name = self._file.name
        try:
            with self._file.open() as packed, zipfile.ZipFile(packed) as archive:
                parts = archive.infolist()
                size = sum(part.file_size for part in parts)
                if size > max(LARGEST_RECORD, _TIGHTEST_PACKING * sum(part.compress_size for part in parts)):
                    raise InputError(
                        f"{name} unpacks to {size:,} bytes, past the limit of {_TIGHTEST_PACKING} times its size. "
                        "Save the sheet as .csv."
                    )
                settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in archive.namelist() else b""
        except zipfile.BadZipFile:
            raise InputError(
                f"{name} is no .xlsx workbook, is empty or damaged, or has a password. Save it as .xlsx with none."
            ) from None
        # openpyxl reports this setting as true where it is absent.
        return bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))

    def _load(self, *, data_only: bool) -> Any:
        import openpyxl

        # It warns of styles and extensions that would be lost on saving.
        warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")
        packed = self._stack.enter_context(self._file.open())
        book = openpyxl.load_workbook(packed, read_only=True, data_only=data_only, keep_links=False)
        return self._stack.enter_context(closing(book))

    def _chosen_sheet(self) -> Any:
        name, wanted = self._file.name, self._file.sheet
        sheets = {sheet.title: sheet for sheet in self._values.worksheets}
        if wanted is not None:
            if wanted not in sheets:
                raise InputError(f"`sheet`: {name} has no sheet {wanted!r}. {suggest(wanted, sheets)}")
            return sheets[wanted]
        filled = [title for title, sheet in sheets.items() if len(sheets) == 1 or self._has_data(sheet)]
        if len(filled) > 1:
            raise InputError(f"{name} has several sheets with data. Name one with `sheet`. {suggest('', filled)}")
        return sheets[(filled or list(sheets))[0]]

    def _has_data(self, sheet: Any) -> bool:
        return any(text_of(cell).strip() for _, row in self._numbered(sheet) for cell in row)

    def _numbered(self, sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
        # Some writers store too small a size, and openpyxl would stop there.
        sheet.reset_dimensions()
        for number, row in enumerate(sheet.iter_rows(), 1):
            if number > _MOST_ROWS:
                raise InputError(f"{self._file.name} has more rows than Excel's {_MOST_ROWS:,}. Save it as .csv.")
            yield number, row

    def _written_rows(self, title: str) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """openpyxl gives values or formulas, so this is a second reading, begun only when a cell needs it."""
        yield from self._numbered(self._load(data_only=False)[title])

    def _may_lack_its_value(self, cell: Any) -> bool:
        if cell.value is None:
            # A formula that gave "" has the type `str`, and a cell that is not stored has no column.
            return hasattr(cell, "column") and (cell.data_type != "str" or self._is_uncalculated)
        # XlsxWriter, and so pandas, saves 0 for every formula.
        return self._is_uncalculated and cell.value == 0
