"""`OpenAiOptions`, as its worker gets them."""

from prefect_evals.engines.worker.protocol import ServerWorkerOptions
from prefect_evals.utils.json_text import JsonObject

REMOVABLE = ("temperature", "top_p", "seed", "stop", "max_tokens", "max_completion_tokens")
"""The fields that a null in `extra_body` takes out of a call."""
BUSY_OR_DOWN = (429, 502, 503, 504)


class OpenAiWorkerOptions(ServerWorkerOptions):
    api: str
    dialect: str | None
    unlisted: bool
    extra_body: JsonObject
    identity: JsonObject
    """Not yet in `describe`, which makes it."""
