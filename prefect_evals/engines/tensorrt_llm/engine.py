"""TensorRT-LLM: its description, compiling an engine, and loading either backend."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect_evals.engines.tensorrt_llm import release
from prefect_evals.engines.tensorrt_llm.failures import explaining_conversion, explaining_refusals
from prefect_evals.engines.tensorrt_llm.lora import MODULES
from prefect_evals.engines.tensorrt_llm.worker_options import BuildSizes, TensorRtWorkerOptions
from prefect_evals.engines.worker.checkpoints import require_every_tensor
from prefect_evals.engines.worker.environment import gpu_slots
from prefect_evals.engines.worker.protocol import EngineDescription, LoadConfig, Runner
from prefect_evals.engines.worker.traits import ModelTraits
from prefect_evals.errors import EngineError, suggest
from prefect_evals.utils.json_text import JsonObject

if TYPE_CHECKING:  # Python 3.10 lacks it.
    from typing import Unpack

TensorRtArguments = dict[str, Any]

BUILT_FOR_FILE = "built_for.json"
"""An engine's own files do not say which GPU it needs."""
_STEP_TOKENS = 8192
_ADAPTERS_IN_A_BATCH = 8


def describe(options: TensorRtWorkerOptions, is_prebuilt: bool) -> EngineDescription:
    installed = release.installed_release()
    backend = release.choose_backend(options, installed, is_prebuilt=is_prebuilt)
    import torch

    names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    needed = options["tensor_parallel"]
    if len(names) < needed:
        remedy = "Name the original model" if is_prebuilt else "Lower `tensor_parallel`, or use another engine"
        raise EngineError(f"it needs {needed} CUDA devices, and torch sees {len(names)}. {remedy}")
    if options["quantization"]:
        _algorithm(options["quantization"])
    identity: JsonObject = {
        **{key: options[key] for key in ("name", "dtype", "tensor_parallel", "quantization")},
        "backend": backend,
        "cache_quantization": options["cache_quantization"],
        "calibration": options["calibration"] and _digest_of(Path(options["calibration"])),
        "device": names[0],
        "capability": "{}.{}".format(*torch.cuda.get_device_capability(0)),
        "platform": f"{platform.system()} {platform.machine()}",
        "versions": release.library_versions(installed),
    }
    recipe = identity if backend == "tensorrt" and not is_prebuilt else None
    return EngineDescription(identity, recipe, gpu_slots(names, per_lane=needed))


def describe_for_model(
    description: EngineDescription, options: TensorRtWorkerOptions, traits: ModelTraits
) -> EngineDescription:
    if options["dtype"]:
        return description
    if description.identity["backend"] == "pytorch":
        # It runs the weights as they were saved.
        dtype = "float32" if traits.is_merged else traits.dtype or "bfloat16"
    else:
        dtype = "bfloat16" if traits.dtype == "bfloat16" else "float16"
    return replace(description, identity=description.identity | {"dtype": dtype})


def build(options: TensorRtWorkerOptions, source: str, out: str, **sizes: "Unpack[BuildSizes]") -> None:
    from tensorrt_llm.llmapi import BuildConfig, CalibConfig, QuantConfig

    require_every_tensor(source)
    limits = {
        "max_input_len": sizes["tokens"] - 1,
        "max_seq_len": sizes["tokens"],
        # No prompt can be longer than a step.
        "max_num_tokens": max(sizes["tokens"], _STEP_TOKENS),
        "max_batch_size": sizes["batch_size"],
        "max_beam_width": sizes["beams"],
    }
    lora = {"lora_config": _lora_config(sizes["modules"], sizes["rank"], 1)} if sizes["modules"] else {}
    config = BuildConfig(**limits, **lora, gather_context_logits="context_logits" in sizes)
    arguments = limits | {"build_config": config, "enable_lora": bool(lora)}
    if options["quantization"] or options["cache_quantization"]:
        weights, cache = _algorithm(options["quantization"]), _algorithm(options["cache_quantization"])
        arguments["quant_config"] = QuantConfig(quant_algo=weights, kv_cache_quant_algo=cache)
    if options["calibration"]:
        arguments["calib_config"] = CalibConfig(calib_dataset=options["calibration"])
    arguments["dtype"] = options["identity"]["dtype"]
    with explaining_conversion(), _open(options, source, arguments) as llm:
        llm.save(out)
    host = options["identity"]
    built_for = {"capability": host["capability"], "platform": host["platform"], **host["versions"]}
    Path(out, BUILT_FOR_FILE).write_text(json.dumps(built_for))


def load(options: TensorRtWorkerOptions, folder: str, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.tensorrt_llm.runner import TensorRtRunner

    # The adapter check needs them too.
    gives_logprobs = load_config.has_logprobs or load_config.adapters > 0
    is_pytorch = options["identity"]["backend"] == "pytorch"
    if is_pytorch:
        _refuse_what_pytorch_overrides(folder, options["dtype"])
        require_every_tensor(folder)
        arguments = _for_pytorch(options, load_config)
    else:
        arguments = _for_a_compiled_engine(folder, load_config) | {"gather_generation_logits": gives_logprobs}
    llm = _open(options, folder, arguments, reuses_blocks=not load_config.scores)
    # A compiled engine crashes when a stream that gathers logits is aborted.
    return TensorRtRunner(llm, load_config, arguments["max_batch_size"], gives_logprobs, streams_logprobs=is_pytorch)


def _refuse_what_pytorch_overrides(folder: str, dtype: str | None) -> None:
    config = json.loads(Path(folder, "config.json").read_text())
    if config.get("auto_map"):
        raise EngineError(
            "the model's config.json has an `auto_map`, whose code the PyTorch backend would run. Remove that key if "
            "transformers knows the architecture, or use another engine"
        )
    saved = config.get("dtype") or config.get("torch_dtype")
    if dtype and saved and dtype != saved:
        raise EngineError(
            f"the PyTorch backend would ignore `dtype: {dtype}`, and run the checkpoint's {saved}. Remove `dtype`, or "
            "use `backend: tensorrt` on release 1.2"
        )


def _for_pytorch(options: TensorRtWorkerOptions, load_config: LoadConfig) -> TensorRtArguments:
    arguments: TensorRtArguments = {
        "dtype": options["dtype"] or "auto",
        **release.sampler_arguments(),
        # Under too low a limit, it would shorten completions with only a warning.
        "max_seq_len": load_config.total_tokens + 1,
        "max_num_tokens": max(load_config.total_tokens, _STEP_TOKENS),
        "max_batch_size": options["batch_size"],
        "lora_config": None,
    }
    if load_config.adapters:
        arguments["lora_config"] = _lora_config(load_config.modules, load_config.rank, load_config.adapters)
        # Under CUDA graphs, which are on by default, LoRA gives wrong output.
        arguments["cuda_graph_config"] = None
    return arguments


def _for_a_compiled_engine(folder: str, load_config: LoadConfig) -> TensorRtArguments:
    """Left alone, it takes its limits from defaults, and not from the engine."""
    from tensorrt_llm.llmapi import BuildConfig

    built = json.loads(Path(folder, "config.json").read_text())["build_config"]
    names = ("max_input_len", "max_seq_len", "max_num_tokens", "max_batch_size", "max_beam_width")
    limits = {name: built[name] for name in names}
    lora = {}
    if load_config.adapters:
        kept = {name: built["lora_config"][name] for name in ("lora_target_modules", "max_lora_rank")}
        lora = {"lora_config": release.lora_config_class()(**kept, **_room_for(load_config.adapters))}
    config = BuildConfig(**limits, **lora, gather_context_logits=load_config.scores)
    return limits | lora | {"build_config": config, "enable_lora": bool(lora)}


def _open(
    options: TensorRtWorkerOptions, folder: str, arguments: TensorRtArguments, *, reuses_blocks: bool = True
) -> Any:
    """A block that is reused gives no logits."""
    # In a process of its own, a single GPU's worker could outlive us.
    os.environ["TLLM_WORKER_USE_SINGLE_PROCESS"] = str(int(options["tensor_parallel"] == 1))
    from tensorrt_llm.llmapi import KvCacheConfig

    if options["identity"]["backend"] == "pytorch":
        from tensorrt_llm import LLM
    else:
        from tensorrt_llm._tensorrt_engine import LLM

    parallel = {"tensor_parallel_size": options["tensor_parallel"]}
    with explaining_refusals(options["identity"]):
        cache = KvCacheConfig(enable_block_reuse=reuses_blocks, free_gpu_memory_fraction=options["cache_share"])
        return LLM(folder, skip_tokenizer_init=True, kv_cache_config=cache, **parallel, **arguments)


def _lora_config(modules: Iterable[str], rank: int, adapters: int) -> Any:
    # With no `lora_dir`, which would compile that adapter's embeddings into the base model.
    names = [MODULES[module].name for module in modules]
    return release.lora_config_class()(lora_target_modules=names, max_lora_rank=rank, **_room_for(adapters))


def _room_for(adapters: int) -> dict[str, int]:
    """A request fails if the host's cache is full of adapters in use."""
    return {"max_loras": min(adapters, _ADAPTERS_IN_A_BATCH), "max_cpu_loras": adapters}


def _algorithm(name: str | None) -> Any:
    from tensorrt_llm.llmapi import QuantAlgo

    if name and name not in QuantAlgo.__members__:
        raise EngineError(f"`quantization`: there is no {name}. {suggest(name, QuantAlgo.__members__).rstrip('.')}")
    return QuantAlgo[name] if name else None


def _digest_of(folder: Path) -> str:
    if not folder.is_dir():
        raise EngineError(f"`calibration`: there is no folder {folder}. Name one with a train split that has `text`")
    sha256 = hashlib.sha256()
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        sha256.update(f"{path.relative_to(folder)} {hashlib.sha256(path.read_bytes()).hexdigest()}\n".encode())
    return sha256.hexdigest()
