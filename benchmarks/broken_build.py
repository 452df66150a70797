"""How much sooner `early_stop` rejects a broken build of the real model, and what it costs where it cannot stop.

The task is to repeat a word. The baseline's outputs are in the store, as they are for a nightly gate, so each run
generates only the broken build's. Run it on a machine that is otherwise idle.
"""

import argparse
import json
import random
import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from measuring import COMMAND, Measurement, clean_slate, measure, report, verdict
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from workloads import MODEL

GOAL = 5
MOST_OVERHEAD = 1.1
LOWEST_SCORE = 0.4
NOT_PASSED = 1


def write_broken_model(source: Path, folder: Path) -> Path:
    """As from a conversion that reads one kind of tensor with the wrong scale."""
    (broken := folder / "broken").mkdir()
    for file in (*source.glob("*.json"), *source.glob("*.txt")):
        shutil.copyfile(file, broken / file.name)
    tensors = load_file(source / "model.safetensors")
    scaled = {name: torch.mul(tensor, 0.35) for name, tensor in tensors.items() if name.endswith("q_proj.weight")}
    save_file(tensors | scaled, broken / "model.safetensors", {"format": "pt"})
    return broken


def write_words(source: Path, folder: Path, rows: int) -> None:
    """Each is one token after a space."""
    vocabulary = Tokenizer.from_file(str(source / "tokenizer.json")).get_vocab()
    words = sorted(token[1:] for token in vocabulary if token[0] == "Ġ")
    words = [word for word in words if word.isascii() and word.isalpha() and word.islower() and len(word) > 3]
    lines = (json.dumps({"word": word}) for word in random.Random(0).sample(words, rows))
    (folder / "words.jsonl").write_text("\n".join(lines) + "\n")


def run(folder: Path, store: str, candidates: dict, gate: dict | None = None) -> Measurement:
    benchmark = {"data": "words.jsonl", "chat": False, "target": "{{ word }}", "scorers": ["exact"]}
    benchmark |= {"prompt": " cat = cat, sun = sun, {{ word }} =", "generation": {"max_tokens": 1}}
    spec = {"name": "words", "candidates": candidates, "benchmarks": {"words": benchmark}}
    (path := folder / "words.json").write_text(json.dumps(spec | ({"gate": gate} if gate else {})))
    if gate:
        shutil.copytree(folder / "baseline/generations", folder / store / "generations")
    return measure(COMMAND, "run", path, "--store", folder / store, "--json", statuses=(0, NOT_PASSED))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--engine", default="openvino")
    arguments = parser.parse_args()
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    with clean_slate() as folder:
        write_words(source, folder, arguments.rows)
        old = {"old": {"model": MODEL, "engine": arguments.engine}}
        both = old | {"new": {"model": str(write_broken_model(source, folder)), "engine": arguments.engine}}
        report("the baseline, with its build", run(folder, "baseline", old))
        spec = json.loads((folder / "words.json").read_text()) | {"candidates": both}
        (folder / "both.json").write_text(json.dumps(spec))
        measure(COMMAND, "build", folder / "both.json", "--store", folder / "baseline")

        gate = {"baseline": "old", "max_drop": 0.02}
        early = report("with early_stop", run(folder, "early", both, gate | {"early_stop": True}))
        full = report("without it", run(folder, "full", both, gate))
        # At the very end of the full run's interval, no part of the rows can tell a failure from an open check.
        (compared,) = full.result["gate"]["comparisons"]
        on_the_edge = gate | {"max_drop": max(0, -compared["high"]), "early_stop": True}
        trying = report("with it, on the edge", run(folder, "trying", both, on_the_edge))

    verdicts = [measured.result["gate"]["verdict"] for measured in (early, full)]
    sooner, overhead = full.whole / early.whole, trying.whole / full.whole
    ran = [measured.result["requests"]["generated"] for measured in (early, trying)]
    scores = f"the baseline scores {compared['baseline_value']:.3f}, and the broken build {compared['value']:.3f}"
    return verdict(
        [
            (scores, compared["baseline_value"] >= LOWEST_SCORE),
            (f"the verdicts are {verdicts[0]}, after {ran[0]} rows, and {verdicts[1]}", verdicts == ["fail", "fail"]),
            (f"it comes {sooner:.1f} times sooner (goal: {GOAL})", sooner >= GOAL),
            (f"on the edge, {ran[1]} of {arguments.rows} rows ran", ran[1] == arguments.rows),
            (f"that took {overhead:.2f} times the full run (goal: {MOST_OVERHEAD})", overhead <= MOST_OVERHEAD),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
