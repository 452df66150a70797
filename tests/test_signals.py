"""The installed command, as a process of its own: its first run, and what a signal leaves."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from project import COMMAND, has_ended, questions, wait_for, write_jsonl

ROWS = 400


def interrupt(project, command, ready, signal_number):
    """Signal a command as a terminal, `timeout` or `kill` would. Return its status and log once all have ended."""
    with (project.folder / "log").open("w+") as log:
        process = subprocess.Popen(
            [COMMAND, *command],
            stdout=log,
            stderr=log,
            start_new_session=True,
            # A shell ignores Ctrl-C in what it starts in the background, and the tests may have been.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            wait_for(lambda: process.poll() is not None or ready())
            family = psutil.Process(process.pid).children(recursive=True)
            assert project.engine_pids[0] in [child.pid for child in family]
            (os.kill if signal_number == signal.SIGKILL else os.killpg)(process.pid, signal_number)
            status = process.wait(timeout=60)
        finally:
            process.kill()
        wait_for(lambda: all(map(has_ended, family)), seconds=20)
        log.seek(0)
        return status, log.read()


@pytest.mark.parametrize(
    "signal_number",
    [pytest.param(signal.SIGINT, marks=pytest.mark.long), signal.SIGTERM, signal.SIGKILL],
    ids=lambda number: number.name,
)
def test_p3_a_signal_keeps_finished_rows_and_leaves_no_process(project, signal_number):
    project.model(delay=0.1)
    project.spec(questions(ROWS))

    def ready():
        if signal_number == signal.SIGKILL:
            return any(project.store.glob("generations/*/*.parquet"))
        # Well before the first timed save, so that only the signal's own save can keep anything.
        return project.engine_pids and time.time() - (project.folder / "pids").stat().st_mtime > 2

    status, log = interrupt(project, ["run", "spec.yaml"], ready, signal_number)
    assert status == (-signal.SIGKILL if signal_number == signal.SIGKILL else 130)
    assert "Traceback" not in log
    forecast = project.json("check", "spec.yaml")["requests"]
    assert 0 < forecast["reuse"] < ROWS
    assert not list(project.store.glob("versions/*/*"))
    resumed = project.run(limit=ROWS // 100)["requests"]
    assert resumed["generated"] + resumed["reused"] == ROWS // 100
    assert resumed["reused"] > 0


def test_an_interrupted_generate_leaves_no_output_and_resumes(project):
    project.model(delay=0.1)
    write_jsonl(project.folder / "in.jsonl", [{"prompt": str(index)} for index in range(60)])
    command = ["generate", "--model", "model", "--input", "in.jsonl", "--output", "out.jsonl"]
    command += ["--engine", "transformers", "--engine-option", f"python={project.python}"]

    def ready():
        return project.engine_pids and time.time() - (project.folder / "pids").stat().st_mtime > 1

    assert interrupt(project, command, ready, signal.SIGTERM)[0] == 130
    assert not (project.folder / "out.jsonl").exists()
    status, _, log = project.cli(*command)
    assert (status, " 0 reused" in log) == (0, False)


@pytest.mark.long
def test_the_very_first_run_under_a_profile_with_no_server(project):
    home = project.folder / "home"
    home.mkdir()
    (home / "profiles.toml").write_text('active = "mine"\n[profiles.mine]\n')
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_LOG")}
    environment |= {"PREFECT_HOME": str(home), "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "1"}
    project.spec([*questions(2), {"q": "x", "a": ""}])
    done = subprocess.run([COMMAND, "run", "spec.yaml", "--json"], env=environment, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert json.loads(done.stdout)["requests"] == {"generated": 2, "reused": 0, "failed": 1}
    assert "rows/s" in done.stderr
    assert "Traceback" not in done.stderr


def test_help_imports_nothing_heavy():
    program = "import sys; from prefect_evals.cli import main; main(['--help']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "prefect_evals.cli" in modules
    assert not {"prefect", "datasets", "transformers", "pyarrow", "torch"} & set(modules)
