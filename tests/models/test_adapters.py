"""Finding, checking, routing and applying adapters. The stand-in's reply ends in the update that reached it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from project import QUERY, lora_pair, questions, read_jsonl, rows_of, write_jsonl

from prefect_evals.engines import Capabilities
from prefect_evals.engines.transformers.options import TransformersOptions

VALUE = QUERY.replace("q_proj", "v_proj")
WEIGHTS = "adapter/adapter_model.safetensors"


def output_under(project, adapter):
    (row,) = project.rows(questions(1), candidate={"adapter": adapter})
    return row["error"] or row["output"]


def by_candidate(summary):
    return {row["candidate"]: row["error"] or row["output"] for row in rows_of(summary)}


@pytest.mark.parametrize(
    ("config", "scale"),
    [
        pytest.param({"use_rslora": True}, 6, id="L1"),
        pytest.param({}, 3, id="L2"),
        ({"alpha_pattern": {"q_proj": 2}}, 0.5),
        ({"alpha_pattern": {"proj": 2}}, 3),
        ({"r": 16, "rank_pattern": {r"layers\.0\..*": 4}}, 3),
    ],
)
def test_the_scale_is_pefts(project, config, scale):
    project.adapter(lora_alpha=12, **config)
    assert output_under(project, "adapter") == f"ok {scale}"


@pytest.mark.parametrize("renamed", [[0], [0, 1]], ids=["one", "all"])
def test_l3_a_key_with_an_extra_segment_is_mapped(project, renamed):
    tensors = enumerate(lora_pair(update=2).items())
    project.adapter(tensors={("model." if index in renamed else "") + key: value for index, (key, value) in tensors})
    assert output_under(project, "adapter") == "ok 2"


def test_16_bit_tensors(project):
    import torch
    from safetensors.torch import save_file

    project.adapter()
    matrices = zip(lora_pair(update=-1.5).items(), (torch.float16, torch.bfloat16), strict=True)
    save_file({key: torch.tensor(value).to(dtype) for (key, value), dtype in matrices}, WEIGHTS)
    assert output_under(project, "adapter") == "ok -1.5"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        pytest.param({"tensors": lora_pair() | lora_pair(f"other.{VALUE}")}, "no layer for the tensor other.", id="L3"),
        ({"tensors": lora_pair(QUERY.replace("0", "2"))}, "no layer for the tensor"),
        ({"tensors": lora_pair(inputs=6)}, "its A is [4, 6] and its B is [8, 4], but model.layers.0.self_attn.q_proj"),
        ({"tensors": lora_pair(outputs=6)}, "wrong shape"),
        ({"tensors": dict([lora_pair().popitem()])}, "has no matching LoRA A or B"),
        ({"tensors": lora_pair() | lora_pair(f"model.{QUERY}")}, "belong to one place"),
        ({"tensors": {}}, "holds no tensors"),
        ({"tensors": {key: value.astype("int8") for key, value in lora_pair().items()}}, "of type I8"),
        ({"r": 8}, "has rank 4, but adapter_config.json says 8"),
        ({"lora_alpha": None}, "no number in `lora_alpha`"),
        pytest.param({"use_dora": True}, "use_dora, which engines cannot apply. Set `merge: true`", id="L6-dora"),
        pytest.param({"modules_to_save": ["lm_head"]}, "modules_to_save", id="L6-modules"),
        ({"tensors": lora_pair() | {"lm_head.weight": np.ones((320, 8), "float32")}}, "the tensor lm_head.weight"),
        ({"tensors": lora_pair("base_model.model.lm_head", outputs=320)}, "`merge: true`"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights=pissa"),
        ({"a_later_variant": True}, "a_later_variant"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(project, keys, message):
    project.adapter(**keys)
    assert message in project.refusal(questions(1), candidate={"adapter": "adapter"})


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ({"adapter": "./absent"}, "there is no folder at"),
        ({"adapter": "steps/step-2"}, "there is no folder at"),
        ({"model": "steps/step-2"}, "there is no folder at"),
        ({"adapter": "steps"}, "it is a folder of adapters"),
        ({"adapter": "absent.safetensors"}, "there is no such file"),
        ({"adapter": "step-*"}, "no folder or .safetensors file matches"),
        ({"adapter": "model"}, "it has no adapter_model.safetensors"),
        ({"adapter": {"path": "adapter", "revision": "v1"}}, "`revision` applies to a Hub id"),
        ({"model": "adapter"}, "Name it as the `adapter`"),
        ({"merge": True}, "`merge` needs an `adapter`"),
    ],
)
def test_a_wrong_source_is_refused(project, candidate, message):
    project.adapter("steps/step-1")
    project.adapter()
    assert message in project.refusal(questions(1), candidate=candidate)


def test_a_half_written_file_is_refused(project):
    project.adapter()
    Path(WEIGHTS).write_bytes(Path(WEIGHTS).read_bytes()[:-10])
    assert "If it is still being written" in project.refusal(questions(1), candidate={"adapter": "adapter"})


def test_l5_a_rank_beyond_the_engine_is_refused(project, monkeypatch):
    monkeypatch.setattr(TransformersOptions, "capabilities", Capabilities(adapters=True, max_lora_rank=8))
    project.adapter(tensors=lora_pair(rank=48), r=48)
    assert "rank of 48 is above the engine's 8" in project.refusal(questions(1), candidate={"adapter": "adapter"})


def test_another_base_models_name_is_a_warning(project):
    project.adapter(base_model_name_or_path="someone/other")
    status, _, log = project.cli("check", project.spec(questions(1), candidate={"adapter": "adapter"}))
    assert status == 0
    assert "trained on someone/other" in log


def test_one_file_takes_its_scale_from_beside_it_or_from_the_spec(project):
    project.adapter(lora_alpha=8)
    assert output_under(project, WEIGHTS) == "ok 2"
    shutil.copy(WEIGHTS, "alone.safetensors")
    assert output_under(project, {"path": "alone.safetensors", "scale": 0.25}) == "ok 0.25"
    assert "its scale is unknown" in project.cli("check", project.spec(candidate={"adapter": "alone.safetensors"}))[2]


def test_urls(project, web_root):
    _, url = web_root
    project.adapter("web/v1", lora_alpha=8)
    assert output_under(project, f"{url}/v1") == "ok 2"
    summary = project.run(candidate={"adapter": f"{url}/v1/adapter_model.safetensors?token=hush"})
    assert by_candidate(summary) == {"tiny": "ok 2"}
    assert summary["requests"]["reused"] == 1
    assert not any(b"hush" in path.read_bytes() for path in project.store.rglob("*.json"))


def test_a_hub_id_with_a_revision(project, hub_models):
    first = hub_models.push("team/tuned", project.adapter("first", 1), "v1")
    latest = hub_models.push("team/tuned", project.adapter("latest", 2))
    adapters = {"short": "team/tuned@v1", "long": {"path": "team/tuned", "revision": "v1"}, "main": "team/tuned"}
    summary = project.run(questions(1), top=project.candidates(**adapters))
    assert by_candidate(summary) == {"short": "ok 1", "long": "ok 1", "main": "ok 2"}
    assert [adapter["commit"] for adapter in summary["adapters"]] == [first, first, latest]


def test_a_revision_means_the_hub_though_a_folder_has_the_owners_name(project, hub_models):
    hub_models.push("team/tuned", project.adapter("team/other", 3))
    assert output_under(project, "team/tuned@main") == "ok 3"


def test_a_glob_makes_candidates_in_natural_order_and_a_new_match_adds_only_its_rows(project):
    for step in range(1, 21):
        project.adapter(f"checkpoints/step-{step}", step)
    (project.folder / "checkpoints/step-notes.txt").write_text("no adapter")
    keys = {"candidate": {"adapter": "checkpoints/step-*"}, "candidates": ["tiny"]}
    first = project.run(questions(3), **keys)
    assert list(by_candidate(first).items()) == [(f"tiny/step-{step}", f"ok {step}") for step in range(1, 21)]
    assert len(project.engine_pids) == 1
    project.adapter("checkpoints/step-21", 21)
    assert project.run(**keys)["requests"] == {"generated": 3, "reused": 60, "failed": 0}


def test_reuse_follows_an_adapters_content(project):
    project.adapter()
    project.run(questions(1), candidate={"adapter": "adapter"})
    shutil.copytree("adapter", "moved")
    again = project.run(candidate={"adapter": "moved"})
    assert again["requests"]["reused"] == 1
    assert again["adapters"][0]["probe"]["acts"] is True
    project.adapter(update=2)
    assert output_under(project, "adapter") == "ok 2"
    project.adapter(update=2, lora_alpha=8)
    assert output_under(project, "adapter") == "ok 4"


def test_an_adapters_own_template_wins(project):
    tiny.save_tokenizer(project.adapter(), chat_template="<{{ messages[0].content }}>")
    assert project.rows(questions(1), candidate={"adapter": "adapter"})[0]["prompt"] == "<question 0>"


def test_a_bad_adapter_fails_its_own_candidate_and_no_other(project):
    updates = {"idle": 0, "diverged": float("nan"), "deadly": 7, "good": 1}
    (project.folder / "model/poison").write_text("7")
    adapters = {name: project.adapter(name, update).name for name, update in updates.items()}
    summary = project.run(questions(1), top=project.candidates(base=None, **adapters))
    found = by_candidate(summary)
    assert not summary["complete"]
    assert found["base"] == "ok"
    assert found["good"] == "ok 1"
    assert "the adapter changes nothing" in found["idle"]
    assert "not finite" in found["diverged"]
    assert "killed by signal 9" in found["deadly"]
    recorded = json.loads(Path(summary["uri"], "manifest.json").read_text())["adapters"]
    assert [entry["probe"] and entry["probe"]["acts"] for entry in recorded] == [False, None, None, True]


def test_without_logprobs_an_unchanged_text_is_a_warning(project):
    project.adapter()
    (project.folder / "model/mute").touch()
    status, output, _ = project.cli("run", project.spec(questions(1), candidate={"adapter": "adapter"}))
    assert status == 0
    assert "the adapter may not act" in output


def test_benchmarks_send_their_prompts_to_different_adapters(project):
    project.adapter()
    routes = {"plain": ["base"], "special": ["tuned"]}
    benchmarks = {name: {"data": "data.jsonl", "prompt": name, "candidates": listed} for name, listed in routes.items()}
    rows = project.rows(questions(1), top=project.candidates(base=None, tuned="adapter") | {"benchmarks": benchmarks})
    assert [(row["benchmark"], row["output"]) for row in rows] == [("plain", "ok"), ("special", "ok 1")]


def generate(project, picks, *flags):
    write_jsonl(project.folder / "in.jsonl", [{"prompt": "x"} | pick for pick in picks])
    project.adapter("a/final", 1)
    project.adapter("b/final", 2)
    return project.cli("generate", "--input", "in.jsonl", "--output", "out.jsonl", *project.engine_flags, *flags)


BOTH = ["--adapter", "a=a/final", "--adapter", "7=b/final"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([*BOTH, "--adapter-field", "use"], ["ok 2", "ok", "ok 1", "ok", "ok"]), (["--adapter", "b/final"], ["ok 2"] * 5)],
)
def test_generate_picks_an_adapter_record_by_record(project, flags, expected):
    assert generate(project, [{"use": 7}, {"use": ""}, {"use": "a"}, {}, {"use": None}], *flags)[0] == 0
    assert [record["answer"] for record in read_jsonl(project.folder / "out.jsonl")] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (BOTH, "Say with --adapter-field"),
        ([*BOTH, "--adapter-field", "use"], "line 1: no --adapter is named 'c'"),
        ([*BOTH, "--adapter-field", "uses"], "no record has 'uses'"),
        (["--adapter-field", "use"], "Name each with --adapter"),
        (["--merge"], "Name it with --adapter"),
    ],
)
def test_generate_never_guesses_an_adapter(project, flags, message):
    status, _, log = generate(project, [{"use": "c"}], *flags)
    assert status == 2
    assert project.engine_pids == []
    assert message in log
