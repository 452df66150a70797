"""Fixtures and steps for the suites that run on a cluster."""

import json
import uuid

import fsspec
import psutil
import pyarrow.parquet as pq
import pytest
from cluster import FINAL, Cluster
from project import CONFIG, has_ended, questions, summary_of, wait_for

from prefect_evals.engines.worker.traits import traits_of
from prefect_evals.planning.engine_cache import EngineCache, EngineQuery, EngineRecord, describe_here
from prefect_evals.spec import load_spec
from prefect_evals.store.store import Store

LANE_WORKERS = ("first", "second")
# The silence still outlasts a pause on a machine that runs several suites.
TIMEOUTS = json.dumps({"heartbeat": 1, "silence": 15, "save": 1, "takeover": 2})


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, seaweed, s3):
    """The pool `control` has one worker, and `cpu` two that take one lane each."""
    with Cluster(
        tmp_path_factory.mktemp("cluster"), seaweed.environment | {"PREFECT_EVALS_TIMEOUTS": TIMEOUTS}
    ) as cluster:
        for pool in ("control", "cpu"):
            cluster.create_pool(pool)
        cluster.start_worker("control", "control")
        for name in LANE_WORKERS:
            start_lane_worker(cluster, name)
        done = cluster.command("deploy", "--pool", "control", "--lane-pool", "cpu")
        assert done.returncode == 0, done.stderr
        cluster.wait_for_workers("cpu", 2)
        yield cluster


def start_lane_worker(cluster, name):
    cluster.start_worker(name, "cpu", "--limit", "1", PREFECT_FLOWS_HEARTBEAT_FREQUENCY="30")


@pytest.fixture
def team(cluster, project, s3, monkeypatch):
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", cluster.url)
    monkeypatch.setenv("PREFECT_EVALS_TIMEOUTS", TIMEOUTS)
    with temporary_settings({PREFECT_API_URL: cluster.url, PREFECT_API_AUTH_STRING: cluster.auth}):
        yield Team(cluster, project, f"s3://evals/{uuid.uuid4().hex}")


class Team:
    """A project whose store is a bucket. Commands and flows that run in this process use the cluster's server."""

    def __init__(self, cluster, project, store):
        self.cluster, self.project, self.store = cluster, project, store
        self.brake = project.folder / "model" / "brake"

    @property
    def files(self):
        return fsspec.url_to_fs(self.store, use_listings_cache=False)[0]

    def start_slow_run(self, rows=1000, lanes=2):
        """It lasts until `finish`, and has stored its first answers."""
        self.project.model(delay=0.001)
        self.brake.touch()
        self.rows = rows
        self._describe_ahead(self.project.spec(questions(rows), candidate={"pool": "cpu", "lanes": lanes}))
        return self.start_again(lanes)

    def _describe_ahead(self, spec):
        """As an earlier run would have. Asking the pool costs one more flow run, and other tests do."""
        from prefect_evals.tasks.pool_launcher import PoolLauncher

        candidate, store = load_spec(spec).candidates["tiny"], Store(self.store)
        query = EngineQuery(traits=traits_of(CONFIG, (), None))
        record = EngineRecord.of(*describe_here(candidate.engine, query))
        store.prepare_for_writing()
        EngineCache(store, candidate, query).write(record, PoolLauncher(candidate, self.store, 1).stamp)

    def start_again(self, lanes=2):
        loads = len(self.project.engine_pids)
        run = self.start()
        self.wait(run, lambda: len(self.project.engine_pids) >= loads + lanes)
        self.wait_for_new_answers(run)
        return run

    def start(self):
        return self.cluster.start_run(spec=str(self.project.folder / "spec.yaml"), store=self.store)

    def wait(self, run, condition):
        def is_met():
            state = self.cluster.state(run)
            assert state["type"] not in FINAL, f"{state['message']}\n{self.cluster.logs_of(run)}"
            return condition()

        wait_for(is_met, 400, every=1)

    def wait_for_new_answers(self, run):
        before = self.batches()
        self.wait(run, lambda: self.batches() > before)

    def batches(self):
        return {path for path in self.files.find(f"{self.store}/generations") if path.endswith(".parquet")}

    def stored_keys(self):
        return [key for path in self.batches() for key in pq.read_table(path, filesystem=self.files)["key"].to_pylist()]

    def records(self):
        return [json.loads(self.files.cat(path)) for path in sorted(self.files.find(f"{self.store}/runs"))]

    def rows_of(self, record):
        return pq.read_table(f"{record['uri']}/rows".removeprefix("s3://"), filesystem=self.files).to_pylist()

    def engines(self):
        started = self.project.engine_pids
        return [process for name in LANE_WORKERS for process in self.cluster.family(name) if process.pid in started]

    def process_of(self, run):
        """The one that runs the flow, which is the innermost that knows the run's id and is no engine or watchdog."""
        family = [process for name in ("control", *LANE_WORKERS) for process in self.cluster.family(name)]
        own = [process for process in family if process.environ().get("PREFECT__FLOW_RUN_ID") == run]
        commands = {process: " ".join(process.cmdline()) for process in own}
        return [
            process for process, command in commands.items() if "prefect" in command and "launch.py" not in command
        ][-1]

    def require_no_process(self, *runs):
        wait_for(lambda: not any(self.cluster.family(name) for name in ("control", *LANE_WORKERS)), 120, every=1)
        engines = [psutil.Process(pid) for pid in self.project.engine_pids if psutil.pid_exists(pid)]
        assert all(map(has_ended, engines))
        for run in runs:
            wait_for(
                lambda run=run: all(lane["state_type"] in FINAL for lane in self.cluster.lanes_of(run)), 60, every=1
            )

    def finish(self, run):
        """Let it end, require that nothing was lost, doubled or left running, and return its record."""
        before = self.batches()
        self.brake.unlink(missing_ok=True)
        assert self.cluster.final_state(run)["type"] == "COMPLETED", self.cluster.logs_of(run)
        (record,) = (record for record in self.records() if record["flow_run_id"] == run)
        self._require_whole(record, before)
        self.require_no_process(run)
        return record

    def finish_here(self):
        """The same, by a new run in this process and on no pool."""
        before = self.batches()
        self.brake.unlink()
        summary = summary_of(self.project.spec(), self.store)
        self._require_whole(summary, before)
        return summary

    def _require_whole(self, record, before):
        rows = [(json.loads(row["input"]), row["output"]) for row in self.rows_of(record)]
        assert rows == [(question, "ok") for question in questions(self.rows)]
        assert self.batches() >= before
        assert self.project.json("verify", "--store", self.store)["damaged"] == []
