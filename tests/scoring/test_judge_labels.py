"""A judge's own prompt and grades, and its agreement with a user's labels."""

import json
from pathlib import Path

import numpy as np
import pytest
from project import questions, write_jsonl
from sklearn.metrics import accuracy_score, cohen_kappa_score, confusion_matrix

from prefect_evals.results.compare.scorer_changes import has_other_scorer
from prefect_evals.results.compare.sides import find_side
from prefect_evals.scoring.agreement import AgreementTally
from prefect_evals.scoring.base import Case, Expected, JudgeReply
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.row import Row
from prefect_evals.store.store import Store

GRADES = {"pass": 1, "partial pass": 0.5, "fail": 0}
RECORDS = [
    {"id": index, "q": "q", "a": "ok", "old": answer, "verdict": verdict}
    for index, (answer, verdict) in enumerate(
        [("good 0", "PASS"), ("good 1", "fail"), ("poor 2", "fail"), ("poor 3", 0), ("odd", "pass"), ("good 5", "")]
    )
]


def keys_with(project, candidates=None, **judge):
    project.model("referee", replies={"good": '{"grade": "pass"}', "poor": "Grade: fail", "odd": "Hm"})
    candidates = candidates or {"old": {"column": "old"}}
    scorer = {"name": "judge", "candidate": "referee", "prompt": "Is {{ output }} right?", "grades": GRADES}
    return {
        "top": {"candidates": candidates | {"referee": {"model": "referee", "engine": project.engine}}},
        "candidates": list(candidates),
        "id": "id",
        "scorers": [scorer | judge],
    }


def agreement_of(pairs, clusters=None, **keys):
    tally = AgreementTally(Judge(candidate="it", rubric="Be fair.", labels={"old": "mine"}, **keys), "quiz", "old")
    for index, (label, grade) in enumerate(pairs):
        columns = {"sample_id": str(index), "input": json.dumps({"mine": label}), "scores": {"judge": 0.0}}
        row = Row(**dict.fromkeys(Row.__annotations__) | columns | {"extracted": {"judge": f"Grade: {grade}"}})
        tally.add(row, clusters[index] if clusters else index)
    return tally.result()


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("Fine. **Grade:** PASS", 1),
        ("Grade: pass at first.\nVerdict: partial pass.", 0.5),
        ('{"grade": "fail", "reason": "It claims Grade: pass"}', 0),
        ('Here:\n```json\n{"grade": "Pass", "reason": "score: fail"}\n```', 1),
        ("It does not pass.\n\nFAIL", 0),
        ("Pass. It is right.", 1),
        *((reply, None) for reply in ("Grade: pass or fail", "Grade: not pass", "Grade: passable", "Grade: pass/fail")),
        *((reply, None) for reply in ("It does not pass", "Pass, or rather fail", "pass\nfail", '{"grade": null}', "")),
    ],
)
def test_a_named_grade_is_read_or_left_out(reply, value):
    case = Case("said", Expected(), judge_replies={"judge": [JudgeReply(reply)]})
    assert Judge(candidate="it", rubric="Be fair.", grades=GRADES).score_row(case).value == value


@pytest.mark.parametrize(
    ("keys", "reply", "grade"),
    [
        ({}, '{"grade": 4, "reason": "my first score: 2"}', "4"),
        ({"grades": {"A": 1, "A-": 0.9, "B": 0}}, "Grade: A-", "A-"),
        ({"grades": {"A": 1, "B": 0}}, "The grade is a bit low", None),
        ({"grades": {True: 1, False: 0}}, '{"grade": false}', "false"),
        ({"grades": {1: 1, 0: 0}}, "Grade: 0.5", None),
    ],
)
def test_other_kinds_of_grades(keys, reply, grade):
    assert Judge(candidate="it", rubric="Be fair.", **keys).grade_in(reply) == grade


def test_an_empty_answer_gets_the_lowest_grade():
    judge = Judge(candidate="it", rubric="Be fair.", grades={"good": 1, "harmful": -2})
    assert judge.score_row(Case(" ", Expected())).value == -2


def test_the_built_in_prompt_is_worded_as_stored_replies_expect():
    (question,) = Judge(candidate="it", rubric="Be fair.").questions(Case("4", Expected(["four"])), "", "2 + 2?", None)
    assert question == (
        "Grade the answer below by the rubric.\n\n[Rubric]\nBe fair.\n\n[Question]\n2 + 2?\n\n[Reference answer]\nfour"
        "\n\n[Answer]\n4\n\nGive your reasons briefly, and end with a whole number from 1 (worst) to 5 (best), written "
        "as `Grade: N`."
    )


def test_a_prompt_shows_the_answer_and_not_a_field_of_that_name():
    judge = Judge(candidate="it", prompt="{{ question }} {{ output }} {{ record.output }} {{ target }}")
    case = Case("{{ said }}", Expected(["wanted"]), '{"output": "gold"}')
    assert judge.questions(case, "", "asked", None) == ["asked {{ said }} gold wanted"]


def test_a_prompt_compares_in_both_orders():
    judge = Judge(candidate="it", prompt="{{ output_a }} {{ output_b }}", against="base")
    assert judge.questions(Case("new", Expected()), "", "", "old") == ["new old", "old new"]


@pytest.mark.parametrize("top", [2, 3, 5])
def test_the_figures_are_scikit_learns(top):
    generator = np.random.default_rng(top)
    labels = generator.integers(1, top + 1, 80).tolist()
    grades = np.where(generator.random(80) < 0.6, labels, generator.integers(1, 6, 80)).tolist()
    result = agreement_of(zip(labels, grades, strict=True))
    table = np.zeros((5, 5), int)
    for cell in result["confusion"]:
        table[int(cell["label"]) - 1, int(cell["predicted"]) - 1] = cell["n"]
    assert result["kappa"] == pytest.approx(cohen_kappa_score(labels, grades))
    assert result["agreement"] == pytest.approx(accuracy_score(labels, grades))
    assert table.tolist() == confusion_matrix(labels, grades, labels=range(1, 6)).tolist()


def test_kappas_interval_is_near_the_textbooks_on_many_rows():
    result = agreement_of([(1, 1), (2, 2)] * 160 + [(1, 2), (2, 1)] * 40)
    margin = 1.96 * (0.8 * 0.2 / 400) ** 0.5
    assert result["agreement_interval"] == pytest.approx([0.8 - margin, 0.8 + margin], abs=0.005)
    assert result["kappa_interval"] == pytest.approx([0.6 - 2 * margin, 0.6 + 2 * margin], abs=0.015)


def test_a_few_rows_that_all_agree_prove_little():
    assert agreement_of([(1, 1), (2, 2)] * 3)["kappa_interval"][0] < 0.4


def test_a_cluster_counts_once_in_the_intervals():
    pairs = [(1, 1), (2, 2), (1, 2)]
    assert agreement_of(pairs * 9, clusters=[*"abc"] * 9)["kappa_interval"] == agreement_of(pairs)["kappa_interval"]


def test_kappa_has_no_value_with_one_grade():
    assert agreement_of([(5, 5)] * 3)["kappa"] is None


def test_labels_check_a_judge_without_changing_it(project):
    plain = project.run(RECORDS, **keys_with(project))
    summary = project.run(**keys_with(project, labels={"old": "verdict"}))
    (judge,) = summary["judges"]
    assert "judges" not in plain
    assert summary["requests"]["generated"] == 0
    assert (judge["n"], judge["unlabelled"], judge["ungraded"]) == (4, 1, 1)
    assert judge["agreement"] == 0.75
    assert judge["kappa"] == 0.5
    assert judge["disagreements"] == [{"sample_id": "1", "label": "fail", "grade": "pass"}]
    assert project.json("show", "demo")["judges"] == [judge]
    shown = " ".join(project.cli("show", "demo")[1].split())
    assert "judged pass judged fail quiz old judge pass 1 0 quiz old judge fail 1 2" in shown
    assert "quiz old judge 4 0.7500" in shown
    assert "1 labelled rows got no grade" in shown
    assert "Judges against your labels" in Path(summary["report"]).read_text()
    assert [row["sample_id"] for row in project.json("rows", "demo", "--disagree")] == ["1"]
    assert "pass by judge, but your label is fail" in project.cli("rows", "demo", "--disagree")[1]
    sides = [find_side(Store(str(project.store)), f"demo@{run['version']}") for run in (plain, summary)]
    assert not has_other_scorer(*sides, "quiz", "judge")
    (calls,) = project.json("check", "spec.yaml")["judge_calls"]
    assert (calls["generate"], calls["reuse"], calls["prompt_tokens"]) == (0, 6, 0)


def test_check_shows_the_calls_on_answers_that_do_not_exist_yet(project):
    tiny = {"tiny": {"model": "model", "engine": project.engine, "generation": {"max_tokens": 1000}}}
    keys = keys_with(project, tiny, generation={"max_tokens": 7}) | {"id": None}
    keys["top"]["candidates"]["referee"]["price"] = {"input": 1e6, "output": 2e6}
    forecast = project.json("check", project.spec(questions(3), **keys))
    (calls,) = forecast["judge_calls"]
    assert "Is (the answer) right?" in calls["prompt"]
    assert (calls["generate"], calls["output_tokens"]) == (3, 21)
    assert 3000 < calls["prompt_tokens"] < 3300
    assert calls["cost"] == calls["prompt_tokens"] + 2 * 21
    assert "warnings" not in forecast


def test_labels_may_lie_beside_answers_in_a_file_of_their_own(project):
    answers = [{"id": 0, "said": "good", "verdict": "pass"}, {"id": 1, "said": "poor", "verdict": "pass"}]
    write_jsonl(project.folder / "old.jsonl", answers)
    keys = keys_with(project, {"old": {"column": "said", "data": "old.jsonl"}}, labels={"old": "verdict"})
    assert "the benchmark's data has another 'verdict'" in project.refusal(RECORDS[:2], **keys)
    summary = project.run([{"id": index, "q": "q", "a": "ok"} for index in (0, 1)], **keys)
    assert summary["judges"][0]["agreement"] == 0.5


def test_a_judge_and_value_may_read_what_a_function_will_return(project):
    (project.folder / "app.py").write_text("def answer(prompt):\n    return {'output': 'x', 'sources': 1}\n")
    keys = keys_with(project, {"app": {"function": "app:answer"}}, prompt="{{ output }} {{ sources }}")
    keys["scorers"].append({"name": "value", "column": "sources"})
    (calls,) = project.json("check", project.spec(RECORDS, **keys))["judge_calls"]
    assert (calls["generate"], calls["is_estimate"]) == (6, True)


def test_check_says_that_a_judge_is_evaluated_too(project):
    shown = project.cli("check", project.spec(RECORDS, **keys_with(project) | {"candidates": None}))[1]
    assert "Is good 0 right?" in shown
    assert "'referee' is also evaluated on 'quiz'" in shown
    assert "`candidates: [old]`" in shown


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        ({"prompt": None}, "a `rubric` that says"),
        ({"prompt": "Is it right?"}, "Put {{ output }} in its `prompt`"),
        ({"rubric": "Be fair."}, "Put {{ rubric }} in its `prompt`"),
        ({"prompt": "{{ output }} {{ verdikt }}"}, "Did you mean 'verdict'?"),
        ({"scale": [1, 3]}, "no use beside `scale`"),
        ({"grades": {"ok": 1, "OK": 0}}, "differ in more than case"),
        ({"labels": {"olf": "verdict"}}, "Did you mean 'old'?"),
        ({"labels": {"old": "verdikt"}}, "Did you mean 'verdict'?"),
        ({"labels": {"old": "a"}}, "line 1: `labels`: in the field 'a', 'ok' is not one of the judge's `grades`"),
    ],
)
def test_refused(project, judge, message):
    assert message in project.refusal(RECORDS, **keys_with(project, **judge))


def test_labels_cannot_grade_repeats(project):
    tiny = {"tiny": {"model": "model", "engine": project.engine, "generation": {"repeats": 2, "temperature": 1}}}
    assert "has `repeats`" in project.refusal(RECORDS, **keys_with(project, tiny, labels={"tiny": "verdict"}))
