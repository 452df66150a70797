"""`OpenVinoOptions`, as its worker gets them."""

from prefect_evals.engines.worker.protocol import WorkerOptions

SEEING_MODEL = "openvino_language_model.xml"
"""Only the export of a whole model that sees has this file."""


class OpenVinoWorkerOptions(WorkerOptions):
    device: str
    pipeline: str | None
    weights: str | None
    symmetric: bool | None
    group_size: int | None
    precision: str | None
    cache_precision: str | None
    batch_size: int
    batch_tokens: int
    cache_gb: int
    properties: dict[str, str | int | float | bool]
