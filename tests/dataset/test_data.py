import bz2
import csv
import datetime
import decimal
import gzip
import lzma
import re

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from project import write_jsonl

from prefect_evals import InputError
from prefect_evals.dataset.prompts.lint import template_warnings
from prefect_evals.dataset.prompts.messages import own_messages
from prefect_evals.dataset.sources import read_records
from prefect_evals.dataset.writers import write_records
from prefect_evals.errors import RowError
from prefect_evals.spec import Benchmark, HubData
from prefect_evals.utils.json_text import dumps
from prefect_evals.utils.templates import Template

RECORDS = [{"q": 'say "hé", twice', "a": "007"}, {"q": "two\nlines", "a": "1.50"}]
JSONL = '{"q": "say \\"hé\\", twice", "a": "007"}\n{"q": "two\\nlines", "a": "1.50"}\n'
CSV = 'q,a\n"say ""hé"", twice",007\n"two\nlines",1.50\n'


def read(source, **keys):
    return [record.fields for record in read_records(source if isinstance(source, HubData) else str(source), **keys)]


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.jsonl", JSONL),
        ("d3-bom.jsonl", "\ufeff" + JSONL),
        ("windows.JSONL", "\r\n" + JSONL.replace("\n", "\r\n\r\n")),
        ("list.json", "\ufeff[" + JSONL.replace("\n", ",", 1) + "]"),
        ("lines.json", JSONL),
        ("plain.csv", CSV),
        ("d3-bom.csv", "\ufeff" + CSV),
        ("semicolons.csv", 'q;a\r\n"say ""hé"", twice";007\r\n;\r\n"two\nlines";1.50\r\n'),
        ("excel.csv", 'sep=;\nq;a\n"say ""hé"", twice";007\n"two\nlines";1.50\n'),
        ("padded.csv", ',,\nq, a,\n"say ""hé"", twice",007,\n\n"two\nlines",1.50,\n,,\n'),
        ("margins.csv", ',,q,a\n,,"say ""hé"", twice",007\n,,"two\nlines",1.50\n'),
        ("quoted.csv", '"";""\n"q";"a"\n"say ""hé"", twice";007\n"two\nlines";1.50\n'),
        ("typed.csv", 'q, a\n"say ""hé"", twice", 007\n"two\nlines", "1.50"\n'),
        ("tabs.csv", 'q\ta\n"say ""hé"", twice"\t007\n"two\nlines"\t1.50\n'),
        ("quoted.tsv", 'q\ta\n"say ""hé"", twice"\t007\n"two\nlines"\t1.50\n'),
        ("packed.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)),
        ("packed.CSV.GZ", gzip.compress(CSV.encode(), mtime=0)),
        ("packed.csv.bz2", bz2.compress(CSV.encode())),
        ("packed.jsonl.xz", lzma.compress(JSONL.encode())),
        ("odd [1].jsonl", JSONL),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_every_form_gives_the_same_records(tmp_path, name, content):
    assert read(saved(tmp_path, name, content)) == RECORDS


def test_d1_no_cell_is_missing(tmp_path):
    assert read(saved(tmp_path, "d.csv", "a,b,c,d\nNone,NA,nan,\n")) == [{"a": "None", "b": "NA", "c": "nan", "d": ""}]


def test_d4_types_may_change_between_records(tmp_path):
    records = [{"ref": 4}] * 3000 + [{"ref": "4b"}]
    assert dumps(read(write_jsonl(tmp_path / "d.jsonl", records))) == dumps(records)


def test_json_values_keep_their_spelling(tmp_path):
    line = '{"a": 1.50, "b": [1e5, 12345678901234567890123], "c": "2024-01-05", "d": true, "e": "x\\ud83d\u2028"}'
    assert dumps(read(saved(tmp_path, "d.jsonl", line))[0]) == line


def test_quotes_are_text_in_a_tsv_that_does_not_quote(tmp_path):
    path = saved(tmp_path, "d.tsv", 'q\ta\n"Hi" she said\t5"\n"open\t"x"\n')
    assert read(path) == [{"q": '"Hi" she said', "a": '5"'}, {"q": '"open', "a": '"x"'}]


def test_parquet_values(tmp_path):
    columns = {
        "n": [2**60, None],
        "f": pa.array([0.1, 2], pa.float32()),
        "d": [decimal.Decimal("1.50"), None],
        "t": [datetime.date(2024, 1, 5), None],
    }
    pq.write_table(pa.table(columns), tmp_path / "d.parquet")
    assert dumps(read(tmp_path / "d.parquet")[0]) == f'{{"n": {2**60}, "f": 0.1, "d": 1.50, "t": "2024-01-05"}}'


def test_a_glob_reads_in_name_order(tmp_path):
    folder = tmp_path / "run [a]"
    folder.mkdir()
    write_jsonl(folder / "b.jsonl", RECORDS[1:])
    write_jsonl(folder / "a.jsonl", RECORDS[:1])
    assert read(folder / "*.jsonl") == RECORDS


def test_urls(web_root):
    folder, url = web_root
    saved(folder, "d.csv.gz", gzip.compress(CSV.encode()))
    pq.write_table(pa.Table.from_pylist(RECORDS), folder / "d.parquet")
    assert read(f"{url}/d.csv.gz?signature=1") == read(f"{url}/d.parquet") == read(f"file://{folder}/*.gz") == RECORDS


def test_save_to_disk(tmp_path):
    datasets.DatasetDict(test=datasets.Dataset.from_list(RECORDS)).save_to_disk(tmp_path / "saved")
    assert read(tmp_path / "saved" / "test") == RECORDS
    with pytest.raises(InputError, match="several splits"):
        read(tmp_path / "saved")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_dataset_repository_keeps_its_spelling(tmp_path, suffix):
    for split in ("train", "test"):
        if suffix == "csv":
            saved(tmp_path, f"{split}.csv", CSV)
        else:
            pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / f"{split}.parquet")
    assert read(HubData(hub=tmp_path, split="test")) == RECORDS
    with pytest.raises(InputError, match=r"Set `split`.*'train'"):
        read(HubData(hub=tmp_path))


def test_a_dataset_with_a_script_gets_advice_of_its_own(tmp_path):
    (tmp_path / f"{tmp_path.name}.py").write_text("")
    with pytest.raises(InputError, match=r"loaded by a script.*refs/convert/parquet"):
        read(HubData(hub=tmp_path))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.jsonl", '{"q": 1}\n\n{"q": \n', "d.jsonl, line 3, column 6: not valid JSON"),
        ("d.jsonl", '{"q": 1}\n[1]\n', "line 2: a record must be an object"),
        ("d.jsonl", '{"q": 1, "q": 2}\n', "line 1: the key 'q' appears twice"),
        ("d.jsonl", "\n", "holds no records"),
        ("d.json", "", "holds no records"),
        ("d.jsonl", '[\n{"q": 1}\n]', r"Rename it to end in \.json"),
        ("d.tsv", "q,a\n1,2\n", r"rename it to \.csv"),
        ("d.json", '[\n{"q": 1},\n]', "d.json, line 3"),
        ("d.csv", "q,a\n1,2\n1,2,3\n", "line 3: 3 cells"),
        ("d.csv", "q,a\n1\n", "line 2: 1 cells"),
        ("d.csv", "My report\nq,a\n1,2\n", "title above the header"),
        ("d.csv", "q,q\n1,2\n", "column 'q' twice"),
        ("d.csv", 'q,a\n1,2\n"open,2\n3,4\n', "line 3: misplaced quote"),
        ("d.csv", "q,a\nx,y\ncafé,1\n".encode("cp1252"), "line 3: not UTF-8 text. Set `encoding`"),
        ("d.csv", "q,a\n1,2\n".encode("utf-16"), "line 1: not UTF-8"),
        ("d.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)[:-12], "Cannot read .*d.jsonl.gz"),
        ("d.parquet", "text", "Cannot read .*d.parquet"),
        ("d.json", '[\n{"q": "é"}]'.encode("cp1252"), "line 2: not UTF-8"),
        ("d.xlsx", "text", "is no .xlsx workbook"),
        ("d.XLS", "text", r"Save it as \.xlsx or \.csv"),
        ("d.txt", "text", "Cannot tell the format"),
    ],
)
def test_a_malformed_file_is_refused_with_its_place(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, name, content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8"])
@pytest.mark.parametrize(("name", "text"), [("d.csv", CSV), ("d.jsonl", JSONL), ("d.json", JSONL)], ids=["a", "b", "c"])
def test_another_encoding_is_named(tmp_path, encoding, name, text):
    bom = "\ufeff" if encoding in ("utf-16-le", "utf-8") else ""
    assert read(saved(tmp_path, name, (bom + text).encode(encoding)), encoding=encoding) == RECORDS


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("d.csv", {"sheet": "a"}, "`sheet` has no use for d.csv"),
        ("d.parquet", {"encoding": "cp1252"}, "`encoding` has no use for d.parquet"),
        ("d.csv", {"encoding": "ascii"}, "line 2: not ascii text"),
        ("d.csv", {"encoding": "utf-16"}, "not utf-16 text"),
    ],
)
def test_a_key_that_does_not_suit_the_file_is_refused(tmp_path, name, keys, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, name, CSV), **keys)


@pytest.mark.parametrize("encoding", ["ansi-ish", "hex", "rot13"])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(ValueError, match="is no text encoding"):
        Benchmark(data="d.csv", encoding=encoding)


@pytest.mark.parametrize("title", ["Report", "Report,,", "Report;;", "Report,2024", "Report,,,May", "Report\nof May"])
@pytest.mark.parametrize("table", ["q,a,b\n1,2,3", "q;a;b\n1;2;3", "q;a\n1,5;2", "q,a\n1,2", "q\n1"])
def test_a_title_is_named_as_the_cause(tmp_path, title, table):
    with pytest.raises((InputError, RowError), match="title above the header"):
        Template("prompt", "{{ q }}").render(read(saved(tmp_path, "d.csv", f"{title}\n\n{table}\n"))[0])


def test_letter_case_is_named_as_the_cause():
    with pytest.raises(RowError, match=r"Did you mean 'Q'\? Letter case counts"):
        Template("prompt", "{{ q }}").render({"Q": "x"})
    (warning,) = template_warnings({"prompt": "{{ hint | default('') }}"}, {"Hint": "x"})
    assert "Letter case counts" in warning


@pytest.mark.parametrize(
    ("target", "cell", "count"),
    [("{{ a }}", '["x", "y"]', 1), ("{{ a }}", "[x]", 0), ("{{ a }}", ["x"], 0), ("{{ a | string }}", "[1]", 0)],
)
def test_a_target_that_spells_a_list_gets_a_warning(target, cell, count):
    warnings = list(template_warnings({"target": target}, {"a": cell}))
    assert len(warnings) == count
    assert all("{{ a | fromjson }}" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("option", "content", "first"),
    [
        ("header: null", "é,007\nNA,\n", {"0": "é", "1": "007"}),
        ('sep: "|"', "q|a\nNA|007\n", {"q": "NA", "a": "007"}),
        ("skiprows: 1", "x,y\nq,a\né,007\n", {"q": "é", "a": "007"}),
        ("quoting: 3", 'q,a\n"é",007\n', {"q": '"é"', "a": "007"}),
        ("encoding: cp1252", "q,a\né,007\n".encode("cp1252"), {"q": "é", "a": "007"}),
    ],
)
def test_a_dataset_cards_options_are_applied(tmp_path, option, content, first):
    saved(tmp_path, "d.csv", content)
    saved(tmp_path, "README.md", f"---\nconfigs:\n- config_name: default\n  data_files: d.csv\n  {option}\n---\n")
    assert read(HubData(hub=tmp_path))[0] == first


@pytest.mark.parametrize("separator", ",;")
def test_no_exported_cell_is_a_formula(tmp_path, separator):
    texts = ["=1+1", "\t=1", "\r@SUM(1)", "-1+1", "+A1", "x;=1", 'x;"=1', "x;-A1", "x\n=1", "x\n- cmd|'/c x'!A0"]
    write_records(str(tmp_path / "out.csv"), [{"id": "a", "=b;@c": text} for text in texts], ["id", "=b;@c"])
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert [cell for cell in cells if re.match(r"\s*[=+\-@]", cell)] == []


def test_numbers_and_prose_are_exported_as_they_are(tmp_path):
    records = [{"a": text} for text in ["-5", "-1.5e-3", "+.5", "1;-2", "é 日本; x", "Do:\n- this (now)\n- that\n---"]]
    write_records(str(tmp_path / "out.csv"), records, ["a"])
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file)) == read(tmp_path / "out.csv") == records


@pytest.mark.parametrize(
    ("table", "cause"), [("Prompt\nHello\n", "Letter case counts"), ("Report\nprompt\n", "title above the header")]
)
def test_a_records_own_prompt_names_the_same_causes(tmp_path, table, cause):
    with pytest.raises(RowError, match=cause):
        own_messages(read(saved(tmp_path, "d.csv", table))[0])
    (warning,) = template_warnings({"prompt": None}, {"instruction": "Translate.", "Input": "Hallo"})
    assert "'Input' is not in the prompt" in warning


def test_a_prompt_that_reads_no_field_of_the_data_gets_a_warning():
    (warning,) = template_warnings({"prompt": "{{ questoin }}"}, {"question": "Why?", "old": "So."})
    assert "Did you mean 'question'?" in warning
