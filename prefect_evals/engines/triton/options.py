"""What a spec may say about a Triton server."""

import re
from collections.abc import Collection
from typing import Literal, Self

from pydantic import field_validator, model_validator

from prefect_evals.engines.base import ALL_SETTINGS, Capabilities, ModelInfo
from prefect_evals.engines.server_options import ServerOptions
from prefect_evals.engines.tensorrt_llm.adapter_checks import (
    layers_by_convention,
    missing_attention_layers,
    refuse_skipped_layers,
)
from prefect_evals.engines.tensorrt_llm.options import refuse_beyond_the_sampler
from prefect_evals.engines.worker.lora import Layers
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.generation_config import Generation


class TritonOptions(ServerOptions):
    worker_module = "prefect_evals.engines.triton.engine"
    path_keys = ("ca_file", "cert_file", "key_file")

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
    def capabilities(self) -> Capabilities:
        settings = ALL_SETTINGS - {"min_p", "json_schema"}
        return Capabilities(settings=settings, loglikelihoods=True, adapters=True, is_server=True)

    def check_settings(self, settings: Generation, model: ModelInfo) -> None:
        refuse_beyond_the_sampler(settings, has_raw_logprobs=bool(self.logits), remedy="Set `logits` on the engine")

    def adaptable_layers(self, model: ModelInfo) -> Layers:
        return layers_by_convention(model.config)

    def fit_adapter(self, adapted: Collection[str], rank: int, layers: Layers, model: ModelInfo) -> Layers:
        refuse_skipped_layers(adapted)
        return missing_attention_layers(adapted, layers)
