"""What a spec may say about a Triton server."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from prefect_evals.engines.server_options import ServerOptions
from prefect_evals.engines.tensorrt_llm.options import refuse_beyond_the_sampler
from prefect_evals.utils.config_model import Text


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
