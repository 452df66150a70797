"""transformers, the reference: its description, and loading it."""

import importlib.util
from dataclasses import replace
from typing import Any

from prefect_evals.engines.worker.checkpoints import language_model_of, load_checkpoint, opens_in_transformers
from prefect_evals.engines.worker.environment import gpu_count, gpu_names, gpu_slots, versions
from prefect_evals.engines.worker.protocol import EngineDescription, LoadConfig, Runner, WorkerOptions
from prefect_evals.engines.worker.support import Unsupported, require_quantizer_package, require_torchvision
from prefect_evals.engines.worker.traits import MODELOPT, HfConfig, ModelTraits, is_recurrent, read_text_config
from prefect_evals.errors import EngineError
from prefect_evals.utils.json_text import JsonObject

_STATE_SPACE_MODELS = ("mamba", "mamba2", "falcon_mamba")
_DEQUANTISED = "dequantised"


class TransformersWorkerOptions(WorkerOptions):
    device: str | None
    device_map: str | None
    dtype: str | None
    trust_remote_code: bool
    batch_size: int
    batch_tokens: int
    identity: JsonObject


def describe(options: TransformersWorkerOptions, is_prebuilt: bool) -> EngineDescription:
    libraries = versions("transformers", "transformers", "torch")
    if options["device_map"]:
        versions("transformers", "accelerate")
    device, slots = _device(options), []
    if device != "cpu":
        names = gpu_names()
        index = device.partition(":")[2]
        if options["device_map"]:
            device, slots = ", ".join(dict.fromkeys(names)), gpu_slots(names, per_lane=len(names))
        else:
            device, slots = names[int(index or 0)], gpu_slots(names, only=int(index) if index else None)
    dtype = options["dtype"] or "float32"
    identity: JsonObject = {"name": "transformers", "device": device, "dtype": dtype, "versions": libraries}
    return EngineDescription(identity, slots=slots)


def describe_for_model(
    description: EngineDescription, options: TransformersWorkerOptions, traits: ModelTraits
) -> EngineDescription:
    if traits.quantization == MODELOPT:
        raise Unsupported("the checkpoint was quantised with ModelOpt, whose scales it would drop")
    require_quantizer_package(traits)
    require_torchvision(traits)
    identity = dict(description.identity)
    on_gpu = identity["device"] != "cpu"
    if on_gpu and traits.quantization == "awq" and options["dtype"] == "bfloat16":
        raise Unsupported("its AWQ kernels have no bfloat16. Remove `dtype`")
    if on_gpu and not options["dtype"]:
        identity["dtype"] = "float16" if traits.quantization == "awq" else traits.dtype or "float32"
    if traits.quantization:
        runs_as = "stored" if _has_kernels_for(traits.quantization, options) else _DEQUANTISED
        identity["checkpoint"] = {"quantization": traits.quantization, "runs_as": runs_as}
    # Without these, such models would share their keys with outputs that were computed in another way.
    if on_gpu and not (options["dtype"] or traits.dtype):
        identity["assumes_float32"] = True
    if traits.quantization == "mxfp4" and _has_kernels_for("mxfp4", options):
        identity["kernels"] = True
    if traits.has_soft_cap:
        identity["attention"] = "eager"
    if traits.longrope_switch:
        identity["longrope"] = "by text"
    if traits.text_type in _STATE_SPACE_MODELS:
        identity["state"] = "kept"
    return replace(description, identity=identity)


def knows_architecture(traits: ModelTraits) -> bool:
    return opens_in_transformers(traits)


def load(options: TransformersWorkerOptions, folder: str, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.transformers.runner import TransformersRunner
    from prefect_evals.engines.transformers.vision import TransformersVision
    from prefect_evals.engines.worker.seeing import SeeingRunner
    from prefect_evals.media.processor import Processor

    whole = _load_model(options, folder, sees=bool(load_config.images))
    model, vision = language_model_of(whole), TransformersVision(whole) if load_config.images else None
    del whole
    config = read_text_config(folder)
    runner: Runner = TransformersRunner(model, _batch(model, vision, config, options, load_config))
    if load_config.scores:
        runner = _with_scoring(runner, model, config, options, load_config)
    if not vision:
        return runner
    processor = Processor(str(load_config.original_folder), trust_remote_code=options["trust_remote_code"])
    return SeeingRunner(runner, vision, processor)


def _batch(
    model: Any, vision: Any, config: HfConfig, options: TransformersWorkerOptions, load_config: LoadConfig
) -> Any:
    from prefect_evals.engines.transformers.continuous import ContinuousBatch, is_exact_on
    from prefect_evals.engines.transformers.padded import PaddedBatch
    from prefect_evals.engines.worker.prefix_tree import attention_of

    attention, longest = attention_of(config), load_config.total_tokens
    limits = options["batch_size"], options["batch_tokens"]
    window = attention.window if longest > (attention.window or longest) else None
    may_suit = load_config.generates and longest <= attention.longest_in_a_tree and not is_recurrent(config)
    if may_suit and is_exact_on(model, window):
        return ContinuousBatch(model, vision, *limits)
    return PaddedBatch(model, vision, *limits, attention.longrope_switch)


def _with_scoring(
    runner: Runner, model: Any, config: HfConfig, options: TransformersWorkerOptions, load_config: LoadConfig
) -> Runner:
    from prefect_evals.engines.transformers.loglikelihood import TransformersNetwork
    from prefect_evals.engines.worker.prefix_tree import attention_of
    from prefect_evals.engines.worker.scoring import Scorer, ScoringRunner, pack_size

    attention = attention_of(config)
    pack = pack_size(options["batch_tokens"], on_cpu=model.device.type == "cpu")
    network = TransformersNetwork(model, attention)
    scorer = Scorer(network, attention, pack, load_config.total_tokens, is_float32=model.dtype.itemsize == 4)
    return ScoringRunner(scorer, runner)


def _load_model(options: TransformersWorkerOptions, folder: str, *, sees: bool) -> Any:
    """In the arithmetic that its identity names, or not at all."""
    import torch

    from prefect_evals.engines.transformers.onednn import multiply_with_onednn

    device, identity = _device(options), options["identity"]
    # cuDNN's attention makes a new plan for each shape, and ours change at nearly every step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # Quantised layers are set up for the device on which they are loaded, but placing them takes accelerate.
    device_map = (options["device_map"] or device) if importlib.util.find_spec("accelerate") else None
    trusted = options["trust_remote_code"]
    model = load_checkpoint(folder, str(identity["dtype"]), trust_remote_code=trusted, sees=sees, device_map=device_map)
    if not device_map:
        model.to(device)
    if device != "cpu" and {"cpu", "disk"} & set(getattr(model, "hf_device_map", {}).values()):
        raise EngineError("the model does not fit the GPUs' memory. Use more of them, or a quantised checkpoint")
    checkpoint = identity.get("checkpoint")
    if isinstance(checkpoint, dict) and checkpoint["runs_as"] != _DEQUANTISED and not _is_quantised(model):
        raise EngineError(f"transformers cannot run {checkpoint['quantization']} weights as they are here. Use vllm")
    if checkpoint:
        # compressed-tensors unpacks the weights in a hook on the whole model, which later calls go around.
        with torch.no_grad():
            model(input_ids=torch.zeros((1, 1), dtype=torch.long, device=model.device))
    else:
        multiply_with_onednn(model.requires_grad_(False))
    return model


def _is_quantised(model: Any) -> bool:
    quantizer = getattr(model, "hf_quantizer", None)
    return quantizer is not None and not getattr(quantizer.quantization_config, "dequantize", False)


def _has_kernels_for(quantization: str, options: TransformersWorkerOptions) -> bool:
    """Without them, transformers expands the weights as it loads them."""
    if quantization == "mxfp4":
        return all(map(importlib.util.find_spec, ("kernels", "triton")))
    if quantization != "fp8":
        return quantization != "compressed-tensors"
    if _device(options) == "cpu":
        return False
    import torch

    return bool(torch.cuda.get_device_capability() >= (8, 9))


def _device(options: TransformersWorkerOptions) -> str:
    device = options["device"] or ("cuda" if gpu_count() else "cpu")
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpu_count():
        raise EngineError(f"there is no device {device}: torch sees {gpu_count()} CUDA devices. Use `device: cpu`")
    return device
