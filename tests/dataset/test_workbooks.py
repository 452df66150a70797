import datetime
import re
import zipfile

import openpyxl
import pytest

from prefect_evals import InputError
from prefect_evals.dataset.prompts.samples import Sampler
from prefect_evals.dataset.sources import Record, read_records
from prefect_evals.spec import Benchmark


def workbook(path, number_format=None, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        if number_format:
            sheet["A2"].number_format = number_format
    book.save(path)
    return path


def rewritten(path, *changes):
    """As another program would have saved it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            for pattern, new in changes:
                content = re.sub(pattern, new, content)
            archive.writestr(name, content)
    return path


def read(path, **keys):
    return [record.fields for record in read_records(str(path), **keys)]


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (3.0, None, "3"),
        (0.1 + 0.2, None, "0.3"),
        (1e-7, None, "0.0000001"),
        (1234567890123456, None, "1234567890123456"),
        (7, "000", "007"),
        (21341234, r"00000\-0000", "02134-1234"),
        (-1.5, "0.00", "-1.50"),
        (3.14159, "0.00", "3.14159"),
        (1234.5, '#,##0.00 "€";[Red]-#,##0.00', "1234.50"),
        (0.5, "0%", "50%"),
        (0.125, "0.00%", "12.50%"),
        (True, None, "TRUE"),
        ("007", None, "007"),
        ("a_x000D_\nb", None, "a\r\nb"),
        (datetime.date(2024, 1, 5), "dd/mm/yyyy", "2024-01-05"),
        (datetime.datetime(2024, 1, 5, 13, 30), None, "2024-01-05 13:30:00"),
        (datetime.time(13, 30), "h:mm", "13:30"),
        (datetime.timedelta(hours=30), None, "30:00:00"),
    ],
)
def test_a_cell_gives_its_text(tmp_path, value, number_format, text):
    assert read(workbook(tmp_path / "d.xlsx", number_format, data=[["a"], [value]])) == [{"a": text}]


@pytest.mark.parametrize("name", ["d.XLSX", "d.xlsm"])
def test_margins_short_rows_and_a_wrong_stored_size(tmp_path, name):
    rows = [[], [None, None, "q", "a"], [None, None, "x"], [" ", ""], [None, None, "y", 2]]
    path = rewritten(workbook(tmp_path / name, data=rows), (rb'<dimension ref="[^"]*"', b'<dimension ref="A1"'))
    assert read(path) == [{"q": "x", "a": ""}, {"q": "y", "a": "2"}]


def test_a_table_may_start_in_the_second_column(tmp_path):
    assert read(workbook(tmp_path / "d.xlsx", data=[[None, "q"], [None, "x"]])) == [{"q": "x"}]


def test_a_formula_gives_its_saved_value(tmp_path):
    path = workbook(tmp_path / "d.xlsx", data=[["q", "a", "b"], ["=1-1", '=""', "=1+1"]])
    saved = [(rb"(1-1</f>)<v ?(/>|></v>)", rb"\1<v>0</v>"), (rb"(1\+1</f>)<v ?(/>|></v>)", rb"\1<v>2</v>")]
    rewritten(path, *saved, (b'<c r="B2"', b'<c r="B2" t="str"'))
    with pytest.raises(InputError, match="cell A2: its formula has no saved value"):
        read(path)
    assert read(rewritten(path, (b'fullCalcOnLoad="1"', b""))) == [{"q": "0", "a": "", "b": "2"}]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["q"], ["x"], ["=1+1"]], "sheet 'data', cell A3: its formula has no saved value"),
        ([["q", "a"], ["x", "#N/A"]], "cell B2: it holds the error #N/A"),
        ([["Report"], [], ["q", "a"], [1, 2]], "If 'Report' is a title above the header"),
        ([], "holds no records"),
    ],
)
def test_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read(workbook(tmp_path / "d.xlsx", data=rows))


def test_what_would_fill_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("prefect_evals.dataset.excel.LARGEST_RECORD", 10**6)
    path = rewritten(workbook(tmp_path / "d.xlsx", data=[["q"], ["bomb"]]), (b"bomb", b"x" * 2 * 10**6))
    with pytest.raises(InputError, match="past the limit of 100 times its size"):
        read(path)


def test_several_sheets_need_the_key(tmp_path):
    path = workbook(tmp_path / "d.xlsx", test=[["q", "a"], [1, 2]], train=[["q", "a"], [3, 4]])
    with pytest.raises(InputError, match=r"Name one with `sheet`\. Choose from: 'test', 'train'"):
        read(path)
    with pytest.raises(InputError, match="Did you mean 'train'"):
        read(path, sheet="Train")
    with pytest.raises(InputError, match="`encoding` has no use"):
        read(path, sheet="train", encoding="cp1252")

    def shots(**keys):
        shots = {"data": str(path), "count": 1} | keys
        benchmark = Benchmark(data=str(path), sheet="test", prompt="{{ q }}", target="{{ a }}", shots=shots)
        return [shot.fields["q"] for shot in Sampler(benchmark, 0).sample(Record("", {"q": "0"}), "id", 0).shots]

    assert shots() == ["1"]
    assert shots(sheet="train") == ["3"]
