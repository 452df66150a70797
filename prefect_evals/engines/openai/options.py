"""What a spec may say about a server with OpenAI's API."""

import re
from dataclasses import replace
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator

from prefect_evals.engines.base import ALL_SETTINGS, Capabilities
from prefect_evals.engines.openai.worker_options import REMOVABLE
from prefect_evals.engines.server_options import ServerOptions
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.utils.secrets import read_secret

# What a request or a reply is built from, which `extra_body` must not change behind a recorded setting's back.
_OURS = {
    *("model", "prompt", "messages", "stream", "n", "best_of", "echo", "stop", "logprobs", "return_token_ids"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "presence_penalty", "frequency_penalty"),
    *("logit_bias", "response_format"),
}


class OpenAiOptions(ServerOptions):
    worker_module = "prefect_evals.engines.openai.engine"

    name: Literal["openai"] = "openai"
    api: Literal["chat", "completions"] = "chat"
    dialect: Literal["standard", "vllm", "llama.cpp"] | None = None
    unlisted: bool = False
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("url")
    @classmethod
    def _is_the_apis_root(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("expected an address such as http://localhost:8000/v1")
        if "api-version" in parts.query:
            raise ValueError("it can have no query. On Azure, use the root that ends in /openai/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("it would be recorded, so it can have no login or query. Use `api_key` or `headers`")
        if ending := re.search("(/chat)?/completions/?$", url):
            raise ValueError(f"it is the API's root. Remove {ending[0]}, and choose with `api`")
        return url.rstrip("/")

    @field_validator("extra_body")
    @classmethod
    def _leave_ours_alone(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in body.keys() & _OURS:
            is_removed = body[key] is None and key in REMOVABLE
            # For a server that has another default.
            is_neutral = (key, body[key]) == ("top_p", 1)
            if not (is_removed or is_neutral):
                raise ValueError(f"`{key}` comes from the candidate and its `generation`. Remove it here")
        return body

    @property
    def capabilities(self) -> Capabilities:
        # A null in `extra_body` keeps its setting from the server. We apply stops ourselves, and sampling needs a seed.
        withheld = self.extra_body.keys() - {"stop"}
        if "seed" in self.extra_body:
            withheld.add("temperature")
        if "max_completion_tokens" in self.extra_body:
            withheld.add("max_tokens")
        return Capabilities(
            settings=ALL_SETTINGS - {"beams"} - withheld,
            loglikelihoods=self.api == "completions",
            images=self.api == "chat",
            remedies={
                **dict.fromkeys(withheld & ALL_SETTINGS, "take out of `extra_body` what overrides it"),
                "likelihoods": "set `api: completions`",
                "images": "set `api: chat`",
                "adapter": "have the server load it, and give its name as the `model`",
            },
            # It is also sent the text's last token.
            unscorable_tokens=2,
            is_server=True,
            takes_messages=self.api == "chat",
        )

    def described_capabilities(self, description: EngineDescription) -> Capabilities:
        is_standard = description.identity.get("dialect") == "standard"
        return replace(super().described_capabilities(description), takes_open_schemas=not is_standard)

    def _read_key(self) -> str | None:
        return super()._read_key() or read_secret("env://OPENAI_API_KEY", may_be_unset=True)
