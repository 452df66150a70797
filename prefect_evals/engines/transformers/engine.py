"""transformers, the reference: its description, and loading it."""

from typing import Any

from prefect_evals.engines.worker.environment import gpu_count, gpu_names, gpu_slots, versions
from prefect_evals.engines.worker.protocol import EngineDescription, LoadConfig, Runner
from prefect_evals.errors import EngineError
from prefect_evals.utils.json_text import JsonObject


def describe(options: dict[str, Any], is_prebuilt: bool) -> EngineDescription:
    libraries = versions("transformers", "transformers", "torch")
    device, dtype = _placement(options)
    slots = []
    if device != "cpu":
        names, index = gpu_names(), device.partition(":")[2]
        device, slots = names[int(index or 0)], gpu_slots(names, only=int(index) if index else None)
    identity: JsonObject = {"name": "transformers", "device": device, "dtype": dtype, "versions": libraries}
    return EngineDescription(identity, slots=slots)


def load(options: dict[str, Any], folder: str, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.transformers.loglikelihood import TransformersNetwork
    from prefect_evals.engines.transformers.runner import TransformersRunner
    from prefect_evals.engines.worker.checkpoints import load_checkpoint
    from prefect_evals.engines.worker.prefix_tree import (
        CPU_PACK,
        GPU_PACK,
        ScoringRunner,
        TreeScorer,
        has_plain_attention,
    )

    device, dtype = _placement(options)
    model = load_checkpoint(folder, dtype).to(device)
    runner = TransformersRunner(model, options["batch_size"], options["batch_tokens"])
    if not load_config.scores:
        return runner
    pack = min(options["batch_tokens"], CPU_PACK if device == "cpu" else GPU_PACK)
    manner = {"may_branch": has_plain_attention(folder), "is_float32": model.dtype.itemsize == 4}
    return ScoringRunner(TreeScorer(TransformersNetwork(model), pack, **manner), runner)


def _placement(options: dict[str, Any]) -> tuple[str, str]:
    """The device and the dtype, which on a GPU is by default the checkpoint's own."""
    device = options["device"] or ("cuda" if gpu_count() else "cpu")
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpu_count():
        raise EngineError(f"there is no device {device}: torch sees {gpu_count()} CUDA devices. Use `device: cpu`")
    return device, options["dtype"] or ("float32" if device == "cpu" else "auto")
