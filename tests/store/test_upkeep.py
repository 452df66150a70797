"""`verify` and `prune`."""

import json
import os
import shutil
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from project import questions

from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.pipeline import runs
from prefect_evals.store import prune
from prefect_evals.store.generations import store_completions
from prefect_evals.store.store import Store

AT_ONCE = ("--grace-hours", 0)


def run_built(project, count=2, **keys):
    """A run that leaves every kind of file in the store."""
    engine = project.engine | {"dtype": "float16"}
    return project.run(questions(count), candidate={"engine": engine, "adapter": str(project.adapter())}, **keys)


def files_of(project):
    return {str(path.relative_to(project.store)) for path in project.store.rglob("*") if path.is_file()}


def damaged(project):
    status, output, _ = project.cli("verify", "--json")
    paths = [damage["path"] for damage in json.loads(output)["damaged"]]
    assert status == (3 if paths else 0)
    return paths


def listed(report):
    return sorted((item["kind"], item["name"]) for item in report["items"])


def versions_of(project, name="demo"):
    return [entry["version"] for entry in project.json("versions", name)]


def age(project, days):
    """Make all that is stored this much older."""
    for path in project.store.glob("runs/*/*.json"):
        record = json.loads(path.read_text())
        finished = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() - days * 86400))
        path.write_text(json.dumps(record | {"finished": finished}))
    for path in project.store.rglob("*"):
        os.utime(path, (time.time() - days * 86400,) * 2)


def test_verify_passes_a_sound_store(project):
    run_built(project)
    report = project.json("verify")
    unchecked = {path for path in files_of(project) if path.endswith(("README.md", "store.json", ".html"))}
    assert report["damaged"] == []
    assert report["checked"] == len(files_of(project) - unchecked)


@pytest.mark.parametrize(
    "pattern",
    [
        *("generations/*/*", "builds/*/build.json", "builds/*/*/model.safetensors", "probes/*"),
        *("versions/*/*/rows/*", "versions/*/*/manifest.json", "versions/*/*/requests.parquet", "runs/*/*"),
    ],
)
def test_verify_names_a_file_that_is_cut_short_and_a_rerun_mends_it(project, pattern):
    version = run_built(project)["version"]
    (path,) = project.store.glob(pattern)
    path.write_bytes(path.read_bytes()[:-5])
    assert damaged(project)[0] == str(path.relative_to(project.store))
    if not pattern.startswith(("builds", "runs")):
        assert run_built(project)["version"] == version
        assert damaged(project) == []


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        ("generations/*/*", ["generations"]),
        ("versions/*/*/manifest.json", ["versions", "aliases"]),
        ("runs/*/*", ["aliases"]),
    ],
)
def test_verify_follows_references(project, pattern, named):
    project.run(questions(1))
    for folder in ("versions", "runs"):
        shutil.rmtree(project.store / folder)
    project.run(questions(2))
    project.json("promote", "demo", "live")
    min(project.store.glob(pattern)).unlink()
    assert [path.partition("/")[0] for path in damaged(project)] == named
    project.run()
    assert damaged(project) == []


def test_an_aliased_version_that_lost_its_manifest_is_named_spared_and_mended(project):
    older = project.run(questions(1), id="q")["version"]
    newer = project.run(questions(200), id="q")
    project.json("promote", "demo", "live")
    Path(newer["uri"], "manifest.json").unlink()
    _, output, log = project.cli("show", "demo")
    assert older in output
    assert f"Passed over demo@{newer['version']}" in log
    before = files_of(project)
    assert project.cli("prune", "--yes", *AT_ONCE)[0] == 2
    assert files_of(project) == before
    top = {"gate": {"baseline": "demo@live", "max_drop": 0.03}}
    assert [project.run(id="q", top=top)["gate"]["verdict"] for _ in range(2)] == ["inconclusive", "pass"]


def test_prune_leaves_a_live_run_alone_and_clears_a_dead_ones_lease(project, monkeypatch):
    old = project.run(questions(1))["version"]
    project.model("other", replies={"question": "no"})
    project.run(candidate={"model": "other"})
    project.model("third", replies={"question": "maybe"})
    publish, removed = runs.publish, []

    def prune_first(*arguments):
        shutil.copytree(project.store / "live", "leases")
        removed.extend(project.json("prune", "--keep", 1, "--yes", *AT_ONCE)["items"])
        return publish(*arguments)

    monkeypatch.setattr(runs, "publish", prune_first)
    project.run(candidate={"model": "third"})
    assert removed == []
    assert old in versions_of(project)
    assert damaged(project) == []
    shutil.copytree("leases", project.store / "live", dirs_exist_ok=True)
    age(project, 1)
    kinds = [kind for kind, _ in listed(project.json("prune", "--keep", 1, "--yes", *AT_ONCE))]
    assert kinds == ["generations"] * 2 + ["unfinished"] + ["version"] * 2


def test_of_several_answers_to_one_request_every_run_takes_the_oldest_and_says_so(project):
    first = project.run(questions(2))
    (batch,) = project.store.glob("generations/*/*")
    for text in "abcdefgh":
        rival = Completion(pq.read_table(batch)["key"][0].as_py(), text, "eos", None, [1])
        store_completions(Store(str(project.store)), batch.parent.name, [rival])
    output = project.cli("run", "spec.yaml")[1]
    assert first["disputed"] == 0
    assert first["version"] in output
    assert "1 requests have several answers" in output


def test_verify_names_a_file_of_rows_that_is_no_part_of_its_version(project):
    (rows,) = Path(project.run(questions(2))["uri"], "rows").iterdir()
    stray = shutil.copy(rows, rows.with_name("part-00009.parquet"))
    assert damaged(project) == [str(stray.relative_to(project.store))]


def test_an_edited_score_is_named_and_never_shown(project):
    manifest = Path(project.run(questions(2))["uri"], "manifest.json")
    manifest.write_text(manifest.read_text().replace('"value": 1.0', '"value": 0.5'))
    assert "manifest.json has changed" in project.cli("verify")[1]
    status, output, log = project.cli("show", "demo")
    assert status == 2
    assert output == ""
    assert "has changed since it was published" in log


def test_rewritten_rows_are_not_exported(project):
    (rows,) = Path(project.run(questions(2))["uri"], "rows").iterdir()
    pq.write_table(pq.read_table(rows).slice(1), rows)
    status, _, log = project.cli("export", "demo", "--output", "rows.jsonl")
    assert status == 2
    assert "missing or damaged" in log
    assert not (project.folder / "rows.jsonl").exists()


def test_a_batch_that_reads_well_but_was_changed_is_generated_again(project):
    version = project.run(questions(2))["version"]
    (batch,) = project.store.glob("generations/*/*")
    table = pq.read_table(batch)
    pq.write_table(table.set_column(1, "text", [["wrong", "wrong"]]), batch)
    assert project.cli("verify")[0] == 3
    summary = project.run()
    assert summary["requests"]["generated"] == 2
    assert summary["version"] == version
    assert project.cli("verify")[0] == 0


@pytest.mark.parametrize("command", ["verify", "prune"])
def test_a_folder_that_is_no_store_is_refused(project, command):
    status, _, log = project.cli(command, "--store", "model")
    assert status == 2
    assert "There is no store" in log


def test_prune_shows_and_then_removes_what_only_old_versions_use(project):
    old = run_built(project)["version"]
    before = files_of(project)
    project.model("other", replies={"question": "no"})
    new = project.run(candidate={"model": "other"})["version"]
    everything = files_of(project)
    shown = project.json("prune", "--keep", 1, *AT_ONCE)
    assert [kind for kind, _ in listed(shown)] == ["build", "generations", "version"]
    assert listed(shown)[2][1] == f"demo@{old}"
    assert files_of(project) == everything
    assert listed(project.json("prune", "--keep", 1, "--yes", *AT_ONCE)) == listed(shown)
    assert files_of(project) == everything - before | {"store.json"}
    assert versions_of(project) == [new]
    assert project.cli("verify")[0] == 0
    assert project.run(candidate={"model": "other"})["requests"]["generated"] == 0


def test_prune_keeps_what_a_remaining_version_shares(project):
    run_built(project, 2)
    run_built(project, 3)
    assert [kind for kind, _ in listed(project.json("prune", "--keep", 1, "--yes", *AT_ONCE))] == ["version"]
    assert run_built(project, 3)["requests"]["generated"] == 0


def test_prune_spares_the_version_that_a_bare_name_means(project):
    full = project.run(questions(3))["version"]
    *_, latest = (project.run(limit=limit)["version"] for limit in (1, 2))
    project.json("prune", "--keep", 1, "--yes", *AT_ONCE)
    assert versions_of(project) == [latest, full]


def test_retention_by_age_count_and_name(project):
    first, second, third = (project.run(questions(count))["version"] for count in (1, 2, 3))
    other = [project.run(questions(count), top={"name": "Other"})["version"] for count in (1, 2)]
    age(project, 10)
    project.run(questions(1))

    def past(*flags):
        return {name.partition("@")[2] for _, name in listed(project.json("prune", *flags))}

    assert past() == past("--older-than-days", 11) == set()
    assert past("--older-than-days", 9) == {second, third, other[0]}
    assert past("--older-than-days", 9, "--keep", 2) == {second}
    assert past("Other", "--keep", 1) == {other[0]}
    assert versions_of(project)[0] == first
    assert [project.cli("prune", *flags)[0] for flags in (["demo"], ["demmo", "--keep", 1], ["--keep", 0])] == [2] * 3


def test_prune_spares_what_a_live_run_may_own_and_what_is_not_ours(project):
    summary = run_built(project)
    (build,) = project.store.glob("builds/*")
    leftovers = [build / ("0" * 32) / "weights", project.store / f"runs/demo/.{'a' * 32}.partial"]
    leftovers.append(project.store / f"work/{'b' * 32}/job.json")
    foreign = [project.store / "notes.txt", project.store / "builds/mine/notes.txt"]
    for path in (*leftovers, *foreign):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    unpublished = shutil.copytree(summary["uri"], Path(summary["uri"]).with_name("0" * 12))
    (unpublished / "manifest.json").unlink()
    report = project.json("prune", "--yes")
    assert report["items"] == []
    assert report["spared"] == 4
    age(project, 3)
    assert [kind for kind, _ in listed(project.json("prune", "--yes"))] == ["unfinished"] * 4
    assert [path.exists() for path in (*leftovers, unpublished, *foreign)] == [False] * 4 + [True] * 2
    assert project.cli("verify")[0] == 0


def test_a_version_that_is_run_again_during_a_prune_stays(project, monkeypatch):
    first, _ = (project.run(questions(count))["version"] for count in (1, 2))
    find_items = prune._Survey.items

    def then_run(survey):
        items = find_items(survey)
        project.run(questions(1))
        return items

    monkeypatch.setattr(prune._Survey, "items", then_run)
    assert project.json("prune", "--keep", 1, "--yes", *AT_ONCE)["items"] == []
    assert project.json("show", "demo")["version"] == first


def test_prune_removes_nothing_while_a_manifest_is_damaged(project):
    Path(project.run(questions(1))["uri"], "manifest.json").write_text("{}")
    before = files_of(project)
    assert project.cli("prune", "--yes", *AT_ONCE)[0] == 2
    assert files_of(project) == before
