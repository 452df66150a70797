"""Versions, and the commands that read them."""

import csv
import hashlib
import json
import shutil
import sys
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from project import questions, read_jsonl, rows_of, summary_of, write_jsonl

from prefect_evals.store import versions

OLD = {"candidates": {"old": {"column": "old"}}}


def test_a_version_is_a_dataset(project):
    project.model(replies={"question 1": " no.more"})
    summary = project.run(questions(2), chat=False, generation={"stop": "."}, id="q")
    rows = list(datasets.load_dataset(summary["uri"], split="train"))
    assert rows[1].pop("seconds") > 0
    assert rows[1] == {
        "benchmark": "quiz",
        "candidate": "tiny",
        "sample_id": "question 1",
        "repeat": 0,
        "input": '{"q": "question 1", "a": "ok"}',
        "prompt": "question 1",
        "output": " no",
        "target": "ok",
        "finish_reason": "stop",
        "stop": ".",
        "error": None,
        "prompt_tokens": 11,
        "output_tokens": 4,
        "truncated": False,
        "scores": {"exact": 0.0},
        "extracted": {"exact": "no"},
        "loglikelihoods": None,
        "token_ids": None,
        "logprobs": None,
        "counts": None,
        "drift": None,
        "transcript": None,
        "reasoning": None,
        "served_model": None,
        "extras": None,
        "media": None,
    }
    manifest = json.loads(Path(summary["uri"], "manifest.json").read_text())
    ((path, sha256),) = manifest["files"].items()
    assert hashlib.sha256(Path(summary["uri"], path).read_bytes()).hexdigest() == sha256
    assert manifest["resolved"]["benchmarks"]["quiz"]["candidates"]["tiny"]["generation"]["temperature"] == 0


def test_without_scorers_a_version_holds_the_generations(project):
    summary = project.run(questions(1), target=None, scorers=None)
    assert summary["metrics"] == []
    assert datasets.load_dataset(summary["uri"], split="train")[0]["output"] == "ok"
    assert project.cli("export", "demo", "--output", "out.jsonl")[0] == 0
    assert read_jsonl(project.folder / "out.jsonl")[0]["scores"] == {}


def test_rows_keep_their_order_over_several_files(project, monkeypatch):
    monkeypatch.setattr(versions, "_ROWS_PER_GROUP", 2)
    monkeypatch.setattr(versions, "_GROUPS_PER_FILE", 2)
    summary = project.run(questions(11), id="q")
    assert len(list(Path(summary["uri"], "rows").iterdir())) == 3
    assert [row["sample_id"] for row in rows_of(summary)] == [record["q"] for record in questions(11)]


def test_a_column_is_scored_with_no_engine(project):
    records = [{"a": "4", "old": old} for old in (4, "five", "it is 5", None)]
    summary = project.run(records, prompt=None, scorers=["number"], top=OLD)
    assert [summary["metrics"][0][key] for key in ("value", "n", "failed", "no_answer")] == [0.25, 4, 1, 1]
    assert [row["sample_id"] for row in rows_of(summary)] == ["0", "1", "2", "3"]


def test_a_bare_name_is_the_latest_complete_unlimited_run(project):
    limited = project.run(questions(3), limit=1)["version"]
    status, output, log = project.cli("show", "demo")
    assert status == 0
    assert limited in output
    assert "no complete run without --limit" in log
    full = project.run()["version"]
    changed = project.run(scorers=["contains"])["version"]
    project.run()
    project.run(limit=1)
    broken = project.run([*questions(3), {"q": "x", "a": ""}])["version"]
    assert project.json("show", "demo")["version"] == full
    assert project.json("show", f"demo@{changed[:6]}")["metrics"][0]["metric"] == "contains"
    assert "INCOMPLETE" in project.cli("show", f"demo@{broken}")[1]
    history = [(entry["version"], entry["runs"], entry["limited"]) for entry in project.json("versions", "demo")]
    assert history == [(broken, 1, False), (limited, 2, True), (full, 2, False), (changed, 1, False)]
    assert "complete, limited" in project.cli("versions", "demo")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "demmo"], "Did you mean 'demo'?"),
        (["show", "demo@zz"], "No versions match"),
        (["versions", "demo", "--store", "elsewhere"], "--store"),
        (["export", "demo", "--output", "rows.txt"], "ends in .jsonl"),
    ],
)
def test_a_wrong_name_is_explained(project, arguments, message):
    project.run([{"a": "x", "old": "x"}], prompt=None, top=OLD)
    status, _, log = project.cli(*arguments)
    assert status == 2
    assert message in log


def test_a_version_with_no_manifest_is_not_shown_and_is_published_again(project):
    summary = project.run(questions(1))
    Path(summary["uri"], "manifest.json").unlink()
    assert project.cli("show", "demo")[0] == 2
    project.run()
    assert project.json("show", "demo")["version"] == summary["version"]


def test_a_name_whose_versions_were_removed(project):
    shutil.rmtree(project.run(questions(1))["uri"])
    status, _, log = project.cli("show", "demo")
    assert status == 2
    assert "have been removed" in log


def test_a_store_from_a_newer_release_is_refused(project):
    project.store.mkdir()
    (project.store / "store.json").write_text('{"format": 99}')
    assert "Upgrade prefect-evals" in project.refusal(questions(1))


def test_a_bucket_without_its_extra_is_refused(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "adlfs", None)
    assert "[azure] extra" in project.refusal(questions(1), top={"store": "az://evals/store"})


def test_a_store_that_stays_away_ends_the_run_with_its_cause(project, monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("no route")

    project.timeouts(outage=0.01)
    monkeypatch.setattr(MemoryFileSystem, "put_file", refuse)
    status, _, log = project.cli("run", project.spec(questions(1)), "--store", f"memory://{project.folder.name}")
    assert status == 3
    assert "failed for 0.01 seconds (no route)" in log


def test_export(project):
    write_jsonl(project.folder / "data.jsonl", [{"a": "-5", "old": "-5", "é": 1}, {"a": "1", "old": "=1+1"}])
    shared = {"data": "data.jsonl", "target": "{{ a }}"}
    benchmarks = {"one": shared | {"scorers": "exact"}, "two": shared | {"scorers": "number"}}
    summary = project.run(top=OLD | {"benchmarks": benchmarks})
    for suffix in ("jsonl", "csv", "parquet"):
        assert project.cli("export", "demo", "--output", f"out/rows.{suffix}")[0] == 0
    out = project.folder / "out"
    rows = read_jsonl(out / "rows.jsonl")
    assert rows[0]["input"] == {"a": "-5", "old": "-5", "é": 1}
    assert [row["scores"] for row in rows] == [{"exact": 1}, {"exact": 0}, {"number": 1}, {"number": 0}]
    with (out / "rows.csv").open(encoding="utf-8", newline="") as file:
        assert [row["output"] for row in csv.DictReader(file)][:2] == ["-5", "'=1+1"]
    assert pq.read_table(out / "rows.parquet").to_pylist() == rows_of(summary)


def test_a_store_that_is_not_a_local_folder(project):
    store = f"memory://{project.folder.name}"
    spec = project.spec(questions(2))
    assert [summary_of(spec, store=store)["requests"]["generated"] for _ in range(2)] == [2, 0]
    assert project.cli("export", "demo", "--store", store, "--output", "rows.jsonl")[0] == 0
    assert len(read_jsonl(project.folder / "rows.jsonl")) == 2


def test_check_shows_a_prompt_and_writes_nothing(project):
    status, output, _ = project.cli("check", project.spec(questions(3)))
    assert status == 0
    assert "<s>[user]question 0[assistant]" in output
    assert "generate 3 and reuse 0" in output
    assert not project.store.exists()
    assert project.engine_pids == []


def test_export_never_replaces_the_data(project):
    project.run(questions(2), data="data*.jsonl")
    status, _, log = project.cli("export", "demo", "--output", "data.jsonl")
    assert status == 2
    assert read_jsonl(project.folder / "data.jsonl") == questions(2)
    assert "would replace" in log


def test_an_unreadable_target_is_forecast_and_kept(project):
    spec = project.spec([{"q": "x", "a": "1"}, {"q": "y", "a": "many"}], scorers=["number"])
    assert "It would be incomplete" in project.cli("check", spec)[1]
    assert [row["target"] for row in project.rows(scorers=["number"])] == ["1", "many"]


@pytest.mark.parametrize("change", ["more", "fewer"])
def test_a_batch_with_other_columns_than_ours_is_reused(project, change):
    version = project.run(questions(2))["version"]
    (batch,) = project.store.glob("generations/*/*")
    table = pq.read_table(batch)
    other = table.append_column("novelty", [["a", "b"]]) if change == "more" else table.drop_columns("transcript")
    pq.write_table(other, batch)
    batch.rename(batch.with_stem(hashlib.sha256(batch.read_bytes()).hexdigest()[:32]))
    again = project.run()
    assert again["requests"] == {"generated": 0, "reused": 2, "failed": 0}
    assert again["version"] == version


def test_rows_that_another_run_overwrites_during_publication_are_written_again(project, monkeypatch):
    write, overwritten = versions._write_version, []

    def write_beside_another_run(*arguments):
        write(*arguments)
        if not overwritten:
            overwritten.extend(project.store.glob("versions/*/*/rows/*"))
            overwritten[0].write_bytes(b"the other run's")

    monkeypatch.setattr(versions, "_write_version", write_beside_another_run)
    assert project.run(questions(2))["new_version"]
    assert project.cli("verify")[0] == 0
