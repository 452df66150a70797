"""An engine that another package brings: the one in examples/engine_plugin."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from project import questions

from prefect_evals.engines.registry import GROUP, load_plugin, plugin_identity
from prefect_evals.engines.select import choose_engine

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/engine_plugin"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves what `pip install` would, for this process and its children."""
    site = tmp_path / "site"
    site.mkdir()
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    shutil.copytree(EXAMPLE / "greedy_engine", site / "greedy_engine")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    def install(package=project["name"], version=project["version"], **engines):
        folder = site / f"{package.replace('-', '_')}.dist-info"
        folder.mkdir(exist_ok=True)
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
        lines = (f"{name} = {target}" for name, target in (engines or project["entry-points"][GROUP]).items())
        (folder / "entry_points.txt").write_text("\n".join([f"[{GROUP}]", *lines]))
        monkeypatch.syspath_prepend(site)
        return site / "greedy_engine"

    yield install
    for name in [name for name in sys.modules if name.startswith("greedy_engine")]:
        del sys.modules[name]


@pytest.mark.engines
def test_the_conformance_suite_runs_on_it(install, tmp_path):
    install()
    files = [ROOT / "tests/engines/test_engines.py", ROOT / "tests/engines/test_engine_adapters.py"]
    suite = [*files, "-m", "conformance", "-k", "test_texts or continuation or adapter", "-n", "0"]
    options = ["-p", "no:cacheprovider", "--basetemp", tmp_path / "inner", "-rp"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", *suite, *options]
    ran = subprocess.run(command, env=environment | {"TEST_ENGINE": "greedy"}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout
    assert "test_texts[greedy-stop]" in ran.stdout


def test_its_name_and_release_are_in_its_keys(install):
    install(version="1.1")
    identity = choose_engine(load_plugin("greedy")(), is_prebuilt=False).description.identity
    assert identity["name"] == "greedy"
    assert identity["plugin"] == "greedy-engine 1.1"


def test_an_edit_to_its_code_changes_its_keys(install):
    worker = install() / "worker.py"
    before = plugin_identity("greedy")
    assert plugin_identity("greedy") == before
    worker.write_text(worker.read_text().replace("argmax", "argmin"))
    assert plugin_identity("greedy") != before


def test_a_runner_that_lacks_a_member_is_named_at_once(install, project):
    with (install() / "worker.py").open("a") as worker:
        worker.write("del GreedyRunner.gives_logprobs\nload = lambda *_: GreedyRunner(None)\n")
    (row,) = project.rows(questions(1), candidate={"engine": "greedy"})
    assert "greedy_engine.worker.load returns lacks gives_logprobs" in row["error"]


def test_what_it_does_not_claim_is_refused(install, project):
    install()
    project.model()
    greedy = {"engine": "greedy"}
    sampled = project.refusal(questions(1), candidate=greedy, generation={"temperature": 1})
    assert "the engine greedy cannot honour `temperature`" in sampled
    adapted = project.refusal(candidate=greedy | {"adapter": str(project.adapter())})
    assert "takes no `adapter`. Remove it, or set `merge: true`" in adapted


def test_specs_know_it(install, project):
    install()
    assert "greedy" in project.refusal(questions(1), candidate={"engine": "gredy"})
    _, schema, _ = project.cli("schema")
    spec = {"name": "it", "candidates": {"it": {"model": "m", "engine": "greedy"}}, "benchmarks": {"it": {"data": "d"}}}
    assert Draft7Validator(json.loads(schema)).is_valid(spec)


@pytest.mark.parametrize(
    ("target", "message"),
    [("absent:Options", "cannot be loaded (ModuleNotFoundError"), ("json:loads", "must be an `EngineOptions` class")],
)
def test_a_broken_one_is_named(install, project, target, message):
    install("broken", mine=target)
    assert message in project.refusal(questions(1), candidate={"engine": "mine"})


def test_two_packages_cannot_share_a_name(install, project):
    install()
    install("rival", greedy="json:loads")
    assert "several installed packages" in project.refusal(questions(1), candidate={"engine": "greedy"})
