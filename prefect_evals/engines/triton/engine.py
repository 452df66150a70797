"""A Triton server with the TensorRT-LLM backend: its description, and the runner for its kind of model."""

import asyncio
from typing import Any

from prefect_evals.engines.triton.worker_options import TritonWorkerOptions
from prefect_evals.engines.worker.environment import versions
from prefect_evals.engines.worker.protocol import EngineDescription, LoadConfig, Runner, ServerFacts
from prefect_evals.engines.worker.retry import Failed
from prefect_evals.errors import EngineError, RowError

_COUNTS_THE_PROMPT = "On this Triton server, `{}` also counts the prompt's tokens, unlike on other engines."
_IGNORES_SEEDS = (
    "Triton's llmapi model ignores seeds under TensorRT-LLM 1.2's default sampler, so samples may differ when they "
    "are generated again."
)


def describe(options: TritonWorkerOptions, is_prebuilt: bool) -> EngineDescription:
    versions("triton", "tritonclient", "grpcio")
    model = asyncio.run(_ask(options))
    inexact_settings = () if "prompt_ignore_length" in model.inputs else ("presence_penalty", "frequency_penalty")
    warnings = {setting: _COUNTS_THE_PROMPT.format(setting) for setting in inexact_settings}
    facts = ServerFacts(
        lacks=model.lacks(options["logits"]),
        warnings={"temperature": _IGNORES_SEEDS} if model.is_llmapi else warnings,
        gives_text=not model.takes_ids,
        adds_special_tokens=None if model.takes_ids else model.adds_special_tokens,
        echoes=None if model.takes_ids else model.echoes,
    )
    return EngineDescription(options["address"] | {"logits": options["logits"]}, server=facts)


def load(options: TritonWorkerOptions, folder: None, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.triton.runner import TritonRunner

    return TritonRunner(options, load_config)


async def _ask(options: TritonWorkerOptions) -> Any:
    from prefect_evals.engines.triton.client import Client
    from prefect_evals.engines.triton.metadata import read_model

    client = Client(options)
    try:
        return await read_model(client, options["model"], options["logits"])
    except (Failed, RowError) as error:
        remedy = "Start the server, or check `tls` and that `url` has its gRPC port"
        raise EngineError(f"cannot reach {options['url']} ({error}). {remedy}") from None
    finally:
        await client.close()
