"""A Prefect server on PostgreSQL, with authentication, and its process workers, on loopback unless told otherwise."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
from loopback import free_ports, start_logged, start_server
from project import COMMAND, wait_for

from prefect_evals.utils.processes import NO_USAGE_REPORTS

PREFECT = [sys.executable, "-m", "prefect"]
FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


class Cluster:
    def __init__(self, folder, environment=None, host="127.0.0.1"):
        self.folder, self._host = folder, host
        self._port, self._database_port = free_ports(2)
        self._password = secrets.token_hex(8)
        self.url, self.auth = f"http://{host}:{self._port}/api", f"tests:{secrets.token_hex(8)}"
        self.environment = (
            os.environ
            | NO_USAGE_REPORTS
            | {"PREFECT_API_URL": self.url, "PREFECT_API_AUTH_STRING": self.auth, "PREFECT_HOME": str(folder / "home")}
            | (environment or {})
        )
        self._api = httpx.Client(base_url=self.url, auth=tuple(self.auth.split(":")), timeout=60)
        self._services = {}

    def __enter__(self):
        self._data = tempfile.TemporaryDirectory()
        try:
            self._start_database(Path(self._data.name))
            self.start_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for name in reversed(list(self._services)):
            self.kill(name)
        self._data.cleanup()

    def _start_database(self, folder):
        assert shutil.which("postgres"), "Put PostgreSQL's programs on the PATH, as .ci/run does."
        # It refuses to run as root.
        user = "nobody" if os.getuid() == 0 else None
        (folder / "password").write_text(self._password)
        if user:
            shutil.chown(folder, user)
        setup = ["initdb", "-D", "data", "-U", "prefect", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync"]
        subprocess.run(setup, cwd=folder, user=user, check=True, capture_output=True)
        command = ["postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(self._database_port), "-k", ""]
        self._start("postgres", command, cwd=folder, user=user)
        wait_for(lambda: "ready to accept connections" in self.log("postgres"))

    def start_server(self):
        database = f"postgresql+asyncpg://prefect:{self._password}@127.0.0.1:{self._database_port}/postgres"
        settings = {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
            "PREFECT_SERVER_API_AUTH_STRING": self.auth,
            "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "5",
            "PREFECT_UI_STATIC_DIRECTORY": str(self.folder / "ui"),
            # Nothing here pauses a run or asks whether one is late, and each service polls the database.
            "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": "0",
            "PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_ENABLED": "0",
        }
        command = [*PREFECT, "server", "start", "--host", self._host, "--port", str(self._port)]
        self._start("server", command, settings, start_server, port=self._port, host=self._host)

    def create_pool(self, name, **fields):
        from prefect.workers.process import ProcessWorker

        template = ProcessWorker.get_default_base_job_template()
        self.post("/work_pools/", **{"name": name, "type": "process", "base_job_template": template} | fields)

    def start_worker(self, name, pool, *flags, within=(), **environment):
        settings = {"PREFECT_WORKER_QUERY_SECONDS": "1.5", "PREFECT_WORKER_PREFETCH_SECONDS": "0"} | environment
        self._start(name, [*within, *PREFECT, "worker", "start", "--name", name, "--pool", pool, *flags], settings)

    def wait_for_workers(self, pool, count):
        wait_for(lambda: len(self.post(f"/work_pools/{pool}/workers/filter")) >= count)

    def _start(self, name, command, settings=None, start=start_logged, **options):
        options = {"cwd": self.folder, "env": self.environment | (settings or {})} | options
        self._services[name] = start(command, log=self.folder / f"{name}.log", **options)

    def family(self, name):
        return psutil.Process(self._services[name].process.pid).children(recursive=True)

    def kill(self, name):
        """`kill -9` a service and all that it started, as the loss of its host would."""
        family = self.family(name)
        self._services.pop(name).end()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def command(self, *arguments, program=(COMMAND,), **options):
        command = [*program, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, **options)

    def request(self, method, path, **body):
        response = self._api.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, **body):
        return self.request("POST", path, **body)

    def start_run(self, deployment="evaluate/evaluate", **parameters):
        found = self.get(f"/deployments/name/{deployment}")
        return self.post(f"/deployments/{found['id']}/create_flow_run", parameters=parameters, tags=[])["id"]

    def state(self, run):
        return self.get(f"/flow_runs/{run}")["state"]

    def final_state(self, run, seconds=400, every=1):
        wait_for(lambda: self.state(run)["type"] in FINAL, seconds, every)
        return self.state(run)

    def lanes_of(self, run):
        return self.post(
            "/flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [run]}}, sort="EXPECTED_START_TIME_ASC"
        )

    def logs_of(self, run):
        return "\n".join(log["message"] for log in self.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}}))

    def events(self, name):
        return self.post("/events/filter", filter={"event": {"name": [name]}})["events"]
