"""What is generated again and what is not, and what a partial run shows."""

import json
import os
import shutil
from pathlib import Path

import pytest
from project import questions, rows_of

SAMPLING = {"temperature": 1, "top_p": 0.9}


def requests(generated, reused, failed=0):
    return {"generated": generated, "reused": reused, "failed": failed}


def test_a_second_run_generates_nothing_and_loads_no_engine(project):
    first, second = project.run(questions(4)), project.run()
    assert first["requests"] == requests(4, 0)
    assert second["requests"] == requests(0, 4)
    assert first["version"] == second["version"]
    assert len(project.engine_pids) == 1
    assert len(list(project.store.glob("runs/demo/*.json"))) == 2


def test_equal_requests_are_generated_once(project):
    assert project.run(questions(2) * 3)["requests"] == requests(2, 4)


@pytest.mark.parametrize(
    "change",
    [
        {"generation": SAMPLING | {"top_p": 0.8}},
        {"generation": SAMPLING | {"top_k": 5}},
        {"generation": SAMPLING | {"temperature": 0.5}},
        {"generation": SAMPLING | {"repetition_penalty": 1.1}},
        {"generation": SAMPLING | {"max_tokens": 5}},
        {"generation": SAMPLING | {"stop": "k"}},
        {"generation": SAMPLING | {"keep_special_tokens": True}},
        {"top": {"seed": 1}},
        {"system": "Be brief."},
        {"candidate": {"model": "other"}},
    ],
    ids=str,
)
def test_c1_what_shapes_an_answer_is_generated_afresh(project, change):
    project.model("other", replies={"": "no"})
    project.run(questions(2), generation=SAMPLING)
    assert project.run(**{"generation": SAMPLING} | change)["requests"] == requests(2, 0)


def test_c1_scorers_names_and_places_reuse_the_answers(project):
    first = project.run(questions(2))
    shutil.copytree(project.folder / "model", project.folder / "copy")
    moved = project.run(candidate={"model": "copy", "engine": project.engine | {"batch_size": 1}})
    assert moved["requests"] == requests(0, 2)
    assert moved["version"] == first["version"]
    rescored = project.run(scorers=["contains"], top={"name": "another", "seed": 9})
    assert rescored["requests"] == requests(0, 2)
    assert rescored["metrics"][0]["metric"] == "contains"


def test_the_engines_precision_and_the_end_tokens_are_in_the_key(project):
    project.run(questions(1))
    assert project.run(candidate={"engine": project.engine | {"dtype": "float16"}})["requests"] == requests(1, 0)
    (project.folder / "model" / "generation_config.json").write_text('{"eos_token_id": [1, 3]}')
    assert project.run()["requests"] == requests(1, 0)


def test_c2_overwritten_weights_are_generated_afresh(project):
    padding = "x" * 9 * 2**20  # large enough for its digest to be remembered
    project.model(replies={"": "ok"}, padding=padding)
    first = project.run(questions(1))
    project.model(replies={"": "no"}, padding=padding)
    second = project.run()
    assert rows_of(second)[0]["output"] == "no"
    assert second["requests"] == requests(1, 0)
    assert first["version"] != second["version"]


def test_c2_a_model_at_a_url_is_fetched_again_when_it_changes(project, web_root):
    folder, url = web_root
    for day, reply in enumerate(("ok", "no")):
        shutil.copytree(project.model(replies={"": reply}), folder / "model", dirs_exist_ok=True)
        os.utime(folder / "model" / "model.safetensors", (0, day * 86_400))
        assert project.rows(questions(1), candidate={"model": f"{url}/model"})[0]["output"] == reply


def test_c2_a_moved_hub_branch_is_generated_afresh_and_its_commit_recorded(project, hub_models):
    for reply in ("ok", "no"):
        commit = hub_models.push("team/tiny", project.model(replies={"": reply}))
        summary = project.run(questions(1), candidate={"model": "team/tiny", "revision": "main"})
        assert rows_of(summary)[0]["output"] == reply
        assert json.loads(Path(summary["uri"], "manifest.json").read_text())["commits"] == {"tiny": commit}


def test_each_sample_has_its_own_seed_wherever_it_stands(project):
    outputs = [row["output"] for row in project.rows(questions(2) + questions(1), generation=SAMPLING)]
    assert len(set(outputs)) == 3
    assert project.run(questions(2)[::-1], generation=SAMPLING)["requests"] == requests(0, 2)


def test_r1_a_failed_row_counts_as_wrong_and_is_retried(project):
    model = project.model(replies={"question 3": "no"})
    (model / "refuse").write_text("question 4")
    summary = project.run(questions(5))
    assert not summary["complete"]
    assert "refused by the script" in summary["rows"][0]["first_error"]
    (metric,) = summary["metrics"]
    assert [metric[key] for key in ("value", "n", "expected", "scored", "failed")] == [0.6, 5, 5, 4, 1]
    assert metric["stderr"] == pytest.approx((0.3 / 5) ** 0.5)
    assert summary["complete"] is False
    assert summary["requests"] == requests(4, 0, 1)
    assert project.run(top={"max_failed": 0.2})["complete"]
    (model / "refuse").unlink()
    summary = project.run()
    assert summary["complete"] is True
    assert summary["requests"] == requests(1, 4)


def test_r2_a_limited_run_is_shown_as_partial_and_then_completed(project):
    status, output, _ = project.cli("run", project.spec(questions(9)), "--limit", 4)
    assert status == 0
    assert "4 of 9" in output
    assert project.json("check", "spec.yaml")["requests"] == {"generate": 5, "reuse": 4, "fail": 0}
    assert project.run()["requests"] == requests(5, 4)


def test_a_crashed_engine_is_started_again(project):
    (project.folder / "model" / "crash").write_text("2")
    summary = project.run(questions(5))
    assert summary["complete"] is True
    assert summary["requests"] == requests(5, 0)
    assert len(project.engine_pids) == 2


def test_an_engine_that_always_crashes_fails_its_own_candidate_only(project):
    (project.model("broken", replies={}) / "crash").write_text("0")
    candidates = {name: {"model": name, "engine": project.engine} for name in ("broken", "model")}
    summary = project.run(questions(2), top={"candidates": candidates})
    assert summary["complete"] is False
    assert summary["requests"] == requests(2, 0, 2)
    assert "killed by signal 9" in rows_of(summary)[0]["error"]


@pytest.mark.parametrize(("count", "fatal"), [(1, [0]), (600, [300]), (40, [3, 4, 30])])
def test_a_request_that_keeps_crashing_the_engine_fails_alone(project, count, fatal):
    (project.folder / "model" / "fatal").write_text("boom")
    records = [
        record | {"q": record["q"] + " boom" * (index in fatal)} for index, record in enumerate(questions(count))
    ]
    summary = project.run(records)
    errors = {index: row["error"] for index, row in enumerate(rows_of(summary)) if row["error"]}
    assert list(errors) == fatal
    assert all("this request keeps crashing the engine" in error for error in errors.values())
    assert summary["requests"] == requests(count - len(fatal), 0, len(fatal))
    assert len(project.engine_pids) <= 6 * len(fatal)


def test_a_crashing_request_is_found_under_each_adapter(project):
    (project.folder / "model" / "fatal").write_text("question 2")
    candidates = project.candidates(base=None, tuned=str(project.adapter()))
    rows = project.rows(questions(4), top=candidates)
    assert [row["output"] for row in rows] == ["ok", "ok", None, "ok", "ok 1", "ok 1", None, "ok 1"]


def test_an_engine_that_crashes_on_every_request_is_given_up(project):
    (project.folder / "model" / "crash").write_text("0")
    assert project.run(questions(200))["requests"] == requests(0, 0, 200)
    assert len(project.engine_pids) <= 12


def test_a_damaged_batch_is_generated_again(project):
    version = project.run(questions(2))["version"]
    (batch,) = project.store.glob("generations/*/*.parquet")
    batch.write_bytes(batch.read_bytes()[:-20])
    summary = project.run()
    assert summary["requests"] == requests(2, 0)
    assert summary["version"] == version
