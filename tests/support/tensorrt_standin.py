"""An interpreter for `engine.python` in which a strict stand-in takes the place of TensorRT-LLM 1.2.1 and its GPU.

It has the library's signatures, refuses what that refuses, and drops what that drops. `executor.py` computes.

    STANDIN_GPUS     the compute capability of each GPU that it pretends to see; by default one of 9.0
    STANDIN_RELEASE  another release. After 1.2 it has no TensorRT, one sampler, and `LoraConfig` elsewhere
    STANDIN_NOTES    a file that gets a line of JSON for each build and each finished request
"""

import asyncio
import enum
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import re
import runpy
import shutil
import sys
import tempfile
import types
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

RELEASE = os.environ.get("STANDIN_RELEASE", "1.2.1")
BUILDS = RELEASE.startswith("1.2.")
GPUS = os.environ.get("STANDIN_GPUS", "9.0").split()
BOTH = {"max_batch_size", "max_num_tokens", "max_seq_len", "max_input_len", "max_beam_width", "enable_lora"}
BOTH |= {"lora_config", "kv_cache_config", "gather_generation_logits", "enable_chunked_prefill"}
QuantAlgo = enum.Enum("QuantAlgo", ["W8A16", "W4A16", "W4A16_AWQ", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "INT8"])


def note(**facts):
    if path := os.environ.get("STANDIN_NOTES"):
        with open(path, "a") as notes:
            print(json.dumps(facts), file=notes)


class RequestError(RuntimeError):
    pass


class Logprob(NamedTuple):
    logprob: float
    rank: int


@dataclass(kw_only=True)
class LoraConfig:
    lora_dir: list = field(default_factory=list)
    max_lora_rank: int = 64
    lora_target_modules: list = field(default_factory=list)
    max_loras: int | None = None
    max_cpu_loras: int | None = None


@dataclass(kw_only=True)
class BuildConfig:
    max_input_len: int = 1024
    max_seq_len: int | None = None
    max_batch_size: int = 2048
    max_beam_width: int = 1
    max_num_tokens: int = 8192
    gather_context_logits: bool = False
    lora_config: LoraConfig = field(default_factory=LoraConfig)


@dataclass(kw_only=True)
class KvCacheConfig:
    enable_block_reuse: bool = True
    free_gpu_memory_fraction: float = 0.9


@dataclass(kw_only=True)
class QuantConfig:
    quant_algo: Any = None
    kv_cache_quant_algo: Any = None


@dataclass(kw_only=True)
class CalibConfig:
    calib_dataset: str = "cnn_dailymail"


@dataclass
class LoRARequest:
    lora_name: str
    lora_int_id: int
    lora_path: str = ""
    lora_ckpt_source: str = "hf"

    def __post_init__(self):
        if not os.path.exists(self.lora_path):
            raise ValueError(f"lora_path ({self.lora_path}) does not exist.")


@dataclass(kw_only=True, slots=True)
class SamplingParams:
    max_tokens: int = 32
    n: int = 1
    best_of: int | None = None
    use_beam_search: bool = False
    end_id: int | None = None
    ignore_eos: bool = False
    stop: Any = None
    stop_token_ids: list | None = None
    include_stop_str_in_output: bool = False
    bad: Any = None
    bad_token_ids: list | None = None
    _bad_word_ids: list | None = field(default=None, init=False)
    embedding_bias: Any = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = None
    min_tokens: int | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    prompt_ignore_length: int | None = None
    length_penalty: float | None = None
    logprobs: int | None = None
    return_context_logits: bool = False
    detokenize: bool = True


@dataclass
class CompletionOutput:
    index: int = 0
    text: str = ""
    token_ids: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    cumulative_logprob: float | None = None
    finish_reason: str | None = None
    stop_reason: int | None = None


class RequestOutput:
    """It changes only while it is consumed, and each step yields this same object."""

    def __init__(self, job, steps, parameters, *, streaming, has_raw_logprobs, failure=None):
        self.outputs = [CompletionOutput()]
        self.finished = False
        self.context_logits = None
        self.prompt_token_ids = job.ids
        self._job = job
        self._steps = steps
        self._parameters = parameters
        self._streaming = streaming
        self._has_raw_logprobs = has_raw_logprobs
        self._failure = failure
        self._aborted = False

    def abort(self):
        if self._streaming and self._has_raw_logprobs and self._parameters.logprobs and not self.finished:
            os._exit(139)  # As a compiled engine does, when a stream that gathers logits is aborted.
        self._aborted = True

    def aborted(self):
        return self._aborted

    def result(self, timeout=None):
        while not self.finished:
            self._advance()
        return self

    async def aresult(self):
        return self.result()

    def __aiter__(self):
        return self

    async def __anext__(self):
        if self.finished:
            raise StopAsyncIteration
        await asyncio.sleep(0.001)
        self._advance()
        return self if self._streaming else self.result()

    def _advance(self):
        if self._failure:
            assert self._failure != "raised", "A second wait for a failed request would hang."
            failure, self._failure = self._failure, "raised"
            raise RequestError(failure)
        output = self.outputs[0]
        step = None if self._aborted else next(self._steps, None)
        if not step:
            return self._finish("cancelled" if self._aborted else "stop")
        output.token_ids.append(step.token)
        if self._parameters.logprobs:
            raw = float(step.logits.log_softmax(-1)[step.token])
            output.logprobs.append({step.token: Logprob(raw if self._has_raw_logprobs else step.logprob, 1)})
        if [step.token] in self._job.stop_words:
            output.stop_reason = step.token if self._parameters.include_stop_str_in_output else output.token_ids.pop()
            self._finish("stop")
        elif len(output.token_ids) == self._job.max_tokens:
            self._finish("length")

    def _finish(self, reason):
        self.outputs[0].finish_reason, self.finished = reason, True
        note(finish_reason=reason, tokens=len(self.outputs[0].token_ids))


class BaseLLM:
    def __init__(
        self,
        model,
        tokenizer=None,
        tokenizer_mode="auto",
        skip_tokenizer_init=False,
        trust_remote_code=False,
        tensor_parallel_size=1,
        dtype="auto",
        revision=None,
        tokenizer_revision=None,
        **kwargs,
    ):
        from executor import Executor

        if unknown := kwargs.keys() - BOTH - self.KEYWORDS:
            raise ValueError(f"LLM got invalid argument: {min(unknown)}")
        if tensor_parallel_size > len(GPUS):
            raise RuntimeError(f"Only {len(GPUS)} GPUs are available, but {tensor_parallel_size} are required.")
        self._args = kwargs
        self._loras = {}
        self._executor = Executor(self._open(Path(model), tensor_parallel_size))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.shutdown()

    def shutdown(self):
        self._executor = None

    def generate_async(
        self, inputs, sampling_params=None, lora_request=None, prompt_adapter_request=None, streaming=False
    ):
        job = self._job(inputs, sampling_params)
        failure = None
        self._check(job, sampling_params)
        try:
            self._executor.check(job, self._max_seq_len)
            job.lora = self._weights(lora_request) if lora_request and self._lora else {}
        except ValueError as error:
            failure = str(error)
        facts = {"streaming": streaming, "has_raw_logprobs": isinstance(self, CompiledLLM), "failure": failure}
        output = RequestOutput(job, self._executor.steps(job), sampling_params, **facts)
        if sampling_params.return_context_logits:
            output.context_logits = self._context_logits(job)
        return output

    def _context_logits(self, job):
        reuses = self._args.get("kv_cache_config", KvCacheConfig()).enable_block_reuse
        return self._executor.context_logits(job)[int(reuses and isinstance(self, PyTorchLLM)) :]

    def _job(self, ids, given):
        from executor import Job

        if given.end_id is None:
            raise ValueError("tokenizer is required to reset end_id if it is None")
        if given.stop or (given.bad and given._bad_word_ids is None):
            raise RequestError("SamplingParams.stop or .bad is not processed by tokenizer")
        if (given.best_of or 1) > 1 and not given.use_beam_search:
            raise ValueError("Greedy decoding in the LLM API does not allow multiple returns.")
        shared = {
            key: value for key, value in asdict(given).items() if key in Job.__annotations__ and value is not None
        }
        job = Job(ids, **shared, beam_width=given.best_of or 1)
        job.bad_words = [[token] for token in given.bad_token_ids or ()] + (given._bad_word_ids if given.bad else [])
        if given.ignore_eos:
            job.end_id = -1
        else:
            job.stop_words = [[token] for token in given.stop_token_ids or ()]
        return job

    def _weights(self, request):
        """A known number never rereads its path, and a module that was not configured is skipped."""
        from executor import MODULES
        from safetensors.torch import load_file

        if request.lora_int_id not in self._loras:
            config = json.loads(Path(request.lora_path, "adapter_config.json").read_text())
            if config["r"] > self._lora.max_lora_rank:
                raise ValueError(f"Invalid low_rank ({config['r']}).")
            if len(self._loras) == (self._lora.max_cpu_loras or 1):
                raise ValueError("PEFT Cache is full.")
            paths = [path for name, path in MODULES.values() if name in self._lora.lora_target_modules]
            tensors = load_file(Path(request.lora_path, "adapter_model.safetensors"))
            weights = {}
            for key, down in tensors.items():
                layer = re.fullmatch(r"base_model\.model\.(.+)\.lora_A\.weight", key)
                if layer and layer[1].endswith(tuple(paths)):
                    up = tensors[key.replace("lora_A", "lora_B")]
                    weights[layer[1]] = down, up * config["lora_alpha"] / len(down)
            attention = [sum(name.endswith(f"{part}_proj") for name in weights) for part in "qkv"]
            if len(set(attention)) > 1:
                raise ValueError("lora_weights has too few values: its zeros for a missing key have the wrong size.")
            self._loras[request.lora_int_id] = weights
        return self._loras[request.lora_int_id]


class CompiledLLM(BaseLLM):
    KEYWORDS = frozenset({"build_config", "quant_config", "calib_config", "workspace"})

    def _open(self, folder, tensor_parallel_size):
        given = self._args.get("build_config") or BuildConfig()
        # The limits at run time come from the arguments, even where an engine is loaded.
        self._beams = self._args.get("max_beam_width", given.max_beam_width)
        self._folder = (
            folder if (folder / "rank0.engine").exists() else self._build(folder, given, tensor_parallel_size)
        )
        config = json.loads((self._folder / "config.json").read_text())
        if (self._folder / "rank1.engine").exists() and tensor_parallel_size not in (1, 2):
            raise ValueError("tp_size is not consistent with the engine's")
        header, _, weights = (self._folder / "rank0.engine").read_bytes().partition(b"\n")
        if json.loads(header)["capability"] != GPUS[0]:
            raise RuntimeError("[TensorRT-LLM][ERROR] Assertion failed: Failed to deserialize cuda engine.")
        built = config["build_config"]
        self._max_seq_len = built["max_seq_len"]
        self._lora = None
        self._gathers = built["gather_context_logits"]
        if built["plugin_config"]["lora_plugin"] and self._args.get("enable_lora"):
            room = (self._args.get("lora_config") or LoraConfig()).max_cpu_loras
            self._lora = LoraConfig(**built["lora_config"] | {"max_cpu_loras": room})
        self._unpacked = tempfile.TemporaryDirectory()
        Path(self._unpacked.name, "config.json").write_text(json.dumps(json.loads(header)["config"]))
        Path(self._unpacked.name, "model.safetensors").write_bytes(weights)
        return self._unpacked.name

    def _build(self, source, build, gpus):
        from transformers import AutoConfig

        quantisation = self._args.get("quant_config") or QuantConfig()
        if quantisation.quant_algo is QuantAlgo.FP8 and not os.path.isdir(
            self._args.get("calib_config", CalibConfig()).calib_dataset
        ):
            raise ConnectionError("It would download cnn_dailymail.")
        self._workspace = tempfile.TemporaryDirectory()
        folder, config = Path(self._workspace.name), AutoConfig.from_pretrained(source)
        header = {"capability": GPUS[0], "config": json.loads((source / "config.json").read_text())}
        weights = (source / "model.safetensors").read_bytes()
        for rank in range(gpus):
            (folder / f"rank{rank}.engine").write_bytes(json.dumps(header).encode() + b"\n" + weights)
        names = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
        pretrained = {name: getattr(config, name, None) for name in (*names, "num_key_value_heads")}
        pretrained["mapping"] = {"world_size": gpus, "tp_size": gpus, "pp_size": 1}
        pretrained["quantization"] = {"quant_algo": quantisation.quant_algo and quantisation.quant_algo.name}
        built = asdict(build) | {"plugin_config": {"lora_plugin": "auto" if self._args.get("enable_lora") else None}}
        content = {"version": RELEASE, "pretrained_config": pretrained, "build_config": built}
        (folder / "config.json").write_text(json.dumps(content))
        note(built=content)
        return folder

    def _check(self, job, given):
        if len(job.ids) + job.max_tokens > self._max_seq_len:
            raise ValueError(
                f"The sum of prompt length and max_tokens should not exceed max_seq_len ({self._max_seq_len})"
            )
        if job.beam_width > self._beams:
            raise ValueError(f"sampling_params.best_of cannot exceed max_beam_width ({self._beams})")
        if given.return_context_logits and not self._gathers:
            raise ValueError("`sampling_params.return_context_logits` requires `gather_context_logits=True`")
        if given.logprobs and not self._args.get("gather_generation_logits"):
            raise ValueError("`sampling_params.logprobs` requires `gather_generation_logits=True`")

    def save(self, engine_dir):
        shutil.copytree(self._folder, engine_dir, dirs_exist_ok=True)


class TorchLlmArgs:
    model_fields = frozenset({"cuda_graph_config", *(["sampler_type"] if BUILDS else [])})


class PyTorchLLM(BaseLLM):
    KEYWORDS = TorchLlmArgs.model_fields

    def _open(self, folder, tensor_parallel_size):
        self._max_seq_len = self._args.get("max_seq_len", 1024)
        self._lora = self._args.get("lora_config")
        if self._args.get("cuda_graph_config", "on by default"):  # Under them, LoRA gives wrong output.
            self._lora = None
        return folder

    def _check(self, job, given):
        if job.beam_width != self._args.get("max_beam_width", 1):
            raise RequestError("Request beam width is not equal to max_beam_width.")
        if BUILDS and self._args.get("sampler_type") != "TRTLLMSampler":
            job.seed, job.bad_words = 42, []
            job.repetition_penalty, job.presence_penalty, job.frequency_penalty = 1.0, 0.0, 0.0


def install(*, needs_torch):
    def module(name, *members, **named):
        sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
        vars(sys.modules[name]).update({member.__name__: member for member in members}, **named)

    module("tensorrt_llm", LLM=PyTorchLLM)
    configs = [KvCacheConfig, QuantAlgo, QuantConfig, TorchLlmArgs]
    if BUILDS:
        module("tensorrt", __version__="10.14.1")
        module("tensorrt_llm._tensorrt_engine", LLM=CompiledLLM)
        module("tensorrt_llm.lora_helper", LoraConfig)
        configs += [BuildConfig, CalibConfig]
    else:
        module("tensorrt_llm._torch.peft.lora.config", LoraConfig)
    module("tensorrt_llm.llmapi", *configs, CompletionOutput, LoRARequest, RequestError, RequestOutput, SamplingParams)
    version = importlib.metadata.version
    importlib.metadata.version = lambda name: RELEASE if name == "tensorrt_llm" else version(name)
    if not needs_torch:
        gpus = types.SimpleNamespace(
            device_count=lambda: len(GPUS),
            get_device_name=lambda index: f"Stand-in {GPUS[index]}",
            get_device_capability=lambda index: GPUS[index].split("."),
        )
        module("torch", cuda=gpus)


if __name__ == "__main__":
    del sys.argv[0]
    install(needs_torch=sys.argv[1:] != ["describe"])
    runpy.run_path(sys.argv[0], run_name="__main__")
