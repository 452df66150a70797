"""A quantised checkpoint is never loaded without its scales."""

import json

import pytest
import tiny
from conformance import run_cases
from project import CONFIG, questions


@pytest.mark.parametrize("engine_name", ["transformers", "openvino"])
@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("config.json", CONFIG | {"quantization_config": {"quant_method": "modelopt", "quant_algo": "FP8"}}),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}}),
    ],
)
def test_modelopt_is_refused_with_the_engines_that_take_it(project, engine_name, file, content):
    (project.folder / "model" / file).write_text(json.dumps(content))
    refusal = project.refusal(questions(1), candidate={"engine": engine_name})
    assert "ModelOpt" in refusal
    assert "Use vllm or tensorrt-llm" in refusal


@pytest.mark.engines
@pytest.mark.parametrize(
    ("layer", "is_refused"), [("model.layers.0.self_attn.q_proj", True), ("vision_tower.q_proj", False)]
)
def test_a_dropped_scale_fails_the_load_unless_its_layer_is_unused(tmp_path, layer, is_refused):
    import torch
    from safetensors.torch import load_file, save_file

    model = tiny.save_random_llama(tmp_path / "model")
    tensors = {name: tensor.clone() for name, tensor in load_file(model / "model.safetensors").items()}
    save_file(tensors | {f"{layer}.weight_scale": torch.ones(1)}, model / "model.safetensors", {"format": "pt"})
    candidate = {"model": model, "engine": "transformers"}
    (row,) = run_cases(tmp_path, candidate, {"one": (["hi"], {"max_tokens": 1})})["one"]
    assert ("would drop scales" in (row["error"] or "")) == is_refused
    assert (row["output"] is None) == is_refused
