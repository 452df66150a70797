"""Planning and scoring in workers and beside generation, and reruns that do neither. Thresholds are lowered."""

import os
import subprocess

import psutil
import pytest
from project import COMMAND, has_ended, questions, rows_of, wait_for

from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.execution import feed, group_run
from prefect_evals.models import tokenizer
from prefect_evals.pipeline import stages
from prefect_evals.planning import waves
from prefect_evals.planning.rows import RowPlanner
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.planning.run_records import PlannedRow, RowId
from prefect_evals.results import unchanged
from prefect_evals.results.score_batch import BatchScorer
from prefect_evals.utils import workers

STORED = {"candidates": {"old": {"column": "a"}}}
OWN = """import os, time
from pathlib import Path
HERE = Path(__file__).parent
def noted(output, target):
    with (HERE / "scored-in").open("a") as notes:
        print(os.getpid(), file=notes)
    return len(output)
def releases(output, target):
    (HERE / "model/brake").unlink(missing_ok=True)
    return 1
def crashes(output, target):
    os._exit(7)
def slow(output, target):
    time.sleep(0.1)
    return noted(output, target)
"""


@pytest.fixture
def scored_in(project):
    """The processes that the user's scorer has run in."""
    (project.folder / "own.py").write_text(OWN)
    notes = project.folder / "scored-in"
    return lambda: set(map(int, notes.read_text().split())) if notes.exists() else set()


@pytest.fixture
def eager_worker(monkeypatch):
    monkeypatch.setenv("PREFECT_EVALS_WORKERS", "1")
    monkeypatch.setattr(workers, "_START_SECONDS", 0)


def calls_to(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


def test_workers_give_the_same_version_and_end_with_the_run(project, scored_in, request, monkeypatch):
    records = [record | {"topic": index % 3} for index, record in enumerate(questions(100))]
    keys = {
        "scorers": ["exact", "own:noted"],
        "group_by": "topic",
        "shots": {"data": "data.jsonl", "count": 2, "pick": "lm-eval"},
    }
    alone = project.run(records, **keys)
    assert scored_in() == {os.getpid()}
    (project.folder / "scored-in").unlink()
    request.getfixturevalue("eager_worker")
    drafts = calls_to(monkeypatch, RowPlanner, "draft")
    spread = project.run(**keys)
    (worker,) = scored_in()
    assert spread["version"] == alone["version"]
    assert spread["groups"] == alone["groups"]
    assert spread["requests"]["reused"] == 100
    assert drafts == []
    assert not psutil.pid_exists(worker)


def test_a_scorer_that_kills_its_worker_ends_the_run_with_the_cause(project, scored_in, eager_worker):
    status, _, log = project.cli("run", project.spec(questions(2), top=STORED, scorers=["own:crashes"]))
    assert status == 3
    assert "a worker process ended with status 7" in log


def test_a_scorer_that_was_edited_during_the_run_scores_as_it_was_loaded(project, scored_in, eager_worker, monkeypatch):
    prepare = RowPlanner.prepare_scorers
    edited = OWN.replace("len(output)", "-1")
    monkeypatch.setattr(
        RowPlanner, "prepare_scorers", lambda self: prepare(self) or (project.folder / "own.py").write_text(edited)
    )
    assert project.run(questions(2), top=STORED, scorers=["own:noted"])["metrics"][0]["value"] == 2


def test_slow_scoring_moves_to_a_worker_that_dies_with_the_run(project, scored_in):
    spec = project.spec(questions(5000), top=STORED, scorers=["own:slow"])
    with subprocess.Popen([COMMAND, "run", spec], env=os.environ | {"PREFECT_EVALS_WORKERS": "1"}) as run:
        try:
            wait_for(lambda: scored_in() - {run.pid}, seconds=90)
            worker = psutil.Process(*scored_in() - {run.pid})
        finally:
            run.kill()
    wait_for(lambda: has_ended(worker), seconds=10)


def test_scoring_starts_while_generation_goes_on(project, scored_in):
    """Until a row has been scored, the engine takes half a second for each."""
    project.timeouts(save=0.1)
    (project.folder / "model/brake").touch()
    summary = project.run(questions(200), scorers=["own:releases"])
    assert summary["timing"][0]["seconds"]["generate"] < 50


def test_generation_starts_while_planning_goes_on(project, monkeypatch):
    records = questions(30) + questions(5) + [{"q": "long " * 50, "a": "ok"}]
    whole = project.run(records, top={"store": "whole"})
    project.run(records[25:28])
    (project.folder / "pids").unlink()
    monkeypatch.setattr(waves, "_WAVE_SAMPLES", 10)
    monkeypatch.setattr(stages, "_HEAD_START_SECONDS", 0)
    for module in (feed, group_run):
        monkeypatch.setattr(module, "POSTED_A_LANE", 4)
    plan_a_wave = waves.Waves._plan_a_wave

    def once_an_engine_is_up(self):
        wait_for(lambda: project.engine_pids or not any(self.samples_done.values()), seconds=60)
        plan_a_wave(self)

    monkeypatch.setattr(waves.Waves, "_plan_a_wave", once_an_engine_is_up)
    in_waves = project.run(records)
    assert in_waves["version"] == whole["version"]
    assert in_waves["requests"] == {"generated": 28, "reused": 8, "failed": 0}
    assert len(project.engine_pids) == 2  # The last prompt outgrew the first.


def test_a_mistake_that_only_a_late_sample_shows_is_refused_before_any_engine_loads(project, monkeypatch):
    monkeypatch.setattr(waves, "_WAVE_SAMPLES", 10)
    monkeypatch.setattr(stages, "_HEAD_START_SECONDS", 0)
    records = [record | {"topic": index // 29} for index, record in enumerate(questions(30))]
    status, _, log = project.cli(
        "run", project.spec(records, shots={"data": "data.jsonl", "count": 1, "same": "topic"})
    )
    assert status == 2
    assert "has only 0 records" in log
    assert not project.store.exists()


def test_candidates_that_share_a_tokenizer_share_their_prompts(project, monkeypatch):
    top = project.candidates(base=None, tuned=str(project.adapter()), other=None)
    top["candidates"]["other"]["system"] = "Be brief."
    drafts = calls_to(monkeypatch, RowPlanner, "draft")
    tokenizer._encoded.cache_clear()
    assert project.json("check", project.spec(questions(10), top=top))["requests"]["generate"] == 30
    assert len(drafts) == 20
    assert tokenizer._encoded.cache_info().misses == 20


def test_a_rerun_repeats_only_what_may_have_changed(project, scored_in, monkeypatch):
    monkeypatch.setattr(unchanged, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(unchanged, "distributions", list)
    batches = calls_to(monkeypatch, BatchScorer, "__call__")

    def is_scored_again(*arguments, **keys):
        batches.clear()
        summary = project.run(*arguments, **keys)
        assert len(rows_of(summary)) == 3
        return bool(batches)

    first = project.run(questions(3))
    batches.clear()
    gated = project.run(top={"gate": {"floors": {"exact": 0.5}, "rule": "observed"}})
    assert batches == []
    assert gated["version"] == first["version"]
    assert gated["requests"] == {"generated": 0, "reused": 3, "failed": 0}
    assert gated["gate"]["verdict"] == "pass"
    assert is_scored_again(target="no")
    next(project.store.glob(f"versions/demo/{first['version']}/rows/*")).write_text("damaged")
    assert is_scored_again()
    next(project.store.glob("generations/*/*")).write_text("damaged")
    assert is_scored_again()
    assert is_scored_again([record | {"a": "no"} for record in questions(3)])
    assert not is_scored_again()
    project.run(scorers=["own:noted"])
    assert is_scored_again(scorers=["own:noted"])


def test_an_older_output_that_is_read_later_wins_and_is_scored_again(tmp_path):
    def arrives(text, age):
        run_db.add_completions([Completion("key", text, "eos", None, [1])], age, fresh=True)
        return next(run_db.rows("quiz")).row.output

    with open_run_db(tmp_path / "run.sqlite") as run_db:
        run_db.add_samples("quiz", [(0, "id", "", "{}")])
        run_db.add_row(RowId("quiz", "tiny", 0, 0), PlannedRow(key="key"))
        run_db.add_request("fingerprint", Request("key", [1], 1))
        assert arrives("third", "3") == "third"
        run_db.add_scores(("quiz", "tiny"), [(0, b"")])
        assert arrives("fourth", "4") == "third"
        assert run_db.outdated_scores([("quiz", "tiny")]) == []
        assert arrives("second", "2") == "second"
        assert run_db.outdated_scores([("quiz", "tiny")]) == [("quiz", "tiny", 0)]
        run_db.settle_outcomes()
        assert arrives("first", "1") == "second"
