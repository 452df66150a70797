"""Find a machine's engines, and run requests in their real workers, with none of the product's dependencies."""

import importlib.util
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from prefect_evals.engines.process import WorkerProcess, run_job
from prefect_evals.engines.worker.messages import Finish, Progress, Ready, Result, Submit
from prefect_evals.engines.worker.protocol import LoadConfig
from prefect_evals.engines.worker.traits import traits_of
from prefect_evals.errors import EngineError

# The product's defaults, which are written with pydantic. tests/engines/test_kit.py checks this copy.
DEFAULTS = {
    "transformers": {
        **{"device": None, "device_map": None, "dtype": None, "trust_remote_code": False},
        **{"batch_size": 32, "batch_tokens": 8192},
    },
    "openvino": {
        **dict.fromkeys(("pipeline", "weights", "symmetric", "group_size", "precision", "cache_precision")),
        **{"device": "CPU", "batch_size": 256, "batch_tokens": 1024, "cache_gb": 4, "properties": {}},
    },
    "vllm": {"dtype": None, "trust_remote_code": False, "tensor_parallel": 1, "quantization": None, "args": {}},
    "tensorrt-llm": {
        **dict.fromkeys(("backend", "dtype", "quantization", "cache_quantization", "calibration")),
        **{"tensor_parallel": 1, "batch_size": 256, "cache_share": 0.8},
    },
}
_NOT_ON_OPENVINO = {"presence_penalty", "frequency_penalty", "bad_words", "logit_bias"}
REFUSED_SETTINGS = {
    "transformers": {"json_schema"},
    "openvino": _NOT_ON_OPENVINO,
    "openvino on an NPU": _NOT_ON_OPENVINO | {"beams", "logprobs"},
    "vllm": {"beams"},
    "tensorrt-llm": {"beams", "json_schema"},
}
_STALL_SECONDS = 1800


class Refused(Exception):
    """The engine says, from the model's configuration alone, that it cannot run it."""


class Outcome(NamedTuple):
    completions: dict
    """By the request's key. A request that failed has its error instead."""
    seconds: list
    """For each batch, from its first request to its last completion."""
    identity: dict


@dataclass
class Engine:
    options: dict
    description: dict | None = None

    @property
    def name(self):
        return self.options["name"]

    @property
    def is_npu(self):
        return str(self.options.get("device")).startswith("NPU")

    @property
    def title(self):
        return f"{self.name} on {self.description['identity']['device']}"

    @property
    def refused_settings(self):
        return REFUSED_SETTINGS["openvino on an NPU" if self.is_npu else self.name]

    @property
    def module(self):
        return f"prefect_evals.engines.{self.name.replace('-', '_')}.engine"

    def with_options(self, **changes):
        return Engine(self.options | changes, self.description)

    def run(self, model, batches, *, context=None):
        """`batches` are pairs of an adapter's folder, or `None`, and the requests to run on it."""
        adapters = [adapter for adapter, _ in batches if adapter]
        traits = traits_of(
            json.loads((model / "config.json").read_text()), (), context, "applied" if adapters else None
        )
        asked = {"options": self.options, "is_prebuilt": False, "traits": traits, "notes": model.parent / "notes"}
        description = run_job(sys.executable, "describe", module=self.module, **asked)
        if isinstance(description, str):
            raise Refused(description)
        options = self.options | {"identity": description["identity"]}
        folder = model
        if description["recipe"] is not None:
            folder = model.with_name(f"{model.name}-{self.name}-{self.options['device']}")
            if not folder.exists():
                folder.mkdir()
                run_job(
                    sys.executable, "build", module=self.module, options=options, source=model, out=folder, sizes={}
                )
        arguments = {"module": self.module, "options": options, "folder": folder, "adapters": adapters}
        arguments |= {"load_config": _load_config(model, batches), "check_prompt": [9, 10, 11], "stream": False}
        with WorkerProcess(sys.executable, "serve", None, **arguments) as worker:
            _until_ready(worker)
            seconds, completions = [], {}
            for adapter, requests in batches:
                start = time.perf_counter()
                worker.send(Submit(requests, adapter, str(model / "tokenizer.json"), drain=True))
                completions |= _until_ready(worker)
                seconds.append(time.perf_counter() - start)
            worker.send(Finish())
            _until_ready(worker)
        return Outcome(completions, seconds, description["identity"])


def find_engines(names):
    """Return those that work here, and why each of the others does not."""
    found, absent = [], {}
    for name in names:
        for form in _forms_of(name):
            engine = Engine({"name": name, "python": None} | DEFAULTS[name] | form)
            try:
                engine.description = run_job(
                    sys.executable, "describe", module=engine.module, options=engine.options, is_prebuilt=False
                )
                found.append(engine)
            except EngineError as error:
                absent[name] = str(error).partition(". ")[0].replace(sys.executable, "this Python")
    return found, absent


def _forms_of(name):
    if name == "tensorrt-llm":
        return [{"backend": "pytorch"}]
    if name != "openvino" or not importlib.util.find_spec("openvino"):
        return [{}]
    import openvino

    return [{"device": device} for device in openvino.Core().available_devices]


def _load_config(model, batches):
    requests = [request for _, batch in batches for request in batch]
    adapters = [adapter for adapter, _ in batches if adapter]
    layers = [
        name
        for path in adapters
        for name in json.loads(Path(path, "adapter_config.json").read_text())["target_modules"]
    ]
    tails = [max((len(tail) for tail, _ in request.continuations), default=0) for request in requests]
    prompt_tokens = max(len(request.token_ids) + tail for request, tail in zip(requests, tails, strict=True))
    new_tokens = max(8, *(request.max_tokens for request in requests))
    return LoadConfig(
        prompt_tokens=prompt_tokens,
        new_tokens=new_tokens,
        total_tokens=prompt_tokens + new_tokens,
        adapters=len(adapters),
        rank=8 if adapters else 0,
        grammar_tokenizer=str(model) if any(request.json_schema for request in requests) else None,
        compiled=str(model.with_name(f"{model.name}-compiled")),
        modules=tuple(sorted({name.rpartition(".")[2] for name in layers})),
        has_logprobs=any(request.logprobs for request in requests),
        tokenizer=str(model / "tokenizer.json"),
        eos_id=next((request.eos_ids[0] for request in requests if request.eos_ids), 0),
        scores=any(tails),
        generates=not all(tails),
    )


def _until_ready(worker):
    outcomes = {}
    while not isinstance(message := worker.receive(timeout=_STALL_SECONDS), Ready | Result):
        if message is None:
            raise EngineError(f"the engine said nothing for {_STALL_SECONDS} seconds")
        if isinstance(message, Progress):
            outcomes |= {completion.key: completion for completion in message.completions} | message.failures
    return outcomes
