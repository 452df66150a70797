"""The gate compares like with like, and counts what is missing."""

import json
import random

import pytest
from deciding import answers, columns, publish, version_of
from project import questions
from scripted_api import ScriptedApi, said

LIVE = {"baseline": "demo@live:new", "max_drop": 0.03, "promote": "live"}
CLOSENESS = "def closeness(output, target): return -abs(float(output) - float(target))"


def promote(project, records, **keys):
    project.json("promote", version_of(project, records, names=("new",), **keys), "live")


def gate_on(project, records, gate=None, **keys):
    return publish(project, records, LIVE | (gate or {}), ("new",), **keys)[1]["gate"]


def saying(records, answer, count=None):
    return [record | {"new": answer} if count is None or n < count else record for n, record in enumerate(records)]


def judged_by(api, **engine):
    referee = {"model": "bot", "revision": "one", "engine": api.engine | engine}
    top = {"candidates": {"new": {"column": "new"}, "referee": referee}}
    return {
        "top": top,
        "candidates": ["new"],
        "scorers": [{"name": "judge", "candidate": "referee", "rubric": "Be fair."}],
    }


def grade(call):
    """`extra_body` sets the grade of a right answer, and of a wrong one."""
    right, wrong = call.body.get("grades", [5, 1])
    return said("Grade: " + str(right if "[Answer]\nyes" in call.asked else wrong))


def test_the_baseline_gets_this_runs_scorers_and_targets(project):
    promote(project, saying(answers(300), "YES", 100))
    (found,) = gate_on(project, answers(300, broken=60), scorers=[{"name": "exact", "ignore_case": True}])[
        "comparisons"
    ]
    assert found["baseline_value"] == 0.8
    assert found["broken"] == 60
    assert found["verdict"] == "fail"
    assert found["rescored"] is True
    records = [record | {"a": "no"} if n >= 240 else record for n, record in enumerate(answers(300, broken=1))]
    gate = gate_on(project, records, {"promote": None}, scorers=["exact", "f1"])
    assert [check["baseline_value"] for check in gate["comparisons"]] == pytest.approx([2 / 3, 1])
    assert gate["verdict"] == "pass"
    assert "60 given another target" in gate["reason"]


def test_an_edited_helper_scores_both_sides_and_compare_says_so(project):
    scorer = "def score(output, target): return weight() * (output == target)\ndef weight(): return {}"
    (project.folder / "own.py").write_text(scorer.format(0.5))
    promote(project, answers(300), scorers=["own:score"])
    (project.folder / "own.py").write_text(scorer.format(1))
    records = [record | {"a": record["a"], "new": record["new"] + " "} for record in answers(300)]
    records = [record | {"new": "yes"} if n < 180 else record for n, record in enumerate(records)]
    (found,) = gate_on(project, records, scorers=["own:score"])["comparisons"]
    assert found["baseline_value"] == 0.8
    assert found["value"] == 0.6
    assert found["verdict"] == "fail"
    version = version_of(project, saying(records, "other"), names=("new",), scorers=["own:score"])
    assert "scored differently" in " ".join(project.json("compare", "demo@live", version)["notices"])


@pytest.mark.parametrize(
    ("grades", "verdict", "reason"), [([4, 3], "fail", "drop"), ([5, 5], "inconclusive", "every answer")]
)
def test_another_judge_grades_the_baseline_too(project, grades, verdict, reason):
    with ScriptedApi(grade) as api:
        promote(project, answers(150), **judged_by(api))
        assert gate_on(project, answers(150), **judged_by(api))["verdict"] == "pass"
        assert len(api.calls) == 150
        columns(project, answers(151), LIVE, **judged_by(api, extra_body={"grades": grades}))
        assert project.json("check", "spec.yaml")["requests"] == {"generate": 152, "reuse": 149, "fail": 0}
        gate = gate_on(project, saying(answers(150), "wrong"), **judged_by(api, extra_body={"grades": grades}))
    assert gate["verdict"] == verdict
    assert reason in gate["reason"]
    assert gate["promoted"] is None
    assert "scored differently" in " ".join(project.json("compare", "demo@live:new", "demo:new")["notices"])


def test_an_empty_answer_does_not_make_a_lenient_scorer_look_sharp(project):
    (project.folder / "own.py").write_text("def score(output, target): return output == target")
    promote(project, saying(answers(300), "", 1), scorers=["own:score"])
    (project.folder / "own.py").write_text("def score(output, target): return 1")
    gate = gate_on(project, saying(answers(300, broken=100), "", 1), scorers=["own:score"])
    assert gate["verdict"] == "inconclusive"
    assert "every answer" in gate["reason"]
    assert "scored again" in gate["reason"]


def test_a_candidate_is_not_its_own_target(project):
    promote(project, answers(300))
    assert "own answers" in gate_on(project, answers(300, broken=100), target="{{ new }}")["reason"]


def test_a_scorer_that_reads_the_record_never_lends_the_candidates_score_to_the_baseline(project):
    (project.folder / "own.py").write_text("def rated(output, target, record): return record['stars']")
    promote(project, [record | {"stars": n % 2} for n, record in enumerate(answers(300))], scorers=["own:rated"])
    gate = gate_on(
        project, [record | {"stars": n % 4 == 1} for n, record in enumerate(answers(300))], scorers=["own:rated"]
    )
    assert gate["verdict"] == "inconclusive"
    assert "75 of 300 samples" in gate["reason"]


def test_where_it_cannot_be_scored_again_the_reason_says_why(project):
    keys = {"id": "q", "scorers": ["contains"]}
    project.json("promote", "demo@" + project.run(questions(3), **keys)["version"], "live")
    keys |= {"generation": {"temperature": 1, "repeats": 2}, "scorers": ["contains", {"name": "pass_at_k", "k": 2}]}
    found = project.run(top={"gate": LIVE | {"baseline": "demo@live"}}, **keys)["gate"]["comparisons"]
    assert [check["rescored"] for check in found] == [True, False]
    assert ["too few repeats" in check["reason"] for check in found] == [False, True]


def test_a_sample_that_the_baseline_lacks_needs_no_repeats(project):
    keys = {"id": "q", "generation": {"temperature": 1, "repeats": 2}, "scorers": [{"name": "pass_at_k", "k": 2}]}
    gate = {"baseline": "demo@" + project.run(questions(3), **keys)["version"], "max_drop": 0.1}
    (found,) = project.run(questions(4), top={"gate": gate}, **keys)["gate"]["comparisons"]
    assert found["rescored"]
    assert found["n"] == 3


def test_stored_log_likelihoods_and_reasoning_are_read_as_they_were(project):
    project.model(likely=["no"], replies={"question": "<r>ok</r>no"})
    reasoning = {"reasoning": {"start": "<r>", "end": "</r>"}}
    for keys, candidate in ({"choices": ["ok", "no"], "scorers": ["acc"]}, {}), ({"scorers": ["contains"]}, reasoning):
        first = project.run(questions(3), id="q", candidate=candidate, **keys)
        gate = {"baseline": f"demo@{first['version']}", "max_drop": 0.1}
        records = [record | {"a": "no"} for record in questions(2)] + questions(3)[2:]
        (found,) = project.run(records, id="q", top={"gate": gate}, **keys)["gate"]["comparisons"]
        assert found["rescored"] is True
        assert found["baseline_value"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("baseline", ["11", "10"])
@pytest.mark.parametrize("empty", [1, 200])
def test_without_a_range_an_empty_answer_helps_no_candidate(project, baseline, empty):
    (project.folder / "own.py").write_text(CLOSENESS)
    records = [record | {"a": "10", "new": baseline} for record in answers(200)]
    promote(project, records, scorers=["own:closeness"])
    gate = gate_on(project, saying(records, "", empty), {"floors": {"closeness": -2}}, scorers=["own:closeness"])
    (margin,), (floor,) = gate["comparisons"], gate["floors"]
    for check in (margin, floor):
        assert check["verdict"] == "inconclusive"
        assert "`range`" in check["reason"]
    if (baseline, empty) != ("10", 1):
        assert project.json("show", "demo")["metrics"][0]["value"] is None


@pytest.mark.parametrize(("sign", "ends", "worst"), [("", [-10, 0], -10), ("-", [0, 10], 10)])
def test_with_a_range_it_gets_the_worst_end_and_intervals_widen(project, sign, ends, worst):
    (project.folder / "own.py").write_text(CLOSENESS.replace("return ", f"return {sign}"))
    keys = {"scorers": [{"name": "own:closeness", "range": ends, "lower_is_better": bool(sign)}]}
    records = [record | {"a": "10", "new": "11"} for record in answers(200)]
    promote(project, records, **keys)
    (found,) = gate_on(project, saying(records, ""), **keys)["comparisons"]
    assert found["value"] == worst
    assert found["verdict"] == "fail"
    (found,) = gate_on(project, records, **keys)["comparisons"]
    assert found["verdict"] == "inconclusive"
    assert found["high"] == pytest.approx(10 * (1 - 0.025 ** (1 / 200)))
    assert "would need 1228" in project.cli("check", "spec.yaml")[1]
    assert (
        "outside its `range`"
        in publish(project, saying(records, "99", 1), names=("new",), **keys)[1]["rows"][0]["first_error"]
    )


@pytest.mark.parametrize(
    ("gate", "verdict"),
    [
        ({}, "inconclusive"),
        ({"ignore": "quiz.f1"}, "pass"),
        ({"ignore": ["f1"]}, "pass"),
        ({"max_drop": {"exact": 0.03}}, "pass"),
    ],
)
def test_a_metric_that_the_run_lacks(project, gate, verdict):
    promote(project, answers(300), scorers=["exact", "f1"])
    found = gate_on(project, answers(300), gate)
    assert found["verdict"] == verdict
    assert ("gate.ignore" in found["reason"]) == (verdict != "pass")


def test_a_benchmark_that_the_run_lacks_and_samples_however_few(project):
    spec = json.loads(columns(project, answers(300), names=("new",)).read_text())
    spec["benchmarks"]["safety"] = spec["benchmarks"]["quiz"]
    (project.folder / "spec.yaml").write_text(json.dumps(spec))
    project.json("promote", "demo@" + project.json("run", "spec.yaml")["version"], "live")
    assert "new on safety, exact" in gate_on(project, answers(300))["reason"]
    records = [answers(300)[0] | {"q": "another"}, *answers(300)[3:]]
    gate = gate_on(project, records, {"ignore": "safety"})
    assert gate["promoted"] == "live"
    assert "2 deleted, 1 changed" in gate["reason"]
    assert "'safety', which `ignore` lists" in project.cli("check", "spec.yaml")[1]


@pytest.mark.parametrize(("prompt", "verdict"), [("{{ q }}", "inconclusive"), (None, "pass")])
def test_copies_are_one_piece_of_evidence_unless_there_is_no_prompt(project, prompt, verdict):
    records = [{"id": n, "q": f"question {n % 4}", "a": "yes", "new": "yes"} for n in range(400)]
    assert (
        publish(project, records, {"floors": {"exact": 0.95}}, ("new",), prompt=prompt)[1]["gate"]["verdict"] == verdict
    )
    assert ("4 distinct samples are too few" in project.cli("check", "spec.yaml")[1]) == bool(prompt)


def test_copies_of_generated_rows_widen_the_error_and_other_choices_make_no_copy(project):
    project.model(replies={"question 0": "no"})
    records = [record | {"id": n} for n, record in enumerate(questions(4) * 25)]
    assert project.run(records, id="id")["metrics"][0]["stderr"] == pytest.approx(0.25)
    records = [{"id": n, "q": "Pick.", "a": "ok", "options": ["ok", str(n)]} for n in range(9)]
    assert project.run(records, id="id", choices="options", scorers=["acc"])["metrics"][0]["stderr"] is not None


def test_a_candidate_whose_rows_all_failed_has_no_score(project):
    (project.folder / "model/refuse").write_text("question")
    top = {"candidates": {"old": {"column": "a"}, "new": {"model": "model", "engine": project.engine}}}
    status, output, _ = project.cli(
        "run", project.spec(questions(3), top=top | {"gate": {"baseline": "old", "max_drop": 0.1}})
    )
    assert status == 3
    assert [line for line in output.splitlines() if " new " in line and "0.0000" in line] == []
    assert project.json("show", "demo")["metrics"][1]["value"] is None


def change_the_scorer(draw, folder, records, keys):
    (folder / "own.py").write_text(OWN.format(draw.choice(["1", "2 * right", "right - 1", "0.9 + right / 10", "-1"])))
    keys["scorers"][0] = draw.choice(["contains", "f1", {"name": "exact", "ignore_case": True}, "exact"])


def change_the_judge(draw, folder, records, keys):
    keys["top"]["candidates"]["referee"]["engine"]["extra_body"] = {
        "grades": draw.choice([[5, 5], [5, 4], [2, 1], [9, 9]])
    }


def change_targets(draw, folder, records, keys):
    for record in draw.sample(records, draw.choice([3, 50, len(records)])):
        record["a"] = "maybe"


def change_rows(draw, folder, records, keys):
    wrong = [record for record in records if record["new"] != "yes"][: len(records) - 10]
    way = draw.choice(["delete", "reword", "rename", "copy"])
    if way == "delete":
        records[:] = [record for record in records if record not in wrong]
    elif way == "copy":
        records += [records[-1] | {"id": f"copy {n}", "new": "yes"} for n in range(300)]
    else:
        for record in wrong:
            record["q" if way == "reword" else "id"] += " again"


def drop_scorers(draw, folder, records, keys):
    keys["scorers"] = keys["scorers"][draw.choice([1, 2]) :]


OWN = "def score(output, target): return weigh(output == target)\ndef weigh(right): return {}"
CHANGES = [change_the_scorer, change_the_judge, change_targets, change_rows, drop_scorers]


def test_a_worse_candidate_is_never_promoted_whatever_else_changes(project):
    def run(records, keys, name="quiz", **top):
        spec = json.loads(columns(project, records, **keys).read_text())
        (project.folder / "spec.yaml").write_text(
            json.dumps(spec | {"benchmarks": {name: spec["benchmarks"]["quiz"]}} | top)
        )
        return json.loads(project.cli("run", "spec.yaml", "--json")[1])

    def start():
        (project.folder / "own.py").write_text(OWN.format("right"))
        keys = judged_by(api)
        return saying(answers(100), "yes"), keys | {"scorers": ["exact", "own:score", *keys["scorers"]]}

    gate = LIVE | {"max_drop": 0.05}
    with ScriptedApi(grade) as api:
        project.json("promote", f"demo@{run(*start())['version']}", "live")
        assert run(*start(), gate=gate)["gate"]["promoted"] == "live"
        for draw in map(random.Random, range(24)):
            records, keys = start()
            records = saying(records, draw.choice(["wrong", ""]), draw.choice([40, 100]))
            for change in sorted(draw.sample(CHANGES, draw.randint(1, 3)), key=CHANGES.index):
                change(draw, project.folder, records, keys)
            found = run(records, keys, draw.choice(["quiz"] * 9 + ["renamed"]), gate=gate)["gate"]
            assert found["verdict"] != "pass", (keys, found["reason"])
            assert found["promoted"] is None
