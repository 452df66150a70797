"""Faults on a real cluster. After each, no stored answer is lost, no row is missing or doubled, no process is left."""

import datetime
import runpy
import time
from pathlib import Path

import pytest
import tiny
from deployed import LANE_WORKERS, start_lane_worker
from namespaces import namespace_with_own
from project import questions, summary_of, wait_for

from prefect_evals.flows import build, evaluate

pytestmark = pytest.mark.pools


def kill_a_worker_with_its_lane(team):
    name = next(name for name in LANE_WORKERS if set(team.engines()) & set(team.cluster.family(name)))
    team.cluster.kill(name)
    start_lane_worker(team.cluster, name)


def test_kill_an_engine_then_a_lane_then_a_worker_with_its_lane(team):
    cluster, run = team.cluster, team.start_slow_run()
    team.engines()[0].kill()
    team.wait(run, lambda: len(team.project.engine_pids) == 3)
    first, second = cluster.lanes_of(run)
    team.process_of(first["id"]).kill()
    assert cluster.final_state(first["id"])["type"] == "CRASHED"
    team.wait_for_new_answers(run)
    kill_a_worker_with_its_lane(team)
    record = team.finish(run)
    assert cluster.state(second["id"])["message"] == "It sent no heartbeat."
    assert "Retrying" in cluster.logs_of(run)
    assert record["requests"] == {"generated": team.rows, "reused": 0, "failed": 0}


@pytest.mark.parametrize("end", ["kill", "cancel", "lose its host"])
def test_the_lanes_stop_with_the_flow_and_the_next_run_does_the_rest(team, end):
    cluster, run = team.cluster, team.start_slow_run(lanes=1)
    if end == "kill":
        team.process_of(run).kill()
    elif end == "cancel":
        cluster.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    else:
        cluster.kill("control")
        cluster.start_worker("control", "control")
    team.require_no_process(run)
    stored = len(team.stored_keys())
    assert 0 < stored < team.rows
    assert team.records() == []
    if end == "kill":
        team.brake.unlink()
    resumed = team.finish(team.start()) if end == "kill" else team.finish_here()
    assert resumed["requests"] == {"generated": team.rows - stored, "reused": stored, "failed": 0}
    assert len(team.stored_keys()) == team.rows


def test_the_store_and_then_the_server_are_away(team, seaweed):
    cluster, run = team.cluster, team.start_slow_run()
    seaweed.kill()
    try:
        wait_for(lambda: "The storage does not answer" in cluster.logs_of(run), every=1)
    finally:
        seaweed.start()
    team.wait_for_new_answers(run)
    cluster.kill("server")
    try:
        stored = team.batches()
        wait_for(lambda: len(team.batches() - stored) >= 4, every=1)
    finally:
        cluster.start_server()
    team.wait_for_new_answers(run)
    team.finish(run)
    assert len(team.project.engine_pids) == 2


def test_two_runs_of_one_spec_at_once(team):
    first = team.start_slow_run(lanes=1)
    second = team.start_again(lanes=1)
    assert team.finish(first)["version"] == team.finish(second)["version"]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    with namespace_with_own(disk, size="4m") as namespace:
        yield namespace.view_of(disk)


def test_the_disk_is_full(team, small_disk):
    team.store = str(small_disk / "store")
    run = team.start_slow_run(lanes=1)
    # The writers free a little room as they replace files, so it is taken again until the run has ended.
    with (small_disk / "ballast").open("wb", buffering=0) as ballast:
        while team.cluster.state(run)["type"] == "RUNNING":
            with pytest.raises(OSError, match="No space"):
                while True:
                    ballast.write(bytes(4096))
            time.sleep(0.5)
    assert "No space left" in team.cluster.final_state(run)["message"]
    team.require_no_process(run)
    assert not list(Path(team.store).glob("versions/*/*/manifest.json"))
    (small_disk / "ballast").unlink()
    stored = len(team.stored_keys())
    assert team.finish_here()["requests"]["reused"] == stored > 0


def test_the_automation_marks_a_lane_that_died_with_its_flow(team):
    examples = runpy.run_path(str(Path(__file__).parents[2] / "deployments" / "automations.py"))
    automation = examples["mark_dead_lanes"](datetime.timedelta(seconds=50))
    examples["save"](automation)
    cluster, run = team.cluster, team.start_slow_run(lanes=1)
    cluster.kill("control")
    kill_a_worker_with_its_lane(team)
    cluster.start_worker("control", "control")
    assert cluster.final_state(cluster.lanes_of(run)[0]["id"])["message"] == "It sent no heartbeat."
    assert cluster.state(run)["type"] == "RUNNING"  # It is no lane.
    automation.delete()


def test_one_run_mixes_pools_and_notices_a_changed_engine(team):
    cluster, project = team.cluster, team.project
    cluster.create_pool("accelerated")
    cluster.start_worker("accelerated", "accelerated", STANDIN_GPUS="old old")
    assert project.cli("deploy", "--pool", "control", "--lane-pool", "accelerated")[0] == 0
    shared = {"model": "model", "engine": project.engine | {"dtype": "float16"}}
    placed = {"a": shared | {"pool": "accelerated", "lanes": 2}, "b": shared | {"pool": "cpu", "lanes": 1}}

    def devices(rows):
        summary = evaluate(project.spec(questions(rows), top={"candidates": placed}), store=team.store)
        manifest = team.files.cat(f"{summary['uri']}/manifest.json").decode()
        return summary["requests"], [kind for kind in ("old", "new", "cpu") if f'"device": "{kind}"' in manifest]

    assert devices(4) == ({"generated": 8, "reused": 0, "failed": 0}, ["old", "cpu"])
    assert len((project.folder / "builds").read_text().split()) == 1
    cluster.kill("accelerated")
    cluster.start_worker("accelerated", "accelerated", STANDIN_GPUS="new")
    requests, kinds = devices(5)
    cluster.kill("accelerated")
    assert requests["generated"] >= 5
    assert requests["failed"] == 0
    assert kinds == ["new", "cpu"]


def test_a_store_that_the_workers_do_not_see_is_refused(team):
    spec = team.project.spec(questions(1), candidate={"pool": "cpu"})
    status, _, log = team.project.cli("run", spec, "--store", "memory://only-here")
    assert status == 2, log
    assert "does not see the store" in log


def test_openvino_builds_on_the_pool_and_two_lanes_answer_as_one(team):
    model = str(tiny.save_random_llama(team.project.folder / "llama"))

    def spec(lanes, pool="cpu"):
        candidates = {
            "llama": {
                "model": model,
                "engine": {"name": "openvino", "cache_precision": "f32"},
                "pool": pool,
                "lanes": lanes,
            }
        }
        return team.project.spec(questions(8), generation={"max_tokens": 8}, top={"candidates": candidates})

    run = team.cluster.start_run("build/build", spec=str(spec(2)), store=team.store)
    assert team.cluster.final_state(run, 600)["type"] == "COMPLETED"
    assert [lane["name"] for lane in team.cluster.lanes_of(run)] == ["describe the engine", "compile llama"]
    assert build(spec(1, pool=None), store=team.store)["builds"][0]["state"] == "cached"
    state = evaluate(spec(2), store=team.store, return_state=True)
    two, lanes = state.result(), team.cluster.lanes_of(str(state.state_details.flow_run_id))
    one = summary_of(spec(1, pool=None), team.store, fresh=True)
    assert two["version"] == one["version"]
    assert two["requests"] == one["requests"]
    assert len(lanes) >= 2
    wait_for(lambda: not team.files.find(f"{team.store}/work"), 30)
