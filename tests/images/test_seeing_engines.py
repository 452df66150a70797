"""Whole runs with images on the real engines, against plain transformers."""

import json

import pytest
import torch
from families import save_lora
from project import rows_of, summary_of, write_jsonl
from seeing import SeeingReference, asking, picture, save_seeing_model
from vllm_server import vllm_python

pytestmark = pytest.mark.engines

PICTURES = [picture(0), picture(1, (40, 90))]
CASES = [("what is it", [0]), ("what is it", [1]), ("and the rest", [0]), ("both", [1, 0]), ("none", [])]
TOKENS = 5


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    save_seeing_model("idefics3", folder / "model")
    for number, image in enumerate(PICTURES):
        image.save(folder / f"{number}.png")
    write_jsonl(
        folder / "data.jsonl", [{"q": text, "images": [f"{index}.png" for index in indices]} for text, indices in CASES]
    )
    random = torch.Generator().manual_seed(0)
    layers = {
        "model.text_model.layers.0.self_attn.q_proj": 128,
        "model.vision_model.encoder.layers.0.self_attn.v_proj": 64,
    }
    matrices = {
        name: [0.2 * torch.randn(shape, generator=random) for shape in ((8, width), (width, 8))]
        for name, width in layers.items()
    }
    save_lora(dict([*matrices.items()][:1]), folder / "for-text")
    save_lora(matrices, folder / "for-both")
    return folder


def spec_of(folder, engine, adapters, **top):
    options = {"name": engine} | ({"python": vllm_python(), "args": {"block_size": 32}} if engine == "vllm" else {})
    options |= {"cache_precision": "f32"} if engine == "openvino" else {}
    shared = {"model": str(folder / "model"), "engine": options}
    candidates = {
        name or "base": shared | ({"adapter": str(folder / name), "merge": name == "for-both"} if name else {})
        for name in adapters
    }
    asked = {"data": str(folder / "data.jsonl"), "prompt": "{{ q }}", "images": "images"}
    benchmarks = {
        "say": asked | {"generation": {"max_tokens": TOKENS, "logprobs": True}},
        "pick": asked | {"choices": ["yes", "no way at all"], "target": "yes"},
    }
    return {"name": engine, "store": str(folder / "store"), "candidates": candidates, "benchmarks": benchmarks} | top


def require_as_transformers(rows, folder, tolerance):
    for candidate in {row["candidate"] for row in rows}:
        reference = SeeingReference(folder / "model", None if candidate == "base" else folder / candidate)
        said, picked = (
            [row for row in rows if (row["candidate"], row["benchmark"]) == (candidate, name)]
            for name in ("say", "pick")
        )
        for (text, indices), generated, scored in zip(CASES, said, picked, strict=True):
            chat = [asking(text, *(PICTURES[index] for index in indices))]
            token_ids, logprobs, length = reference.generate(chat, TOKENS)
            assert generated["error"] is None
            assert generated["token_ids"] == token_ids
            assert generated["logprobs"] == pytest.approx(logprobs, abs=tolerance)
            assert [generated["prompt_tokens"], scored["prompt_tokens"]] == [length, length]
            expected = [reference.loglikelihood(chat, choice) for choice in ("yes", "no way at all")]
            assert scored["loglikelihoods"] == pytest.approx(expected, abs=3 * tolerance)


@pytest.mark.parametrize(
    ("engine", "tolerance"),
    # vLLM's interpreter has a later transformers, which resizes in another way.
    [("openvino", 0.003), pytest.param("vllm", 0.01, marks=pytest.mark.vllm)],
)
def test_a_model_and_its_adapter_generate_and_score(engine, tolerance, folder):
    require_as_transformers(rows_of(summary_of(spec_of(folder, engine, [None, "for-text"]))), folder, tolerance)


def test_a_merge_keeps_what_an_adapter_does_to_the_vision_tower_and_drift_sees_the_image(folder):
    rows = rows_of(
        summary_of(spec_of(folder, "transformers", [None, "for-text", "for-both"], drift={"reference": "base"}))
    )
    require_as_transformers(rows, folder, 0.003)
    first = rows[0]
    answer = SeeingReference(folder / "model").loglikelihood([asking(CASES[0][0], PICTURES[0])], first["output"])
    assert first["drift"]["logprob"] == pytest.approx(answer, abs=0.01)


def test_check_counts_the_image_tokens_and_a_prompt_past_the_context_fails_its_row(project, folder):
    spec = spec_of(folder, "transformers", [None])
    spec["candidates"]["base"]["context"] = 70
    del spec["benchmarks"]["pick"]
    (project.folder / "spec.yaml").write_text(json.dumps(spec))
    processor = SeeingReference(folder / "model").processor
    counts = sorted(len(processor(text=["<image>"], images=[[image]])["input_ids"][0]) for image in PICTURES)
    assert project.json("check", "spec.yaml")["rows"][0]["image_tokens"] == counts
    errors = [row["error"] for row in rows_of(summary_of(spec, project.store))]
    assert "with its images the prompt has" in errors.pop(3)
    assert errors == [None] * 4
