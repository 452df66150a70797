"""transformers, the reference: its description, and loading it."""

from prefect_evals.engines.worker.environment import gpu_count, gpu_names, gpu_slots, versions
from prefect_evals.engines.worker.protocol import EngineDescription, LoadConfig, Runner, WorkerOptions
from prefect_evals.errors import EngineError
from prefect_evals.utils.json_text import JsonObject


class TransformersWorkerOptions(WorkerOptions):
    device: str | None
    dtype: str | None
    batch_size: int
    batch_tokens: int


def describe(options: TransformersWorkerOptions, is_prebuilt: bool) -> EngineDescription:
    libraries = versions("transformers", "transformers", "torch")
    device, dtype = _placement(options)
    slots = []
    if device != "cpu":
        names = gpu_names()
        index = device.partition(":")[2]
        slots = gpu_slots(names, only=int(index) if index else None)
        device = names[int(index or 0)]
    identity: JsonObject = {"name": "transformers", "device": device, "dtype": dtype, "versions": libraries}
    return EngineDescription(identity, slots=slots)


def load(options: TransformersWorkerOptions, folder: str, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.transformers.loglikelihood import TransformersNetwork
    from prefect_evals.engines.transformers.runner import TransformersRunner
    from prefect_evals.engines.worker.checkpoints import load_checkpoint
    from prefect_evals.engines.worker.prefix_tree import ScoringRunner, TreeScorer, has_plain_attention, pack_size

    device, dtype = _placement(options)
    model = load_checkpoint(folder, dtype).to(device)
    runner = TransformersRunner(model, options["batch_size"], options["batch_tokens"])
    if not load_config.scores:
        return runner
    network = TransformersNetwork(model)
    pack = pack_size(options["batch_tokens"], on_cpu=device == "cpu")
    scorer = TreeScorer(network, pack, may_branch=has_plain_attention(folder), is_float32=model.dtype.itemsize == 4)
    return ScoringRunner(scorer, runner)


def _placement(options: TransformersWorkerOptions) -> tuple[str, str]:
    """The device and the dtype, which on a GPU is by default the checkpoint's own."""
    device = options["device"] or ("cuda" if gpu_count() else "cpu")
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpu_count():
        raise EngineError(f"there is no device {device}: torch sees {gpu_count()} CUDA devices. Use `device: cpu`")
    return device, options["dtype"] or ("float32" if device == "cpu" else "auto")
