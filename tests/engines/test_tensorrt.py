"""What is particular to the `tensorrt-llm` engine, against the stand-in for the library."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
from conformance import outputs
from project import QUERY, lora_pair, questions, read_jsonl, rows_of, standin_interpreter

pytestmark = pytest.mark.engines

SHORT = {"chat": False, "generation": {"max_tokens": 6}}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny.save_random_llama(tmp_path_factory.mktemp("llama"), num_key_value_heads=1)


@pytest.fixture
def tensorrt(project, monkeypatch):
    monkeypatch.setenv("STANDIN_NOTES", str(project.folder / "notes"))
    monkeypatch.setenv("PREFECT_EVALS_CACHE", str(project.folder / "cache"))
    return {"name": "tensorrt-llm", "python": standin_interpreter(project.folder, "tensorrt_standin.py")}


def notes(project, kind):
    return [note[kind] for note in read_jsonl(project.folder / "notes") if kind in note]


def test_a_build_is_sized_from_the_run_shared_through_the_store_and_tied_to_its_gpu(
    project, tensorrt, llama, monkeypatch
):
    monkeypatch.setenv("STANDIN_GPUS", "9.0 9.0")
    tiny.save_adapter(llama, project.folder / "adapter", 0.3, r=12, target_modules=["v_proj", "gate_proj"])
    base = {"model": str(llama), "engine": tensorrt | {"tensor_parallel": 2, "quantization": "w8a16"}}
    top = {"candidates": {"base": base, "tuned": base | {"adapter": "adapter"}}}
    spec = project.spec(questions(2), top=top, chat=False, generation={"max_tokens": 6, "beams": 3})
    (build,) = project.json("build", spec)["builds"]
    (made,) = notes(project, "built")
    limits, model = made["build_config"], made["pretrained_config"]
    assert limits["lora_config"]["lora_target_modules"] == ["mlp_h_to_4h", "attn_k", "attn_q", "attn_v"]
    assert limits["lora_config"]["max_lora_rank"] == 16
    assert limits["max_beam_width"] == 3
    assert limits["max_seq_len"] == 2048
    assert model["mapping"]["tp_size"] == 2
    assert model["quantization"]["quant_algo"] == "W8A16"
    assert build["state"] == "built"
    shutil.rmtree(project.folder / "cache/builds")
    summary = project.json("run", spec)
    assert summary["complete"]
    assert len(notes(project, "built")) == 1
    uses = json.loads(Path(summary["uri"], "manifest.json").read_text())["uses"]
    assert uses["builds"] == [build["uri"].rpartition("/")[2]]
    # Sizes are no part of a request's key, and the GPU is.
    alone = project.spec(top={"candidates": {"base": base}}, chat=False, generation={"max_tokens": 6, "beams": 3})
    assert project.json("check", alone)["requests"]["reuse"] == 2
    monkeypatch.setenv("STANDIN_GPUS", "8.0 8.0")
    assert project.json("check", alone)["requests"]["reuse"] == 0


def test_an_engine_built_elsewhere(project, tensorrt, llama, web_root, monkeypatch):
    def refusal(candidate=None, **benchmark):
        return project.refusal(candidate=elsewhere | (candidate or {}), **benchmark)

    adapter = tiny.save_adapter(llama, project.folder / "adapter", 0.3, r=4)
    original = project.run(
        questions(2), candidate={"model": str(llama), "engine": tensorrt, "adapter": "adapter"}, **SHORT
    )
    (built,) = project.folder.glob("cache/builds/*/rank0.engine")
    folder = shutil.copytree(built.parent, web_root[0] / "engine")
    elsewhere = {"model": str(folder), "tokenizer": str(llama), "engine": tensorrt}
    by_url = project.rows(candidate=elsewhere | {"model": f"{web_root[1]}/engine", "adapter": str(adapter)}, **SHORT)
    assert original["complete"]
    assert outputs(by_url) == outputs(rows_of(original))

    tiny.save_adapter(llama, project.folder / "high", 0.3, r=16)
    tiny.save_adapter(llama, project.folder / "wide", 0.3, r=4, target_modules=["up_proj"])
    assert "rank of 16 is above the engine's 8" in refusal({"adapter": "high"})
    assert "built without LoRA on up_proj" in refusal({"adapter": "wide"})
    assert "the engine was built for 1" in refusal(generation={"beams": 2})
    assert "Remove `dtype`" in refusal({"engine": tensorrt | {"dtype": "float16"}})
    assert "Use `engine: tensorrt-llm`" in refusal({"engine": "openvino"})
    monkeypatch.setenv("STANDIN_GPUS", "8.0")
    assert "built for capability 9.0, but here it is 8.0" in refusal()
    (folder / "built_for.json").unlink()
    assert "another GPU or TensorRT than this Stand-in 8.0" in project.rows(candidate=elsewhere, **SHORT)[0]["error"]
    config = json.loads((folder / "config.json").read_text())
    config["build_config"]["plugin_config"]["lora_plugin"] = None
    (folder / "config.json").write_text(json.dumps(config))
    assert "would run the base model" in refusal({"adapter": "adapter"})
    (folder / "config.json").write_text(json.dumps(config | {"version": "1.0.0"}))
    assert "built for tensorrt_llm 1.0.0, but here it is 1.2.1" in refusal()


def test_a_request_is_aborted_at_its_stop_and_a_second_end_token_cannot_dodge_min_tokens(project, tensorrt):
    a, b, c = tiny.ids_of(tiny.byte_tokenizer(), "abc")
    model = tiny.save_scripted_llama(project.folder / "scripted", {a: {b: 1}, b: {a: 1}, c: {tiny.END: 1}})
    candidate = {"model": str(model), "engine": tensorrt | {"backend": "pytorch"}}
    records = [{"q": prompt, "a": "x"} for prompt in "abc"]
    generation = {"stop": "aba", "max_tokens": 250, "min_tokens": 2}
    first, second, third = outputs(project.rows(records, candidate=candidate, chat=False, generation=generation))
    assert first == "b"
    assert second == ""
    assert "before `min_tokens`" in third
    assert "cancelled" in notes(project, "finish_reason")
    assert max(notes(project, "tokens")) < 250


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"python": None}, "it needs tensorrt-llm 1.2"),
        ({"tensor_parallel": 2}, "it needs 2 CUDA devices"),
        ({"quantization": "fp8"}, "Set `calibration`"),
        ({"quantization": "fp8", "calibration": "nowhere"}, "there is no folder"),
        ({"quantization": "fp9", "calibration": "model"}, "Did you mean 'FP8'?"),
        ({"quantization": "w8a16", "backend": "pytorch"}, "cannot quantise"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(project, tensorrt, options, message):
    assert message in project.refusal(questions(1), candidate={"engine": tensorrt | options})


def test_a_layer_that_it_would_skip_is_refused(project, tensorrt):
    tiny.save_random_gpt2(project.folder / "gpt2")
    layer = QUERY.replace("model.layers.0.self_attn.q_proj", "transformer.h.0.attn.c_attn")
    project.adapter(tensors=lora_pair(layer, inputs=128, outputs=384))
    candidate = {"model": "gpt2", "adapter": "adapter", "engine": tensorrt}
    assert "would skip its layer transformer.h.0.attn.c_attn" in project.refusal(questions(1), candidate=candidate)


def test_a_release_that_builds_no_engines_runs_pytorch_unasked(project, tensorrt, llama, monkeypatch):
    monkeypatch.setenv("STANDIN_RELEASE", "1.4.0rc1")
    tiny.save_adapter(llama, project.folder / "adapter", 0.3, r=4)
    candidate = {"model": str(llama), "engine": tensorrt, "adapter": "adapter"}
    summary = project.run(questions(1), candidate=candidate, **SHORT)
    assert summary["complete"]
    assert '"backend": "pytorch"' in json.dumps(json.loads(Path(summary["uri"], "manifest.json").read_text()))
    assert not notes(project, "built")
    assert "cannot honour `beams`" in project.refusal(candidate=candidate, generation={"beams": 2})
