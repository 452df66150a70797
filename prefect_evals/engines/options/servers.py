"""The engines that are servers. What one lacks is mostly learnt from it, and so is in its description."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from prefect_evals.credentials import is_reference, read_secret, require_reference, require_safe_header
from prefect_evals.engines.options.base import EngineOptions
from prefect_evals.engines.options.tensorrt import refuse_beyond_the_sampler
from prefect_evals.section import Text

# What a request or a reply is built from, which `extra_body` must not change behind a recorded setting's back.
_OURS = {
    *("model", "prompt", "messages", "stream", "n", "best_of", "echo", "stop", "logprobs", "return_token_ids"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "presence_penalty", "frequency_penalty"),
    *("logit_bias", "response_format"),
}
_REMOVABLE = {"temperature", "top_p", "seed", "stop"}


class ServerOptions(EngineOptions):
    url: Text
    api_key: Annotated[str, AfterValidator(require_reference)] | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    concurrency: int = Field(default=64, ge=1, le=1000)
    timeout: float = Field(default=600, gt=0)
    patience: float = Field(default=300, gt=0)

    @field_validator("headers")
    @classmethod
    def _hold_no_secret(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            require_safe_header(name, value)
        return headers

    @property
    def is_server(self) -> bool:
        return True

    def for_child(self, served: str | None = None) -> dict[str, Any]:
        """With the secrets read. They go to the child's standard input, and nowhere else."""
        api_key = self._read_key()
        secret_headers = {name: read_secret(value) for name, value in self.headers.items() if is_reference(value)}
        return self.model_dump() | {
            "model": served,
            # As written, and in the keys, because a header may pick the model behind a gateway.
            "address": {"name": self.name, "url": self.url, "model": served, "headers": self.headers},
            "api_key": api_key,
            "headers": self.headers | secret_headers,
            "secrets": [*filter(None, [api_key]), *secret_headers.values()],
        }

    def _read_key(self) -> str | None:
        return self.api_key and read_secret(self.api_key)


class OpenAiOptions(ServerOptions):
    name: Literal["openai"] = "openai"
    api: Literal["chat", "completions"] = "chat"
    dialect: Literal["standard", "vllm"] | None = None
    unlisted: bool = False
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("url")
    @classmethod
    def _is_the_apis_root(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("expected an address such as http://localhost:8000/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("it would be recorded, so it can have no login or query. Use `api_key` or `headers`")
        if ending := re.search("(/chat)?/completions/?$", url):
            raise ValueError(f"it is the API's root. Remove {ending[0]}, and choose with `api`")
        return url.rstrip("/")

    @field_validator("extra_body")
    @classmethod
    def _leave_ours_alone(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in body.keys() & _OURS:
            if body[key] is not None or key not in _REMOVABLE:
                raise ValueError(f"`{key}` comes from the candidate and its `generation`. Remove it here")
        return body

    @property
    def takes_messages(self) -> bool:
        return self.api == "chat"

    @property
    def lacks(self) -> set[str]:
        return {"beams"} | self.extra_body.keys() - {"stop"} | ({"temperature"} if "seed" in self.extra_body else set())

    @property
    def way_to_likelihoods(self) -> str | None:
        return "set `api: completions`" if self.takes_messages else None

    @property
    def unscorable_tokens(self) -> int:
        # It is also sent the text's last token.
        return 2

    def _read_key(self) -> str | None:
        return super()._read_key() or read_secret("env://OPENAI_API_KEY", may_be_unset=True)


class TritonOptions(ServerOptions):
    name: Literal["triton"] = "triton"
    tls: bool = False
    ca_file: Text | None = None
    cert_file: Text | None = None
    key_file: Text | None = None
    logits: Literal["generation", "context"] | None = None

    @field_validator("url")
    @classmethod
    def _is_host_and_port(cls, url: str) -> str:
        if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):\d+", url):
            raise ValueError("expected the host and the gRPC port alone, such as localhost:8001. For TLS, set `tls`")
        return url

    @model_validator(mode="after")
    def _files_fit_together(self) -> Self:
        if (self.ca_file or self.cert_file) and not self.tls:
            raise ValueError("certificates are for TLS. Set `tls: true`, or remove them")
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("`cert_file` and `key_file` go together. Give both")
        return self

    @property
    def lacks(self) -> set[str]:
        return {"min_p", "json_schema"}

    @property
    def has_tensorrt_lora(self) -> bool:
        return True

    def refuse_values(self, settings: Mapping[str, Any]) -> None:
        refuse_beyond_the_sampler(settings, has_raw_logprobs=bool(self.logits), way_out="Set `logits` on the engine")
