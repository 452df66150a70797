"""OpenVINO GenAI: its description, the export that it loads, and the choice of its pipeline."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from prefect_evals.engines.openvino.worker_options import SEEING_MODEL, OpenVinoWorkerOptions
from prefect_evals.engines.worker.checkpoints import (
    NEVER_TEXT_ALONE,
    language_model_of,
    load_checkpoint,
    opens_in_transformers,
    save_language_model,
)
from prefect_evals.engines.worker.environment import versions
from prefect_evals.engines.worker.protocol import DeviceSlot, EngineDescription, LoadConfig, Runner
from prefect_evals.engines.worker.support import Unsupported, require_quantizer_package, require_torchvision
from prefect_evals.engines.worker.traits import MODELOPT, ModelTraits, read_text_config
from prefect_evals.errors import EngineError
from prefect_evals.utils.json_text import JsonObject

# A 16-bit export also rounds the rotary frequencies, and is no faster on a CPU.
_LOSSLESS = "fp32"
_GROUP_SIZE = 128
_TASK = "text-generation-with-past"
_SEEING_TASK = "image-text-to-text"
# It also has Qwen3-VL, but fails there on a prompt with no image, such as the warm-up.
_IN_VLM_PIPELINE = ("gemma3", "llava", "llava_next", "qwen2_vl", "qwen2_5_vl")
# The exporter has code for these. It would trace any other's kernels, or drop its scales.
_EXPORTED_QUANTIZATIONS = (None, "gptq", "awq", "compressed-tensors", "bitnet", "mxfp4", "fp8")


def describe(options: OpenVinoWorkerOptions, is_prebuilt: bool) -> EngineDescription:
    if is_prebuilt and (options["weights"] or options["symmetric"] or options["group_size"]):
        raise EngineError(
            "the model is already exported. Remove `weights`, `symmetric` and `group_size`, or name the original model"
        )
    runtime = versions("openvino", "openvino-genai", "openvino", "tokenizers")
    del runtime["tokenizers"]
    options = resolved(options)
    recipe: JsonObject | None = None
    if not is_prebuilt:
        exporters = versions("openvino", "optimum-intel", "openvino", "nncf", "transformers")
        recipe = {"weights": options["weights"], "symmetric": options["symmetric"], "versions": exporters}
        if options["group_size"] not in (None, _GROUP_SIZE):
            recipe["group_size"] = options["group_size"]
    shaping: JsonObject = {key: options[key] for key in ("name", "pipeline", "precision", "cache_precision")}
    if options["properties"]:
        shaping["properties"] = options["properties"]
    kind, slots = _devices(options["device"])
    identity = shaping | {"device": kind, "versions": runtime, "export": recipe}
    return EngineDescription(identity, recipe, slots)


def describe_for_model(
    description: EngineDescription, options: OpenVinoWorkerOptions, traits: ModelTraits
) -> EngineDescription:
    if description.recipe is not None:
        _require_exportable(traits)
        if traits.model_type in NEVER_TEXT_ALONE:
            recipe = description.recipe | {"sees": True}
            description = replace(description, identity=description.identity | {"export": recipe}, recipe=recipe)
    require_torchvision(traits)
    if options["cache_precision"] == "f16" and (traits.must_see or traits.model_type in NEVER_TEXT_ALONE):
        # For texts that is the default, so nothing else in the key shows it.
        description = replace(description, identity=description.identity | {"images_cache": "f16"})
    if traits.must_see and resolved(options)["pipeline"] == "stateful" and traits.model_type not in _IN_VLM_PIPELINE:
        raise Unsupported(f"its stateful pipeline shows no images to `{traits.model_type}` models")
    if not traits.longrope_switch:
        return description
    # It picks the frequencies by the longest text in a step, and reads a long prompt in several steps.
    if traits.asks_for_long_context:
        limit = traits.longrope_switch
        raise Unsupported(f"beyond {limit:,} tokens, it would apply LongRoPE wrongly. Lower `context` to that")
    return replace(description, identity=description.identity | {"longrope": "short"})


def _require_exportable(traits: ModelTraits) -> None:
    if traits.quantization == MODELOPT:
        raise Unsupported("the checkpoint was quantised with ModelOpt, whose scales its exporter would drop")
    if traits.has_soft_cap:
        raise Unsupported("its exporter would drop the cap on the model's attention scores")
    if traits.quantises_activations:
        raise Unsupported("the checkpoint's activations are quantised, which its exporter would leave out")
    if traits.quantization not in _EXPORTED_QUANTIZATIONS:
        raise Unsupported(f"its exporter does not read weights that are quantised with {traits.quantization}")
    if traits.quantization and traits.text_type != traits.model_type:
        raise Unsupported("the language model cannot be exported alone from a quantised checkpoint that also sees")
    require_quantizer_package(traits)


def knows_architecture(traits: ModelTraits) -> bool:
    import optimum.exporters.openvino.model_configs  # noqa: F401  It registers the architectures.
    from optimum.exporters.openvino.utils import check_transformers_version_compatibility
    from optimum.exporters.tasks import TasksManager

    _lift_the_exporters_limits()
    is_whole = traits.model_type in NEVER_TEXT_ALONE
    needed = {} if is_whole else {_TASK: traits.text_type}
    needed |= {_SEEING_TASK: traits.model_type} if is_whole or traits.must_see else {}
    try:
        for task, model_type in needed.items():
            exporter = TasksManager.get_exporter_config_constructor(
                "openvino", task=task, model_type=model_type, library_name="transformers"
            )
            check_transformers_version_compatibility(exporter)
    except (KeyError, ValueError):
        return False
    return opens_in_transformers(traits)


def _lift_the_exporters_limits() -> None:
    from optimum.exporters.openvino.model_configs import Idefics3OpenVINOConfig, SmolVLMOpenVINOConfig

    # It stops these at transformers 4.57. Our tests show their exports to be right on later releases.
    Idefics3OpenVINOConfig.MAX_TRANSFORMERS_VERSION = SmolVLMOpenVINOConfig.MAX_TRANSFORMERS_VERSION = None


def resolved(options: OpenVinoWorkerOptions) -> OpenVinoWorkerOptions:
    """The options with the device's defaults. Left alone, OpenVINO picks lower precisions, and the texts change."""
    if options["device"].startswith("NPU"):
        return options | {"pipeline": "stateful", "weights": "int4", "symmetric": True}
    precision = options["precision"] or "f32"
    return options | {
        "pipeline": options["pipeline"] or "batching",
        "weights": options["weights"] or _LOSSLESS,
        "precision": precision,
        "cache_precision": options["cache_precision"] or ("bf16" if precision == "bf16" else "f16"),
    }


def _devices(device: str) -> tuple[str, list[DeviceSlot]]:
    """The device's kind, and a slot for each of that kind that its name covers."""
    if device == "CPU":
        return device, []
    import openvino

    core = openvino.Core()
    present = core.available_devices
    # One of a kind is listed as GPU, and several as GPU.0 and GPU.1.
    if not {device, f"{device}.0", device.removesuffix(".0")} & set(present):
        raise EngineError(f"there is no device {device}. OpenVINO finds {', '.join(present)}: set `device` to one")
    kind = str(core.get_property(device, "FULL_DEVICE_NAME"))
    covered = [name for name in present if device in (name, name.partition(".")[0], f"{name}.0")]
    alike = [name for name in covered if core.get_property(name, "FULL_DEVICE_NAME") == kind]
    return kind, [DeviceSlot([f"openvino:{name}"], {}, {"device": name}) for name in alike]


def build(options: OpenVinoWorkerOptions, source: str, out: str, sees: bool = False) -> None:
    # The exporter would fill in missing tensors without a word.
    model = load_checkpoint(source, "auto", sees=sees)
    if sees:
        del model
        _lift_the_exporters_limits()
        return _export(resolved(options), source, out, _SEEING_TASK)
    language_model = language_model_of(model)
    # Beside the result, since the system's temporary folder may be too small for a model.
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        if language_model is not model:
            source = scratch
            save_language_model(language_model, source)
        del model, language_model
        _export(resolved(options), source, out, _TASK)


def _export(options: OpenVinoWorkerOptions, source: str, out: str, task: str) -> None:
    from optimum.commands.optimum_cli import main

    flags = ["--model", source, "--task", task, "--weight-format", str(options["weights"])]
    if options["symmetric"]:
        flags.append("--sym")
    if options["weights"] == "int4":
        group_size = options["group_size"] or _GROUP_SIZE
        flags += ["--ratio", "1.0", f"--group-size={group_size}", "--group-size-fallback", "adjust"]
    # Only GenAI's pipeline for images tokenizes for itself.
    flags += ["--disable-convert-tokenizer"] if task == _TASK else []
    sys.argv = ["optimum-cli", "export", "openvino", *flags, out]
    main()


def load(options: OpenVinoWorkerOptions, folder: str, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.openvino.routing import RoutingRunner

    if Path(folder, SEEING_MODEL).exists():
        return _load_for_images(options, folder, load_config)
    runner = _load_for_texts(resolved(options), folder, load_config)
    if not load_config.seeing_folder:
        return runner
    return RoutingRunner(runner, _load_for_images(options, load_config.seeing_folder, load_config))


def _load_for_images(options: OpenVinoWorkerOptions, folder: str, load_config: LoadConfig) -> Runner:
    asked_for, options = options["cache_precision"], resolved(options)
    if options["pipeline"] == "stateful":
        from prefect_evals.engines.openvino.stateful_runner import StatefulRunner
        from prefect_evals.engines.openvino.vlm_pipeline import VlmLoader

        return StatefulRunner(VlmLoader(options, folder, load_config))
    from prefect_evals.engines.openvino.vision import OpenVinoVision, VisionRunner
    from prefect_evals.engines.worker.seeing import SeeingRunner
    from prefect_evals.media.processor import Processor

    # It holds one prompt at a time, so a smaller cache is not worth the rounding.
    vision = OpenVinoVision(options | {"cache_precision": asked_for or options["precision"]}, folder)
    return SeeingRunner(VisionRunner(vision), vision, Processor(str(load_config.original_folder)))


def _load_for_texts(options: OpenVinoWorkerOptions, folder: str, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.openvino.loglikelihood import OpenVinoNetwork
    from prefect_evals.engines.openvino.pipeline import Loader
    from prefect_evals.engines.openvino.runner import OpenVinoRunner
    from prefect_evals.engines.openvino.stateful_runner import StatefulRunner
    from prefect_evals.engines.worker.prefix_tree import attention_of
    from prefect_evals.engines.worker.scoring import Scorer, ScoringRunner, pack_size

    loader = Loader(options, folder, load_config)
    runner: Runner = StatefulRunner(loader) if options["pipeline"] == "stateful" else OpenVinoRunner(options, loader)
    if not load_config.scores:
        return runner
    attention = attention_of(read_text_config(folder))
    network = OpenVinoNetwork(options, folder, attention)
    pack = pack_size(options["batch_tokens"], on_cpu=options["device"] == "CPU")
    scorer = Scorer(network, attention, pack, load_config.total_tokens, is_float32=options["precision"] == "f32")
    return ScoringRunner(scorer, runner if load_config.generates else None)
