"""Load a build in a child process, sized for the work to come, and hand it requests."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from prefect_evals.adapters.plain import write_plain
from prefect_evals.building import Build
from prefect_evals.cache import cache_root
from prefect_evals.engines.child import Child
from prefect_evals.jsontext import digest
from prefect_evals.planning.generators import Generator
from prefect_evals.worker.probing import PROBE_TOKENS
from prefect_evals.worker.protocol import Extent, Needs, Request, Slot


class Seat(NamedTuple):
    """A generator on a loaded engine, with the plain form of its adapter if the engine applies one."""

    generator: Generator
    adapter: str | None

    def shard(self, requests: Iterable[Request]) -> dict[str, Any]:
        tokenizer = self.generator.model.tokenizer.file
        return {"adapter": self.adapter, "tokenizer": tokenizer, "requests": [vars(request) for request in requests]}


def seat(generator: Generator, scratch: Path) -> Seat:
    adapter = generator.adapter
    return Seat(generator, str(write_plain(adapter, scratch)) if adapter and not adapter.merge else None)


def load_engine(
    build: Build, seats: Sequence[Seat], extent: Extent, *, slot: Slot | None = None, stream: bool = False
) -> Child:
    model, engine = seats[0].generator.model, seats[0].generator.engine
    ranks = {each.adapter: each.generator.adapter.rank for each in seats if each.adapter and each.generator.adapter}
    needs = Needs(
        prompt_tokens=max(extent.prompt_tokens, len(model.probe)),
        new_tokens=max(extent.new_tokens, PROBE_TOKENS),
        total_tokens=max(extent.total_tokens, len(model.probe) + PROBE_TOKENS),
        adapters=len(ranks),
        rank=max(ranks.values(), default=0),
        grammar_tokenizer=str(model.tokenizer.file.parent) if extent.has_schemas else None,
        compiled=str(cache_root() / "compiled" / digest(build.key, engine.identity)),
    )
    arguments = {"folder": build.folder, "needs": needs, "adapters": list(ranks), "probe": model.probe}
    options = engine.options.model_dump() | (slot.options if slot else {})
    return Child(
        engine.python, "serve", slot.environment if slot else None, options=options, stream=stream, **arguments
    )
