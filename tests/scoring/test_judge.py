import pytest
from project import questions, read_jsonl, rows_of

from prefect_evals.scoring.base import Case, Expected, JudgeReply
from prefect_evals.scoring.judge import Judge


def with_a_judge(project, replies, candidates, **judge):
    project.model("referee", replies=replies)
    return {
        "top": {"candidates": candidates | {"referee": {"model": "referee", "engine": project.engine}}},
        "candidates": list(candidates),
        "scorers": [{"name": "judge", "candidate": "referee", "rubric": "Be strict on {{ q }}."} | judge],
    }


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("Two slips. **Grade:** 4", 0.75),
        ("Grade: 2 at first sight, but the score is [[5]].", 1),
        ("Rating: 3/5", 0.5),
        (" 1.\n", 0),
        ("Grade: 2 at first.\nGrade:\u200b5", 1),
        ("Grade: 5\n\nReasons for this grade:\n1. It is correct.", 1),
        ("Grade: 5. The score is high. Reason for the score: it is kind", 1),
        ('{"grade": 4, "reason": "fine"}', 0.75),
        *((f"Grade: 2 at first.\nFinal grade:{end}", None) for end in ("", " N/A", " 9")),
        ("Grade:\n1. Correct: yes\n2. Short: yes", None),
        *((reply, None) for reply in ("Grade: 3/10", "Grade: 7", "Grade: 1-5", "Grade: 3 or 4", "It has 2 slips", "")),
    ],
)
def test_a_grade_is_read_or_left_out(reply, value):
    case = Case("said", Expected(), judge_replies={"judge": [JudgeReply(reply)]})
    assert Judge(candidate="it", rubric="Be fair.").score_row(case) == (value, reply, None, None)


@pytest.mark.parametrize(
    ("replies", "value"),
    [
        (("Winner: A", "The winner is **Answer B**."), 1),
        (("Winner: A", "Winner: A"), 0.5),
        (("B", "Winner: tie"), 0.25),
        (("Winner: A or B", "B"), None),
        (("Winner: A. On reflection, winner: neither", "B"), None),
        (("The winner is a close call", "B"), None),
    ],
)
def test_a_comparison_needs_both_replies(replies, value):
    case = Case("said", Expected(), judge_replies={"judge": [JudgeReply(reply) for reply in replies]})
    assert Judge(candidate="it", rubric="Be fair.", against="base").score_row(case).value == value


def test_grades_are_stored_reused_and_called_model_labelled(project):
    replies = {"on question 0": "<think>Grade: 1</think>Grade: 5", "on question 1": "Grade: 3", "on question 2": "Hm"}
    keys = with_a_judge(project, replies, {"tiny": {"model": "model", "engine": project.engine}})
    first = project.run(questions(3), **keys)
    (metric,) = first["metrics"]
    assert metric["value"] == 0.75
    assert metric["scored"] == 2
    assert metric["unreadable"] == 1
    assert metric["model_labelled"] is True
    assert first["complete"] is True
    assert first["requests"]["generated"] == 6
    assert project.json("check", "spec.yaml")["requests"] == {"generate": 0, "reuse": 6, "fail": 0}
    again = project.run(**keys)
    assert again["version"] == first["version"]
    assert again["requests"]["reused"] == 6
    assert len(project.engine_pids) == 2
    shown = project.cli("show", "demo")[1]
    assert "judge (model-labelled)" in shown
    assert "1 of the judge's 3 grades could not be read" in shown
    project.cli("export", "demo", "--output", "rows.jsonl")
    last = read_jsonl(project.folder / "rows.jsonl")[-1]
    assert last["scores"] == {"judge": None}
    assert last["extracted"] == {"judge": "Hm"}


def test_two_candidates_are_compared_in_both_orders(project):
    replies = {"[Answer A]\ngood": "Winner: A", "[Answer B]\ngood": "Winner: B", "[Answer A]": "Winner: A"}
    keys = with_a_judge(project, replies, {name: {"column": name} for name in ("old", "new")}, against="old")
    pairs = [("poor", "good"), ("good", "poor"), ("poor", "weak"), ("poor", " ")]
    summary = project.run([{"q": "q", "a": "ok", "old": old, "new": new} for old, new in pairs], **keys)
    assert [row["scores"]["judge"] for row in rows_of(summary)[4:]] == [1, 0, 0.5, 0]
    assert [entry["candidate"] for entry in summary["metrics"]] == ["new"]
    # The first two rows ask the same two questions.
    assert summary["requests"] == {"generated": 4, "reused": 2, "failed": 0}


def test_a_call_that_fails_fails_its_row_until_the_next_run(project):
    keys = with_a_judge(project, {"Rubric": "Grade: 5"}, {"old": {"column": "a"}})
    refuse = project.folder / "referee/refuse"
    refuse.write_text("question 1")
    failed = project.run(questions(2), **keys)
    assert failed["complete"] is False
    assert "the judge 'referee' failed" in failed["rows"][0]["first_error"]
    refuse.unlink()
    assert project.run(**keys)["requests"] == {"generated": 1, "reused": 1, "failed": 0}


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        ({"candidate": "old"}, "a candidate with a `model`"),
        ({"against": "old"}, "one of two or more"),
        ({"rubric": "{{ nope }}"}, "no field 'nope'"),
        ({"scale": [5, 1]}, "the lowest grade and then the highest"),
    ],
)
def test_refused(project, judge, message):
    assert message in project.refusal(questions(1), **with_a_judge(project, {}, {"old": {"column": "a"}}, **judge))


def test_a_reply_that_was_cut_off_gives_no_grade(project):
    keys = with_a_judge(
        project, {"Rubric": "Grade: 10"}, {"old": {"column": "a"}}, scale=[1, 10], generation={"max_tokens": 8}
    )
    keys["top"]["gate"] = {"floors": {"judge": 0.5}}
    summary = project.run(questions(2), **keys)
    assert [(row["scores"], row["extracted"]) for row in rows_of(summary)] == [
        ({"judge": None}, {"judge": "Grade: 1"})
    ] * 2
    assert "2 of the judge's 2 grades could not be read" in summary["gate"]["reason"]


@pytest.mark.parametrize(
    ("reply", "new", "ties", "flipped", "verdict"),
    [
        ("Winner: A", "bad", 0, 60, "inconclusive"),
        ("Winner: tie", "bad", 60, 0, "pass"),
        ("Winner: A", "ok", 0, 0, "pass"),
    ],
)
def test_winners_that_flip_with_the_order_are_no_ties(project, reply, new, ties, flipped, verdict):
    keys = with_a_judge(project, {"Rubric": reply}, {"old": {"column": "a"}, "new": {"column": "new"}}, against="old")
    keys["top"]["gate"] = {"baseline": "old", "max_drop": 0.1}
    summary = project.run([record | {"new": new} for record in questions(60)], **keys)
    assert summary["metrics"][0]["ties"] == ties
    assert summary["metrics"][0]["flipped"] == flipped
    assert summary["gate"]["verdict"] == verdict


def test_the_judge_sees_the_system_message_and_a_missing_question_is_named(project):
    keys = with_a_judge(project, {"[System message]\nRefunds end": "5"}, {"old": {"column": "a"}}, rubric="Be fair.")
    assert project.run(questions(1), system="Refunds end after 14 days.", **keys)["metrics"][0]["value"] == 1
    assert "will see no question" not in project.cli("check", "spec.yaml")[2]
    assert "will see no question" in project.cli("check", project.spec(prompt=None, **keys))[2]


@pytest.mark.parametrize(("wrong", "verdict"), [(40, "inconclusive"), (2, "pass")])
def test_flips_are_a_share_of_the_answers_that_differ_where_they_could_matter(project, wrong, verdict):
    keys = with_a_judge(
        project, {"Rubric": "Winner: A"}, {"old": {"column": "a"}, "new": {"column": "new"}}, against="old"
    )
    keys["top"]["gate"] = {"baseline": "old", "max_drop": 0.03}
    records = [record | {"new": "bad" if n < wrong else "ok"} for n, record in enumerate(questions(200))]
    assert project.run(records, **keys)["gate"]["verdict"] == verdict


@pytest.mark.parametrize(("wrong", "verdict"), [(10, "inconclusive"), (1, "pass")])
def test_unreadable_grades_on_the_candidate_alone_hide_no_drop(project, wrong, verdict):
    keys = with_a_judge(
        project, {"[Answer]\nok": "5", "Rubric": "Hm"}, {"old": {"column": "a"}, "new": {"column": "new"}}
    )
    keys["top"]["gate"] = {"baseline": "old", "max_drop": 0.03, "floors": {"judge": 0.96}}
    records = [record | {"new": "bad" if n < wrong else "ok"} for n, record in enumerate(questions(200))]
    gate = project.run(records, **keys)["gate"]
    assert [check["verdict"] for check in gate["comparisons"] + gate["floors"]] == [verdict] * 2
