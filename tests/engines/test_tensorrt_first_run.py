"""What TensorRT-LLM's first run on a GPU must show, beyond the conformance suite. See docs/tensorrt-llm.md."""

import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest
import tiny
from conformance import outputs, rows_by, spec_of_cases, tensorrt_python
from project import summary_of, wait_for
from tensorrt_questions import PROMPT

pytestmark = [pytest.mark.engines, pytest.mark.tensorrt]

IS_REAL = bool(os.environ.get("TENSORRT_PYTHON"))
SETUPS = {"plain": (1, None), "quantised": (1, "W8A16"), "two-gpus": (2, None)} if IS_REAL else {"all": (2, "W8A16")}
ADAPTERS = {"attention": (8, ["q_proj", "k_proj", "v_proj"]), "high": (16, ["q_proj", "k_proj", "v_proj"])}
ADAPTERS["no-key"] = (4, ["q_proj", "v_proj"])
USED = {
    "LLM": "model skip_tokenizer_init tensor_parallel_size dtype kwargs",
    "PyTorch": "model skip_tokenizer_init tensor_parallel_size dtype kwargs",
    "generate_async": "inputs sampling_params lora_request streaming",
    "save": "engine_dir",
    "SamplingParams": "max_tokens end_id stop_token_ids include_stop_str_in_output best_of use_beam_search temperature "
    "top_k top_p min_p seed min_tokens repetition_penalty presence_penalty frequency_penalty prompt_ignore_length "
    "length_penalty bad _bad_word_ids embedding_bias logprobs detokenize",
    "LoRARequest": "lora_name lora_int_id lora_path",
    "LoraConfig": "max_lora_rank lora_target_modules max_loras max_cpu_loras",
    "BuildConfig": "max_input_len max_seq_len max_num_tokens max_batch_size max_beam_width lora_config",
    "KvCacheConfig": "free_gpu_memory_fraction",
    "QuantConfig": "quant_algo kv_cache_quant_algo",
    "CalibConfig": "calib_dataset",
    "CompletionOutput": "token_ids logprobs finish_reason stop_reason",
}


def asked_of_the_gpus(*query):
    if not (IS_REAL and shutil.which("nvidia-smi")):
        return []
    return subprocess.check_output(["nvidia-smi", *query, "--format=csv,noheader"], text=True).splitlines()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-run")
    # Two keys, so that two GPUs can share them. The weights are tame enough for 16 bits.
    shape = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = tiny.save_random_llama(folder / "model", initializer_range=0.05, **shape)
    for seed, (name, (rank, modules)) in enumerate(ADAPTERS.items()):
        tiny.save_adapter(model, folder / name, 0.3, seed, r=rank, target_modules=modules)
    return folder


@pytest.fixture(scope="module", params=SETUPS)
def setup(request):
    gpus, quantisation = SETUPS[request.param]
    if IS_REAL and len(asked_of_the_gpus("--query-gpu=name")) < gpus:
        pytest.skip("this host has one GPU")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STANDIN_GPUS", "9.0 9.0")
        yield gpus, quantisation


@pytest.fixture(scope="module")
def found(folder, setup):
    script = Path(__file__).parents[1] / "support/tensorrt_questions.py"
    paths = [folder / name for name in ("model", "attention", "high")]
    subprocess.run(
        [tensorrt_python(folder), script, *paths, str(setup[0]), setup[1] or "", folder / "found"], check=True
    )
    return json.loads((folder / "found").read_text())


def reference_logprobs(folder, adapter, ids):
    """Of each token but the first."""
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder / "model", dtype="float32")
    model = PeftModel.from_pretrained(model, folder / adapter) if adapter else model
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]].tolist()


def test_the_library_has_every_name_that_we_use(found):
    missing = {kind: set(names.split()) - set(found["signatures"][kind]) for kind, names in USED.items()}
    assert not any(missing.values()), missing


def test_likelihoods_are_transformers_twice_running_with_and_without_an_adapter(folder, found):
    for ours, adapter in zip(found["likelihoods"], (None, None, "attention", "attention"), strict=True):
        assert ours == pytest.approx(reference_logprobs(folder, adapter, PROMPT), abs=0.1)


def test_the_end_token_is_left_out_and_logprobs_come_before_the_temperature(found):
    assert found["ended"] == []
    assert found["warm"][1] == pytest.approx(found["plain"][1], abs=0.01)


def test_a_stream_equals_the_whole_and_an_abort_cancels(found):
    assert found["aborted"] == "cancelled"
    assert found["streamed"][0] == found["plain"][0]
    assert found["streamed"][1] == pytest.approx(found["plain"][1], abs=0.01)


def test_an_overlong_prompt_fails_alone_and_too_high_a_rank_fails(found):
    assert found["overlong"] in ("ValueError", "RequestError")
    assert found["afterwards"][0] == found["plain"][0]
    assert found["too_high"]


def test_a_reloaded_engine_mixes_adapters_and_leaves_nothing_behind(folder, setup, tmp_path, monkeypatch):
    tag = uuid.uuid4().hex
    monkeypatch.setenv("FIRST_RUN", tag)
    engine = {
        "name": "tensorrt-llm",
        "python": tensorrt_python(folder),
        "tensor_parallel": setup[0],
        "quantization": setup[1],
    }
    candidates = {
        str(name): {"model": folder / "model", "engine": engine, "adapter": name and folder / name}
        for name in (None, *ADAPTERS)
    }
    users_before = asked_of_the_gpus("--query-compute-apps=pid")
    cases = {"few": (["one", "two, three"], {"max_tokens": 8, "logprobs": True})}
    rows = rows_by("candidate", summary_of(spec_of_cases(tmp_path, candidates, cases)))
    for name in (None, *ADAPTERS):
        for row in rows[str(name)]:
            assert row["logprobs"], outputs([row])
            prompt = tiny.byte_tokenizer().encode(row["prompt"]).ids
            expected = reference_logprobs(folder, name, prompt + row["token_ids"])[len(prompt) - 1 :]
            assert row["logprobs"] == pytest.approx(expected, abs=0.1)

    def workers():
        processes = [process.info for process in psutil.process_iter(["environ", "cmdline"])]
        ours = [" ".join(info["cmdline"]) for info in processes if (info["environ"] or {}).get("FIRST_RUN") == tag]
        return [command for command in ours if "launch.py" in command or "mpi" in command]

    wait_for(lambda: not workers() and set(asked_of_the_gpus("--query-compute-apps=pid")) <= set(users_before), 30)
