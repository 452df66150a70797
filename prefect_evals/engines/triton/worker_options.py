"""`TritonOptions`, as its worker gets them."""

from prefect_evals.engines.worker.protocol import ServerWorkerOptions


class TritonWorkerOptions(ServerWorkerOptions):
    tls: bool
    ca_file: str | None
    cert_file: str | None
    key_file: str | None
    logits: str | None
