"""`init` writes a spec that works as it is, and scores only what is clear."""

from pathlib import Path

import pytest
from project import write_jsonl
from ruamel.yaml import YAML

from prefect_evals.cli.init import draft
from prefect_evals.cli.init.comments import Commented, as_yaml
from prefect_evals.dataset.prompts.messages import Conversation
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.pipeline.preview import preview
from prefect_evals.spec import load_spec
from prefect_evals.spec.json_schema import SCHEMA_FILE


def init(project, columns, *flags):
    """The benchmark, the first record's prompt and accepted answers, and what the command said."""
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    write_jsonl(project.folder / "d.jsonl", records)
    status, said, log = project.cli("init", "d.jsonl", "--model", "model", *flags)
    assert status == 0, log
    spec = load_spec("spec.yaml")
    benchmark = spec.benchmarks["d"]
    prompt = Conversation(benchmark, spec.candidates["model"]).turns(records[0])[-1]["content"]
    return benchmark, prompt, list(Expectations(benchmark).of(records[0]).targets), said


ASKED = {"question": ["One?", "Two?", "Three?"]}
CHOICES = ASKED | {"options": [["x", "y"]] * 3}


@pytest.mark.parametrize(
    ("columns", "scorer", "target"),
    [
        (ASKED | {"answer": ["So 1.\n#### 1", "2.5", 3]}, "number", "So 1.\n#### 1"),
        (ASKED | {"Expected Answer": ["Oslo", "Rome", "Bern"]}, "exact", "Oslo"),
        ({"instruction": ["a", "b"], "answers": ['["x"]', '["y", "z"]']}, "exact", "x"),
        ({"prompt": ["A) x B) y"] * 2, "answer": ["B", "A"]}, "choice", "B"),
        *((CHOICES | {"answer": answers}, "acc", "y") for answers in ("yxy", "BAB", [1, 0, 1], ["2", "1", "2"])),
        (ASKED | {"A": "xxx", "B": "yyy", "answer": "BAB"}, "acc", "y"),
    ],
)
def test_a_clear_target_gets_a_fitting_scorer(project, columns, scorer, target):
    benchmark, _, targets, said = init(project, columns)
    assert benchmark.scorers[0].name == scorer
    assert targets == [target]
    assert "prefect-evals check spec.yaml" in said


@pytest.mark.parametrize(
    "columns",
    [
        {"messages": [[{"role": "user", "content": "Hi"}]]},
        ASKED | {"response": "xyz"},
        ASKED | {"answer": "xyz", "label": "uvw"},
        *(ASKED | {"label": cells} for cells in ([0, 1, 2], ["x", "", "y"], "xxx", "ABC", [["x"], ["y"], ["x", "y"]])),
        ASKED | {"answer": [f"It takes more than a few words to say {word}." for word in "xyz"]},
        ASKED | {"options": [list("xyz")] * 3, "answer": [1, 2, 1]},
        ASKED | {"choices": [{"text": ["x", "y"]}] * 3, "answer": [0, 1, 2]},
    ],
)
def test_an_unclear_target_is_not_scored(project, columns):
    benchmark, _, _, said = init(project, columns)
    assert benchmark.all_scorers == []
    assert "--target-column" in said


@pytest.mark.parametrize("name", ["true", "a: b #c", "{{ 7 * 7 }}", 'it\'s "x"\\\n\x85é😀'])
def test_odd_names_and_labels_stay_text(project, name):
    columns = {name: ["Hi"] * 4, f"{name}2": ["{{ 1 }}", "{% no"] * 2}
    _, prompt, targets, _ = init(project, columns, "--prompt-column", name, "--target-column", f"{name}2")
    assert prompt == "Hi\n\nAnswer with one of: {% no, {{ 1 }}."
    assert targets == ["{{ 1 }}"]


def test_comments_stand_before_their_keys_or_in_their_place():
    scored = {"id": Commented(None, "No id."), "prompt": Commented("{{ q }}\n", "Asked."), "scorers": ["no", "acc"]}
    unscored = {"scorers": Commented(None, "None."), "chat": False, "target": Commented(None, "A\x1b\nB: c")}
    assert as_yaml({"a": scored, "b": unscored}).splitlines() == [
        "a:",
        "  # No id.",
        "  # Asked.",
        '  prompt: "{{ q }}\\n"',
        '  scorers: ["no", acc]',
        "b:",
        "  # None.",
        "  chat: false",
        "  # A\\U0000001b B: c",
    ]


def test_the_spec_works_from_its_own_folder(project):
    data = project.folder / "2024: [a] #1.csv"
    data.write_text("ID;Ticket text;Label\n1;Café;billing\n2;Late;shipping\n3;Lost;\n", encoding="cp1252")
    flags = ["--output", "specs/a.yaml", "--encoding", "cp1252", "--name", "1.0", "--target-column", "Label"]
    status, said, _ = project.cli("init", "--data", data, "--model", "model", *flags)
    assert status == 0
    assert "1 of 3 records are unusable" in said
    assert project.engine_pids == []
    path = Path("specs/a.yaml")
    assert path.read_text().startswith(f"# yaml-language-server: $schema={SCHEMA_FILE.as_uri()}\n")
    content = YAML(typ="safe").load(path)
    assert content["name"] == "1.0"
    assert content["candidates"]["model"] == {"model": "../model"}
    content["candidates"]["model"]["engine"] = project.engine
    YAML().dump(content, path)
    forecast = preview(load_spec(path), str(project.store), None, [])
    assert forecast["can_complete"] is True
    assert forecast["requests"]["generate"] == 2
    assert "Café" in forecast["rows"][0]["prompt"]


def test_only_the_start_is_read_so_an_id_is_only_suggested(project, monkeypatch):
    assert init(project, ASKED | {"id": "abc"})[0].id == "id"
    monkeypatch.setattr(draft, "MOST_RECORDS", 2)
    benchmark, _, _, said = init(project, ASKED | {"id": "aba"}, "--force")
    assert benchmark.id is None
    assert "first 2 records" in said


def test_what_is_refused(project):
    def refusal(*flags, model="model"):
        status, output, log = project.cli("init", *flags, "--model", model)
        assert status == 2
        assert output == ""
        assert not Path("spec.yaml").exists()
        assert Path("mine.yaml").read_text() == "mine"
        return log

    Path("mine.yaml").write_text("mine")
    write_jsonl(Path("d.jsonl"), [{"premise": "One.", "hypothesis": "Two."}])
    assert "--force" in refusal("d.jsonl", "--output", "mine.yaml")
    assert "no local YAML file" in refusal("d.jsonl", "--output", "d.jsonl", "--force")
    assert "Name one data file" in refusal()
    assert "Found no data" in refusal("e.jsonl")
    assert "no folder" in refusal("d.jsonl", model="./nowhere")
    assert "--encoding" in refusal("d.jsonl", "--encoding", "nothing")
    assert "--prompt-column" in refusal("d.jsonl")
    assert "Did you mean 'premise'?" in refusal("d.jsonl", "--target-column", "premis")


def test_a_title_as_wide_as_the_table_is_named(project):
    Path("d.csv").write_text("Tickets,Exported in May\ntext,label\nMy parcel is late.,shipping\n")
    status, _, log = project.cli("init", "d.csv", "--model", "model")
    assert status == 2
    assert "title above the header" in log


def test_labels_that_differ_in_case_are_one_and_a_trial_of_the_spec_succeeds(project):
    labels = ["Spam", "spam", "Ham", "spam", "HAM", "Ham"] * 20
    write_jsonl(project.folder / "d.jsonl", [{"text": "x" * n, "label": label} for n, label in enumerate(labels)])
    assert project.cli("init", "d.jsonl", "--model", "./model", "--output", "mine.yaml")[0] == 0
    path = project.folder / "mine.yaml"
    content = YAML(typ="safe").load(path)
    assert content["benchmarks"]["d"]["prompt"].endswith("one of: Ham, spam.")
    content["candidates"]["model"]["engine"] = project.engine
    YAML().dump(content, path)
    assert project.cli("check", path)[0] == 0
    assert project.cli("run", path, "--limit", 4)[0] == 0


def test_an_accent_written_in_two_ways_is_one_label(project):
    benchmark, prompt, _, _ = init(
        project, {"text": list("abcd"), "label": ["caf\u00e9", "cafe\u0301", "caf\u00e9", "tea"]}
    )
    assert prompt.endswith("Answer with one of: caf\u00e9, tea.")
    assert benchmark.scorers[0].score("caf\u00e9", "cafe\u0301").value == 1
