"""Exports to a real MLflow server, and to W&B offline."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest
from deciding import answers, columns, publish
from loopback import free_port, start_server

from prefect_evals.results.trackers.runs import safe_name, step_of
from prefect_evals.utils.processes import NO_USAGE_REPORTS

GATE = {"baseline": "old", "max_drop": 0.2}
ODD = 'it\'s `odd`/../step-7 "x"'
CANDIDATES = {"candidates": {"old": {"column": "old"}, ODD: {"column": "new"}}}


@pytest.fixture(scope="module")
def mlflow_server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    environment = os.environ | NO_USAGE_REPORTS | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    server = start_server(command, port, folder / "log", cwd=folder, env=environment)
    yield f"http://127.0.0.1:{port}"
    server.end()


@pytest.fixture
def mlflow(mlflow_server, monkeypatch):
    for name, value in (NO_USAGE_REPORTS | {"MLFLOW_TRACKING_URI": mlflow_server}).items():
        monkeypatch.setenv(name, value)
    from mlflow import MlflowClient

    return MlflowClient()


def runs_in(mlflow, experiment):
    runs = mlflow.search_runs([mlflow.get_experiment_by_name(experiment).experiment_id])
    assert len({(run.data.params["version"], run.info.run_name) for run in runs}) == len(runs)
    return {run.info.run_name: run for run in reversed(runs)}


@pytest.mark.trackers
def test_mlflow_gets_a_run_for_each_candidate_once(project, mlflow):
    records = [record | {"id": f"00{index}", "topic": "../a%"} for index, record in enumerate(answers(50, fixed=5))]
    summary = publish(project, records, GATE, group_by="topic", top=CANDIDATES)[1]
    export = ("export", "demo", "--to", "mlflow://team/evals")
    assert project.cli(*export)[0] == 0
    runs = runs_in(mlflow, "team/evals")
    run = runs[ODD]
    assert {name: run.data.tags["verdict"] for name, run in runs.items()} == {"old": "not gated", ODD: "pass"}
    assert (run.data.params["version"], run.data.tags["uri"]) == (summary["version"], summary["uri"])
    assert run.inputs.dataset_inputs[0].dataset.digest == summary["version"]
    assert [value for key, value in run.data.metrics.items() if "by group" in key] == [0.9]
    assert mlflow.list_artifacts(run.info.run_id) == []

    assert "0 of its 2 runs were new" in project.cli(*export)[2]
    assert runs_in(mlflow, "team/evals")[ODD].to_dictionary() == run.to_dictionary()
    assert [(point.step, point.value) for point in mlflow.get_metric_history(run.info.run_id, "quiz/exact")] == [
        (7, 0.9)
    ]

    assert "2 of its 2 runs were new" in project.cli(*export, "--rows")[2]
    assert "0 of its 2 runs were new" in project.cli(*export, "--rows")[2]
    table = json.loads(Path(mlflow.download_artifacts(run.info.run_id, "rows.json", ".")).read_text())
    first = dict(zip(table["columns"], table["data"][0], strict=True))
    assert (len(table["data"]), first["sample_id"], first["question"], first["scores.exact"]) == (
        50,
        "000",
        "question 0",
        1,
    )

    publish(project, records, group_by="topic", top=CANDIDATES | {"export": "mlflow://team/evals"})
    tags = runs_in(mlflow, "team/evals")[ODD].data.tags
    assert (tags["verdict"], tags.get("reason")) == ("not gated", None), "the same version has a new verdict"


@pytest.mark.trackers
def test_only_a_full_pass_moves_the_alias(project, mlflow):
    top = {"export": {"to": "mlflow://nightly", "alias": "bot@champion"}}

    def champion():
        return mlflow.get_run(mlflow.get_model_version_by_alias("bot", "champion").run_id).data.params

    first = publish(project, answers(50), GATE, top=top)[1]["version"]
    assert (champion()["version"], champion()["candidate"]) == (first, "new")
    assert publish(project, answers(50, broken=30), GATE, top=top)[0] == 1
    assert publish(project, answers(50, fixed=1), GATE, top=top, limit=40)[0] == 0
    assert publish(project, answers(50, fixed=3), {"floors": {"exact": 0.1}}, top=top)[0] == 0, "two pass"
    assert champion()["version"] == first
    for _ in range(2):
        second = publish(project, answers(50, fixed=2), GATE, top=top)[1]["version"]
    assert champion()["version"] == second
    assert len(mlflow.search_model_versions("name = 'bot'")) == 2


@pytest.mark.trackers
def test_a_tracker_that_is_down_is_a_warning(project, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        status, _, log = project.cli("run", columns(project, answers(50), GATE, top={"export": "mlflow://evals"}))
        assert status == 0
        assert "Could not export to mlflow://evals" in log
        assert "To try again: prefect-evals export demo@" in log
        assert "secret" not in log
        assert project.cli("export", "demo", "--to", "mlflow://evals")[0] == 3


def wandb_records(folder):
    """A run's file is a log of protobuf records, each after a header of 7 bytes. These are too few to span blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, start = next(folder.glob("*.wandb")).read_bytes(), 7
    while start < len(content):
        end = start + 7 + int.from_bytes(content[start + 4 : start + 6], "little")
        yield Record.FromString(content[start + 7 : end])
        start = end


def values_of(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.trackers
def test_wandb_gets_a_run_for_each_candidate_once(project, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(project.folder))
    summary = publish(project, answers(50, fixed=5), GATE, top=CANDIDATES | {"export": "wandb://evals"})[1]
    folders = list(Path("wandb").glob("offline-run-*"))
    assert len(folders) == 2
    logs = [list(wandb_records(folder)) for folder in folders]
    (records,) = (log for log in logs if any(record.run.display_name == ODD for record in log))
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.project, values_of(run.config.update)["version"]) == ("evals", summary["version"])
    (history,) = (values_of(record.history.item) for record in records if record.HasField("history"))
    assert (history["_step"], history["quiz/exact"]) == (7, 0.9)
    assert values_of(item for record in records for item in record.summary.update)["verdict"] == "pass"
    assert list(Path("wandb").rglob("*.table.json")) == []

    assert "0 of its 2 runs were new" in project.cli("export", "demo", "--to", "wandb://evals")[2]
    assert list(Path("wandb").glob("offline-run-*")) == folders
    assert "2 of its 2 runs were new" in project.cli("export", "demo", "--to", "wandb://evals", "--rows")[2]
    assert "0 of its 2 runs were new" in project.cli("export", "demo", "--to", "wandb://evals", "--rows")[2]
    assert [len(json.loads(file.read_text())["data"]) for file in Path("wandb").rglob("*.table.json")] == [50, 50]
    sys.modules["wandb"].teardown()


@pytest.mark.parametrize(
    ("export", "message"),
    [
        ("neptune://x", "write mlflow://EXPERIMENT or wandb://PROJECT"),
        ("mlflow://host:5000/evals", "MLFLOW_TRACKING_URI"),
        ({"to": "wandb://x", "alias": "bot@live"}, "MLflow's registry"),
        ({"to": "mlflow://x", "alias": "bot@latest"}, "reserves"),
        ({"to": "mlflow://x", "alias": "bot@live"}, "`gate`"),
        (["mlflow://x"], "[mlflow] extra"),
    ],
)
def test_an_export_that_cannot_work_is_refused_before_the_run(project, monkeypatch, export, message):
    monkeypatch.setattr("prefect_evals.spec.export.find_spec", lambda name: None)
    assert message in project.refusal(answers(1), top={"export": export})


@pytest.mark.parametrize(
    ("name", "candidate", "step"),
    [
        ("tuned/checkpoint-500", {"adapter": {"path": "/runs/epoch-2/checkpoint-500"}}, 500),
        ("tuned", {"adapter": {"path": "/out/global_step40/adapter.safetensors"}}, 40),
        ("tuned/000120", {"adapter": {"path": "/out/000120"}}, 120),
        ("pythia", {"model": "EleutherAI/pythia-70m", "revision": "step3000"}, 3000),
        ("llama-3", {"model": "/step-9/meta/Llama-3-8B"}, 0),
        ("tuned", {"model": "/out/checkpoint-9", "adapter": {"path": "/out/lora"}}, 0),
    ],
)
def test_a_checkpoints_number_is_its_step(name, candidate, step):
    assert step_of(name, candidate) == step


def test_distinct_names_stay_distinct():
    names = ["pass@1", "pass at 1", "pass_at_1", "a.b", "a/b", "a_b", "..", "x" * 99, "x" * 100, "日本", "中国"]
    assert len(set(map(safe_name, names))) == len(names)
