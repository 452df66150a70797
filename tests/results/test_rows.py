"""`rows`, and the CSV export."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest
from deciding import answers, columns, publish, version_of
from project import questions
from scripted_api import ScriptedApi, refused

from prefect_evals.results.rows.records import Questions
from prefect_evals.scoring.failures import is_unusable
from prefect_evals.store.versions import row_schema


@pytest.fixture
def small_files(monkeypatch):
    """A candidate's rows then start inside a row group, and span files."""
    monkeypatch.setattr("prefect_evals.store.versions._ROWS_PER_GROUP", 3)
    monkeypatch.setattr("prefect_evals.store.versions._GROUPS_PER_FILE", 4)


def ids(project, *arguments):
    return [f"{row['candidate']} {row['sample_id']}" for row in project.json("rows", *arguments)]


def test_each_filter_finds_its_rows(project, small_files):
    records = answers(20, broken=2, fixed=1)
    records[5] |= {"new": None}
    records[7] |= {"q": 'Où est "Ünï" (a+b)?\nHere'}
    publish(project, records, top={"max_failed": 0.5})
    old_mistakes = [f"old s{index}" for index in range(16, 20)]
    assert len(ids(project, "demo")) == 40
    assert ids(project, "demo", "--wrong") == [*old_mistakes, "new s0", "new s1", "new s16", "new s17", "new s18"]
    assert ids(project, "demo:old", "--wrong") == old_mistakes
    assert ids(project, "demo", "--failed") == ["new s5"]
    assert ids(project, "demo", "--broken") == ["new s0", "new s1", "new s5"]
    assert ids(project, "demo", "--fixed") == ["new s19"]
    assert ids(project, "demo", "--broken", "--baseline", "new") == ["old s19"]
    assert ids(project, "demo", "--fixed", "--failed") == ["new s5", "new s19"]
    assert ids(project, "demo", "--id", "s1 ", "--id", "s19", "--wrong") == ["old s19", "new s1"]
    assert ids(project, "demo", "--wrong", "--limit", 5) == [*old_mistakes, "new s0"]
    assert ids(project, "demo:new", "--search", 'EST "ünï" (a+b)?\nh') == ["new s7"]
    assert ids(project, "demo", "--search", "old") == [], "a field's name is no match"

    (row,) = project.json("rows", "demo", "--fixed")
    assert [row[key] for key in ("question", "output", "target", "scores")] == [
        "question 19",
        "yes",
        "yes",
        {"exact": 1},
    ]
    assert row["baseline"] == {"output": "no", "error": None, "scores": {"exact": 0}}

    text = project.cli("rows", "demo", "--wrong")[1]
    assert text.startswith("quiz, old, s16: exact 0\n  question  question 16\n  answer    no\n  target    yes\n\n")
    assert text.splitlines()[-1].startswith("5 of 9 rows of demo@")
    assert project.cli("rows", "demo", "--wrong", "--all")[1].count("question  ") == 9
    assert "  unusable  data.jsonl, line 6: " in project.cli("rows", "demo", "--failed")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo:nw"], "Did you mean 'new'?"),
        (["demo", "--benchmark", "quizz"], "Did you mean 'quiz'?"),
        (["demo:old", "--broken"], "'old' is the baseline"),
        (["demo", "--broken", "--baseline", "odl"], "There is no candidate 'odl'"),
        (["demo", "--baseline", "old"], "broken or fixed"),
        (["demo", "--all", "--limit", 1], "contradict"),
    ],
)
def test_a_wrong_call_is_refused(project, arguments, message):
    publish(project, answers(5))
    status, _, log = project.cli("rows", *arguments)
    assert status == 2
    assert message in log


def test_a_stored_baseline_pairs_by_id_as_compare_does(project, small_files):
    baseline = version_of(project, answers(20), names=["new"])
    assert "no baseline" in project.cli("rows", "demo", "--broken")[2]
    records = answers(20, broken=3)
    records[1] |= {"q": "another question"}
    publish(project, records[::-1], {"baseline": f"{baseline}:new", "max_drop": 0.5}, names=["new"])
    rows = project.json("rows", "demo", "--broken")
    compared = project.json("compare", baseline, "demo")["comparisons"][0]
    assert sorted(row["sample_id"] for row in rows) == compared["broken_ids"] == ["s0", "s2"]
    assert [row["baseline"]["output"] for row in rows] == ["yes", "yes"]


def test_unchanged_records_are_compared_between_versions_without_pairing(project, monkeypatch):
    records = answers(20, broken=2, fixed=1)
    baseline = version_of(project, records, names=["old"])
    publish(project, records, names=["new"])
    monkeypatch.delattr("prefect_evals.results.rows.changes._by_comparison")
    assert ids(project, "demo", "--broken", "--fixed", "--baseline", baseline) == ["new s0", "new s1", "new s19"]


def test_another_target_breaks_nothing(project):
    baseline = version_of(project, answers(5), names=["new"])
    publish(project, [answers(5)[0] | {"a": "no"}, *answers(5)[1:]], names=["new"])
    assert ids(project, "demo", "--broken", "--baseline", baseline) == []


def test_it_says_when_the_gate_scored_the_baseline_otherwise(project):
    records = answers(20, broken=2)
    records[5] |= {"old": "YES", "new": "no"}
    baseline = version_of(project, records, names=["old"], scorers=["exact", "contains"])
    gate = {"baseline": f"{baseline}:old", "max_drop": 0.5}
    spec = columns(project, records, gate, ["new"], scorers=[{"name": "exact", "ignore_case": True}, "contains"])
    project.cli("run", spec, "--markdown", "verdict.md")
    log = project.cli("rows", "demo", "--broken", "--json")[2]
    assert "quiz, exact: not compared, since the scorer changed" in log
    assert "counts may differ from the gate's" in log
    assert "counts may differ from the gate's" in Path("verdict.md").read_text()


def test_it_says_when_a_scorers_file_was_edited(project):
    source = "def same(output, target):\n    return float(output == target)\n"
    Path("edited.py").write_text(source)
    baseline = version_of(project, answers(5, broken=1), names=["old"], scorers=["edited:same"])
    Path("edited.py").write_text(f"UNUSED = 1\n{source}")
    publish(project, answers(5, broken=1), names=["new"], scorers=["edited:same"])
    assert "its scorer's file was edited" in project.cli("rows", "demo", "--broken", "--baseline", baseline)[2]


def test_it_says_how_rows_without_an_answer_are_counted(project):
    records = answers(20, broken=1)
    records[5] |= {"old": None}
    publish(project, records, {"baseline": "old", "max_drop": 0.5}, top={"max_failed": 0.5})
    assert "(1). Add --failed." in project.cli("rows", "demo", "--wrong")[2]
    assert "a gate leaves it out" in project.cli("rows", "demo", "--fixed")[2]
    assert project.cli("rows", "demo", "--broken")[2] == ""


def test_wrong_and_broken_follow_a_metrics_direction_and_range(project):
    Path("own.py").write_text("def cost(output, target):\n    return len(output)\n")
    scorer = {"name": "own:cost", "lower_is_better": True, "range": [2, 9]}
    publish(project, answers(5, fixed=1), scorers=[scorer])
    assert ids(project, "demo:old", "--wrong") == [f"old s{index}" for index in range(4)]
    assert ids(project, "demo", "--broken") == ["new s4"]


def test_a_servers_refusal_is_an_error_and_a_bad_record_is_unusable(project):
    with ScriptedApi(lambda call: refused(400, "prompt.txt, line 3: too odd")) as api:
        spec = project.spec([*questions(1), {"q": "why", "a": ""}], candidate={"model": "bot", "engine": api.engine})
        output = project.cli("run", spec)[1]
    assert [is_unusable(row["error"]) for row in project.json("rows", "demo", "--failed")] == [False, True]
    assert "0 generated, 0 reused, 1 unusable, 1 with errors, in" in output
    assert " fail" not in output.replace("`max_failed`", "")


def test_a_long_text_is_cut_unless_its_id_is_asked_for(project):
    publish(project, [record | {"new": "\x1b[2J\nquiz, x" * 500} for record in answers(1)])
    short, whole = (project.cli("rows", "demo:new", *flags)[1] for flags in ([], ["--id", "s0"]))
    assert len(short.splitlines()) < 20
    assert whole.count("quiz, x") >= 500
    assert "\x1b" not in whole
    assert "\nquiz, x" not in whole


@pytest.mark.parametrize(
    ("definition", "record", "question"),
    [
        ({"prompt": "Topic: {{ text }}"}, {"text": "Why?", "Topic": "x"}, "Why?"),
        ({"prompt": "{{ q }}", "choices": ["{{ record['a b'] }}"]}, {"q": "Why?", "a b": 1}, "q: Why?\na b: 1"),
        ({"prompt": "{{ q }}"}, {"topic": "tax"}, "topic: tax"),
        ({}, {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]}, "user: Hi"),
        ({"id": "id", "target": "{{ a }}"}, {"id": 1, "text": "Why?", "a": "So", "said": "No"}, "Why?"),
    ],
)
def test_the_question_is_what_the_record_asks(definition, record, question):
    manifest = {"resolved": {"benchmarks": {"quiz": definition}, "candidates": {"old": {"column": "said"}}}}
    assert Questions(manifest, "quiz").of(record) == question


def test_a_damaged_file_is_named(project):
    file = Path(publish(project, answers(5))[1]["uri"], "rows/part-00000.parquet")
    content = bytearray(file.read_bytes())
    content[content.index(b"quiz")] ^= 1
    file.write_bytes(content)
    assert "part-00000.parquet is missing or damaged" in project.cli("rows", "demo")[2]
    file.unlink()
    assert "part-00000.parquet is missing or damaged" in project.cli("rows", "demo")[2]


def test_it_imports_nothing_slow(project):
    publish(project, answers(5, broken=1))
    arguments = ["rows", "demo", "--wrong", "--broken", "--failed", "--id", "s0", "--search", "question"]
    script = f"import sys; from prefect_evals.cli import main; main({arguments}); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "1 row of demo@" in output
    assert {"pandas", "pydantic", "scipy", "prefect", "jinja2"} & set(output.split()) == set()


def test_a_csv_export_has_a_column_for_each_score(project):
    project.cli("run", columns(project, answers(5), scorers=["exact", "f1"]))
    project.cli("export", "demo", "--output", "rows.csv")
    with open("rows.csv", newline="") as file:
        last = list(csv.DictReader(file))[-1]
    assert list(last) == [*row_schema([]).names, "scores.exact", "scores.f1"]
    assert (last["scores"], last["scores.exact"]) == ('{"exact": 0.0, "f1": 0.0}', "0.0")


def test_candidates_that_stopped_early_are_compared_on_the_samples_that_both_ran(project):
    records = [record | {"poor": "no"} for record in answers(3000, broken=30)]
    top = {"select": {"by": "exact", "tolerance": 0.001}}
    summary = publish(project, records, names=["old", "new", "poor"], top=top)[1]
    assert "poor" in [pair["candidate"] for pair in summary["stopped"]]
    version = f"demo@{summary['version']}"
    compared = project.json("compare", f"{version}:old", f"{version}:poor")["comparisons"][0]
    assert (
        sorted(row["sample_id"] for row in project.json("rows", f"{version}:poor", "--broken"))
        == compared["broken_ids"]
    )
    ranking = project.json("show", version)["ranking"]
    assert [(rank["candidate"], rank["standing"]) for rank in ranking[::2]] == [("old", "best"), ("poor", "behind")]


@pytest.mark.s3
def test_a_version_in_a_bucket(project, s3, tmp_path):
    store = f"s3://evals/{tmp_path.name}"
    publish(project, answers(10, broken=1), top={"store": store})
    assert ids(project, "demo", "--broken", "--store", store) == ["new s0"]
