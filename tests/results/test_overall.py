"""A suite's score, the gate's rules, recoveries, broken samples and groups."""

import json
import math

import numpy as np
import pytest
from deciding import answers, columns, publish
from project import write_jsonl
from score_arrays import ArrayScores, BenchmarkArrays

from prefect_evals.results.compare.checks import OVERALL, Check, Part
from prefect_evals.results.compare.statistics import ALPHA, PValues
from prefect_evals.results.gate.claims import claim_in
from prefect_evals.results.gate.verdict import verdicts

SCORERS = """
def errors(output, target): return output != target
def stars(output, target): return 5 if output == target else 1
"""
ERRORS = {"name": "own:errors", "lower_is_better": True}
GATE = {"baseline": "old", "max_drop": 0.03}


def suite(project, benchmarks, gate=None, overall=True, names=("old", "new"), **keys):
    """`benchmarks` has the records by name, and `keys` any other keys of each."""
    (project.folder / "own.py").write_text(SCORERS)
    shared = {"id": "id", "prompt": "{{ q }}", "target": "{{ a }}", "scorers": ["exact"]}
    sections = {
        name: shared | {"data": write_jsonl(project.folder / f"{name}.jsonl", records).name} | keys.get(name, {})
        for name, records in benchmarks.items()
    }
    return columns(project, [], gate, names, top={"benchmarks": sections} | ({"overall": overall} if overall else {}))


def run(project, spec, *flags):
    _, output, log = project.cli("run", spec, "--json", *flags)
    assert output, log
    return json.loads(output)


def by_subject(records):
    return [record | {"subject": "law" if index < 50 else "art"} for index, record in enumerate(records)]


def test_a_suite_passes_where_its_small_benchmark_cannot(project):
    gate = {"baseline": "old", "max_drop": 0.04, "min_recovery": {"overall": 0.95}, "rule": {"small": "unless_worse"}}
    gate["floors"] = {"overall": 0.7}
    big, small = ([record | {"bad": "no"} for record in answers(rows, broken=1)] for rows in (370, 30))
    spec = suite(project, {"big": big, "small": small}, gate, names=("old", "new", "bad"))
    summary = run(project, spec)
    old, new, _ = summary["overall"]
    stderrs = [metric["stderr"] for metric in summary["metrics"] if metric["candidate"] == "new"]
    assert old["recovery"] == 1
    assert new["value"] == pytest.approx(318 / 400)
    assert new["stderr"] == pytest.approx(math.hypot(0.925 * stderrs[0], 0.075 * stderrs[1]))
    assert new["recovery"] == pytest.approx(318 / 320)
    assert [part["recovery"] for part in new["parts"]] == pytest.approx([295 / 296, 23 / 24])
    assert summary["gate"]["verdict"] == "fail"
    assert [found["verdict"] for found in summary["gate"]["candidates"]] == ["pass", "fail"]
    recovery = summary["gate"]["recoveries"][0]
    assert 0.95 < recovery["recovery_low"] < new["recovery"] < recovery["recovery_high"]

    assert project.json("show", "demo")["overall"] == summary["overall"]
    compared = project.json("compare", "demo:old", "demo:new")["overall"]
    assert compared["low"] == recovery["low"]
    assert compared["difference"] == pytest.approx(-2 / 400)
    assert "0.7950 (99.38%)" in project.cli("show", "demo")[1]
    assert "the recovery is 99.38%" in project.cli("compare", "demo:old", "demo:new")[1]
    assert "| new | pass |" in project.cli("report", "demo", "--format", "markdown")[1]
    assert "0.7950 (99.38%)" in next(project.store.glob("reports/demo/*/*.html")).read_text()
    assert project.json("verify")["damaged"] == []


def test_metrics_are_put_on_one_scale(project):
    long = [record | {key: f"{record[key]} it is so" for key in ("a", "old", "new")} for record in answers(20)]
    keys = {
        "stars": {"scorers": [{"name": "own:stars", "range": [1, 5]}]},
        "errors": {"scorers": [ERRORS | {"range": [0, 2]}]},
        "text": {"scorers": ["bleu"]},
    }
    benchmarks = {"stars": answers(20), "errors": answers(10), "text": long}
    weights = {"stars.stars": 1, "errors.errors": 1, "text.bleu": 2}
    summary = run(project, suite(project, benchmarks, overall=weights, **keys))
    bleu = summary["metrics"][-1]["value"]
    assert summary["overall"][1]["value"] == pytest.approx((0.8 + 0.9 + 2 * bleu / 100) / 4)
    assert summary["overall"][1]["recovery"] is None
    without = run(project, suite(project, benchmarks, overall=None, **keys))
    assert "overall" not in without
    assert without["version"] != summary["version"]


def test_two_metrics_of_one_cluster_are_one_piece_of_evidence(project):
    records = [record | {"topic": index // 5} for index, record in enumerate(answers(100, broken=5))]
    keys = {"scorers": ["exact", "contains"], "cluster": "topic"}
    summary = run(project, suite(project, {"quiz": records}, GATE, {"quiz.exact": 1, "quiz.contains": 3}, quiz=keys))
    exact, _, overall = summary["gate"]["comparisons"]
    assert summary["overall"][1]["stderr"] == pytest.approx(summary["metrics"][-1]["stderr"])
    assert overall["low"] == pytest.approx(exact["low"])


def test_a_candidate_has_no_overall_without_a_benchmark_or_a_scale(project):
    keys = {"one": {"scorers": ["own:stars"]}, "two": {"candidates": ["old"]}}
    old, new = run(project, suite(project, {"one": answers(5), "two": answers(5)}, **keys))["overall"]
    assert old["value"] is None
    assert "Give its scorer a `range`" in old["problem"]
    assert "not among the `candidates` of two" in new["problem"]


def test_a_stored_baseline_is_paired_and_no_benchmark_is_dropped_unseen(project):
    live = {"baseline": "demo@live:new", "min_recovery": {"overall": 0.9}, "max_drop": {"one.exact.law": 0.2}}
    both, grouped = {"one": by_subject(answers(200)), "two": answers(100)}, {"one": {"group_by": "subject"}}
    first = run(project, suite(project, both, live, names=("new",), **grouped))
    assert "no baseline yet" in first["gate"]["recoveries"][0]["problem"]
    project.json("promote", "demo", "live")
    changed = both | {"one": by_subject(answers(200, broken=2))}
    second = run(project, suite(project, changed, live, names=("new",), **grouped))
    assert second["gate"]["verdict"] == "pass"
    assert second["gate"]["comparisons"][0]["difference"] == pytest.approx(-2 / 50)
    assert second["overall"][0]["recovery"] == pytest.approx(238 / 240)
    third = run(project, suite(project, {"one": both["one"][4:]}, live, names=("new",), **grouped))
    assert "4 of 50 samples are missing" in third["gate"]["comparisons"][0]["problem"]
    assert "list two.exact in `gate.ignore`" in third["gate"]["recoveries"][1]["problem"]


@pytest.mark.parametrize(
    ("broken", "gate", "verdict", "reason"),
    [
        (0, {"max_drop": 0, "floors": {"exact": 0.8}, "rule": "observed"}, "pass", "pass, under `observed`"),
        (1, {"max_drop": 0.03, "rule": {"quiz": "observed"}}, "fail", "is a drop of more than 0.03, under the rule"),
        (3, {"max_drop": 0.03, "rule": "unless_worse"}, "pass", "does not show a drop"),
        (15, {"min_recovery": 0.9, "rule": "unless_worse"}, "fail", "shows a recovery below 90.00%"),
        (1, {"max_broken": {"quiz": 0}}, "fail", "breaks 1 of 30 samples, more than the 0 allowed"),
        (1, {"max_broken": 1}, "pass", "within the 1 allowed"),
        (0, {"max_drop": 0.03}, "inconclusive", "with a margin of 0.116, `rule: observed` or `rule: unless_worse`"),
        (0, {"max_drop": 0.116}, "pass", "rules out"),
        (1, {"max_drop": 0.1}, "inconclusive", "These rows would pass with"),
        (9, {"max_drop": 0.25}, "inconclusive", "show that it is worse than the baseline, but would pass with"),
        (9, {"min_recovery": 0.7}, "inconclusive", "show that it is worse than the baseline, but would pass with"),
        (0, {"min_recovery": 0.99}, "inconclusive", "a `min_recovery` of 0.857"),
        (0, {"min_recovery": 0.857}, "pass", "rules out a recovery below"),
    ],
)
def test_rules_on_thirty_rows(project, broken, gate, verdict, reason):
    found = publish(project, answers(30, broken=broken), {"baseline": "old"} | gate)[1]["gate"]
    assert found["verdict"] == verdict
    assert reason in found["reason"]


def test_advice_cautions_where_errors_have_risen(project):
    spec = columns(project, answers(30, broken=9), {"baseline": "old", "max_drop": 0.25}, scorers=[ERRORS])
    (project.folder / "own.py").write_text(SCORERS)
    assert "worse than the baseline, but would pass" in run(project, spec)["gate"]["reason"]


@pytest.mark.parametrize("rule", ["observed", "unless_worse"])
def test_a_problem_blocks_under_every_rule(project, rule):
    records = [record | {"old": None} if index < 5 else record for index, record in enumerate(answers(30))]
    gate = publish(project, records, GATE | {"rule": rule, "max_broken": 0}, top={"max_failed": 0.5})[1]["gate"]
    assert [check["verdict"] for check in gate["comparisons"] + gate["broken"]] == ["inconclusive"] * 2


def test_a_baseline_of_zero_has_no_recovery(project):
    records = [record | {"old": "no"} for record in answers(30)]
    summary = publish(project, records, {"baseline": "old", "min_recovery": 0.9}, top={"overall": True})[1]
    assert summary["overall"][1]["recovery"] is None
    assert "is not above 0" in summary["gate"]["reason"]


def test_groups_have_margins_and_floors(project):
    gate = {"baseline": "old", "max_drop": {"quiz.exact.*": 0.1}, "floors": {"quiz.exact.art": 0.5}}
    records = by_subject(answers(200, broken=20))
    found = publish(project, records, gate, group_by="subject")[1]["gate"]
    assert [(check["group"], check["verdict"]) for check in found["comparisons"]] == [("art", "pass"), ("law", "fail")]
    assert found["floors"][0]["n"] == 150
    assert "new on quiz: law, exact" in found["reason"]
    limited = publish(project, records, gate, group_by="subject", limit=10)[1]["gate"]
    assert "Raise the limit" in limited["floors"][0]["problem"]


def test_a_higher_limit_is_advised_where_it_would_do(project):
    assert "has 200 samples, so raise `--limit`" in publish(project, answers(200), GATE, limit=50)[1]["gate"]["reason"]


def test_without_the_key_overall_is_a_metrics_name(project):
    scorers = [{"name": "exact", "metric": "overall"}]
    gate = publish(project, answers(30), {"floors": {"overall": 0.5}}, ("new",), scorers=scorers)[1]["gate"]
    assert gate["floors"][0]["benchmark"] == "quiz"


@pytest.mark.parametrize(
    ("overall", "gate", "keys", "message"),
    [
        (True, None, {"scorers": [{"name": "exact", "metric": "overall"}]}, "has the name of the suite's score"),
        (True, None, {"scorers": [ERRORS]}, "its worst value is unknown"),
        ({"two.exat": 1}, None, {}, "Did you mean 'two.exact'"),
        ({"two.exact": 0}, None, {}, "greater than 0"),
        ({"two.exact": 1, "two.bleu": 1}, None, {"scorers": ["exact", "bleu"]}, "corpus-level"),
        (None, GATE | {"max_drop": {"overall": 0.01}}, {}, "Set `overall: true`"),
        (True, GATE | {"max_drop": {"overall": 0.01}}, {"candidates": ["old"]}, "'new' has no `overall`"),
        (True, GATE | {"max_drop": {"overall": 0.01}}, {"candidates": ["new"]}, "leave that out of `overall`"),
        (True, GATE | {"max_broken": {"overall": 0}}, {}, "samples of one benchmark"),
        (None, GATE | {"min_recovery": 99}, {}, "0.99 for 99%"),
        (None, GATE | {"min_recovery": 0.9}, {"scorers": [ERRORS]}, "is better when lower"),
        (None, GATE | {"min_recovery": 0.9}, {"scorers": [{"name": "own:stars", "range": [-5, 5]}]}, "negative"),
        (None, {"max_broken": 0}, {}, "go together"),
        (None, GATE | {"rule": "sure"}, {}, "'unless_worse'"),
        (None, GATE | {"rule": {"tow": "observed"}}, {}, "Did you mean 'two'"),
        (None, {"floors": {"two.exact.lwa": 0.5}}, {"group_by": "subject"}, "Did you mean 'two.exact.law'"),
        (None, {"floors": {"two.macro_f1.law": 0.5}}, {"group_by": "subject", "scorers": ["macro_f1"]}, "other groups"),
    ],
)
def test_what_has_no_meaning_is_refused(project, overall, gate, keys, message):
    spec = suite(project, {"one": answers(3), "two": by_subject(answers(3))}, gate, overall, two=keys)
    status, _, log = project.cli("check", spec)
    assert status == 2, log
    assert message in log


def test_only_checks_that_can_pass_by_luck_share_that_error_rate():
    barely, open_check = PValues(better=0.02, worse=1), PValues(better=0.5, worse=0.5)
    assert verdicts([barely, open_check], ["confident", "unless_worse"]) == ["pass", "pass"]
    assert verdicts([barely, open_check]) == ["inconclusive", "inconclusive"]


@pytest.mark.parametrize(("kind", "bound"), [("max_drop", 0.04), ("min_recovery", 0.95)])
def test_a_suite_with_a_heavy_small_benchmark_rarely_passes_on_its_bound(kind, bound):
    """The whole loss is on the 30 rows that have half the weight."""
    random, trials = np.random.default_rng(7), 1000
    parts = (Part("big", "acc", 0.5), Part("small", "acc", 0.5))
    check = Check(kind, "new", OVERALL, bound, "old", suite=parts)

    def arrays(rows, lost):
        old = random.random(rows) < 0.8
        scores = {("old", "acc"): 1.0 * old, ("new", "acc"): 1.0 * (old & (random.random(rows) >= lost))}
        return BenchmarkArrays(np.arange(rows), scores, dict.fromkeys(("old", "new"), np.ones(rows, bool)))

    tables = (ArrayScores({"big": arrays(300, 0), "small": arrays(30, 0.1)}) for _ in range(trials))
    assert sum(claim_in(table, check).p_values("confident").better <= ALPHA for table in tables) <= 0.03 * trials
