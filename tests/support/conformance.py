"""What the conformance suite's files share: the engines, and running cases on one."""

import os
from collections import defaultdict

import pytest
from project import rows_of, standin_interpreter, summary_of, write_jsonl
from ruamel.yaml import YAML
from vllm_server import vllm_python

from prefect_evals import InputError
from prefect_evals.engines.info import EngineInfo
from prefect_evals.engines.registry import ENGINES, load_plugin
from prefect_evals.engines.select import choose_engine
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.models.model import Model
from prefect_evals.spec import Generation

# Exactness is promised for float32, which on a GPU is not the default.
_EXACT = {"dtype": "float32"}
# On a CPU, vLLM's blocks would be too long for our prompts to share one, and large steps make its LoRA crawl.
_SMALL_STEPS = {"block_size": 32, "max_num_batched_tokens": 256}
# With this, a conversation ends in the user's last character, which is all that the scripted model reads.
_BARE_CHAT = "--chat-template={{ bos_token }}{{ messages[-1].content }}"
# As the docs advise, since the standard has no field that overrides the scripted model's generation_config.json.
_NO_PENALTY = {"repetition_penalty": 1}


def _engine(title, *marks, **options):
    return pytest.param({"name": title} | options, id=title, marks=[getattr(pytest.mark, mark) for mark in marks])


LOCAL = [
    _engine("openvino"),
    _engine("transformers", **_EXACT),
    _engine("vllm", "vllm", args=_SMALL_STEPS, **_EXACT),
    _engine("stateful", name="openvino", pipeline="stateful"),
]
TENSORRT = [
    _engine("tensorrt-llm", "tensorrt", **_EXACT),
    _engine("tensorrt-llm-pytorch", "tensorrt", name="tensorrt-llm", backend="pytorch"),
]
TRITON = [
    _engine("triton", "triton", served="tensorrt_llm", logits="generation"),
    _engine("triton-plain", "triton", name="triton", served="tensorrt_llm_plain", logits="context"),
    _engine("triton-ensemble", "triton", name="triton", served="ensemble"),
    _engine("triton-bls-plain", "triton", name="triton", served="tensorrt_llm_bls_plain"),
]
OPENAI = [
    _engine("openai", "vllm", api="completions"),
    _engine("openai-chat", "vllm", name="openai", api="chat"),
    _engine("openai-standard", "vllm", name="openai", api="completions", dialect="standard", extra_body=_NO_PENALTY),
    _engine("llama-server", "llama", name="openai", api="chat", server="llama_server"),
    _engine("llama-server-completions", "llama", name="openai", api="completions", server="llama_server"),
]
EVERY_ENGINE = [*LOCAL, *TENSORRT, *TRITON, *OPENAI]
assert {engine.values[0]["name"] for engine in EVERY_ENGINE} == ENGINES.keys()
# A local engine as a spec names it, such as a plug-in, on which the suite then runs alone.
if _named := YAML(typ="safe").load(os.environ.get("TEST_ENGINE", "")):
    _options = {"name": _named} if isinstance(_named, str) else _named
    EVERY_ENGINE = LOCAL = [_engine(_options["name"], **_options)]
    TENSORRT = TRITON = OPENAI = []


def on(*engines):
    """For a test that suits only these."""
    return pytest.mark.parametrize("engine", engines, indirect=True)


def tensorrt_python(folder):
    return os.environ.get("TENSORRT_PYTHON") or standin_interpreter(folder, "tensorrt_standin.py")


class Subject:
    """An engine under test, with its server if it is one."""

    def __init__(self, options, fixture):
        self.name = options["name"]
        self.options = dict(options)
        self.is_plugin = self.name not in ENGINES
        self.served = self.options.pop("served", "served")
        self._server = self._described = None
        server = self.options.pop("server", {"triton": "triton", "openai": "vllm_server"}.get(self.name))
        self.is_llama_cpp = server == "llama_server"
        if server:
            self._server = fixture(server)
            self.options |= self._server.engine
        elif self.name == "vllm":
            self.options["python"] = vllm_python()
        elif self.name == "tensorrt-llm":
            self.options["python"] = tensorrt_python(fixture("tmp_path_factory").mktemp("tensorrt"))

    @property
    def shares_its_sampler(self):
        """With an earlier entry of the list."""
        if self.name == "tensorrt-llm":
            return "backend" in self.options and not os.environ.get("TENSORRT_PYTHON")
        if self.is_llama_cpp:
            return self.options["api"] != "chat"
        return self.served not in ("served", "tensorrt_llm") or (self.name == "openai" and self.gives_text)

    @property
    def has_tensorrts_sampler(self):
        return self.name in ("tensorrt-llm", "triton")

    def candidate(self, model, **changes):
        """`changes` are to the engine's options."""
        if not self._server:
            return {"model": model, "engine": self.options | changes}
        flags = [_BARE_CHAT] if self.name == "openai" else []
        self._server.serve(model, *flags)
        tokenizer = {} if self.options.get("api") == "chat" else {"tokenizer": model}
        return {"model": self.served, "engine": self.options | changes, **tokenizer}

    @property
    def described(self):
        if not self._described:
            options = (ENGINES.get(self.name) or load_plugin(self.name)).model_validate(self.options)
            if options.capabilities.is_server:
                self._described = choose_engine(options, is_prebuilt=False, served_model=self.served)
            else:
                self._described = EngineInfo(options, EngineDescription({}))
        return self._described

    @property
    def gives_text(self):
        return self.described.capabilities.gives_text

    @property
    def scores(self):
        return self.described.capabilities.loglikelihoods

    def honours(self, settings):
        try:
            self.described.require_settings(Generation(**settings), Model(None, None, ""))
        except InputError:
            return False
        return True


def spec_of_cases(folder, candidates, cases, seed=0):
    folder.mkdir(exist_ok=True)
    engines = [candidate.get("engine") for candidate in candidates.values()]
    takes_messages = any(isinstance(engine, dict) and engine.get("api") == "chat" for engine in engines)
    benchmarks = {
        name: {
            "data": write_jsonl(folder / f"{name}.jsonl", [{"prompt": prompt} for prompt in prompts]),
            "chat": name == "chat" or takes_messages,
            "generation": ({"max_tokens": 128} if takes_messages else {}) | generation,
        }
        for name, (prompts, generation) in cases.items()
    }
    keys = {"name": "conformance", "seed": seed, "store": folder / "store"}
    return keys | {"candidates": candidates, "benchmarks": benchmarks}


def rows_by(column, summary):
    rows = defaultdict(list)
    for row in rows_of(summary):
        rows[row[column]].append(row)
    return rows


def run_cases(folder, candidate, cases, seed=0):
    """Run all cases in one load of the engine, with an empty store, and return the rows by case."""
    return rows_by("benchmark", summary_of(spec_of_cases(folder, {"it": candidate}, cases, seed)))


def outputs(rows):
    return [row["error"] or row["output"] for row in rows]
