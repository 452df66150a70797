"""The command against a real `prefect server`."""

import json
import os
import socket
import subprocess
import sys

import httpx
import pytest
from project import COMMAND, questions, wait_for_port

from prefect_evals.processes import Tether

pytestmark = pytest.mark.server


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_against(port):
    environment = os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_CLIENT_MAX_RETRIES": "0"}
    return subprocess.run([COMMAND, "run", "spec.yaml", "--json"], env=environment, capture_output=True, text=True)


def test_a_configured_server_gets_the_run(project, port):
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"PREFECT_HOME": str(project.folder / "server"), "PREFECT_UI_ENABLED": "0"}
    server = Tether(command, env=environment, stdin=subprocess.DEVNULL)

    try:
        wait_for_port(server.process, port)
        project.spec(questions(2))
        done = run_against(port)
        assert done.returncode == 0, done.stderr
        (flow_run,) = httpx.post(f"http://127.0.0.1:{port}/api/flow_runs/filter").json()
        logs = httpx.post(f"http://127.0.0.1:{port}/api/logs/filter").text
    finally:
        server.end()
    assert flow_run["state_type"] == "COMPLETED"
    assert json.loads(done.stdout)["version"] in logs


def test_a_server_that_is_away_is_named(project, port):
    project.spec(questions(1))
    done = run_against(port)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert f"Cannot use the Prefect server at http://127.0.0.1:{port}/api" in done.stderr
