"""The options that all servers share."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from prefect_evals.engines.base import EngineOptions
from prefect_evals.utils.config_model import Text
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

    @property
    def is_server(self) -> bool:
        return True

    def for_worker(self, served: str | None = None) -> dict[str, Any]:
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
