"""How well lanes on a work pool add up, with a stand-in engine that takes a fixed time a request.

It starts a real Prefect server on PostgreSQL, SeaweedFS and eight process workers, so `postgres` and `weed` must be on
the PATH. A run's time is the deployed flow's, from its start to its published version.
"""

import argparse
import os
import sys
import tempfile
import uuid
from pathlib import Path

from measuring import verdict

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

from cluster import Cluster
from deployed import Team
from project import Project, questions
from seaweed import Seaweed

LANES = 8
SLOWER = 5
SECONDS_A_REQUEST = 0.25


def run(cluster: Cluster, lanes: int, minutes: float, *, has_laggard: bool = False) -> float:
    """Return the rate, in requests a second."""
    project = Project(Path(tempfile.mkdtemp(dir=cluster.folder)))
    team = Team(cluster, project, f"s3://evals/{uuid.uuid4().hex}")
    model = project.model(delay=SECONDS_A_REQUEST)
    if has_laggard:
        (model / "laggard").write_text(str(SLOWER * SECONDS_A_REQUEST))
    rows = round(lanes * minutes * 60 / SECONDS_A_REQUEST)
    project.spec(questions(rows), candidate={"pool": "lanes", "lanes": lanes})
    flow_run = team.start()
    if cluster.final_state(flow_run, seconds=minutes * 600 + 600, every=10)["type"] != "COMPLETED":
        raise SystemExit(cluster.logs_of(flow_run))
    (record,) = team.records()
    seconds, twice = record["seconds"]["total"], len((project.folder / "served").read_text().splitlines()) - rows
    label = f"{lanes}, one of them slower" if has_laggard else lanes
    print(f"| {label} | {rows} | {seconds:.0f} | {rows / seconds:.2f} | {twice} |", flush=True)
    return rows / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="of work for each lane")
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as scratch, Seaweed(Path(scratch)) as seaweed:
        os.environ.update(seaweed.environment, PREFECT_EVALS_CACHE=f"{scratch}/cache")
        seaweed.bucket()
        with Cluster(Path(scratch)) as cluster:
            for pool in ("control", "lanes"):
                cluster.create_pool(pool)
            cluster.command("deploy", "--pool", "control", "--lane-pool", "lanes", check=True)
            cluster.start_worker("control", "control")
            for number in range(LANES):
                cluster.start_worker(f"lane-{number}", "lanes", "--limit", "1")
            cluster.wait_for_workers("lanes", LANES)
            print("| lanes | requests | seconds | requests a second | done twice |\n| --- | --- | --- | --- | --- |")
            many = run(cluster, LANES, minutes)
            uneven = run(cluster, LANES, minutes, has_laggard=True)
            one = run(cluster, 1, minutes)
    share = many / (LANES * one)
    # Ideally, all start at once, lose no time, and end together.
    over = (LANES - 1 + 1 / SLOWER) / SECONDS_A_REQUEST / uneven - 1
    return verdict(
        [
            (f"{LANES} lanes reach {share:.0%} of {LANES} times one lane's rate; the target is 85%", share >= 0.85),
            (
                f"with one lane {SLOWER} times slower, the run ends {over:.0%} after the ideal; the limit is 25%",
                over <= 0.25,
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
