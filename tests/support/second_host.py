"""`unshare --net second_host.py FOLDER` runs a lane on a second host, cuts its link, and prints what came of it.

This process's namespace is the first host, with Prefect, S3 and the flow. The second has its own disk at FOLDER, and
reaches the first only over a veth pair. Neither has a route to anything else.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from cluster import Cluster
from deployed import TIMEOUTS, Team
from namespaces import namespace_with_own
from project import COMMAND, Project, questions, standin_interpreter, wait_for
from seaweed import Seaweed

FIRST, SECOND = "192.0.2.1", "192.0.2.2"
ROWS = 600


def link_to(second):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == [], "Start it with unshare."
    for command in (
        "link set lo up",
        f"link add first type veth peer name second netns {second.pid}",
        f"address add {FIRST}/30 dev first",
        "link set first up",
    ):
        subprocess.run(["ip", *command.split()], check=True)
    for command in ("link set lo up", f"address add {SECOND}/30 dev second", "link set second up"):
        second.run(f"ip {command}")


def prepare(team, second, folder):
    """The model goes through the bucket, and only the second host has the engine."""
    for name in ("tmp", "engine"):
        second.view_of(folder / name).mkdir()
    python = Path(standin_interpreter(second.view_of(folder / "engine"), "standin.py")).name
    second.view_of(folder / "brake").touch()
    team.files.put(str(team.project.model(brake=str(folder / "brake"))), f"{team.store}-model", recursive=True)
    engine = {"name": "transformers", "python": str(folder / "engine" / python)}
    candidate = {"model": f"{team.store}-model", "engine": engine, "pool": "far", "lanes": 1}
    team.cluster.create_pool("far")
    team.cluster.start_worker("far", "far", "--limit", "1", within=second.enter)
    team.cluster.command("deploy", "--pool", "far", "--lane-pool", "far", check=True)
    return team.project.spec(questions(ROWS), candidate=candidate)


def run_through_a_cut(team, second, folder):
    command, log = [COMMAND, "run", prepare(team, second, folder), "--store", team.store, "--json"], folder / "run.log"
    with log.open("w") as errors:
        run = subprocess.Popen(command, env=team.cluster.environment, stdout=subprocess.PIPE, stderr=errors)

    def wait_while_it_runs(condition):
        wait_for(lambda: run.poll() is not None or condition(), every=0.5)
        assert run.poll() is None, log.read_text()

    try:
        wait_while_it_runs(team.batches)
        second.run("ip link set second down")
        wait_while_it_runs(lambda: "sent no heartbeat" in log.read_text())
        stored_during_the_cut = len(set(team.stored_keys()))
        second.run("ip link set second up")
        second.view_of(folder / "brake").unlink()
        output = run.communicate(timeout=400)[0]
    finally:
        run.kill()
    assert run.returncode == 0, log.read_text()
    summary, keys = json.loads(output), team.stored_keys()
    return {
        "requests": summary["requests"],
        "rows": [(json.loads(row["input"]), row["output"]) for row in team.rows_of(summary)],
        "stored_during_the_cut": stored_during_the_cut,
        "stored": len(set(keys)),
        "damaged": json.loads(team.cluster.command("verify", "--store", team.store, "--json").stdout)["damaged"],
        "hosts_with_the_engines_notes": [(folder / "pids").exists(), second.view_of(folder / "pids").exists()],
        "hosts_with_the_spec": [(folder / "spec.yaml").exists(), second.view_of(folder / "spec.yaml").exists()],
    }


def main(folder):
    for name in ("tmp", "s3", "cluster"):
        (folder / name).mkdir()
    # The same paths on both hosts, but not the same files.
    own = {"HOME": str(folder), "PREFECT_EVALS_CACHE": str(folder / "cache"), "PREFECT_EVALS_TIMEOUTS": TIMEOUTS}
    with namespace_with_own(folder) as second:
        link_to(second)
        with Seaweed(folder / "s3", FIRST) as seaweed:
            os.environ.update(seaweed.environment | own)
            seaweed.bucket()
            with Cluster(folder / "cluster", {"TMPDIR": str(folder / "tmp")}, FIRST) as cluster:
                team = Team(cluster, Project(folder), "s3://evals/store")
                print(json.dumps(run_through_a_cut(team, second, folder)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
