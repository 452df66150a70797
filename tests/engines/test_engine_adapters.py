"""The conformance suite for adapters: every engine that takes one must say what PEFT says."""

import functools
import json
from pathlib import Path

import pytest
import tiny
from conformance import LOCAL, TENSORRT, TRITON, Subject, on, outputs, rows_by, spec_of_cases
from project import questions, summary_of, write_jsonl

from prefect_evals.utils.cache import cache_root

pytestmark = pytest.mark.engines

SHOTS = "".join(f"Q: What is {n} and {n}?\nA: It is {2 * n}.\n\n" for n in range(2, 7))
THINGS = ["a cat", "the sea", "a train", "snow", "an apple", "the moon", "a chair", "music"]
ASKED = ["What is {}?", "Where is {}?", "Who likes {}?", "Why is {} useful?"]
PROMPTS = [f"{SHOTS}Q: {question.format(thing)}\nA:" for thing in THINGS for question in ASKED]
NEW_TOKENS = 8
FEW = ("hi", "the quick brown fox", "one, two")
FEW_CASES = {"few": (FEW, {"max_tokens": NEW_TOKENS})}
# Choices of one token and of many, one that starts another, and a prompt that a cache has seen.
QUIZ = [
    {"prompt": f"{'Pick the best answer. ' * 4}Question {number}:", "choices": choices}
    for number, choices in enumerate([["A", "B", "C"], ["red", "red and blue or green", "a tall old tree"]] * 2)
]
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
# L4: two folders have the same name.
# The untrained one is not last, where it would hide an engine that gives the base model the last adapter.
ADAPTERS = {
    "untrained": ("untrained", 0, {"r": 8}),
    "L1": ("a/final", 0.06, {"r": 4, "lora_alpha": 12, "use_rslora": True, "target_modules": ATTENTION}),
    "L2": ("b/final", 0.2, {"r": 4, "lora_alpha": 12, "target_modules": ["q_proj", "v_proj"]}),
    "wide": ("wide", 0.11, {"r": 8, "lora_alpha": 16, "rank_pattern": {"up_proj": 2}, "target_modules": "all-linear"}),
}


@pytest.fixture(scope="module", params=[*LOCAL, *TENSORRT, *TRITON])
def engine(request):
    subject = Subject(request.param, request.getfixturevalue)
    if subject.is_plugin and not subject.described.capabilities.adapters:
        pytest.skip("the engine takes no adapters")
    return subject


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its heads share a key, so that one is narrower than a query."""
    return tiny.save_random_llama(tmp_path_factory.mktemp("small"), num_key_value_heads=1)


@pytest.fixture(scope="module")
def adapters(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return {
        name: tiny.save_adapter(model, folder / path, strength, seed=seed, **config)
        for seed, (name, (path, strength, config)) in enumerate(ADAPTERS.items(), -1)
    }


@functools.cache
def peft_outputs(model_name, adapter, prompts=tuple(PROMPTS)):
    """PEFT's greedy text for each prompt, and the log-probabilities of its tokens."""
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name, padding_side="left", clean_up_tokenization_spaces=False)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype="float32")
    model = PeftModel.from_pretrained(model, adapter) if adapter else model
    batch = tokenizer(list(prompts), padding=True, return_tensors="pt", return_token_type_ids=False)
    settings = {"do_sample": False, "max_new_tokens": NEW_TOKENS, "pad_token_id": tokenizer.eos_token_id}
    generated = model.generate(**batch, **settings, output_logits=True, return_dict_in_generate=True)
    logprobs = model.compute_transition_scores(generated.sequences, generated.logits, normalize_logits=True)
    texts = tokenizer.batch_decode(generated.sequences[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
    return texts, logprobs.tolist()


@functools.cache
def peft_likelihoods(model_name, adapter):
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype="float32")
    model = PeftModel.from_pretrained(model, adapter) if adapter else model
    sums = []
    for prompt, choice in ((record["prompt"], choice) for record in QUIZ for choice in record["choices"]):
        ids = tokenizer.encode(f"{prompt} {choice}")
        with torch.no_grad():
            logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        sums.append(sum(float(logprobs[at - 1, ids[at]]) for at in range(len(tokenizer.encode(prompt)), len(ids))))
    return sums


def exact_candidate(engine, model):
    """A random model's logits lie so close that a 16-bit cache can swap them."""
    changes = {"cache_precision": "f32"} if engine.name == "openvino" else {}
    return engine.candidate(model, **changes)


@pytest.fixture(scope="module")
def summary(engine, model, adapters, tmp_path_factory):
    shared = exact_candidate(engine, model)
    candidates = {name: shared | {"adapter": folder} for name, folder in ({"base": None} | adapters).items()}
    settings = {"max_tokens": NEW_TOKENS, "logprobs": engine.honours({"logprobs": True})}
    folder = tmp_path_factory.mktemp("run")
    spec = spec_of_cases(folder, candidates, {"shots": (PROMPTS, settings)})
    if engine.scores:
        data = write_jsonl(folder / "quiz.jsonl", QUIZ)
        spec["benchmarks"]["quiz"] = {"data": data, "choices": "choices", "chat": False}
    return summary_of(spec)


def rows_on(benchmark, summary, candidate):
    return [row for row in rows_by("candidate", summary)[candidate] if row["benchmark"] == benchmark]


@pytest.mark.parametrize("name", ["base", "L1", "wide"])
def test_each_candidates_log_likelihoods_are_pefts(engine, summary, model, adapters, name):
    if not engine.scores:
        pytest.skip("the engine gives no log-likelihoods")
    found = [value for row in rows_on("quiz", summary, name) for value in row["loglikelihoods"] or [row["error"]]]
    # Triton takes an adapter in 16 bits.
    tolerance = {"triton": 0.05, "transformers": 0.001}.get(engine.name, 0.01)
    assert found == pytest.approx(peft_likelihoods(model, adapters.get(name)), abs=tolerance)


def test_the_adapters_are_strong_enough_to_tell_apart(model, adapters):
    texts = [peft_outputs(model, adapters.get(name))[0] for name in ("base", "L1", "L2", "wide")]
    for index, first in enumerate(texts):
        for second in texts[:index]:
            assert sum(ours != theirs for ours, theirs in zip(first, second, strict=True)) >= 16


@pytest.mark.parametrize("name", ["base", "L1", "L2", "wide"])
def test_l4_each_candidate_of_one_run_says_what_peft_says(summary, model, adapters, name):
    rows = rows_on("shots", summary, name)
    texts, logprobs = peft_outputs(model, adapters.get(name))
    equal = [index for index, output in enumerate(outputs(rows)) if output == texts[index]]
    assert len(equal) >= 30, outputs(rows)
    for index in equal:
        if ours := rows[index]["logprobs"]:
            assert ours == pytest.approx(logprobs[index][: len(ours)], abs=0.03)


def test_an_untrained_adapter_fails_alone(engine, summary):
    acts = {adapter["candidate"]: adapter["probe"]["acts"] for adapter in summary["adapters"]}
    on_shots = [counts for counts in summary["rows"] if counts["benchmark"] == "shots"]
    failed = {counts["candidate"]: counts["failed"] for counts in on_shots if counts["failed"]}
    if engine.honours({"logprobs": True}):
        assert acts == {"L1": True, "L2": True, "wide": True, "untrained": False}
        assert failed == {"untrained": len(PROMPTS)}
    else:
        assert acts["untrained"] is None
        assert failed == {}
    assert len(summary["timing"]) == 1


@pytest.fixture(scope="module")
def with_two_ranks(tmp_path_factory):
    """Saves a model and its adapters once for all engines, which then share PEFT's outputs too."""

    @functools.cache
    def save(save_model):
        folder = tmp_path_factory.mktemp("ranks")
        model = save_model(folder / "model")
        return model, {
            f"rank-{rank}": tiny.save_adapter(model, folder / str(rank), 0.3, r=rank, target_modules="all-linear")
            for rank in (8, 48)
        }

    return save


@on(*LOCAL, *TENSORRT, *TRITON)
def test_l5_ranks_8_and_48_in_one_run(engine, with_two_ranks, tmp_path):
    # GPT-2 keeps its weights transposed, but the others have no LoRA for it.
    adapts_gpt2 = engine.name in ("openvino", "transformers")
    model, adapters = with_two_ranks(tiny.save_random_gpt2 if adapts_gpt2 else tiny.save_random_llama)
    shared = exact_candidate(engine, model)
    candidates = {name: shared | {"adapter": folder} for name, folder in adapters.items()}
    rows = rows_by("candidate", summary_of(spec_of_cases(tmp_path, candidates, FEW_CASES)))
    for name, folder in adapters.items():
        assert outputs(rows[name]) == peft_outputs(model, folder, FEW)[0]
        assert outputs(rows[name]) != peft_outputs(model, None, FEW)[0]


@pytest.mark.parametrize("name", ["transformers", "openvino"])
def test_l6_a_merge_applies_what_engines_cannot(name, tmp_path):
    model = tiny.save_random_llama(tmp_path / "model")
    config = {"r": 4, "use_dora": True, "modules_to_save": ["lm_head"], "target_modules": ATTENTION}
    adapter = tiny.save_adapter(model, tmp_path / "adapter", 0.3, **config)
    untrained = tiny.save_adapter(model, tmp_path / "untrained", 0, r=4)
    candidates = {
        folder.name: {"model": model, "adapter": folder, "merge": True, "engine": name}
        for folder in (adapter, untrained)
    }
    summary = summary_of(spec_of_cases(tmp_path, candidates, FEW_CASES))
    rows = rows_by("candidate", summary)
    assert outputs(rows["adapter"]) == peft_outputs(model, adapter, FEW)[0]
    assert outputs(rows["adapter"]) != peft_outputs(model, None, FEW)[0]
    assert "the adapter changes nothing" in rows["untrained"][0]["error"]
    (manifest,) = tmp_path.glob("store/versions/*/*/manifest.json")
    recorded = json.loads(manifest.read_text())["adapters"]
    assert [(entry["merged"], entry["probe"]["acts"]) for entry in recorded] == [(True, True), (True, False)]


def test_the_npus_path_on_a_cpu_builds_compiles_once_and_applies_an_adapter(project, monkeypatch):
    monkeypatch.setenv("PREFECT_EVALS_CACHE", str(project.folder / "cache"))
    model = tiny.save_random_llama(project.folder / "llama")
    adapter = tiny.save_adapter(model, project.folder / "adapter", 0.3, r=4)
    shared = {"model": "llama", "engine": {"name": "openvino", "pipeline": "stateful", "weights": "int4"}}
    shared["engine"]["symmetric"] = True
    candidates = {"base": shared, "tuned": shared | {"adapter": str(adapter)}}
    spec = project.spec(questions(2), top={"candidates": candidates}, generation={"max_tokens": 8})

    def compiled():
        return {path: path.stat().st_mtime_ns for path in cache_root().glob("compiled/*/*/*.blob")}

    before = compiled()
    (build,) = project.json("build", spec)["builds"]
    assert 'element_type="i4"' in Path(build["folder"], "openvino_model.xml").read_text()
    after = compiled()
    assert len({path.parent for path in after.keys() - before}) == 2
    summary = project.json("run", spec)
    assert compiled() == after
    assert summary["adapters"][0]["probe"] == {"compared": "texts", "acts": True}
    rows = rows_by("candidate", summary)
    assert outputs(rows["base"]) != outputs(rows["tuned"])
