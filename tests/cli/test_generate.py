import json

import pytest
from project import read_jsonl, write_jsonl


def generate(project, *flags, source="in.jsonl", output="out.jsonl"):
    return project.cli("generate", "--input", source, "--output", output, *project.engine_flags, *flags)


def test_records_come_back_unchanged_and_in_order(project):
    project.model(replies={"long": "héllo 🦉"})
    lines = ['{"z": 1.50, "instruction": "a long one, 日本"', '{"prompt": "b", "n": [null, {"k": 1e3}]']
    (project.folder / "in.jsonl").write_text("".join(line + "}\n" for line in lines), encoding="utf-8")
    assert generate(project)[:2] == (0, "")
    expected = f'{lines[0]}, "answer": "héllo 🦉"}}\n{lines[1]}, "answer": "ok"}}\n'
    assert (project.folder / "out.jsonl").read_text(encoding="utf-8") == expected
    assert "0 generated, 2 reused" in generate(project)[2]


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        ([], "ab---c\nd"),
        (["--max-tokens", "1"], "a"),
        (["--stop", "zz", "--stop", "---"], "ab"),
        (["--stop", r"\n"], "ab---c"),
        (["--stop", "\n", "--stop", "[1]"], "ab---c"),
        (["--keep-special-tokens"], "a<sep>b---c\nd"),
        (["--system", "{{ é\\ }}"], "as typed"),
    ],
)
def test_flags(project, flags, answer):
    project.model(replies={"[system]{{ é\\ }}": "as typed", "": "a<sep>b---c\nd"})
    write_jsonl(project.folder / "in.jsonl", [{"prompt": "x"}])
    assert generate(project, *flags, "--answer-field", "said")[0] == 0
    assert read_jsonl(project.folder / "out.jsonl") == [{"prompt": "x", "said": answer}]


def test_a_records_own_system_message_wins(project):
    project.model(replies={"flag": "from the flag", "own": "from the record"})
    own = [{"role": "system", "content": "own"}, {"role": "user", "content": "x"}]
    write_jsonl(project.folder / "in.jsonl", [{"messages": own}, {"instruction": "x"}])
    generate(project, "--system", "flag")
    assert [record["answer"] for record in read_jsonl(project.folder / "out.jsonl")] == [
        "from the record",
        "from the flag",
    ]


def test_a_failed_record_gets_a_null_answer_and_an_error(project):
    records = [{"prompt": "x"}, {"prompt": "x" * 3000}, {"prompt": "x\ud83d"}, {"other": 1}]
    write_jsonl(project.folder / "in.jsonl", records)
    assert generate(project)[0] == 3
    written = read_jsonl(project.folder / "out.jsonl")
    assert [record.pop("answer") for record in written] == ["ok", None, None, None]
    assert [bool(record.pop("error", None)) for record in written] == [False, True, True, True]
    assert written == records


def test_the_inputs_encoding_is_named_with_a_flag(project):
    (project.folder / "in.csv").write_bytes("prompt\ncafé\n".encode("cp1252"))
    assert "Set --encoding" in generate(project, source="in.csv")[2]
    assert "--sheet has no use" in generate(project, "--sheet", "a", source="in.csv")[2]
    assert generate(project, "--encoding", "cp1252", source="in.csv")[0] == 0
    assert read_jsonl(project.folder / "out.jsonl") == [{"prompt": "café", "answer": "ok"}]


def test_other_formats(project):
    (project.folder / "in.csv").write_text("id,instruction\n007,x\n")
    generate(project, source="in.csv", output="out.csv")
    generate(project, source="in.csv", output="out.json")
    assert (project.folder / "out.csv").read_text() == "id,instruction,answer\n007,x,ok\n"
    assert json.loads((project.folder / "out.json").read_text()) == [{"id": "007", "instruction": "x", "answer": "ok"}]


@pytest.mark.parametrize(
    ("extra", "flags", "output", "message"),
    [
        (
            {"answer": None},
            [],
            "out.jsonl",
            "line 2: the field 'answer' exists already. Name another with --answer-field",
        ),
        ({"error": "x"}, [], "out.jsonl", "--error-field"),
        ({}, [], "in.jsonl", "also the input"),
        ({}, [], "out.txt", "ends in .jsonl"),
        ({}, ["--top-p", "2"], "out.jsonl", "--top-p: Input should be less than or equal to 1"),
        ({}, ["--engine-option", "batchsize=1"], "out.jsonl", "--engine-option batchsize: unknown key"),
        ({}, ["--engine-option", "batch_size"], "out.jsonl", "KEY=VALUE"),
        ({}, ["--json-schema", "schema.json"], "out.jsonl", "a JSON object as text"),
    ],
)
def test_refused(project, extra, flags, output, message):
    write_jsonl(project.folder / "in.jsonl", [{"prompt": "x"}, {"prompt": "y"} | extra])
    status, _, log = generate(project, *flags, output=output)
    assert status == 2
    assert project.engine_pids == []
    assert message in log


def test_advice_names_flags_and_not_a_specs_keys(project):
    write_jsonl(project.folder / "in.jsonl", [{"prompt": "x"}])
    folder = project.adapter(use_dora=True)
    assert "Add --merge" in generate(project, "--adapter", folder)[2]
    (folder / "adapter_config.json").unlink()
    assert "give the --adapter-scale" in generate(project, "--adapter", folder)[2]


def test_a_failed_write_leaves_the_old_output(project, monkeypatch):
    def full_disk(record):
        raise OSError("No space left on device")

    write_jsonl(project.folder / "in.jsonl", [{"prompt": "x"}])
    (project.folder / "out").mkdir()
    (project.folder / "out" / "a.jsonl").write_text("old")
    monkeypatch.setattr("prefect_evals.dataset.writers.dumps", full_disk)
    status, _, log = generate(project, output="out/a.jsonl")
    assert status == 3
    assert "No space left" in log
    assert [path.read_text() for path in (project.folder / "out").iterdir()] == ["old"]
