"""Load a build in a child process, sized for the work to come, and hand it requests."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from prefect_evals.engines.process import Child
from prefect_evals.engines.worker.adapter_check import PROBE_TOKENS
from prefect_evals.engines.worker.protocol import Extent, Needs, Request, Slot
from prefect_evals.execution.build import Build
from prefect_evals.models.lora.normalize import write_plain
from prefect_evals.planning.resolve import Generator
from prefect_evals.utils.cache import cache_root
from prefect_evals.utils.json_text import digest


class Seat(NamedTuple):
    """A generator on a loaded engine, with the plain form of its adapter if the engine applies one."""

    generator: Generator
    adapter: str | None

    def shard(self, requests: Iterable[Request]) -> dict[str, Any]:
        tokenizer = self.generator.model.tokenizer
        return {"adapter": self.adapter, "tokenizer": tokenizer and tokenizer.file, "requests": [*map(vars, requests)]}


def seat(generator: Generator, scratch: Path) -> Seat:
    adapter = generator.adapter
    return Seat(generator, str(write_plain(adapter, scratch)) if adapter and not adapter.merge else None)


def load_engine(
    build: Build, seats: Sequence[Seat], extent: Extent, *, slot: Slot | None = None, stream: bool = False
) -> Child:
    model, engine = seats[0].generator.model, seats[0].generator.engine
    tokenizer, adapters = model.tokenizer, list(dict.fromkeys(each.adapter for each in seats if each.adapter))
    needs = Needs(
        prompt_tokens=max(extent.prompt_tokens, len(model.probe)),
        new_tokens=max(extent.new_tokens, PROBE_TOKENS),
        total_tokens=max(extent.total_tokens, len(model.probe) + PROBE_TOKENS),
        adapters=len(adapters),
        rank=extent.rank,
        grammar_tokenizer=str(tokenizer.file.parent) if tokenizer and extent.has_schemas else None,
        compiled=str(cache_root() / "compiled" / digest(build.key, engine.identity)),
        modules=extent.modules,
        has_logprobs=extent.has_logprobs,
        tokenizer=str(tokenizer.file) if tokenizer else None,
        eos_id=tokenizer.eos_id if tokenizer else None,
        vocab_size=model.vocab_size,
        scores=extent.scores,
        generates=extent.generates,
    )
    # A server is warm already, and may charge for the call.
    probe = model.probe if adapters or not engine.options.is_server else []
    arguments = {"folder": build.folder, "needs": needs, "adapters": adapters, "probe": probe}
    options = engine.for_child() | (slot.options if slot else {})
    return Child(
        engine.python, "serve", slot.environment if slot else None, options=options, stream=stream, **arguments
    )
