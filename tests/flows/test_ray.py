"""Lanes on a real local Ray, which is told that it has two GPUs."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from project import has_ended, questions, read_jsonl, rows_of, wait_for

pytestmark = pytest.mark.ray

WHERE = """import ray
def where(output, target):
    return 1, "a task" if ray.get_runtime_context().worker.mode == ray.WORKER_MODE else "the driver"
"""


def test_a_lane_on_each_gpu_and_repair_after_both_are_killed(project, monkeypatch):
    import ray

    monkeypatch.setenv("STANDIN_GPUS", "A")
    brake = project.model(delay=0.001) / "brake"
    brake.touch()

    def kill_the_lanes():
        try:
            wait_for(lambda: len(project.engine_pids) == 2 or not brake.exists())
            for pid in project.engine_pids:
                psutil.Process(pid).parent().kill()
        finally:
            brake.unlink(missing_ok=True)

    (project.folder / "own.py").write_text(WHERE)
    ray.init("local", num_gpus=2, num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        with ThreadPoolExecutor() as pool:
            killed = pool.submit(kill_the_lanes)
            try:
                spec = project.spec(questions(400), candidate={"ray": True}, scorers=["own:where"])
                summary = project.json("run", spec)
            finally:
                brake.unlink(missing_ok=True)
            killed.result()
    finally:
        ray.shutdown()
    assert summary["complete"] is True
    assert [row["output"] for row in rows_of(summary)] == ["ok"] * 400
    assert {row["extracted"]["where"] for row in rows_of(summary)} == {"a task"}
    assert sorted(read_jsonl(project.folder / "loads")[:2]) == ["0", "1"]
    assert all(has_ended(psutil.Process(pid)) for pid in project.engine_pids if psutil.pid_exists(pid))


def test_a_ray_of_our_own_refuses_what_it_lacks_and_ends_with_the_run(project):
    status, _, log = project.cli("run", project.spec(questions(1), candidate={"ray": {"gpus": 99}}))
    assert status == 2
    assert "no node has these resources" in log
    family = psutil.Process(os.getpid()).children(recursive=True)
    assert [
        process for process in family if not has_ended(process) and process.name() in ("raylet", "gcs_server")
    ] == []
