"""transformers, the reference: its description, and loading it."""

from typing import Any

from prefect_evals.errors import EngineError
from prefect_evals.worker.installed import gpu_count, gpu_names, gpu_slots, versions
from prefect_evals.worker.protocol import Needs, Runner


def describe(options: dict[str, Any], is_export: bool) -> dict[str, Any]:
    if is_export:
        raise EngineError("the model is an OpenVINO export. Use `engine: openvino`, or name the original model")
    libraries = versions("transformers", "transformers", "torch")
    device, dtype = _placement(options)
    slots = []
    if device != "cpu":
        names, index = gpu_names(), device.partition(":")[2]
        device, slots = names[int(index or 0)], gpu_slots(names, only=int(index) if index else None)
    return {
        "identity": {"name": "transformers", "device": device, "dtype": dtype, "versions": libraries},
        "recipe": None,
        "slots": slots,
    }


def load(options: dict[str, Any], folder: str, needs: Needs) -> Runner:
    from prefect_evals.worker.checkpoints import load_checkpoint
    from prefect_evals.worker.transformers_runner import TransformersRunner

    device, dtype = _placement(options)
    return TransformersRunner(load_checkpoint(folder, dtype).to(device), options["batch_size"], options["batch_tokens"])


def _placement(options: dict[str, Any]) -> tuple[str, str]:
    """The device and the dtype, which on a GPU is by default the checkpoint's own."""
    device = options["device"] or ("cuda" if gpu_count() else "cpu")
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpu_count():
        raise EngineError(f"there is no device {device}: torch sees {gpu_count()} CUDA devices. Use `device: cpu`")
    return device, options["dtype"] or ("float32" if device == "cpu" else "auto")
