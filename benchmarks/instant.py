"""A stand-in engine that takes no time, so that all the time is ours. As a script, it is an `engine.python`.

Like a real one it gives each request of a full batch one token a step, and goes on until it is told to end. It says
worked sums, in SmolLM2's tokens, and then a stop string.
"""

import json
import random
import runpy
import shutil
import sys
import types
from pathlib import Path

from workloads import MODEL

STOPS = ["Question:", "\n\n", "</s>", "<|im_end|>"]
BATCH = 256
_REPLIES = 500


class InstantRunner:
    mixes_adapters = False
    gives_logprobs = False

    def __init__(self, options, folder, load_config):
        self._replies = json.loads(Path(folder, "model.safetensors").read_text())
        self._waiting, self._running = [], {}

    def use(self, adapter):
        pass

    def wants_requests(self):
        return not self._waiting

    def add(self, requests):
        self._waiting += requests

    def end(self, key):
        del self._running[key]

    def step(self):
        from prefect_evals.engines.worker.protocol import Update

        while self._waiting and len(self._running) < BATCH:
            request = self._waiting.pop()
            self._running[request.key] = iter(self._replies[sum(request.token_ids) % _REPLIES])
        return [Update(key, [next(tokens)]) for key, tokens in self._running.items()]


def write_candidate(folder: Path, steps: int, seed: int = 0) -> dict:
    """Its replies have this many lines of about 30 tokens, and a last one of 5."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    (model := folder / f"model-{steps}-{seed}").mkdir(exist_ok=True)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(hf_hub_download(MODEL, name), model / name)
    tokenizer, draw, replies = Tokenizer.from_file(str(model / "tokenizer.json")), random.Random(seed), []
    for _ in range(_REPLIES):
        sums = [(draw.randrange(99), draw.randrange(99)) for _ in range(steps)]
        lines = [f"Then they have {a} + {b} = <<{a}+{b}={a + b}>>{a + b} of them.\n" for a, b in sums]
        replies.append(tokenizer.encode(f"{''.join(lines)}#### {int(draw.random() < 0.2)}\n\nQuestion: And").ids)
    (model / "model.safetensors").write_text(json.dumps(replies))
    (python := folder / "instant").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" "$@"\n')
    python.chmod(0o755)
    return {"model": str(model), "engine": {"name": "transformers", "python": str(python)}}


def write_spec(folder: Path, name: str, rows: int, candidates: dict, *, is_brief: bool = False, **top: object) -> Path:
    """Distinct questions of about 70 tokens behind the chat template; or brief ones, of 25 and plain."""
    draw, things = random.Random(0), ("apples", "pencils", "tickets", "marbles", "stamps")
    days = range(1 if is_brief else 4)
    with (data := folder / f"{rows}.jsonl").open("w") as file:
        for index in range(rows):
            sales = (f"On day {day} a shop sells {draw.randrange(99)} {draw.choice(things)}." for day in days)
            print(json.dumps({"q": f"{' '.join(sales)} How many remain of {index}?", "a": "0"}), file=file)
    benchmark = {"data": str(data), "prompt": "{{ q }}", "target": "{{ a }}", "scorers": ["number"]}
    benchmark |= {"chat": False, "target": "#### {{ a }}", "scorers": ["exact"]} if is_brief else {}
    benchmark["generation"] = {"max_tokens": 256, "stop": STOPS}
    spec = {"name": name, "store": "store", "candidates": candidates, "benchmarks": {"sums": benchmark}}
    (path := folder / f"{name}.json").write_text(json.dumps(spec | top))
    return path


def describe(options, is_prebuilt):
    from prefect_evals.engines import EngineDescription

    return EngineDescription({"name": "instant", "device": "cpu"})


if __name__ == "__main__":
    engine = types.SimpleNamespace(describe=describe, load=InstantRunner)
    sys.modules["prefect_evals.engines.transformers.engine"] = engine
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
