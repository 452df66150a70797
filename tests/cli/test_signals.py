"""The installed command, as a process of its own: its first run, and what a signal leaves."""

import os
import signal
import subprocess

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


def has_answered(project):
    """The engine has moved on from its first answers, so the lane has them."""
    served = project.folder / "served"
    return served.exists() and served.read_text().count("\n") > 5


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_p3_a_signal_keeps_finished_rows_and_leaves_no_process(project, signal_number):
    is_killed = signal_number == signal.SIGKILL
    # With no timed save, only the signal's own can keep anything.
    project.timeouts(save=0.1 if is_killed else 3600)
    project.model(delay=0.1)
    project.spec(questions(ROWS))

    def ready():
        return any(project.store.glob("generations/*/*.parquet")) if is_killed else has_answered(project)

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
    write_jsonl(project.folder / "in.jsonl", [{"prompt": str(index)} for index in range(30)])
    command = ["generate", "--model", "model", "--input", "in.jsonl", "--output", "out.jsonl"]
    command += ["--engine", "transformers", "--engine-option", f"python={project.python}"]
    assert interrupt(project, command, lambda: has_answered(project), signal.SIGTERM)[0] == 130
    assert not (project.folder / "out.jsonl").exists()
    status, _, log = project.cli(*command)
    assert status == 0
    assert " 0 reused" not in log


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_the_temporary_server_ends_with_its_run(project, monkeypatch, tmp_path_factory, signal_number):
    """The first also creates Prefect's database, under a profile that allows no temporary server of Prefect's own."""
    home = tmp_path_factory.getbasetemp() / "prefect-home"
    home.mkdir(exist_ok=True)
    (home / "profiles.toml").write_text('active = "mine"\n[profiles.mine]\n')
    monkeypatch.setenv("PREFECT_HOME", str(home))
    project.model(delay=0.1)
    command = ["run", project.spec(questions(ROWS)), "--prefect"]
    status, log = interrupt(project, command, lambda: has_answered(project), signal_number)
    assert status == (130 if signal_number == signal.SIGINT else -signal.SIGKILL)
    assert "Traceback" not in log
