"""Today's model families, through a whole run. `python tests/kit` runs every family on every engine."""

import json

import pytest
from conformance import LOCAL, Subject, rows_by
from families import FAMILIES, Reference, save_family, save_lora, save_tokenizer
from project import summary_of, write_jsonl
from tokenizers import Tokenizer
from vllm_server import vllm_python

from prefect_evals.engines.process import run_job

pytestmark = pytest.mark.engines

# Off transformers, those that differ most: one that also sees and has a window, a mixture of experts, and a hybrid.
ON = {
    "transformers": FAMILIES,
    "openvino": ["gemma3", "gpt-oss", "granite4"],
    "vllm": ["gemma3", "deepseek-v3", "qwen3.5"],
}
CELLS = [
    pytest.param(engine.values[0], family, id=f"{engine.id}-{family}", marks=engine.marks)
    for engine in LOCAL
    for family in ON.get(engine.id, ())
]
SHOTS = "Q: What is 2 and 2? A: 4. Q: What is 3 and 3? A: 6. "
RECORDS = [
    {"prompt": prompt, "choices": ["A", "B", "a cat"]} for prompt in ("Hi", f"{SHOTS}Q: Why?", f"{SHOTS}Q: And 9?")
]


@pytest.mark.parametrize(("options", "family"), CELLS)
def test_it_generates_scores_and_takes_an_adapter_as_transformers_does(options, family, tmp_path, request):
    engine, model = Subject(options, request.getfixturevalue), save_family(family, tmp_path / "model")
    adapter = Reference(family, model).random_adapter()
    changes, tolerance = {"cache_precision": "f32"} if engine.name == "openvino" else {}, 0.01
    if (engine.name, family) == ("vllm", "qwen3.5"):  # On a CPU, it has kernels only for bfloat16.
        changes, tolerance = {"dtype": None}, 0.3
    base = engine.candidate(model, **changes)
    candidates = {"base": base, "tuned": base | {"adapter": save_lora(adapter, tmp_path / "adapter")}}
    if (engine.name, family) == ("vllm", "deepseek-v3"):  # On a CPU, it applies no adapter to a mixture.
        candidates = {"tuned": candidates["tuned"] | {"merge": True}}
    data = write_jsonl(tmp_path / "data.jsonl", RECORDS)
    benchmarks = {
        "chat": {"data": data, "generation": {"max_tokens": 6, "logprobs": True}},
        "quiz": {"data": data, "choices": "choices", "chat": False},
    }
    summary = summary_of(
        {"name": "it", "store": tmp_path / "store", "candidates": candidates, "benchmarks": benchmarks}
    )
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    for name, rows in rows_by("candidate", summary).items():
        assert [row["error"] for row in rows] == [None] * 6
        reference = Reference(family, model).merge(adapter if name == "tuned" else {})
        for row in rows[:3]:
            assert row["prompt"].endswith(FAMILIES[family].chat.reply)
            prompt = tokenizer.encode(row["prompt"], add_special_tokens=False).ids
            assert reference.shortfall(prompt, row["token_ids"]) < tolerance
        for row, record in zip(rows[3:], RECORDS, strict=True):
            texts = [
                (tokenizer.encode(f"{record['prompt']} {choice}").ids, len(choice) + 1) for choice in record["choices"]
            ]
            assert row["loglikelihoods"] == pytest.approx(
                [reference.loglikelihood(*text) for text in texts], abs=tolerance
            )


@pytest.mark.vllm
def test_a_mistral_tokenizer_is_read_beside_mistral_common(tmp_path):
    model = tmp_path / "model"
    save_tokenizer(FAMILIES["mistral3"].chat, model)
    (model / "config.json").write_text(json.dumps({"model_type": "mistral3"}))
    (model / "tekken.json").write_text("{}")
    run_job(vllm_python(), "save_tokenizer", source=model, out=tmp_path)
    assert json.loads((tmp_path / "facts.json").read_text())["eos_id"] == 0
