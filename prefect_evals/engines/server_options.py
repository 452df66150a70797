"""The options that all servers share."""

from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from prefect_evals.engines.base import Capabilities, EngineOptions
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.json_text import JsonObject
from prefect_evals.utils.secrets import is_reference, read_secret, require_reference, require_safe_header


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

    def described_capabilities(self, description: EngineDescription) -> Capabilities:
        """Less what this server turned out to lack."""
        at_most = self.capabilities
        facts = description.server
        return replace(
            at_most,
            settings=set(at_most.settings) - facts.lacks.keys(),
            loglikelihoods=at_most.loglikelihoods and "likelihoods" not in facts.lacks,
            images=at_most.images and "images" not in facts.lacks,
            adapters=at_most.adapters and "adapter" not in facts.lacks,
            remedies={**at_most.remedies, **facts.lacks},
            warnings=facts.warnings,
            gives_text=facts.gives_text,
            tokenizes_with_special_tokens=facts.adds_special_tokens,
            echoes_prompt=bool(facts.echoes),
        )

    def for_worker(self, served_model: str | None = None) -> JsonObject:
        """With the secrets read. They go to the worker's standard input, and nowhere else."""
        api_key = self._read_key()
        secret_headers = {name: read_secret(value) for name, value in self.headers.items() if is_reference(value)}
        return self.model_dump() | {
            "model": served_model,
            # As written, and in the keys, because a header may pick the model behind a gateway.
            "address": {"name": self.name, "url": self.url, "model": served_model, "headers": self.headers},
            "api_key": api_key,
            "headers": self.headers | secret_headers,
            "secrets": [*filter(None, [api_key]), *secret_headers.values()],
        }

    def _read_key(self) -> str | None:
        return self.api_key and read_secret(self.api_key)
