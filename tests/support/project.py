"""A user's folder, with data, a spec and a store, and the commands that they would run in it."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
from safetensors.numpy import save_file
from tiny import save_tokenizer

from prefect_evals.cli import main
from prefect_evals.pipeline.preflight import preflight
from prefect_evals.pipeline.runs import run_evaluation

COMMAND = str(Path(sys.executable).with_name("prefect-evals"))
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

CONFIG = {
    **{"model_type": "llama", "max_position_embeddings": 2048, "vocab_size": 320},
    **{"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2},
}
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"


def lora_pair(layer=QUERY, update=1.0, rank=4, inputs=8, outputs=8):
    """A layer's two tensors, whose product is `update` everywhere."""
    return {
        f"{layer}.lora_A.weight": np.full((rank, inputs), 1 / rank, "float32"),
        f"{layer}.lora_B.weight": np.full((outputs, rank), update, "float32"),
    }


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_jsonl(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def rows_of(summary):
    return pq.read_table(Path(summary["uri"], "rows")).to_pylist()


def summary_of(spec, store=None, limit=None, **arguments):
    """The summary, whether or not the run is complete. No Prefect is involved."""
    return run_evaluation(*preflight(spec, store and str(store), limit), limit, **arguments)


def wait_for(condition, seconds=240, every=0.1):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def standin_interpreter(folder, script):
    python = folder / f"python-{Path(script).stem}"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).with_name(script)}" "$@"\n')
    python.chmod(0o755)
    return str(python)


def questions(count):
    return [{"q": f"question {index}", "a": "ok"} for index in range(count)]


class Project:
    hooks = None

    def __init__(self, folder, capsys=None, monkeypatch=None):
        self.folder = folder
        self.store = folder / "evals-store"
        self._capsys, self._monkeypatch = capsys, monkeypatch
        self.python = Path(standin_interpreter(folder, "standin.py"))
        self.engine = {"name": "transformers", "python": str(self.python)}
        self.model()

    def timeouts(self, **seconds):
        self._monkeypatch.setenv("PREFECT_EVALS_TIMEOUTS", json.dumps(seconds))

    def model(self, name="model", **script):
        folder = save_tokenizer(self.folder / name)
        (folder / "config.json").write_text(json.dumps(CONFIG))
        (folder / "model.safetensors").write_text(json.dumps(script | {"pids": str(self.folder / "pids")}))
        return folder

    def adapter(self, name="adapter", update=1.0, tensors=None, **config):
        folder = self.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        save_file(lora_pair(update=update) if tensors is None else tensors, folder / "adapter_model.safetensors")
        (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 4} | config))
        return folder

    def candidates(self, **adapters):
        """The top-level key for a stand-in candidate with each of these adapters."""
        shared = {"model": "model", "engine": self.engine}
        return {"candidates": {name: shared | {"adapter": adapter} for name, adapter in adapters.items()}}

    @property
    def engine_flags(self):
        return ["--model", "model", "--engine", "transformers", "--engine-option", f"python={self.python}"]

    @property
    def engine_pids(self):
        pids = self.folder / "pids"
        return [int(pid) for pid in pids.read_text().split()] if pids.exists() else []

    def spec(self, records=None, *, candidate=None, top=None, **benchmark):
        """Write a spec with one stand-in candidate and one benchmark, changed by the arguments."""
        if records is not None:
            write_jsonl(self.folder / "data.jsonl", records)
        defaults = {"data": "data.jsonl", "prompt": "{{ q }}", "target": "{{ a }}", "scorers": ["exact"]}
        content = {
            "name": "demo",
            "candidates": {"tiny": {"model": "model", "engine": self.engine} | (candidate or {})},
            "benchmarks": {"quiz": {key: value for key, value in (defaults | benchmark).items() if value is not None}},
        }
        path = self.folder / "spec.yaml"
        path.write_text(json.dumps(content | (top or {}), indent=1, ensure_ascii=False), encoding="utf-8")
        return path

    def run(self, *arguments, limit=None, **keys):
        return summary_of(self.spec(*arguments, **keys), limit=limit, hooks=self.hooks)

    def rows(self, *arguments, **keys):
        return rows_of(self.run(*arguments, **keys))

    def cli(self, *arguments):
        """The status, standard output and standard error of a command."""
        self._capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *self._capsys.readouterr()

    def json(self, *arguments):
        status, output, log = self.cli(*arguments, "--json")
        assert status == 0, log
        return json.loads(output)

    def refusal(self, *arguments, **keys):
        """The message for a spec that must be refused before any engine loads."""
        status, output, log = self.cli("check", self.spec(*arguments, **keys))
        assert status == 2
        assert output == ""
        assert self.engine_pids == []
        return log
