"""OpenVINO GenAI: its description, the export that it loads, and the choice of its pipeline."""

import sys
from typing import Any

from prefect_evals.engines.worker.checkpoints import load_checkpoint
from prefect_evals.engines.worker.environment import versions
from prefect_evals.engines.worker.protocol import DeviceSlot, EngineDescription, LoadConfig, Runner
from prefect_evals.errors import EngineError

# A 16-bit export also rounds the rotary frequencies, and is no faster on a CPU.
_LOSSLESS = "fp32"


def describe(options: dict[str, Any], is_prebuilt: bool) -> EngineDescription:
    if is_prebuilt and (options["weights"] or options["symmetric"]):
        raise EngineError("the model is already exported. Remove `weights` and `symmetric`, or name the original model")
    runtime = versions("openvino", "openvino-genai", "openvino", "tokenizers")
    del runtime["tokenizers"]
    options = resolved(options)
    recipe = None
    if not is_prebuilt:
        exporters = versions("openvino", "optimum-intel", "openvino", "nncf", "transformers")
        recipe = {"weights": options["weights"], "symmetric": options["symmetric"], "versions": exporters}
    shaping = {key: options[key] for key in ("name", "pipeline", "precision", "cache_precision")}
    kind, slots = _devices(options["device"])
    identity = shaping | {"device": kind, "versions": runtime, "export": recipe}
    return EngineDescription(identity, recipe, slots)


def resolved(options: dict[str, Any]) -> dict[str, Any]:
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
    covered = [each for each in present if device in (each, each.partition(".")[0], f"{each}.0")]
    alike = [each for each in covered if core.get_property(each, "FULL_DEVICE_NAME") == kind]
    return kind, [DeviceSlot([f"openvino:{each}"], {}, {"device": each}) for each in alike]


def build(options: dict[str, Any], source: str, out: str) -> None:
    from optimum.commands.optimum_cli import main

    options = resolved(options)
    # The exporter would fill in missing tensors without a word.
    load_checkpoint(source, "auto")
    flags = ["--weight-format", options["weights"], *(["--sym"] if options["symmetric"] else [])]
    if options["weights"] == "int4":
        flags += ["--ratio", "1.0", "--group-size", "128", "--group-size-fallback", "adjust"]
    sys.argv = [
        *("optimum-cli", "export", "openvino", "--model", source, "--task", "text-generation-with-past"),
        *(*flags, "--disable-convert-tokenizer", out),
    ]
    main()


def load(options: dict[str, Any], folder: str, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.openvino.loglikelihood import OpenVinoNetwork
    from prefect_evals.engines.openvino.pipeline import Loader
    from prefect_evals.engines.openvino.runner import OpenVinoRunner
    from prefect_evals.engines.openvino.stateful_runner import StatefulRunner
    from prefect_evals.engines.worker.prefix_tree import (
        CPU_PACK,
        GPU_PACK,
        ScoringRunner,
        TreeScorer,
        has_plain_attention,
    )

    options = resolved(options)
    loader = Loader(options, folder, load_config)
    runner: Runner = StatefulRunner(loader) if options["pipeline"] == "stateful" else OpenVinoRunner(options, loader)
    if not load_config.scores:
        return runner
    pack = min(options["batch_tokens"], CPU_PACK if options["device"] == "CPU" else GPU_PACK)
    manner = {"may_branch": has_plain_attention(folder), "is_float32": options["precision"] == "f32"}
    scorer = TreeScorer(OpenVinoNetwork(options, folder), pack, **manner)
    return ScoringRunner(scorer, runner if load_config.generates else None)
