"""OpenVINO GenAI: its description, the export that it loads, and the choice of its pipeline."""

import sys

from prefect_evals.engines.openvino.worker_options import OpenVinoWorkerOptions
from prefect_evals.engines.worker.checkpoints import load_checkpoint
from prefect_evals.engines.worker.environment import versions
from prefect_evals.engines.worker.protocol import DeviceSlot, EngineDescription, LoadConfig, Runner
from prefect_evals.errors import EngineError
from prefect_evals.utils.json_text import JsonObject

# A 16-bit export also rounds the rotary frequencies, and is no faster on a CPU.
_LOSSLESS = "fp32"


def describe(options: OpenVinoWorkerOptions, is_prebuilt: bool) -> EngineDescription:
    if is_prebuilt and (options["weights"] or options["symmetric"]):
        raise EngineError("the model is already exported. Remove `weights` and `symmetric`, or name the original model")
    runtime = versions("openvino", "openvino-genai", "openvino", "tokenizers")
    del runtime["tokenizers"]
    options = resolved(options)
    recipe: JsonObject | None = None
    if not is_prebuilt:
        exporters = versions("openvino", "optimum-intel", "openvino", "nncf", "transformers")
        recipe = {"weights": options["weights"], "symmetric": options["symmetric"], "versions": exporters}
    shaping: JsonObject = {key: options[key] for key in ("name", "pipeline", "precision", "cache_precision")}
    kind, slots = _devices(options["device"])
    identity = shaping | {"device": kind, "versions": runtime, "export": recipe}
    return EngineDescription(identity, recipe, slots)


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


def build(options: OpenVinoWorkerOptions, source: str, out: str) -> None:
    from optimum.commands.optimum_cli import main

    options = resolved(options)
    # The exporter would fill in missing tensors without a word.
    load_checkpoint(source, "auto")
    flags = ["--model", source, "--task", "text-generation-with-past", "--weight-format", str(options["weights"])]
    if options["symmetric"]:
        flags.append("--sym")
    if options["weights"] == "int4":
        flags += ["--ratio", "1.0", "--group-size", "128", "--group-size-fallback", "adjust"]
    sys.argv = ["optimum-cli", "export", "openvino", *flags, "--disable-convert-tokenizer", out]
    main()


def load(options: OpenVinoWorkerOptions, folder: str, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.openvino.loglikelihood import OpenVinoNetwork
    from prefect_evals.engines.openvino.pipeline import Loader
    from prefect_evals.engines.openvino.runner import OpenVinoRunner
    from prefect_evals.engines.openvino.stateful_runner import StatefulRunner
    from prefect_evals.engines.worker.prefix_tree import ScoringRunner, TreeScorer, has_plain_attention, pack_size

    options = resolved(options)
    loader = Loader(options, folder, load_config)
    runner: Runner = StatefulRunner(loader) if options["pipeline"] == "stateful" else OpenVinoRunner(options, loader)
    if not load_config.scores:
        return runner
    network = OpenVinoNetwork(options, folder)
    pack = pack_size(options["batch_tokens"], on_cpu=options["device"] == "CPU")
    scorer = TreeScorer(network, pack, may_branch=has_plain_attention(folder), is_float32=options["precision"] == "f32")
    return ScoringRunner(scorer, runner if load_config.generates else None)
