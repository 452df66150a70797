"""`OpenAiOptions`, as its worker gets them."""

from prefect_evals.engines.worker.protocol import ServerWorkerOptions
from prefect_evals.utils.json_text import JsonObject


class OpenAiWorkerOptions(ServerWorkerOptions):
    api: str
    dialect: str | None
    unlisted: bool
    extra_body: JsonObject
    identity: JsonObject
    """Not yet in `describe`, which makes it."""
