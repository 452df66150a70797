"""`TensorRtOptions` and the sizes of a build, as the worker gets them."""

from typing import TypedDict

from prefect_evals.engines.worker.protocol import WorkerOptions


class GpuHost(TypedDict):
    backend: str
    """The one that runs, also where the options name none."""
    dtype: str | None
    device: str
    capability: str
    platform: str
    versions: dict[str, str]


class TensorRtWorkerOptions(WorkerOptions):
    backend: str | None
    dtype: str | None
    tensor_parallel: int
    quantization: str | None
    cache_quantization: str | None
    calibration: str | None
    batch_size: int
    cache_share: float
    identity: GpuHost
    """Not yet in `describe`, which makes it. It also repeats the options that shape an output."""


class BuildSizes(TypedDict, total=False):
    """Part of a build's key. Only `context_logits` may be absent."""

    tokens: int
    batch_size: int
    beams: int
    rank: int
    modules: list[str]
    context_logits: bool
