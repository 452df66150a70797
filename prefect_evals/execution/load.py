"""Load a build in a child process, sized for the work to come, and hand it requests."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from prefect_evals.engines.process import WorkerProcess
from prefect_evals.engines.worker.adapter_check import PROBE_TOKENS
from prefect_evals.engines.worker.protocol import DeviceSlot, LoadConfig, Request, WorkloadSize
from prefect_evals.execution.build import Build
from prefect_evals.models.lora.normalize import write_normalized
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.utils.cache import cache_root
from prefect_evals.utils.json_text import digest


class LoadedModel(NamedTuple):
    """A generator on a loaded engine, with the plain form of its adapter if the engine applies one."""

    generator: ResolvedModel
    adapter: str | None

    def shard(self, requests: Iterable[Request]) -> dict[str, Any]:
        tokenizer = self.generator.model.tokenizer
        return {"adapter": self.adapter, "tokenizer": tokenizer and tokenizer.file, "requests": [*map(vars, requests)]}


def seat(generator: ResolvedModel, scratch: Path) -> LoadedModel:
    adapter = generator.adapter
    return LoadedModel(generator, str(write_normalized(adapter, scratch)) if adapter and not adapter.merge else None)


def load_engine(
    build: Build,
    loaded_models: Sequence[LoadedModel],
    workload: WorkloadSize,
    *,
    slot: DeviceSlot | None = None,
    stream: bool = False,
) -> WorkerProcess:
    model, engine = loaded_models[0].generator.model, loaded_models[0].generator.engine
    tokenizer, adapters = model.tokenizer, list(dict.fromkeys(each.adapter for each in loaded_models if each.adapter))
    load_config = LoadConfig(
        prompt_tokens=max(workload.prompt_tokens, len(model.probe)),
        new_tokens=max(workload.new_tokens, PROBE_TOKENS),
        total_tokens=max(workload.total_tokens, len(model.probe) + PROBE_TOKENS),
        adapters=len(adapters),
        rank=workload.rank,
        grammar_tokenizer=str(tokenizer.file.parent) if tokenizer and workload.has_schemas else None,
        compiled=str(cache_root() / "compiled" / digest(build.key, engine.identity)),
        modules=workload.modules,
        has_logprobs=workload.has_logprobs,
        tokenizer=str(tokenizer.file) if tokenizer else None,
        eos_id=tokenizer.eos_id if tokenizer else None,
        vocab_size=model.vocab_size,
        scores=workload.scores,
        generates=workload.generates,
    )
    # A server is warm already, and may charge for the call.
    probe = model.probe if adapters or not engine.options.is_server else []
    arguments = {"folder": build.folder, "load_config": load_config, "adapters": adapters, "probe": probe}
    options = engine.for_worker() | (slot.options if slot else {})
    return WorkerProcess(
        engine.python, "serve", slot.environment if slot else None, options=options, stream=stream, **arguments
    )
