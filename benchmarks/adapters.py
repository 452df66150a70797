"""Measure runs with many adapters. Run it on a machine that is doing nothing else."""

import argparse
import json
import os
import sys
from pathlib import Path

from measuring import COMMAND, PEERS, Check, Measurement, clean_slate, count_equal, measure, report, verdict
from workloads import ADAPTED_LAYERS, MODEL, RANK, VLLM_ARGS, Workload

ROWS = 32
NOISE = 0.02


def save_adapters(folder: Path, steps: range, noise: float = NOISE) -> None:
    """LoRA on all attention layers, with noise in place of training."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    config = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=ADAPTED_LAYERS)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"), config)
    for step in steps:
        torch.manual_seed(step)
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=noise)
        model.save_pretrained(folder / "adapters" / f"step-{step}")


def ours(workload: Workload, engine: dict, adapters: str, *flags: object, base: bool = False) -> Measurement:
    shared = {"model": MODEL, "engine": engine}
    candidates = ({"base": shared} if base else {}) | {"tuned": shared | {"adapter": f"adapters/{adapters}"}}
    spec = workload.folder / "adapters.json"
    spec.write_text(json.dumps(json.loads(workload.spec.read_text()) | {"candidates": candidates}))
    return measure(COMMAND, "run", spec, "--json", *flags)


def against_lm_eval(workload: Workload, engine: dict) -> list[Check]:
    together = report("openvino: the base and 4 adapters", ours(workload, engine, "step-[1-4]", "--fresh", base=True))
    peer = (sys.executable, PEERS, "lm_eval_hf", workload.name, workload.folder, 1)
    runs = [
        report(f"lm-eval: {Path(adapter).name or 'base'}", measure(*peer, adapter))
        for adapter in ["", *workload.adapters]
    ]
    speed = sum(run.whole for run in runs) / together.whole
    changed = [ROWS - count_equal(runs[0].texts, run.texts) for run in runs[1:]]
    return [
        (f"finishes {speed:.1f} times as fast as five lm-eval runs", speed >= 4),
        equal_texts(together, [text for run in runs for text in run.texts]),
        (f"the adapters change {changed} of the base model's {ROWS} texts", all(changed)),
    ]


def against_bare_vllm(workload: Workload, engine: dict) -> list[Check]:
    together = report("vllm: the base and 4 adapters", ours(workload, engine, "step-[1-4]", "--fresh", base=True))
    bare = report("bare LLM.generate", measure(engine["python"], PEERS, "bare_vllm", workload.name, workload.folder))
    overhead = together.generate / bare.generate
    return [(f"{overhead:.2f} times a bare LLM.generate's time", overhead <= 1.1), equal_texts(together, bare.texts)]


def equal_texts(together: Measurement, texts: list[str]) -> Check:
    starts = range(0, len(texts), ROWS)
    equal = [count_equal(together.texts[start : start + ROWS], texts[start : start + ROWS]) for start in starts]
    return f"{equal} of {ROWS} texts equal", min(equal) >= 30


def twenty_adapters(workload: Workload, engine: dict) -> list[Check]:
    name, limit = engine["name"], ("--limit", 2)
    one = report(f"{name}: 1 adapter, 2 rows", ours(workload, engine, "step-1", "--fresh", *limit))
    twenty = report(f"{name}: 20 adapters, 2 rows", ours(workload, engine, "step-*", "--fresh", *limit))
    growth = twenty.peak_gb / one.peak_gb
    return [(f"twenty adapters take {growth:.2f} times the memory of one", growth <= 1.5)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with gsm8k/test.jsonl and train.jsonl (default: the Hub)")
    parser.add_argument("--vllm", metavar="PYTHON", help="measure vLLM under this interpreter, in place of OpenVINO")
    arguments = parser.parse_args()
    with clean_slate() as folder:
        workload = Workload("few-shot", folder)
        workload.write(arguments.data, ROWS)
        save_adapters(folder, range(1, 21))
        if arguments.vllm:
            engine = {"name": "vllm", "dtype": "float32", "args": VLLM_ARGS, "python": os.path.abspath(arguments.vllm)}
        else:
            engine = {"name": "openvino"}
            ours(workload, engine, "step-1", "--limit", 1)  # Builds, and creates Prefect's database.
        race = against_bare_vllm if arguments.vllm else against_lm_eval
        return verdict(twenty_adapters(workload, engine) + race(workload, engine))


if __name__ == "__main__":
    sys.exit(main())
