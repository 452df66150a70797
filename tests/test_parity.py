"""A real model, with and without an adapter, says through each server what it says on transformers."""

import functools
from pathlib import Path

import pytest
import tiny
from conformance import outputs, rows_by, spec_of_cases
from huggingface_hub import snapshot_download
from project import SMOL, read_jsonl, summary_of
from vllm_server import vllm_python

pytestmark = pytest.mark.long

GSM8K = Path(__file__).parents[2] / "shared/data/gsm8k/test.jsonl"
THINGS = ["pens", "apples", "stamps", "chairs"]
OUR_OWN = [f"I had {n} {thing}, and when I got {n + 3} more, I" for thing in THINGS for n in range(2, 4)]


@pytest.fixture(scope="session", params=["ours", "gsm8k"])
def cases(request):
    if request.param == "ours":
        return {"sums": (OUR_OWN, {"max_tokens": 8})}
    if not GSM8K.exists():
        pytest.skip("there is no shared/data beside this checkout")
    prompts = [record["question"] for record in read_jsonl(GSM8K)[:32]]
    return {"chat": (prompts, {"max_tokens": 48})}


@pytest.fixture(scope="session")
def adapter(tmp_path_factory):
    return tiny.save_adapter(SMOL, tmp_path_factory.mktemp("adapter"), 0.2, r=8, target_modules=["q_proj", "v_proj"])


@pytest.fixture(scope="session")
def texts_of(cases, tmp_path_factory):
    def run(base, tuned):
        spec = spec_of_cases(tmp_path_factory.mktemp("parity"), {"base": base, "tuned": tuned}, cases)
        return {name: outputs(rows) for name, rows in rows_by("candidate", summary_of(spec)).items()}

    return run


@pytest.fixture(scope="session")
def require_parity(texts_of, adapter):
    @functools.cache
    def reference():
        base = {"model": SMOL, "engine": {"name": "transformers", "dtype": "float32"}}
        return texts_of(base, base | {"adapter": adapter})

    def count_equal(ours, theirs):
        return sum(our == their for our, their in zip(ours, theirs, strict=True))

    def require(base, tuned):
        found, wanted = texts_of(base, tuned), reference()
        equal, rows = {name: count_equal(found[name], wanted[name]) for name in wanted}, len(wanted["base"])
        print(f"Equal texts of {rows}: {equal}")
        assert min(equal.values()) >= rows * 30 // 32, found
        assert count_equal(*wanted.values()) <= rows / 2

    return require


@pytest.mark.triton
@pytest.mark.parametrize("model", ["tensorrt_llm", "ensemble"])
def test_triton(triton, require_parity, adapter, model):
    triton.serve(snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"]))
    base = {"model": model, "tokenizer": SMOL, "engine": triton.engine}
    require_parity(base, base | {"adapter": adapter})


@pytest.mark.vllm
def test_vllm_serve(vllm_server, require_parity, adapter):
    vllm_server.serve(SMOL, "--enable-lora", "--max-lora-rank=8", f"--lora-modules=tuned={adapter}")
    shared = {"tokenizer": SMOL, "engine": vllm_server.engine | {"api": "completions"}}
    require_parity(shared | {"model": "served"}, shared | {"model": "tuned"})


@pytest.mark.vllm
def test_vllm(require_parity, adapter):
    engine = {"name": "vllm", "python": vllm_python(), "args": {"block_size": 32, "max_num_batched_tokens": 256}}
    base = {"model": SMOL, "engine": engine | {"dtype": "float32"}}
    require_parity(base, base | {"adapter": adapter})
