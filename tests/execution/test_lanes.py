"""Several lanes, repair, and what a lane elsewhere checks. A thread stands in for the pool."""

import datetime
import json
import os
import shutil
import types
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from project import questions, read_jsonl, rows_of, summary_of

from prefect_evals import InputError
from prefect_evals.execution import job_dir as job_dir
from prefect_evals.execution import lane_main, supervisor
from prefect_evals.execution import work_queue as work_queue
from prefect_evals.execution.launchers import LaneStatus, LocalLauncher
from prefect_evals.pipeline.preflight import preflight
from prefect_evals.pipeline.runs import run_build
from prefect_evals.planning import engine_cache


def test_the_result_does_not_depend_on_the_number_of_lanes(project):
    project.model(delay=0.001)
    candidates = project.candidates(base=None, tuned=str(project.adapter()))["candidates"]
    sampled = {"generation": {"temperature": 1}}
    one = project.run(questions(100), top={"candidates": candidates, "store": "one"}, **sampled)
    spread = {name: candidate | {"lanes": 3} for name, candidate in candidates.items()}
    three = project.run(top={"candidates": spread, "store": "three"}, **sampled)
    assert three["version"] == one["version"]
    assert three["requests"] == one["requests"]
    assert len(three["timing"]) == 3
    assert not (project.folder / "three" / "work").exists()


def test_each_visible_gpu_gets_one_lane_and_the_model_is_built_once(project, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "A A")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"{os.getpid()}0,{os.getpid()}1")
    project.model(delay=0.05)
    assert "accelerators for 2" in project.refusal(questions(64), candidate={"lanes": 3})
    assert project.run(candidate={"engine": project.engine | {"dtype": "float16"}})["complete"]
    assert sorted(read_jsonl(project.folder / "loads")) == os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    assert len((project.folder / "builds").read_text().split()) == 1
    assert len(read_jsonl(project.folder / "served")) == 64


def test_a_slow_lane_does_not_hold_the_run_back(project):
    project.timeouts(takeover=0.5)
    (project.model() / "laggard").write_text("3600")
    first = project.run(questions(200), candidate={"lanes": 2})
    assert first["requests"] == {"generated": 200, "reused": 0, "failed": 0}
    assert project.run()["version"] == first["version"]
    assert len(project.engine_pids) == 2


class Lost:
    def __init__(self, status):
        self.status = lambda: status
        self.wait = self.dismiss = lambda *_, **__: None


@pytest.mark.parametrize(
    "status",
    [LaneStatus(has_ended=True, problem="ended as Crashed"), LaneStatus(is_running=True)],
    ids=["crashed", "silent"],
)
@pytest.mark.parametrize("losses", [3, 4])
def test_lost_lanes_are_repaired_three_times(project, monkeypatch, status, losses):
    # Only a lost lane's silence is too long, however slow this machine is.
    monkeypatch.setattr(
        supervisor, "HeartbeatMonitor", lambda _: types.SimpleNamespace(has_stopped=lambda _: not started)
    )
    start, lost, started = LocalLauncher.start, [Lost(status)] * losses, []

    def start_or_lose(*arguments):
        if lost:
            return lost.pop()
        started.append(True)
        return start(*arguments)

    monkeypatch.setattr(LocalLauncher, "start", start_or_lose)
    (row,) = project.rows(questions(1))
    assert row["output"] == "ok" if losses == 3 else "missing after 4 tries: its lane on this host" in row["error"]


def test_an_answer_that_the_store_loses_is_generated_again(project, monkeypatch):
    store_completions, calls = work_queue.store_completions, []
    monkeypatch.setattr(
        work_queue, "store_completions", lambda *arguments: store_completions(*arguments) if calls else calls.append(1)
    )
    assert project.run(questions(2))["complete"] is True
    assert len(project.engine_pids) == 2


def test_a_lane_stops_and_saves_when_its_flow_falls_silent(project, monkeypatch):
    served = project.folder / "served"
    silence = types.SimpleNamespace(has_stopped=lambda _: served.exists() and served.read_text().count("\n") > 2)
    monkeypatch.setattr(lane_main, "HeartbeatMonitor", lambda _: silence)
    project.model(delay=0.05)
    assert 0 < project.run(questions(2000))["requests"]["generated"] < 200


POOLED = {"candidate": {"pool": "gpu"}}


def test_a_pool_is_described_again_only_when_it_may_have_changed(project, pool, monkeypatch):
    status, _, log = project.cli("check", project.spec(questions(2), **POOLED))
    assert status == 0
    assert "no description of the engine on the pool 'gpu' yet" in log
    version = project.run(**POOLED)["version"]
    assert project.json("check", "spec.yaml")["requests"] == {"generate": 0, "reuse": 2, "fail": 0}
    assert project.run(**POOLED)["version"] == version
    assert project.run()["version"] == version
    assert pool.titles == ["describe the engine", "generate tiny"]
    pool.stamp = "image 2"
    project.run(**POOLED)
    monkeypatch.setattr(engine_cache, "_LIFETIME", datetime.timedelta(0))
    project.run(**POOLED)
    assert pool.titles[2:] == ["describe the engine"] * 2
    assert list((project.store / "work").iterdir()) == []


def test_an_engine_that_changed_on_the_pool_never_answers_under_the_old_keys(project, pool, monkeypatch):
    project.run(questions(1), **POOLED)
    monkeypatch.setenv("STANDIN_GPUS", "new")
    summary = project.run(questions(2), **POOLED)
    assert summary["requests"] == {"generated": 2, "reused": 0, "failed": 0}
    assert (
        json.loads(Path(summary["uri"], "manifest.json").read_text())["resolved"]["candidates"]["tiny"]["engine"][
            "device"
        ]
        == "new"
    )


def test_a_worker_that_differs_from_the_described_one_gives_no_answer(project, pool, monkeypatch):
    pool.before = lambda title: monkeypatch.setenv("STANDIN_GPUS", title.split()[0])
    (row,) = project.rows(questions(1), **POOLED)
    assert "a pool or a queue of its own" in row["error"]
    assert project.engine_pids == []


@pytest.mark.parametrize("cause", ["its adapter changed", "there is no folder"])
def test_an_adapter_that_changes_or_goes_before_its_lane_starts_fails_alone(project, pool, cause):
    shared = {"model": "model", "engine": project.engine, "pool": "gpu"}
    candidates = {"base": shared, "tuned": shared | {"adapter": str(project.adapter())}}

    def train_on(title):
        if title.startswith("generate"):
            folder = project.adapter(update=2)
            if "no folder" in cause:
                shutil.rmtree(folder)

    pool.before = train_on
    base, tuned = project.rows(questions(1), top={"candidates": candidates})
    assert base["output"] == "ok"
    assert cause in tuned["error"]
    assert pool.titles.count("describe the engine") == 1


def test_a_fresh_run_on_a_pool_gives_the_store_no_second_answer(project, pool):
    project.run(questions(1), **POOLED)
    summary = summary_of(project.spec(questions(3), **POOLED), fresh=True, hooks=project.hooks)
    assert summary["requests"]["generated"] == 3
    assert [row["output"] for row in rows_of(summary)] == ["ok"] * 3
    assert pq.read_table(next((project.store / "generations").iterdir())).num_rows == 3


def test_a_pool_builds_for_itself(project, pool):
    spec = project.spec(questions(1), candidate={"pool": "gpu", "engine": project.engine | {"dtype": "float16"}})
    (built,) = run_build(*preflight(spec, None, None), project.hooks)["builds"]
    assert Path(built["uri"], "build.json").exists()
    assert pool.titles == ["describe the engine", "compile tiny"]


def test_a_pool_that_lacks_the_engine_is_refused(project, pool):
    spec = project.spec(questions(1), candidate={"pool": "gpu", "engine": project.engine | {"python": "/no/python"}})
    with pytest.raises(InputError, match="cannot start /no/python"):
        summary_of(spec, hooks=project.hooks)


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ({"queue": "a"}, "names a queue of a `pool`"),
        ({"pool": "gpu", "ray": True}, "Remove one"),
        ({"lanes": 0}, "lanes"),
        ({"ray": {"gpu": 1}}, "Did you mean 'gpus'?"),
        ({"pool": "gpu", "adapter": "https://me:hunter2@127.0.0.1/a"}, "`candidates.tiny.adapter.path` has a login"),
    ],
)
def test_a_wrong_placement_is_refused(project, candidate, message):
    log = project.refusal(questions(1), candidate=candidate)
    assert message in log
    assert "hunter2" not in log


def test_a_pool_needs_a_server(project):
    status, _, log = project.cli("run", project.spec(questions(1), **POOLED))
    assert status == 2
    assert "Set PREFECT_API_URL" in log
    assert "The pool 'gpu' was not checked" in project.cli("check", "spec.yaml")[1]
    assert project.cli("deploy", "--pool", "control")[0] == 2


def test_a_deployed_run_refuses_relative_paths_and_a_default_store(project):
    path = project.spec(
        questions(1), candidate={"model": "org/model", "engine": project.engine | {"python": "python3"}}
    )
    content = json.loads(path.read_text())
    for spec, store, message in [
        ("spec.yaml", "/store", "`spec` is the relative path"),
        (path, "store", "`store` is the relative path"),
        (path, None, "no default store"),
        (content, "/store", "`benchmarks.quiz.data` is the relative path"),
    ]:
        with pytest.raises(InputError, match=message):
            preflight(spec, store, None, is_deployed=True)
    content["benchmarks"]["quiz"]["data"] = str(project.folder / "data.jsonl")
    for spec in (path, content):
        assert preflight(spec, str(project.store), None, is_deployed=True)[1] == str(project.store)
