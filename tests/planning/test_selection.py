"""Which records become samples, the ids that they get, and answers that are joined on those."""

import json
from pathlib import Path

import pandas
import pytest
from project import rows_of, summary_of, write_jsonl

from prefect_evals.spec.inline_data import without_records

OLD = {"candidates": {"old": {"column": "said"}}}
RECORDS = [{"id": index, "q": f"q{index}", "a": "ok", "said": "ok", "lang": "en"} for index in range(20)]


def ids_of(summary):
    return [row["sample_id"] for row in rows_of(summary)]


def test_where_and_sample_count_what_they_leave_out(project):
    unlabelled = [{"id": "null", "a": None, "lang": "en"}, {"id": "nan", "a": float("nan"), "lang": "en"}, {"id": "no"}]
    records = [*unlabelled, RECORDS[0] | {"id": "fr", "lang": "fr"}, *RECORDS]
    summary = project.run(records, top=OLD, id="id", where="a and lang == 'en'", sample=5)
    assert summary["left_out"] == [{"benchmark": "quiz", "where": 4, "sample": 15, "kept": 5}]
    assert summary["metrics"][0]["value"] == 1
    notice = "quiz: of 24 records, left out 4 by `where` and 15 by `sample`."
    assert notice in project.cli("show", "demo")[1]
    assert "left out 4 by" in Path(summary["report"]).read_text(encoding="utf-8")


def test_a_sample_follows_the_seed_and_not_the_order(project):
    small = set(ids_of(project.run(RECORDS, top=OLD, id="id", sample=5)))
    assert small != set(map(str, range(5)))
    assert small < set(ids_of(project.run(RECORDS[::-1], top=OLD, id="id", sample=8)))
    assert small != set(ids_of(project.run(RECORDS, top=OLD | {"seed": 1}, id="id", sample=5)))


def test_ids_that_are_positions_stay_those_of_the_data(project):
    first = project.run(RECORDS, top=OLD, prompt=None, where="id > 17")
    assert ids_of(first) == ["18", "19"]
    gate = {"baseline": f"demo@{first['version']}", "max_drop": 0.5}
    gated = project.run(top=OLD | {"gate": gate}, prompt=None, where="id > 16")
    assert "known by position only" in str(gated["gate"]["comparisons"])


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("lnag == 'en'", "no record has the field 'lnag'. Did you mean 'lang'?"),
        ("lang == 'de'", "leaves out all 20 records"),
        ("lang > 3", "data.jsonl, line 1: `where`"),
        ("{{ lang }}", "not a valid expression"),
    ],
)
def test_a_wrong_condition_is_refused(project, where, message):
    assert message in project.refusal(RECORDS, top=OLD, where=where)


def test_prompts_on_the_candidates_give_the_same_ids(project):
    on_benchmark = project.run(RECORDS[:3], top=OLD)
    on_candidate = project.run(candidate={"prompt": "Say {{ q }}"}, prompt=None)
    assert ids_of(on_candidate) == ids_of(on_benchmark)


def test_data_may_be_a_list_or_a_dataframe(project):
    records = [{"said": "007", "a": "007"}, {"said": "no", "a": None}]

    def spec(data):
        return OLD | {"name": "inline", "benchmarks": {"quiz": {"data": data, "where": "a", "target": "{{ a }}"}}}

    from_list, from_frame = summary_of(spec(records)), summary_of(spec(pandas.DataFrame(records)))
    assert [row["output"] for row in rows_of(from_list)] == ["007"]
    assert from_frame["version"] == from_list["version"]
    assert without_records(spec(pandas.DataFrame(records)))["benchmarks"]["quiz"]["data"] == "<2 records>"


def test_answers_in_another_file_are_joined_on_the_id(project):
    answers = [{"id": "1", "said": "no", "a": "no", "verdict": "bad"}, {"id": 0, "said": "ok"}, {"id": 99, "said": ""}]
    write_jsonl(project.folder / "old.jsonl", answers)
    top = {"candidates": {"old": {"column": "said", "data": "old.jsonl"}}}
    rows = project.rows(RECORDS[:3], top=top, id="id")
    assert [(row["output"], row["scores"]["exact"]) for row in rows] == [("ok", 1), ("no", 0), (None, 0)]
    assert json.loads(rows[1]["extras"]) == {"verdict": "bad"}
    assert "old.jsonl has no answer with the id '2'" in rows[2]["error"]
    assert "joined on the benchmark's `id`" in project.refusal(top=top)
    write_jsonl(project.folder / "old.jsonl", answers * 2)
    assert "the id '1' is also at old.jsonl, line 1" in project.refusal(top=top, id="id")
