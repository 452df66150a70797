"""Builds in the store and on hosts. A host here is a cache folder."""

import os
import subprocess

import pytest
from project import COMMAND, questions, wait_for

from prefect_evals.pipeline.preflight import preflight
from prefect_evals.pipeline.runs import run_build


@pytest.fixture
def spec(project):
    return project.spec(questions(1), candidate={"engine": project.engine | {"dtype": "float16"}})


@pytest.fixture
def move_to(project, monkeypatch):
    return lambda host: monkeypatch.setenv("PREFECT_EVALS_CACHE", str(project.folder / host))


def build(spec):
    return run_build(*preflight(spec, None, None))


def state_of(spec):
    return build(spec)["builds"][0]["state"]


def builds_begun(project):
    log = project.folder / "builds"
    return len(log.read_text().split()) if log.exists() else 0


def start_build(project, host):
    own = {"PREFECT_EVALS_CACHE": str(project.folder / host)}
    return subprocess.Popen([COMMAND, "build", "spec.yaml"], env=os.environ | own)


def test_one_hosts_build_serves_the_rest(project, spec, move_to):
    assert [state_of(spec), state_of(spec), project.engine_pids] == ["built", "cached", []]
    move_to("second")
    assert project.json("build", spec)["builds"][0]["state"] == "fetched"
    assert project.json("run", spec)["metrics"][0]["value"] == 1
    assert builds_begun(project) == 1


def test_a_run_builds_what_is_missing_and_new_weights_need_a_new_build(project, spec):
    assert project.json("run", spec)["metrics"][0]["value"] == 1
    project.model(replies={"": "other"})
    assert project.json("run", spec)["metrics"][0]["value"] == 0
    assert builds_begun(project) == len(list(project.store.glob("builds/*/build.json"))) == 2


@pytest.mark.parametrize(
    ("pattern", "content"),
    [("*/model.safetensors", "{}"), ("*/model.safetensors", None), ("build.json", '{"fil'), ("build.json", None)],
)
def test_a_damaged_or_unfinished_build_is_made_again(project, spec, move_to, pattern, content):
    build(spec)
    (file,) = project.store.glob(f"builds/*/{pattern}")
    file.write_text(content) if content else file.unlink()
    move_to("second")
    assert state_of(spec) == "built"
    move_to("third")
    assert state_of(spec) == "fetched"


def test_a_killed_build_leaves_nothing_that_passes_for_finished(project, spec, move_to):
    (project.folder / "model/stall").touch()
    with start_build(project, "first") as process:
        try:
            wait_for(lambda: builds_begun(project) or process.poll() is not None)
        finally:
            process.kill()
    assert list(project.folder.glob("first/builds/*/maker"))
    (project.folder / "model/stall").unlink()
    move_to("first")
    assert state_of(spec) == "built"
    assert project.json("run", spec)["metrics"][0]["value"] == 1


def test_two_hosts_that_build_at_once_do_no_harm(project, spec, move_to):
    (project.folder / "model/stall").touch()
    with start_build(project, "first") as first, start_build(project, "second") as second:
        try:
            wait_for(lambda: builds_begun(project) == 2)
        finally:
            (project.folder / "model/stall").unlink()
    assert first.returncode == 0
    assert second.returncode == 0
    move_to("third")
    assert state_of(spec) == "fetched"


def test_a_failed_build_says_why(project, spec):
    (project.folder / "builds").mkdir()
    assert "IsADirectoryError" in build(spec)["builds"][0]["error"]
    assert project.cli("build", spec)[0] == 3
    assert not list(project.store.glob("builds/*"))
