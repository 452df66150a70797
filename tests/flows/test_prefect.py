"""What Prefect is given, and what it is not."""

import json
import logging
import pickle
import re
import runpy
from pathlib import Path

import httpx
import pytest
from deciding import answers, columns
from prefect import flow
from prefect.settings import get_current_settings
from project import questions, read_jsonl, wait_for, write_jsonl

from prefect_evals.flows import evaluate
from prefect_evals.planning.make_plan import make_plan
from prefect_evals.spec import load_spec
from prefect_evals.tasks.temporary_server import on_a_server

pytestmark = pytest.mark.server

GATE = {"baseline": "old", "max_drop": 0.03}


@pytest.fixture(autouse=True)
def _one_server_for_all_flows():
    with on_a_server():
        yield


def run_flow(project, *arguments, **keys):
    return summary_from(evaluate(project.spec(*arguments, **keys), return_state=True))


def summary_from(state):
    return state.result() if state.is_completed() else state.result(raise_on_failure=False).summary


def ask_prefect(path, **body):
    return httpx.post(get_current_settings().api.url + path, json=body).raise_for_status().json()


def flow_run_of(project):
    return json.loads(max(project.store.glob("runs/*/*.json"), key=lambda path: path.name).read_text())["flow_run_id"]


def artifacts_of(project):
    found = ask_prefect("/artifacts/filter", artifacts={"flow_run_id": {"any_": [flow_run_of(project)]}})
    return {artifact["key"].rpartition("-")[2]: artifact for artifact in found if artifact["key"]}


def test_artifacts(project):
    summary = run_flow(project, questions(2))
    artifacts = artifacts_of(project)
    assert artifacts["progress"]["data"] == 100
    assert json.loads(artifacts["scores"]["data"])[0]["value"] == "1.0000"
    assert summary["uri"] in artifacts["version"]["data"]
    assert summary["report"] in artifacts["report"]["data"]
    assert "### Scores" in artifacts["report"]["data"]
    assert "](" not in artifacts["report"]["data"] + artifacts["version"]["data"]


def test_a_gate_need_not_raise_and_the_summary_displays_as_tables(project):
    summary = evaluate(columns(project, answers(50, broken=20), GATE), raise_on_gate=False)
    assert isinstance(summary, dict)
    assert summary["gate"]["verdict"] == "fail"
    assert "<td>fail</td>" in summary._repr_html_()
    assert pickle.loads(pickle.dumps(summary)) == summary


def test_the_verdict_is_an_artifact_and_an_event(project):
    state = evaluate(columns(project, answers(50, broken=20), GATE), return_state=True)
    summary = summary_from(state)
    assert state.is_failed()
    assert artifacts_of(project)["gate"]["data"].startswith("**Gate: FAIL.**")

    def payloads():
        events = ask_prefect("/events/filter", filter={"event": {"name": ["prefect-evals.gate.fail"]}})["events"]
        return [event["payload"] for event in events if event["payload"]["uri"] == summary["uri"]]

    wait_for(payloads, every=0.5)
    assert payloads()[0]["reason"] == summary["gate"]["reason"]
    assert payloads()[0]["report"] == summary["report"]


def test_p4_distinct_names_get_distinct_keys(project):
    keys = []
    for name in ("Org/Tiny_1.5B (v2)", "org-tiny-1-5b-v2", "評価"):
        summary = run_flow(project, questions(1), top={"name": name})
        keys += [artifact["key"] for artifact in artifacts_of(project).values()]
        assert project.json("show", name)["uri"] == summary["uri"]
    assert len(set(keys)) == 12
    assert all(re.fullmatch("[a-z0-9-]+", key) for key in keys)


def test_p4_a_failed_artifact_loses_no_result(project, monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("the server is away")

    for kind in ("progress", "table", "markdown"):
        monkeypatch.setattr(f"prefect.artifacts.create_{kind}_artifact", refuse)
    assert run_flow(project, questions(1))["metrics"][0]["value"] == 1


def test_p1_many_rows_are_three_task_runs_and_one_load(project):
    rows = 5000
    summary = run_flow(project, questions(rows), chat=False)
    assert summary["requests"]["generated"] == rows
    assert summary["metrics"][0]["value"] == 1
    assert len(project.engine_pids) == 1
    only_ours = {"flow_runs": {"id": {"any_": [flow_run_of(project)]}}}
    wait_for(lambda: ask_prefect("/task_runs/count", **only_ours) >= 3, seconds=90)
    assert ask_prefect("/task_runs/count", **only_ours) == 3


def test_p2_tasks_pass_references_not_rows(project):
    spec = project.spec([record | {"notes": "x" * 20_000} for record in questions(1000)])
    assert len(pickle.dumps(make_plan(load_spec(spec), str(project.store), None, project.folder))) < 10_000
    assert len(json.dumps(evaluate(spec))) < 5000


def test_an_incomplete_run_fails_the_flow_run(project):
    state = evaluate(project.spec([*questions(1), {"q": "x", "a": ""}]), return_state=True)
    assert state.is_failed()
    assert state.result(raise_on_failure=False).summary["requests"]["failed"] == 1


@pytest.mark.parametrize("cause", ["There is no spec", "there is no field", "Gate: FAIL"])
def test_a_refusal_or_a_failed_gate_is_logged_once_with_no_traceback(project, cause):
    if cause == "Gate: FAIL":
        columns(project, answers(50, broken=20), GATE)
    elif cause == "there is no field":
        project.spec(questions(1), group_by="nothing")
    state = evaluate("spec.yaml\n", return_state=True)

    def logs():
        return ask_prefect("/logs/filter", logs={"flow_run_id": {"any_": [str(state.state_details.flow_run_id)]}})

    def has_finished():
        return any("Finished in state Failed" in log["message"] and not log["task_run_id"] for log in logs())

    wait_for(has_finished, 60, every=0.5)
    (error,) = (log["message"] for log in logs() if log["level"] >= logging.ERROR)
    assert cause in error
    assert len(error) < 1000
    assert "Traceback" not in json.dumps(logs())


def test_a_fault_of_ours_keeps_its_traceback(project, monkeypatch, caplog):
    monkeypatch.setattr("prefect_evals.pipeline.stages.start_plan", lambda *_, **__: 1 / 0)
    assert evaluate(project.spec(questions(1)), return_state=True).is_failed()
    assert any(record.exc_info for record in caplog.records)


def events_of(name, *kinds):
    # The server filters, since one page would not hold the events of all earlier tests.
    wanted = {"event": {"name": kinds}, "resource": {"labels": {"prefect.resource.name": name}}, "order": "ASC"}
    return ask_prefect("/events/filter", filter=wanted)["events"]


def test_events_and_the_asset(project):
    top = {"name": "announced", "store": "a store & more"}
    version = run_flow(project, questions(1), top=top)["version"]
    assert not run_flow(project, top=top)["new_version"]
    incomplete = run_flow(project, [*questions(1), {"q": "x", "a": ""}], top=top)["version"]
    assert evaluate(project.spec(top=top, prompt="{{ nothing }}"), return_state=True).is_failed()
    wait_for(lambda: len(events_of("announced", "prefect-evals.run.failed")) == 2, every=1)
    first, second = (event["payload"] for event in events_of("announced", "prefect-evals.run.failed"))
    assert first["version"] == incomplete
    assert "INCOMPLETE" in first["error"]
    assert "nothing" in second["error"]
    published = [event["payload"] for event in events_of("announced", "prefect-evals.version.published")]
    assert [(payload["version"], payload["complete"]) for payload in published] == [
        (version, True),
        (incomplete, False),
    ]
    assets = events_of("announced", "prefect.asset.materialization.succeeded")
    assert all("a_store___more/versions/announced" in event["resource"]["prefect.resource.id"] for event in assets)
    assert [event["payload"]["version"] for event in assets] == [version, version, incomplete]


def test_the_example_pipeline(project):
    pipeline = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pipeline.py"))["release_report"]
    spec = str(project.spec(questions(3)))
    evaluate(spec, limit=1)
    with pytest.raises(ValueError, match="would generate 2 answers"):
        pipeline(spec, budget=1)
    assert pipeline(spec)[0]["value"] == 1
    assert len(read_jsonl(project.folder / f"{project.json('show', 'demo')['version']}.jsonl")) == 3


def test_evaluate_inside_a_teams_own_flow(project):
    spec = project.spec(questions(1))
    assert evaluate(spec)["complete"]

    @flow
    def nightly():
        return evaluate(spec)["requests"]["reused"]

    assert nightly() == 1


@pytest.mark.parametrize("file", ["data.jsonl", "gone.jsonl"])
def test_credentials_in_a_url_reach_no_log_parameter_or_file(project, web_root, file):
    folder, url = web_root
    write_jsonl(folder / "data.jsonl", questions(1))
    spec = project.spec(data=f"{url.replace('//', '//me:hunter2@')}/{file}?token=hunter2")
    state = evaluate(json.loads(spec.read_text()), return_state=True)
    assert state.is_completed() == (file == "data.jsonl")
    flow_runs = ask_prefect("/flow_runs/filter", flow_runs={"id": {"any_": [str(state.state_details.flow_run_id)]}})
    stored = [path.read_text(errors="replace") for path in project.store.rglob("*.*")]
    assert file in json.dumps(flow_runs)
    assert "hunter2" not in json.dumps([flow_runs, stored])
