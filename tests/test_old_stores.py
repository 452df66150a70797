"""What a release stored opens in every later one.

Each folder of `stores/` has a store, the project that made it, and what commands printed then. Never edit one: for
another format, add a folder.
"""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from project import read_jsonl

from prefect_evals.store.store import FORMAT

STORES = Path(__file__).with_name("stores")


@pytest.fixture(params=[f"format-{number}" for number in range(1, FORMAT + 1)])
def printed(project, request):
    shutil.copytree(STORES / request.param, project.folder, dirs_exist_ok=True)
    return json.loads(Path("printed.json").read_text())


def assert_holds(now, then, place=""):
    """A later release may add keys, and round the last digits another way."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key], f"{place} {key}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place} {index}")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), place


def test_every_command_reads_it_as_it_did(project, printed):
    for command, then in printed.items():
        assert_holds(project.json(*command.split(), "--store", "store"), then, command)
    assert project.json("verify", "--store", "store")["damaged"] == []
    assert project.json("prune", "--grace-hours", 0, "--store", "store")["items"] == []

    version = printed["show kept"]["version"]
    assert project.cli("export", "kept", "--store", "store", "--output", "rows.jsonl")[0] == 0
    stored = pq.read_table(f"store/versions/kept/{version}/rows", columns=["sample_id", "output", "logprobs"])
    assert_holds(read_jsonl(Path("rows.jsonl")), stored.to_pylist())

    assert project.cli("report", "kept", "--store", "store", "--output", "report.html")[0] == 0
    (report,) = Path("store/reports/kept", version).iterdir()
    now, then = (path.read_text(encoding="utf-8") for path in (Path("report.html"), report))
    assert_holds(*(json.JSONDecoder().raw_decode(page, page.index('{"baseline"'))[0] for page in (now, then)))


def test_its_spec_generates_nothing_and_is_the_same_version(project, printed):
    summary = project.json("run", "spec.yaml")
    assert (summary["requests"]["generated"], summary["new_version"], project.engine_pids) == (0, False, [])
    assert_holds(summary, printed["show kept"])
