"""The conformance suite: every engine, in its worker, must give these results."""

import functools
import json
import math
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import tiny
from conformance import EVERY_ENGINE, LOCAL, TENSORRT, TRITON, on, outputs, run_cases
from project import SMOL, rows_of, summary_of, write_jsonl
from scripted_cases import (
    CASES,
    DRAWS,
    FEW_DRAWS,
    ON_TRITON,
    TEXTS,
    TOKENIZER,
    WEIGHTS,
    WITH_LOGPROBS,
    WITH_THE_PROMPT,
    probabilities_of,
    save_scripted_model,
)

from prefect_evals import InputError
from prefect_evals.utils.cache import cache_root

pytestmark = pytest.mark.engines

SAMPLING = {name for name, (prompts, _) in CASES.items() if prompts in (DRAWS, FEW_DRAWS)} - {"top_k"}


@pytest.fixture(scope="module")
def scripted_model(tmp_path_factory):
    return save_scripted_model(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="module")
def results(engine, scripted_model, tmp_path_factory):
    """The rows of each case whose settings the engine does not refuse."""
    candidate = engine.candidate(scripted_model)
    cases = {name: case for name, case in CASES.items() if engine.honours(case[1])}
    if engine.shares_its_sampler:
        cases = {name: case for name, case in cases.items() if name not in SAMPLING}
    if engine.gives_text:
        # Refused where the tokenizer is known, and beyond sight where it is not. The bias would reach the BOS too.
        del cases["special"]
        if engine.name == "triton":
            del cases["logit_bias"]
    return dict(run_cases(tmp_path_factory.mktemp("cases"), candidate, cases))


@pytest.fixture
def rows(case, engine, results):
    if engine.shares_its_sampler and case in SAMPLING:
        pytest.skip("its sampler is tested on the engine's first form")
    if case not in results:
        pytest.skip("the engine refuses these settings")
    return results[case]


@pytest.mark.parametrize("case", TEXTS)
def test_texts(engine, case, rows):
    expected = TEXTS[case]
    if engine.has_tensorrts_sampler:
        expected = (WITH_THE_PROMPT | (ON_TRITON if engine.name == "triton" else {})).get(case, expected)
    if engine.is_llama_cpp:  # Its penalties count the prompt too.
        expected = ON_TRITON.get(case, expected)
    found = [(row["error"] or row["output"], row["finish_reason"], row["output_tokens"]) for row in rows]
    if engine.gives_text:
        # It may not say why it ended, and its count is of what the server generated.
        assert [text for text, *_ in found] == [text for text, *_ in expected]
        assert all(ours in (theirs, "unknown") for (_, ours, _), (_, theirs, _) in zip(found, expected, strict=True))
    else:
        assert found == expected


@pytest.mark.parametrize("case", ["schema"])
def test_a_schema_shapes_the_output(rows):
    assert [(row["error"] or json.loads(row["output"]), row["finish_reason"]) for row in rows] == [({"k": "zz"}, "eos")]


@pytest.mark.parametrize("case", WITH_LOGPROBS)
def test_logprobs_are_the_models_own_whatever_chose_the_token(engine, rows):
    for row in rows:
        if engine.gives_text:
            assert row["token_ids"] is None
            row["token_ids"] = tiny.ids_of(TOKENIZER, row["output"])
        probabilities = probabilities_of(row["prompt"], row["token_ids"])
        assert row["logprobs"] == pytest.approx(list(map(math.log, probabilities)), abs=0.005)
        assert len(probabilities) == row["output_tokens"]


@pytest.mark.parametrize("case", WEIGHTS)
def test_sampling_follows_the_settings(case, rows):
    weights = WEIGHTS[case]
    counts = Counter(outputs(rows))
    assert len(rows) in (len(DRAWS), len(FEW_DRAWS))
    assert set(counts) <= set(weights)
    for token, weight in weights.items():
        assert counts[token] / len(rows) == pytest.approx(weight / sum(weights.values()), abs=0.08)


@on(*EVERY_ENGINE)
def test_g2_a_seed_gives_the_same_samples_in_any_batch(engine, scripted_model, results, tmp_path):
    if not engine.honours({"temperature": 1}):
        pytest.skip("the engine does not sample")
    small = {key: 3 for key in ("concurrency", "batch_size") if key in type(engine.described.options).model_fields}
    if engine.name == "vllm":
        small = {"args": engine.options["args"] | {"max_num_seqs": 3}}
    if "pipeline" in engine.options:
        small = {}
    candidate = engine.candidate(scripted_model, **small)
    case = {"repeats": (["?"], {"temperature": 1, "repeats": 40})}
    same, other = (outputs(run_cases(tmp_path / str(seed), candidate, case, seed)["repeats"]) for seed in (0, 1))
    assert same == outputs(results["repeats"][:40])
    assert same != other


@on(*EVERY_ENGINE)
def test_a_continuation_is_scored_or_refused(engine, scripted_model, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    records = [{"prompt": "p", "next": "p"}, {"prompt": "p", "next": "q"}, {"prompt": "hi", "next": " there, you"}]
    benchmark = {"data": write_jsonl(tmp_path / "data.jsonl", records), "continuation": "{{ next }}", "chat": False}
    spec = {"name": "it", "store": tmp_path, "candidates": {"it": engine.candidate(scripted_model)}}
    spec["benchmarks"] = {"next": benchmark}
    if not engine.scores:
        with pytest.raises(InputError, match="gives no log-likelihoods"):
            summary_of(spec)
        return
    tokenizer, model = (kind.from_pretrained(scripted_model) for kind in (AutoTokenizer, AutoModelForCausalLM))
    rows = rows_of(summary_of(spec))
    for record, row in zip(records, rows, strict=True):
        ids = tokenizer.encode(record["prompt"] + record["next"])
        count = len(record["next"])
        logprobs = model(torch.tensor([ids[:-1]])).logits[0, -count:].log_softmax(-1).detach()
        expected = float(logprobs[range(count), ids[-count:]].sum())
        assert row["loglikelihoods"] == pytest.approx([expected], abs=0.01), row
    assert [row["scores"]["acc"] for row in rows] == [1, 0, 0]


def prompts_of(rows):
    return tuple((row["prompt"], row["prompt_tokens"]) for row in rows)


@functools.cache
def reference_texts(model_name, prompts, **limit):
    """What transformers' own `generate` says to each stored prompt, alone. All engines store the same prompts."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name, clean_up_tokenization_spaces=False)
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype="float32")
    texts = []
    for prompt, prompt_tokens in prompts:
        ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
        assert ids.shape[1] == prompt_tokens
        generated = model.generate(ids, do_sample=False, **limit)[0, prompt_tokens:]
        texts.append(tokenizer.decode(generated, skip_special_tokens=True))
    return texts


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return tiny.save_random_gpt2(tmp_path_factory.mktemp("gpt2"))


@on(*LOCAL, *TENSORRT, *TRITON)
def test_u4_uneven_prompts_up_to_the_last_position(engine, gpt2, tmp_path):
    prompts = ["hi", "a</s>b", ("the quick brown fox " * 3)[:59]]
    rows = run_cases(tmp_path, engine.candidate(gpt2), {"uneven": (prompts, {})})["uneven"]
    assert [row["prompt_tokens"] for row in rows] == [3, 4, 60]
    assert outputs(rows) == reference_texts(gpt2, prompts_of(rows), max_length=64)


# The stand-in computes both of TensorRT-LLM's backends with the same code.
@on(*LOCAL, *(TENSORRT if os.environ.get("TENSORRT_PYTHON") else TENSORRT[:1]))
def test_a_real_model_gives_the_references_texts(engine, tmp_path):
    facts = "".join(f"Question: What is {n} plus {n}?\nAnswer: {n} plus {n} is {2 * n}.\n\n" for n in range(2, 9))
    asked = ["Name a colour.", "What is the capital of France?", "Why is the sea salty?"]
    # The others go on from this one, in the middle of a block of the prefix cache.
    stem = f"{facts}Question:"
    cases = {
        "shots": ([stem, *(f"{stem} {question}\nAnswer:" for question in asked)], {"max_tokens": 16}),
        "chat": (asked[:2], {"max_tokens": 16}),
    }
    rows = run_cases(tmp_path, engine.candidate(SMOL), cases)
    assert rows["chat"][0]["prompt"].endswith("user\nName a colour.<|im_end|>\n<|im_start|>assistant\n")
    rows = rows["shots"] + rows["chat"]
    assert outputs(rows) == reference_texts(SMOL, prompts_of(rows), max_new_tokens=16)
    (manifest,) = tmp_path.glob("store/versions/*/*/manifest.json")
    assert len(json.loads(manifest.read_text())["commits"]["it"]) == 40


@on(*LOCAL, *TENSORRT)
def test_a_checkpoint_that_lacks_a_tensor_is_not_filled_at_random(engine, scripted_model, tmp_path):
    from safetensors.torch import load_file, save_file

    model = shutil.copytree(scripted_model, tmp_path / "model")
    tensors = load_file(scripted_model / "model.safetensors")
    del tensors["lm_head.weight"]
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    (row,) = run_cases(tmp_path, engine.candidate(model), {"one": (["1"], {})})["one"]
    assert "such as lm_head.weight" in row["error"]


def test_openvino_quantises_on_request_and_takes_an_export(scripted_model, tmp_path, web_root, monkeypatch):
    monkeypatch.setenv("PREFECT_EVALS_CACHE", str(tmp_path / "cache"))
    case = {"one": (["$"], {})}
    quantised = {"model": scripted_model, "engine": {"name": "openvino", "weights": "int8"}}
    assert outputs(run_cases(tmp_path / "a", quantised, case)["one"]) == ["ls . ; echo 'm'"]
    (export,) = cache_root().glob("builds/*/openvino_model.xml")
    assert 'element_type="u8"' in export.read_text()
    folder, url = web_root
    shutil.copytree(export.parent, folder / "export")
    for name, model in (("folder", export.parent), ("url", f"{url}/export")):
        assert outputs(run_cases(tmp_path / name, {"model": model}, case)["one"]) == ["ls . ; echo 'm'"]


def test_an_engine_under_an_interpreter_without_this_package(project, scripted_model):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    candidate = {"model": str(scripted_model), "engine": {"name": "openvino", "python": "bare/bin/python"}}
    records = [{"q": "$", "a": "x"}]
    assert "openvino-genai is not installed for" in project.refusal(records, candidate=candidate)
    # It now sees our libraries, but runs none of their .pth files, so an editable install stays out of sight.
    (site,) = project.folder.glob("bare/lib/*/site-packages")
    (site / "libraries.pth").write_text(str(Path(pytest.__file__).parent.parent))
    assert project.rows(candidate=candidate, chat=False)[0]["output"] == "ls . ; echo 'm'"
