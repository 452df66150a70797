"""`run` and `build` go through Prefect only when something asks for it, and give the same version either way."""

import json
import os
import subprocess
import sys

import httpx
import pytest
from deciding import answers, columns
from loopback import free_port
from project import COMMAND, questions

from prefect_evals.cli.routing import has_a_server

URL = "http://127.0.0.1:1/api"


def records_of(store):
    return [json.loads(path.read_text()) for path in sorted(store.glob("runs/*/*.json"))]


def packages_imported_by(*arguments):
    program = "import sys; from prefect_evals.cli import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    done = subprocess.run([sys.executable, "-c", program, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_a_command_imports_only_what_it_needs(project):
    heavy = {"prefect", "datasets", "transformers", "torch"}
    assert not packages_imported_by("--help") & {*heavy, "pyarrow"}
    spec = project.spec(questions(2))
    assert not packages_imported_by("run", spec) & heavy
    assert not packages_imported_by("run", spec) & {*heavy, "matplotlib", "scipy.optimize"}


def test_a_report_is_drawn_again_unless_it_would_be_the_same(project):
    def is_drawn(fixed):
        for report in project.store.glob("reports/*/*/*"):
            report.write_text("old")
        summary = project.json("run", columns(project, answers(10, fixed=fixed)))
        with open(summary["report"]) as report:
            return report.read() != "old"

    assert [is_drawn(0), is_drawn(0), is_drawn(1), is_drawn(0)] == [True, False, True, True]
    for report in project.store.glob("reports/*/*/*"):
        report.unlink()
    assert is_drawn(0)


@pytest.mark.server
def test_the_flow_and_the_function_give_the_same_version(project):
    spec = project.spec(questions(3), candidate={"engine": project.engine | {"dtype": "float16"}})
    assert project.json("build", spec, "--prefect")["builds"][0]["state"] == "built"
    assert project.json("build", spec)["builds"][0]["state"] == "cached"
    direct = project.json("run", spec, "--store", "direct")
    as_a_flow = project.json("run", spec, "--store", "flow", "--prefect")
    assert as_a_flow.keys() == direct.keys()
    assert as_a_flow["version"] == direct["version"]
    assert as_a_flow["requests"] == direct["requests"]
    assert records_of(project.folder / "direct")[0]["flow_run_id"] is None
    assert records_of(project.folder / "flow")[0]["flow_run_id"]


@pytest.mark.server
def test_a_server_in_a_profile_gets_the_run(project, server_url):
    profiles = project.folder / "profiles.toml"
    profiles.write_text(f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{server_url}"\n')
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    environment["PREFECT_PROFILES_PATH"] = str(profiles)
    subprocess.run([COMMAND, "run", project.spec(questions(2))], env=environment, check=True)
    (record,) = records_of(project.store)
    assert httpx.get(f"{server_url}/flow_runs/{record['flow_run_id']}").json()["state_type"] == "COMPLETED"
    logs = httpx.post(f"{server_url}/logs/filter", json={"logs": {"flow_run_id": {"any_": [record["flow_run_id"]]}}})
    assert record["version"] in logs.text


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".env", f"PREFECT_API_URL={URL}"),
        ("prefect.toml", f'api.url = "{URL}"'),
        ("pyproject.toml", f'[tool.prefect.api]\nurl = "{URL}"'),
        ("home/profiles.toml", f'active = "a"\n[profiles.a]\nPREFECT_API_URL = "{URL}"'),
    ],
)
def test_prefect_is_asked_whenever_one_of_its_files_could_name_a_server(project, monkeypatch, file, text):
    monkeypatch.setattr("prefect_evals.tasks.temporary_server.configured_url", lambda: URL)
    monkeypatch.setenv("PREFECT_HOME", str(project.folder / "home"))
    monkeypatch.delenv("PREFECT_API_URL")
    assert not has_a_server()
    (project.folder / "home").mkdir()
    (project.folder / file).write_text(text)
    assert has_a_server()
    monkeypatch.setenv("PREFECT_API_URL", "")
    assert not has_a_server()


def test_a_server_that_is_down_is_named(project):
    url = f"http://127.0.0.1:{free_port()}/api"
    environment = os.environ | {"PREFECT_API_URL": url, "PREFECT_CLIENT_MAX_RETRIES": "0"}
    done = subprocess.run([COMMAND, "run", project.spec(questions(1))], env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert f"Cannot use the Prefect server at {url}" in done.stderr


@pytest.mark.parametrize("command", ["run", "check", "build"])
def test_space_around_a_specs_path_is_dropped_and_a_blank_one_is_named(project, command):
    assert project.cli(command, f" {project.spec(questions(1))}\r\n", "--store", "kept\n")[0] == 0
    assert not list(project.folder.glob("kept?"))
    for blank in ("", " \n"):
        assert project.cli(command, blank) == (2, "", "Error: The spec is blank. Give the path or URL of one.\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("60", "Write seconds in JSON"),
        ('{"silense": 60}', "silense"),
        ('{"save": 0}', "greater than 0"),
        ('{"silence": 5}', "at least three times `heartbeat`"),
    ],
)
def test_wrong_timeouts_are_refused(project, monkeypatch, text, message):
    monkeypatch.setenv("PREFECT_EVALS_TIMEOUTS", text)
    assert message in project.refusal(questions(1))
