"""Deployments, schedules and refusals, on a real server with real workers."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from cluster import PREFECT
from prefect.events import emit_event
from project import SMOL, questions, wait_for

from prefect_evals import InputError
from prefect_evals.blocks import EvalsStore
from prefect_evals.flows import evaluate
from prefect_evals.tasks import check

pytestmark = pytest.mark.pools

ROOT = Path(__file__).parents[2]


def deployments(cluster):
    names = {flow["id"]: flow["name"] for flow in cluster.post("/flows/filter")}
    return {
        f"{names[deployment['flow_id']]}/{deployment['name']}": deployment
        for deployment in cluster.post("/deployments/filter")
    }


def runs_of(cluster, deployment, *states):
    wanted = {"deployment_id": {"any_": [deployment["id"]]}, "state": {"type": {"any_": states}}}
    return cluster.post("/flow_runs/filter", flow_runs=wanted)


def test_a_real_model_by_command_and_then_by_schedule(team):
    cluster, folder = team.cluster, team.project.folder
    shutil.copytree(ROOT / "examples", folder / "examples")
    spec = folder / "examples" / "tickets.yaml"
    placed = f"model: {SMOL}\n    engine: transformers\n    pool: cpu\n    lanes: 1"
    spec.write_text(spec.read_text().replace(f"{{model: {SMOL}}}", f"\n    {placed}"))
    team.files.put(str(folder / "examples"), f"{team.store}-in", recursive=True)
    url = f"{team.store}-in/tickets.yaml"

    parameters = ("--param", f"spec={url}", "--param", f"store={team.store}")
    done = cluster.command("deployment", "run", "evaluate/evaluate", *parameters, "--watch", program=PREFECT)
    assert done.returncode == 0, done.stdout + cluster.log("control")[-3000:]
    (first,) = team.records()
    assert first["requests"] == {"generated": 24, "reused": 0, "failed": 0}
    assert [round(metric["value"] * 24) for metric in first["metrics"]] == [11, 15]  # As in the README.
    assert [lane["name"] for lane in cluster.lanes_of(first["flow_run_id"])] == ["describe the engine", "generate smol"]
    assert "Loading smol on transformers" in cluster.logs_of(cluster.lanes_of(first["flow_run_id"])[1]["id"])

    command = ("deploy", "--pool", "control", "--spec", url, "--store", team.store, "--timezone", "Asia/Tokyo")
    assert team.project.cli(*command, "--cron", "* * * * *")[0] == 0
    wait_for(lambda: len(team.records()) > 1, every=1)
    scheduled = team.records()[1]
    assert cluster.get(f"/flow_runs/{scheduled['flow_run_id']}")["auto_scheduled"]
    cluster.request("DELETE", f"/deployments/{deployments(cluster)['evaluate/tickets']['id']}")
    assert scheduled["version"] == first["version"]
    assert scheduled["requests"]["generated"] == 0
    assert cluster.lanes_of(scheduled["flow_run_id"]) == []
    assert len(team.files.ls(f"{team.store}/versions/tickets")) == 1
    assert team.files.find(f"{team.store}/work") == []
    published = [event["payload"] for event in cluster.events("prefect-evals.version.published")]
    assert [payload["uri"] for payload in published if payload["name"] == "tickets"] == [first["uri"]]
    team.require_no_process()


def test_deploy_again_keeps_what_the_team_added(team):
    cluster, spec = team.cluster, team.project.spec(questions(1), top={"name": "Again"})
    command = ("deploy", "--pool", "control", "--lane-pool", "cpu", "--spec", spec.name, "--store", team.store)
    assert "-01-01 02:00:00" in team.project.cli(*command, "--cron", "0 2 1 1 *", "--timezone", "Europe/Berlin")[1]
    before = deployments(cluster)
    (name,) = (name for name in before if "again" in name)
    path = f"/deployments/{before[name]['id']}"
    cluster.request(
        "PATCH", path, job_variables={"env": {"A": "1"}}, parameters=before[name]["parameters"] | {"limit": 5}
    )
    cluster.request("PATCH", path, concurrency_limit=2)
    cluster.request("PATCH", f"{path}/schedules/{before[name]['schedules'][0]['id']}", active=False)
    for flags in (["--cron", "0 3 1 1 *"], []):
        assert f"{spec}  0 3 1 1 * (Europe/Berlin), paused" in team.project.cli(*command[:-2], *flags)[1]
    after = deployments(cluster)
    assert {name: deployment["id"] for name, deployment in after.items()} == {
        name: deployment["id"] for name, deployment in before.items()
    }
    (schedule,) = after[name]["schedules"]
    assert [schedule["schedule"][key] for key in ("cron", "timezone")] == ["0 3 1 1 *", "Europe/Berlin"]
    assert schedule["active"] is False
    assert after[name]["job_variables"] == {"env": {"A": "1"}}
    assert [listed[name]["global_concurrency_limit"]["limit"] for listed in (before, after)] == [1, 2]
    assert after[name]["parameters"] == {"spec": str(spec), "store": team.store, "limit": 5}


def test_prefect_yaml_gives_the_same_deployments_with_a_short_form(team):
    cluster = team.cluster
    for pool in ("gpu", "npu"):
        cluster.create_pool(pool)
    assert team.project.cli("deploy", "--pool", "control", "--lane-pool", "gpu", "--lane-pool", "npu")[0] == 0
    ours = deployments(cluster)
    folder = shutil.copytree(ROOT / "deployments", team.project.folder / "deployments")
    done = cluster.command("--no-prompt", "deploy", "--all", program=PREFECT, cwd=folder)
    assert done.returncode == 0, done.stdout
    theirs = deployments(cluster)
    assert theirs.keys() - ours.keys() == {"evaluate/nightly"}
    for name in ("evaluate/evaluate", "build/build", "lane/gpu", "lane/npu"):
        for key in ("id", "entrypoint", "work_pool_name"):
            assert theirs[name][key] == ours[name][key]
        assert (
            theirs[name]["parameter_openapi_schema"]["properties"]
            == ours[name]["parameter_openapi_schema"]["properties"]
        )
    form = theirs["evaluate/evaluate"]["parameter_openapi_schema"]
    assert form["properties"].keys() == {
        "spec",
        "store",
        "limit",
        "fresh",
        "raise_on_gate",
        *("overrides", "only", "promote", "note", "tags"),
    }
    assert all(field["description"] for field in form["properties"].values())
    assert len(json.dumps(form)) < 300 * len(form["properties"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pool", "contrl"], "Did you mean 'control'?"),
        (["--pool", "control", "--lane-pool", "none"], "There is no work pool 'none'"),
        (["--pool", "control", "--cron", "0 2 * * *"], "Name it with --spec"),
        (["--pool", "control", "--spec", "spec.yaml"], "no default store"),
        (["--pool", "control", "--spec", "spec.yaml", "--store", "s3://me:hunter2@evals"], "has a login"),
        (["--pool", "control", "--spec", "spec.yaml", "--store", "/s", "--cron", "2am"], "A schedule looks like"),
        (["--pool", "control", "--spec", "spec.yaml", "--cron", "0 2 * * *", "--timezone", "Mars"], "Mars"),
        (["--pool", "control", "--spec", "spec.yaml", "--cron", "0 2 31 2 *"], "names no day that exists"),
        (["--pool", "control", "--spec", "spec.yaml", "--store", "/s"], "There is no work pool 'cpus'"),
    ],
)
def test_deploy_refuses(team, flags, message):
    team.project.spec(questions(1), candidate={"pool": "cpus"})
    before = deployments(team.cluster).keys()
    status, _, log = team.project.cli("deploy", *flags)
    assert status == 2, log
    assert message in log
    assert "hunter2" not in log
    assert deployments(team.cluster).keys() == before


def test_places_that_cannot_work_are_refused_before_any_lane(team):
    cluster = team.cluster
    cluster.create_pool("bare")
    cluster.create_pool("boxes", type="docker")
    assert team.project.cli("deploy", "--pool", "control", "--lane-pool", "boxes")[0] == 0
    for placement, message in [
        ({"pool": "cpus"}, "Did you mean 'cpu'"),
        ({"pool": "cpu", "queue": "defualt"}, "no queue 'defualt'. Did you mean 'default'"),
        ({"pool": "bare"}, "--lane-pool bare"),
        ({"pool": "boxes"}, "is a local folder"),
    ]:
        state = evaluate(team.project.spec(questions(1), candidate=placement), return_state=True)
        with pytest.raises(InputError, match=message):
            state.result()
        assert cluster.lanes_of(str(state.state_details.flow_run_id)) == []
    assert [queue["name"] for queue in cluster.post("/work_pools/cpu/queues/filter")] == ["default"]


def test_a_deployed_flow_that_would_starve_its_lanes_is_refused(team):
    team.project.spec(questions(1), candidate={"pool": "control"})
    run = team.start()
    assert "would starve its lanes" in team.cluster.final_state(run)["message"]
    team.require_no_process()
    assert team.cluster.logs_of(run).count("would starve its lanes") == 1
    assert "Traceback" not in team.cluster.logs_of(run)


def test_a_scheduled_deployment_runs_one_at_a_time(team):
    cluster, project = team.cluster, team.project
    project.model()
    team.brake.touch()
    spec = project.spec(questions(1000), top={"name": "turns", "store": team.store})
    assert project.cli("deploy", "--pool", "control", "--spec", f"{spec}\n", "--cron", "0 2 1 1 *")[0] == 0
    first = cluster.start_run("evaluate/turns")
    team.wait_for_new_answers(first)
    second = cluster.start_run("evaluate/turns")
    team.wait(first, lambda: cluster.state(second)["name"] == "AwaitingConcurrencySlot")
    team.brake.unlink()
    assert cluster.final_state(second)["type"] == "COMPLETED"
    assert [record["requests"]["generated"] for record in team.records()] == [1000, 0]


def test_check_says_whether_a_pool_exists_and_has_a_live_worker(team):
    team.cluster.create_pool("deserted")
    team.cluster.create_pool("undeployed")
    assert team.project.cli("deploy", "--pool", "control", "--lane-pool", "deserted")[0] == 0
    for placement, line in [
        ({"pool": "cpu"}, "The pool 'cpu' exists, and has 2 live workers.\n"),
        ({"pool": "cpus"}, "The pool 'cpus' does not exist. Did you mean 'cpu'?"),
        ({"pool": "deserted"}, "exists, and has no live worker. A run would wait for one"),
        ({"pool": "undeployed"}, "--lane-pool undeployed"),
        ({"pool": "cpu", "queue": "defualt"}, "has no queue 'defualt'"),
    ]:
        assert line in team.project.cli("check", team.project.spec(questions(1), candidate=placement))[1]
    (status,) = check(team.project.spec(candidate={"pool": "cpu"}))["pools"]
    assert status == {"pool": "cpu", "queue": None, "exists": True, "live_workers": 2, "problem": None}


def test_a_pool_with_no_worker_gets_a_notice_and_a_bounded_wait(team):
    team.cluster.create_pool("idle")
    assert team.project.cli("deploy", "--pool", "control", "--lane-pool", "idle")[0] == 0
    status, _, log = team.project.cli(
        "run", team.project.spec(questions(1), candidate={"pool": "idle"}, top={"max_wait": 3})
    )
    assert status == 2, log
    assert "Waiting up to 3 seconds" in log
    assert "it has no live worker. See to it" in log
    assert len(runs_of(team.cluster, deployments(team.cluster)["lane/idle"], "CANCELLED")) == 1


def test_a_block_brings_the_credentials_and_shows_them_nowhere(team, seaweed, monkeypatch):
    key, secret = (seaweed.environment[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    assert team.cluster.get("/block_types/slug/evals-store")["name"] == "Evals Store"  # From the entry point.
    EvalsStore(url=team.store, options={"key": key, "secret": secret}).save("lake")
    files = team.files
    team.project.adapter("steps/step-2", 2)
    team.project.spec(questions(2), candidate={"model": "./model", "adapter": "steps/step-*"}, top={"store": "store"})
    for name in ("model", "steps", "data.jsonl", "spec.yaml"):
        files.put(name, f"{team.store}/{name}", recursive=True)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    files.clear_instance_cache()
    try:
        state = evaluate("block://lake/spec.yaml", return_state=True)
        assert team.project.cli("show", "demo", "--store", "block://lak")[0] == 2
    finally:
        files.clear_instance_cache()
    summary, run = state.result(), str(state.state_details.flow_run_id)
    assert summary["rows"][0]["candidate"] == "tiny/step-2"
    assert summary["uri"].startswith(team.store)
    shown = [team.cluster.get(f"/flow_runs/{run}"), team.cluster.logs_of(run), files.cat(files.find(team.store))]
    assert secret not in repr(shown)


def test_an_announced_checkpoint_is_evaluated(team):
    cluster, project = team.cluster, team.project
    project.adapter("steps/step-1", 1)
    spec = project.spec(questions(2), candidate={"adapter": "steps/step-*"}, top={"name": "steps", "store": team.store})
    evaluate(spec)
    assert project.cli("deploy", "--pool", "control", "--spec", spec)[0] == 0
    examples = runpy.run_path(str(ROOT / "deployments" / "automations.py"))
    for _ in range(2):
        examples["save"](examples["evaluate_new_checkpoints"](deployments(cluster)["evaluate/steps"]["id"]))
    assert len(cluster.post("/automations/filter")) == 1
    project.adapter("steps/step-2", 2)
    emit_event("checkpoint.announced", {"prefect.resource.id": "checkpoint.step-2"})
    wait_for(lambda: len(team.records()) == 2, every=1)
    assert team.records()[1]["requests"] == {"generated": 2, "reused": 2, "failed": 0}
    team.require_no_process()
