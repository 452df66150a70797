"""Runs that stop early: a gate with `early_stop`, and a race with `select`."""

import collections
import json
import os
import random
import threading

import pytest
from project import questions, read_jsonl, rows_of
from tooling import TOOLS, asking, final, open_shop, step

from prefect_evals import InputError
from prefect_evals.pipeline import rounds

GATE = {"baseline": "old", "max_drop": 0.05, "early_stop": True}
# As if a load took far longer than all the generation.
SLOW_LOADS = 10**6
STOPPED = {"benchmark": "quiz", "candidate": "new", "samples": 50, "planned": 1000}


def answers(count, **wrong):
    """Each column is wrong on the share of the rows that its keyword gives, and all are wrong on the same ones."""
    draw = random.Random(0)
    luck = [draw.random() for _ in range(count)]
    columns = [{name: "no" if chance < share else "ok" for name, share in wrong.items()} for chance in luck]
    return [record | own for record, own in zip(questions(count), columns, strict=True)]


def columns(*names, **top):
    return {"candidates": {name: {"column": name} for name in names}} | top


def models(project, *, candidate=None, **top):
    """`new` is wrong on every question."""
    project.model("broken", replies={"question": "no"})
    shared = {"engine": project.engine} | (candidate or {})
    return {"candidates": {"old": shared | {"model": "model"}, "new": shared | {"model": "broken"}}} | top


def samples_run(summary):
    return {pair["candidate"]: pair["expected"] // pair["repeats"] for pair in summary["rows"]}


def test_a_broken_build_stops_at_the_first_look_and_its_version_is_marked(project):
    top = models(project, gate=GATE)
    summary = project.run(questions(1000), top=top)
    reference = f"demo@{summary['version']}"
    assert summary["gate"]["verdict"] == "fail"
    assert "all but certain to fail" in summary["gate"]["reason"]
    assert summary["requests"] == {"generated": 100, "reused": 0, "failed": 0}
    assert STOPPED in summary["stopped"]
    assert [row["output"] for row in rows_of(summary)] == ["ok"] * 50 + ["no"] * 50
    assert [row["input"] for row in rows_of(summary)[:50]] != list(map(json.dumps, questions(50)))

    assert "STOPPED EARLY" in project.cli("show", reference)[1]
    assert "only versions that stopped early" in project.cli("show", "demo")[2]
    assert "stopped early" in project.cli("versions", "demo")[1]
    assert "STOPPED EARLY" in project.cli("compare", f"{reference}:old", f"{reference}:new")[1]
    assert "cannot be promoted" in project.cli("promote", reference, "live", "--force")[2]
    status, _, log = project.cli("export", reference, "--output", "rows.jsonl")
    assert status == 0
    assert "its rows are partial" in log
    assert len(read_jsonl(project.folder / "rows.jsonl")) == 100
    assert project.json("verify")["damaged"] == []
    with pytest.raises(InputError, match="cannot be a baseline"):
        project.run(top=top | {"gate": GATE | {"baseline": f"{reference}:old"}})

    full = project.run(top=top | {"gate": GATE | {"early_stop": False}})
    assert full["requests"] == {"generated": 1900, "reused": 100, "failed": 0}
    again = project.run(top=top)
    assert again["version"] == summary["version"]
    assert again["requests"] == {"generated": 0, "reused": 100, "failed": 0}
    assert project.json("show", "demo")["version"] == full["version"]
    assert project.json("prune", "--keep", 1, "--yes")["items"] == []


@pytest.mark.parametrize("candidate", [{}, {"lanes": 2}, {"pool": "gpu"}], ids=["here", "lanes", "pool"])
def test_engines_stay_loaded_and_a_run_that_cannot_stop_is_the_full_run(project, pool, candidate):
    top = models(project, candidate=candidate)
    project.model("broken", replies={"nothing": "no"})
    summary = project.run(questions(200), top=top | {"gate": GATE | {"max_drop": 0.0183}})
    assert summary["requests"] == {"generated": 400, "reused": 0, "failed": 0}
    assert len(project.engine_pids) == 2 * candidate.get("lanes", 1)
    assert "stopped" not in summary
    assert summary["version"] == project.run(top=top)["version"]


@pytest.mark.parametrize("shared", ["a GPU", "a worker"])
def test_engines_that_share_one_place_take_turns_in_fewer_rounds(project, pool, monkeypatch, shared):
    if shared == "a GPU":
        monkeypatch.setenv("STANDIN_GPUS", "A")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"{os.getpid()}0")
    pool.workers = threading.Semaphore(1)
    project.timeouts(takeover=0.2)
    monkeypatch.setattr(rounds, "_LOADS_AT_STAKE", SLOW_LOADS)
    top = models(project, candidate={} if shared == "a GPU" else {"pool": "gpu"}, gate=GATE | {"max_drop": 0.0183})
    project.model("broken", replies={"nothing": "no"})
    summary = project.run(questions(200), top=top)
    assert summary["requests"] == {"generated": 400, "reused": 0, "failed": 0}
    assert len(project.engine_pids) <= 5


def test_running_ahead_of_slow_loads_changes_no_version_and_a_rerun_generates_nothing(project, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "A")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"{os.getpid()}0")
    records = [record | {"q": "hard"} if index % 8 == 0 else record for index, record in enumerate(questions(400))]
    records = [record | {"q": f"{record['q']} {index}"} for index, record in enumerate(records)]
    top = models(project, gate=GATE)
    project.model("broken", replies={"hard": "no"})
    monkeypatch.setattr(rounds, "_LOADS_AT_STAKE", 0)
    stepwise = project.run(records, top=top)
    counted = sum(samples_run(stepwise).values())
    assert 100 < counted < 800
    assert stepwise["requests"]["generated"] == counted

    monkeypatch.setattr(rounds, "_LOADS_AT_STAKE", SLOW_LOADS)
    assert project.run(top=top)["requests"]["generated"] == 0
    ahead = project.run(top=top | {"store": "another"})
    assert ahead["requests"]["generated"] == 800
    assert ahead["version"] == stepwise["version"]


def test_an_engine_that_crashes_or_cannot_load_between_rounds(project):
    top = models(project, gate=GATE | {"max_drop": 0.0183})
    project.model("broken", replies={"nothing": "no"})
    (project.folder / "model/crash").write_text("70")
    (project.folder / "broken/crash").write_text("0")
    summary = project.run(questions(200), top=top)
    assert [pair["failed"] for pair in summary["rows"]] == [0, 200]
    assert summary["gate"]["verdict"] == "inconclusive"


def test_a_build_that_rambles_stops_with_the_full_runs_verdict(project):
    top = models(project, gate=GATE)
    project.model("broken", replies={"question": "on and on and on"})
    summary = project.run(questions(1000), top=top, generation={"max_tokens": 4})
    assert STOPPED in summary["stopped"]
    assert summary["gate"]["verdict"] == "inconclusive"
    assert "were cut off" in summary["gate"]["reason"]


def test_each_candidate_stops_when_its_own_verdict_is_certain(project):
    records = answers(2000, old=0.2, same=0.2, worse=0.9, other=0.5)
    gate = GATE | {"candidates": ["same", "worse"]}
    summary = project.run(records, top=columns("old", "same", "worse", "other", gate=gate))
    ran = samples_run(summary)
    assert [found["verdict"] for found in summary["gate"]["candidates"]] == ["pass", "fail"]
    assert ran["worse"] < ran["same"] == ran["old"] < 1000
    assert ran["other"] == 2000
    assert [metric["n"] for metric in summary["metrics"]] == list(ran.values())
    random.Random(1).shuffle(records)
    shuffled = project.run(records, top=columns("old", "same", "worse", "other", gate=gate))
    assert {row["sample_id"] for row in rows_of(shuffled) if row["candidate"] == "worse"} == {
        row["sample_id"] for row in rows_of(summary) if row["candidate"] == "worse"
    }


def test_a_recovery_is_measured_on_the_samples_that_both_sides_ran(project):
    gate = {"baseline": "old", "candidates": ["same"], "min_recovery": {"overall": 0.8}, "early_stop": True}
    top = columns("old", "same", "ungated", overall=True, gate=gate)
    summary = project.run(answers(400, old=0.3, same=0.3, ungated=0.3), top=top)
    old, _, ungated = summary["overall"]
    assert old["value"] != pytest.approx(ungated["value"])
    assert [result["recovery"] for result in summary["overall"]] == pytest.approx([1, 1, 1])
    assert ungated["parts"][0]["recovery"] == pytest.approx(1)


def test_a_promotion_rests_on_all_the_rows_and_a_stored_baseline_stops_too(project):
    records = answers(1000, old=0.2, new=0.2, worse=0.9)
    first = project.run(records, top=columns("old", "new", gate=GATE | {"promote": "live"}))
    assert "stopped" not in first
    assert first["gate"]["promoted"] == "live"
    gate = GATE | {"baseline": "demo@live:new", "promote": "live"}
    worse = project.run(top={"candidates": {"new": {"column": "worse"}}, "gate": gate})
    assert worse["stopped"] == [STOPPED]
    assert worse["gate"]["verdict"] == "fail"
    assert worse["gate"]["comparisons"][0]["deleted"] == 0
    lost = project.run(records[:800], top={"candidates": {"new": {"column": "new"}}, "gate": gate})
    assert lost["gate"]["verdict"] == "inconclusive"
    assert lost["gate"]["comparisons"][0]["deleted"] == 200


def test_a_row_that_would_leave_the_full_run_incomplete_is_not_hidden(project):
    records = answers(1000, old=0.2, new=0.2)
    records[0]["a"] = ""
    summary = project.run(records, top=columns("old", "new", gate=GATE))
    assert summary["complete"] is False
    assert summary["gate"]["verdict"] == "inconclusive"


def test_whole_clusters_run_within_the_limit_and_overall_decides(project):
    records = [record | {"topic": index // 4} for index, record in enumerate(answers(2000, old=0.1, new=0.9))]
    top = columns("old", "new", overall=True, gate=GATE | {"max_drop": {"overall": 0.05}})
    summary = project.run(records, limit=1200, top=top, cluster="topic")
    topics = collections.Counter(json.loads(row["input"])["topic"] for row in rows_of(summary))
    assert summary["gate"]["verdict"] == "fail"
    assert len(topics) == 50
    assert set(topics.values()) == {8}
    assert max(topics) < 300
    assert summary["overall"][1]["value"] == pytest.approx(summary["metrics"][1]["value"])


def test_judges_repeats_and_drift_follow_the_samples_that_ran(project):
    project.model("judge", replies={"[Answer]\nno": "Grade: 1", "": "Grade: 5"})
    top = models(project, gate=GATE, drift={"reference": "old"})
    top["candidates"]["judge"] = {"model": "judge", "engine": project.engine}
    judge = {"name": "judge", "candidate": "judge", "rubric": "Good?", "generation": {"max_tokens": 16}}
    sampled = {"temperature": 1, "repeats": 2, "max_tokens": 16}
    summary = project.run(questions(1000), top=top, scorers=[judge], candidates=["old", "new"], generation=sampled)
    assert summary["gate"]["verdict"] == "fail"
    assert [(metric["n"], metric["value"]) for metric in summary["metrics"]] == [(100, 1), (100, 0)]
    assert [drift["scored"] for drift in summary["drift"]] == [100, 100]
    assert summary["requests"]["generated"] == 200 + 200 + 200


def test_a_stored_baseline_is_judged_only_on_the_samples_that_ran(project):
    project.model("judge", replies={"[Answer]\nno": "Grade: 1", "": "Grade: 5"})
    judge = {"name": "judge", "candidate": "judge", "rubric": "Good?", "generation": {"max_tokens": 16}}
    first = project.run(answers(500, old=0, new=1), top=columns("old"))
    top = columns("new", gate=GATE | {"baseline": f"demo@{first['version']}:old"})
    top["candidates"]["judge"] = {"model": "judge", "engine": project.engine}
    summary = project.run(top=top, scorers=[judge], candidates=["new"])
    assert summary["gate"]["verdict"] == "fail"
    assert summary["requests"]["generated"] == 50 + 50


def test_conversations_with_tools_go_on_over_several_rounds(project):
    open_shop(project, {'"total": 4': final("done"), "<buy": step("price", item="tea")})
    gate = {"floors": {"exact": 0.9}, "early_stop": True}
    summary = project.run(asking(*(f"<buy {number}>" for number in range(300))), top={"gate": gate}, tools=TOOLS)
    assert summary["gate"]["verdict"] == "pass"
    assert 50 < summary["requests"]["generated"] < 300
    assert {row["output"] for row in rows_of(summary)} == {"done"}
    assert len(project.engine_pids) == 1


def test_a_group_and_a_corpus_metric_stop_with_the_full_runs_verdict(project):
    records = [record | {"topic": index % 2} for index, record in enumerate(answers(600, old=0.1, new=0.8))]
    gate = GATE | {"max_drop": {"quiz.exact.1": 0.05, "chrf": 5}}
    keys = {"scorers": ["exact", "chrf"], "group_by": "topic"}
    stopped = project.run(records, top=columns("old", "new", gate=gate), **keys)
    full = project.run(top=columns("old", "new", gate=gate | {"early_stop": False}), **keys)
    assert stopped["gate"]["verdict"] == full["gate"]["verdict"] == "fail"
    assert samples_run(stopped)["new"] < 200


def test_a_race_of_adapters_names_the_best_on_one_engine(project):
    for number in (1, 2, 3):
        project.adapter(f"steps/{number}", update=number)
    records = [record | {"a": "ok 2"} for record in questions(1000)]
    top = project.candidates(tuned="steps/*") | {"select": {"by": "exact", "tolerance": 0.01}}
    summary = project.run(records, top=top)
    assert summary["best"]["candidate"] == "tuned/2"
    assert summary["best"]["behind"] == ["tuned/1", "tuned/3"]
    assert summary["requests"]["generated"] == 150
    assert len(project.engine_pids) == 1
    assert "Best by quiz.exact: tuned/2." in project.cli("show", f"demo@{summary['version']}")[1]


def test_a_race_drops_the_worse_and_keeps_those_that_tie_and_those_that_a_gate_needs(project):
    records = answers(2000, early=0.7, late=0.2, last=0.201)
    top = columns("early", "late", "last", select={"by": "quiz.exact", "tolerance": 0.02})
    summary = project.run(records, top=top)
    assert summary["best"] == {
        **{"by": "quiz.exact", "tolerance": 0.02, "candidate": "late"},
        **{"ties": ["last"], "behind": ["early"], "unranked": []},
    }
    assert samples_run(summary)["early"] < samples_run(summary)["late"] < 2000
    gate = {"floors": {"exact": 0.5}, "candidates": ["late"]}
    assert samples_run(project.run(top=top | {"gate": gate}))["late"] == 2000
    both = project.run(top=top | {"gate": gate | {"early_stop": True}})
    assert both["gate"]["verdict"] == "pass"
    assert samples_run(both) == samples_run(summary)


def test_a_race_drops_the_worse_beside_a_gate_that_runs_in_full(project):
    gate = {"baseline": "old", "candidates": ["bad"], "max_drop": 0.02}
    top = columns("old", "good", "middling", "bad", select={"by": "exact"}, gate=gate)
    summary = project.run(answers(400, old=0.7, good=0.05, middling=0.65, bad=0.9), top=top)
    assert summary["best"]["candidate"] == "good"
    assert samples_run(summary) == {"old": 400, "good": 50, "middling": 50, "bad": 400}
    assert "on 50 rows, with 1 of 3 others dropped" in project.cli("show", f"demo@{summary['version']}")[1]


@pytest.mark.parametrize(
    ("select", "words"),
    [
        ({"by": "exakt"}, "there is no metric 'exakt'"),
        ({"by": "overall"}, "Set `overall: true`"),
        ({"by": "exact", "candidates": ["old"]}, "two or more candidates"),
        ({"by": "exact", "candidates": ["nwe"]}, "there is no candidate 'nwe'"),
    ],
)
def test_a_race_that_cannot_be_run_is_refused(project, select, words):
    assert words in project.refusal(questions(1), top=models(project, select=select))
