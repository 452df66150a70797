"""How closely a real model's results agree on public rows: with lm-eval's, and across engines with an adapter."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from measuring import Check, count_equal, verdict
from workloads import MODEL, read_jsonl

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

import lm_eval_parity
import standard_data
import tiny
from conformance import outputs, rows_by, spec_of_cases
from project import summary_of
from triton_server import Triton
from vllm_server import Vllm, vllm_python


def with_lm_eval(data: Path, folder: Path, rows: int) -> int:
    """The first difference that is no near tie ends it."""
    noise = lm_eval_parity.save_noise(folder / "noise")
    setting = lm_eval_parity.Setting(standard_data.public_data(data, rows), {}, MODEL, noise)
    ours = lm_eval_parity.run_ours(setting, folder)
    print("| built-in | prompt | rows | error on transformers | near ties | on OpenVINO | near ties | values |")
    for name in lm_eval_parity.NAMES:
        for chat in (False, True):
            print(f"| {' | '.join(lm_eval_parity.require_parity(setting, ours, name, chat))} |", flush=True)
    return 0


def pairs_of_candidates(folder: Path, adapter: Path) -> Iterator[tuple[str, dict, dict]]:
    """The base model and the adapter on each engine, the reference first. A server is up while its pair is in use."""
    exact, steps = {"dtype": "float32"}, {"block_size": 32, "max_num_batched_tokens": 256}
    for engine in ({"name": "transformers"}, {"name": "openvino", "precision": "f32"}, {"name": "vllm"}):
        options = {"openvino": {}, "vllm": exact | {"python": vllm_python(), "args": steps}}.get(engine["name"], exact)
        base = {"model": MODEL, "engine": engine | options}
        yield engine["name"], base, base | {"adapter": adapter}
    with Triton(Path(tempfile.mkdtemp(dir=folder))) as triton:
        triton.serve(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
        for name in ("tensorrt_llm", "ensemble"):
            base = {"model": name, "tokenizer": MODEL, "engine": triton.engine}
            yield f"triton's {name}", base, base | {"adapter": adapter}
    server = Vllm(folder)
    try:
        server.serve(MODEL, "--enable-lora", "--max-lora-rank=8", f"--lora-modules=tuned={adapter}")
        shared = {"tokenizer": MODEL, "engine": server.engine | {"api": "completions"}}
        yield "vllm serve", shared | {"model": "served"}, shared | {"model": "tuned"}
    finally:
        server.stop()


def across_engines(data: Path, folder: Path, rows: int) -> int:
    adapter = tiny.save_adapter(MODEL, folder / "adapter", 0.2, r=8, target_modules=["q_proj", "v_proj"])
    prompts = [record["question"] for record in read_jsonl(data / "gsm8k/test.jsonl")[:rows]]
    texts: dict[str, dict[str, list[str]]] = {}
    for engine, base, tuned in pairs_of_candidates(folder, adapter):
        spec = spec_of_cases(folder, {"base": base, "tuned": tuned}, {"chat": (prompts, {"max_tokens": 48})})
        texts[engine] = {name: outputs(found) for name, found in rows_by("candidate", summary_of(spec)).items()}
    reference = texts.pop("transformers")
    unchanged = count_equal(*reference.values())
    checks: list[Check] = [(f"the adapter leaves {unchanged} of {rows} texts as they were", unchanged <= rows / 2)]
    for engine, by_candidate in texts.items():
        for name, found in by_candidate.items():
            equal = count_equal(found, reference[name])
            checks.append((f"{engine}, {name}: {equal} of {rows} texts are transformers'", equal >= rows * 30 // 32))
    return verdict(checks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("against", choices=["lm-eval", "engines"], help="engines needs VLLM_PYTHON and TRITON_PYTHON")
    parser.add_argument("data", type=Path, help="public benchmarks, as benchmarks/README.md says")
    parser.add_argument("--rows", type=int, help="default: 100 with lm-eval, and 32 across engines")
    arguments = parser.parse_args()
    compare, rows = (with_lm_eval, 100) if arguments.against == "lm-eval" else (across_engines, 32)
    with tempfile.TemporaryDirectory() as scratch:
        # Without this folder, lm-eval's IFEval tries a download.
        os.makedirs(f"{scratch}/nltk/tokenizers/punkt_tab")
        os.environ["NLTK_DATA"] = f"{scratch}/nltk"
        return compare(arguments.data, Path(scratch), arguments.rows or rows)


if __name__ == "__main__":
    sys.exit(main())
