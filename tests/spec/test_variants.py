"""Grids, and the changes to a spec that hold for one run."""

import re
import subprocess

import pytest
from project import questions

from prefect_evals.cli.trial import TrialFlags
from prefect_evals.errors import InputError
from prefect_evals.spec import load_spec, without_secrets
from prefect_evals.spec.trial import Trial
from prefect_evals.store.runs import latest_runs
from prefect_evals.store.store import Store

PROMPTS = {"a": "A {{ q }}", "b": "B {{ q }}"}
SPEC = {
    "name": "demo",
    "candidates": {
        "v1.5": {"model": "org/base"},
        "try": {"model": "org/base", "grid": {"prompt": PROMPTS, "generation.temperature": [0, 0.7]}},
        "referee": {"model": "org/large"},
    },
    "benchmarks": {
        "quiz": {
            "data": "quiz.jsonl",
            "candidates": ["v1.5", "try"],
            "scorers": [{"name": "judge", "candidate": "referee", "rubric": "Is it kind?"}],
        }
    },
    "gate": {"baseline": "v1.5", "max_drop": 0.1, "candidates": "try", "promote": "live"},
}


def test_a_grid_makes_a_named_candidate_of_each_combination():
    spec = load_spec(SPEC)
    names = ["try/a/temperature=0", "try/a/temperature=0.7", "try/b/temperature=0", "try/b/temperature=0.7"]
    assert spec.gate.candidates == names
    assert spec.benchmarks["quiz"].candidates == ["v1.5", *names]
    last = spec.candidates[names[-1]]
    assert (last.prompt, last.generation.temperature) == ("B {{ q }}", 0.7)


def test_a_grid_shares_one_engine_and_a_new_value_generates_only_itself(project):
    prompts = {f"p{index}": f"{index} {{{{ q }}}}" for index in range(7)}
    six = project.run(questions(2), prompt=None, candidate={"grid": {"prompt": dict(list(prompts.items())[:6])}})
    assert six["requests"]["generated"] == 12
    assert len(project.engine_pids) == 1
    assert six["timing"][0]["speeds"] == six["speeds"]
    assert len(six["speeds"]) == 6
    seven = project.run(prompt=None, candidate={"grid": {"prompt": prompts}})
    assert seven["requests"] == {"generated": 2, "reused": 12, "failed": 0}


def test_overrides_reach_dotted_names_lists_and_grids():
    overrides = {
        "candidates.v1.5.generation.max_tokens": 9,
        "candidates.try.grid.generation.temperature": [1],
        "benchmarks.quiz.scorers.0.rubric": "Is it true?",
    }
    spec = load_spec(SPEC, Trial(overrides, promotes=False))
    assert spec.candidates["v1.5"].generation.max_tokens == 9
    assert spec.gate.candidates == ["try/a/temperature=1", "try/b/temperature=1"]
    assert spec.benchmarks["quiz"].judges[0].rubric == "Is it true?"
    assert spec.gate.promote is None


def test_only_keeps_the_baseline_and_the_judge_and_never_promotes():
    spec = load_spec(SPEC, Trial(only=["try/b"]))
    chosen = ["try/b/temperature=0", "try/b/temperature=0.7"]
    assert list(spec.candidates) == ["v1.5", *chosen, "referee"]
    assert [candidate for _, candidate in spec.pairs()] == ["v1.5", *chosen]
    assert spec.gate.promote is None


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        (Trial(only=["tyr"]), "Did you mean 'try'?"),
        (Trial(only=["referee"]), "is in no benchmark's `candidates`"),
        (Trial({"candidates.refere.model": "x"}), "Did you mean 'referee'?"),
        (Trial({"benchmarks.quiz.limt": 1}), "Did you mean 'limit'?"),
        (Trial({"benchmarks.quiz.scorers.1.name": "exact"}), "is a list of 1"),
        (Trial({"candidates.try.grid.generation.top_kk": [1]}), "Did you mean 'top_k'?"),
        (Trial({"candidates.try.grid.context": [9, 9]}), "a value is listed twice"),
        (Trial({"candidates.try.grid.context": 9}), "expected a list of values"),
        (Trial({"gate.max_cost": 1, "gate.early_stop": True}), "need all the rows"),
    ],
)
def test_what_does_not_exist_is_refused(trial, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_spec(SPEC, trial)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("seed=3", 3),
        ("chat=false", False),
        ("gate=null", None),
        ("stop=[a, b]", ["a", "b"]),
        ("price={input: 1}", {"input": 1}),
        ("prompt={{ q }}", "{{ q }}"),
        ("prompt=Q: a=b # c", "Q: a=b # c"),
        ("app.revision=0123", "0123"),
        ("system=", ""),
    ],
)
def test_a_value_on_the_command_line_is_read_as_it_is_meant(text, value):
    assert list(TrialFlags(overrides=[text]).trial().overrides.values()) == [value]


def test_an_overridden_secret_is_not_recorded():
    overrides = {"candidates.live.engine.api_key": "sk-123", "benchmarks.quiz.data": "https://me:sk-123@host/a.csv"}
    shown = without_secrets({"overrides": overrides})["overrides"]
    assert shown.keys() == overrides.keys()
    assert "sk-123" not in str(shown)


def test_run_takes_changes_and_records_its_note_tags_and_commit(project):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    candidates = {"right": {"column": "a"}, "wrong": {"column": "q"}}
    gate = {"floors": {"exact": 0.5}, "rule": "observed", "promote": "live"}
    spec = project.spec(questions(4), top={"candidates": candidates, "gate": gate})

    only = project.json("run", spec, "--only", "right", "--set", "benchmarks.quiz.sample=2")
    assert [(counts["candidate"], counts["expected"]) for counts in only["rows"]] == [("right", 2)]
    labels = ["--note", "an idea", "--tag", "owner=me"]
    passed = project.json("run", spec, "--set", "candidates.wrong.column=a", "--no-promote", *labels)
    assert (passed["gate"]["verdict"], passed["gate"]["promoted"]) == ("pass", None)
    (record,) = latest_runs(Store(str(project.store)), "demo", 1)
    assert (record["note"], record["tags"], record["git_commit"]) == ("an idea", {"owner": "me"}, commit)
    assert "seeed, as set for this run: unknown key" in project.cli("check", spec, "--set", "seeed=1")[2]
