"""Load a build in a worker, sized for the work to come, and take turns with it as `worker/messages.py` describes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from prefect_evals.engines.process import WorkerProcess
from prefect_evals.engines.worker.adapter_check import CHECK_TOKENS
from prefect_evals.engines.worker.messages import Finish, Message, Progress, Ready, Result, Step, Submit
from prefect_evals.engines.worker.protocol import DeviceSlot, LoadConfig, Request, WorkloadSize
from prefect_evals.errors import EngineCrash
from prefect_evals.execution.build import Build
from prefect_evals.models.lora.normalize import write_normalized
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.utils.cache import cache_root
from prefect_evals.utils.json_text import digest


class LoadedModel(NamedTuple):
    """A model for a loaded engine, with the folder of its normalised adapter if the engine applies one."""

    resolved: ResolvedModel
    adapter: str | None


def prepare_model(resolved: ResolvedModel, scratch: Path) -> LoadedModel:
    adapter = resolved.adapter
    return LoadedModel(resolved, str(write_normalized(adapter, scratch)) if adapter and not adapter.merge else None)


class EngineClient:
    """Exhaust `poll` once after loading, and once after each of `submit`, `step` and `finish`."""

    def __init__(self, worker: WorkerProcess, stall_timeout: float | None) -> None:
        self._worker = worker
        self._stall_timeout = stall_timeout
        # Only the time spent waiting for the engine counts, and not that for tools, other lanes or the store.
        self._stalled_for = 0.0

    def submit(self, model: LoadedModel, requests: list[Request], *, drain: bool = False) -> None:
        tokenizer = model.resolved.model.tokenizer
        self._worker.send(Submit(requests, model.adapter, str(tokenizer.file) if tokenizer else None, drain))

    def step(self) -> None:
        self._worker.send(Step())

    def finish(self) -> None:
        self._worker.send(Finish())

    def poll(self) -> Iterator[Message | None]:
        """The worker's messages until it is our turn again, with `None` for each second that passes without one."""
        while True:
            started = time.monotonic()
            message = self._worker.receive(timeout=min(1, self._stall_timeout or 1))
            self._stalled_for = 0 if _shows_progress(message) else self._stalled_for + time.monotonic() - started
            if self._stall_timeout and self._stalled_for > self._stall_timeout:
                self._worker.kill_its_group()
                raise EngineCrash(f"the engine made no progress for {self._stall_timeout:g} seconds (`engine_timeout`)")
            if isinstance(message, Ready | Result):
                return
            yield message


def _shows_progress(message: Message | None) -> bool:
    if isinstance(message, Progress):
        return bool(message.tokens or message.completions or message.failures)
    return not isinstance(message, Ready | None)


@contextmanager
def load_engine(
    build: Build,
    models: Sequence[LoadedModel],
    workload: WorkloadSize,
    *,
    slot: DeviceSlot | None = None,
    stream: bool = False,
    stall_timeout: float | None = None,
) -> Iterator[EngineClient]:
    first = models[0].resolved
    engine, is_server = first.engine, first.engine.capabilities.is_server
    adapters = list(dict.fromkeys(loaded.adapter for loaded in models if loaded.adapter))
    with WorkerProcess(
        engine.python,
        "serve",
        slot.environment if slot else None,
        module=engine.options.worker_module,
        options=engine.for_worker() | (slot.options if slot else {}),
        folder=build.folder,
        load_config=_load_config(build, first, workload, len(adapters)),
        adapters=adapters,
        # A server is warm already, and may charge for the call.
        check_prompt=first.model.check_prompt if adapters or not is_server else [],
        stream=stream,
    ) as worker:
        # A server's calls have their own `timeout` and `patience`.
        yield EngineClient(worker, None if is_server else stall_timeout)


def _load_config(build: Build, resolved: ResolvedModel, workload: WorkloadSize, adapters: int) -> LoadConfig:
    model, tokenizer = resolved.model, resolved.model.tokenizer
    return LoadConfig(
        prompt_tokens=max(workload.prompt_tokens, len(model.check_prompt)),
        new_tokens=max(workload.new_tokens, CHECK_TOKENS),
        total_tokens=max(workload.total_tokens, len(model.check_prompt) + CHECK_TOKENS),
        adapters=adapters,
        rank=workload.rank,
        grammar_tokenizer=str(tokenizer.file.parent) if tokenizer and workload.has_schemas else None,
        compiled=str(cache_root() / "compiled" / digest(build.key, resolved.engine.description.identity)),
        modules=workload.modules,
        has_logprobs=workload.has_logprobs,
        tokenizer=str(tokenizer.file) if tokenizer else None,
        eos_id=tokenizer.eos_id if tokenizer else None,
        vocab_size=model.vocab_size,
        scores=workload.scores,
        generates=workload.generates,
        images=workload.images,
        original_folder=str(model.folder) if model.folder else None,
        seeing_folder=str(build.seeing_folder) if build.seeing_folder else None,
    )
