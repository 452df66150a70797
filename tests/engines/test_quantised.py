"""A checkpoint is never loaded without its scales, or without any other tensor of its language model."""

import contextlib
import json
from pathlib import Path

import pytest
import tiny
from conformance import rows_by
from project import CONFIG, questions, summary_of, write_jsonl

from prefect_evals.engines.worker.checkpoints import load_checkpoint
from prefect_evals.errors import EngineError


@pytest.mark.parametrize("engine_name", ["transformers", "openvino"])
@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("config.json", CONFIG | {"quantization_config": {"quant_method": "modelopt", "quant_algo": "FP8"}}),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}}),
    ],
)
def test_modelopt_is_refused_with_an_engine_that_takes_it(project, engine_name, file, content):
    (project.folder / "model" / file).write_text(json.dumps(content))
    refusal = project.refusal(questions(1), candidate={"engine": engine_name})
    assert "ModelOpt" in refusal
    assert "It may run on vllm" in refusal


def save_with(model, change, **config):
    from safetensors.torch import load_file, save_file

    tensors = {name: tensor.clone() for name, tensor in load_file(model / "model.safetensors").items()}
    save_file(tensors | change(tensors), model / "model.safetensors", {"format": "pt"})
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | config))
    return model


@pytest.mark.engines
@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ("model.layers.0.self_attn.q_proj.weight_scale", "would drop scales"),
        ("model.layers.0.self_attn.k_scale", "would drop scales"),
        ("model.layers.0.self_attn.q_proj.bias", "no place for"),
        ("model.layers.2.mlp.up_proj.weight", "no place for"),
        ("model.layers.0.self_attn.rotary_emb.inv_freq", None),
        ("model.vision_tower.q_proj.weight_scale", None),
        ("mtp.fc.weight", None),
        ("v_head.summary.weight", None),
    ],
)
def test_a_dropped_tensor_fails_the_load_unless_its_part_is_unused(tmp_path, tensor, message):
    import torch

    model = save_with(tiny.save_random_llama(tmp_path), lambda _: {tensor: torch.ones(1)})
    with pytest.raises(EngineError, match=message) if message else contextlib.nullcontext():
        load_checkpoint(str(model), "float32")


@pytest.mark.engines
def test_fp8_weights_keep_their_scales_and_the_manifest_says_how_they_ran(tmp_path):
    import torch

    def quantise(tensors):
        changes = {}
        for name in (name for name in tensors if name.endswith("proj.weight")):
            changes[name] = (tensors[name] * 64).to(torch.float8_e4m3fn)
            changes[f"{name}_scale_inv"] = torch.full((1, 1), 1 / 64)
        return changes

    def round_alike(tensors):
        return {name: value.float() / 64 for name, value in quantise(tensors).items() if name in tensors}

    scheme = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    models = {
        "fp8": save_with(tiny.save_random_llama(tmp_path / "fp8"), quantise, quantization_config=scheme),
        "rounded": save_with(tiny.save_random_llama(tmp_path / "rounded"), round_alike),
    }
    data = write_jsonl(tmp_path / "data.jsonl", [{"prompt": "Pick one:", "choices": ["a", "a cat"]}])
    candidates = {name: {"model": model, "engine": "transformers"} for name, model in models.items()}
    candidates["exported"] = {"model": models["fp8"], "engine": "openvino"}
    benchmarks = {"quiz": {"data": data, "choices": "choices"}}
    summary = summary_of(
        {"name": "it", "store": tmp_path / "store", "candidates": candidates, "benchmarks": benchmarks}
    )
    found = {name: row["error"] or row["loglikelihoods"] for name, (row,) in rows_by("candidate", summary).items()}
    assert found["fp8"] == pytest.approx(found["rounded"], abs=0.001)
    assert found["exported"] == pytest.approx(found["rounded"], abs=0.01)
    recorded = json.loads(Path(summary["uri"], "manifest.json").read_text())["resolved"]["candidates"]["fp8"]["engine"]
    assert recorded["checkpoint"] == {"quantization": "fp8", "runs_as": "dequantised"}
