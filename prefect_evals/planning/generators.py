"""From candidates to what generates their answers, identified by content."""

import functools
import logging
import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from prefect_evals.adapters.adapter import Adapter, Files, check_adapter, fetch_adapter
from prefect_evals.adapters.layers import layers_of
from prefect_evals.engines.engine import Engine, choose_engine
from prefect_evals.errors import InputError, within
from prefect_evals.jsontext import digest
from prefect_evals.locations import redact
from prefect_evals.models.folders import WEIGHT_FILES, fetch, read_json
from prefect_evals.models.model import Model, resolve_model
from prefect_evals.planning.descriptions import Describe, Description
from prefect_evals.spec import Candidate

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Generator:
    """A model on an engine, perhaps with an adapter. Candidates that differ only in prompts or settings share one."""

    model: Model
    engine: Engine
    adapter: Adapter | None = None

    @property
    def merged_adapter(self) -> Adapter | None:
        return self.adapter if self.adapter and self.adapter.merge else None

    @property
    def identity(self) -> dict[str, Any]:
        adapter = {"adapter": self.adapter.digest, "merge": self.adapter.merge} if self.adapter else {}
        return {
            "weights": self.model.digest,
            "tokenizer": self.model.tokenizer.digest,
            "eos_ids": self.model.eos_ids,
            "engine": self.engine.identity,
            **adapter,
        }

    @functools.cached_property
    def key(self) -> str:
        return digest(self.identity)


def resolve_generators(candidates: Mapping[str, Candidate], describe: Describe | None = None) -> dict[str, Generator]:
    """Without `describe`, each runs on this host."""
    resolver = Resolver(describe, {each.model for each in candidates.values() if each.adapter})
    generators = {}
    for name, candidate in candidates.items():
        if candidate.model:
            with within(f"candidate {name!r}"):
                generators[name] = resolver.generator(candidate)
    return generators


def pinned(candidate: Candidate, generator: Generator) -> Candidate:
    """What another host needs to find the same generator, even if a branch moves meanwhile."""
    commit = generator.adapter and generator.adapter.files.commit
    return Candidate(
        **candidate.model_dump(include={"model", "merge", "tokenizer", "context"}),
        revision=generator.model.commit,
        adapter=candidate.adapter and candidate.adapter.model_copy(update={"revision": commit}),
        engine=generator.engine.options,
    )


class Resolver:
    """Asks once about a model or an engine, however many adapters use it."""

    def __init__(self, describe: Describe | None = None, adapted_models: Collection[str | None] = ()) -> None:
        self._describe = describe
        self._adapted_models = adapted_models
        self._fetch = functools.cache(fetch)
        self._descriptions: dict[str, Description] = {}
        self._warn = functools.cache(logger.warning)

    def generator(self, candidate: Candidate) -> Generator:
        assert candidate.model
        place = f"adapter {redact(candidate.adapter.path)}" if candidate.adapter else ""
        with within(place):
            files = fetch_adapter(candidate.adapter) if candidate.adapter else None
        folder = self._fetch(candidate.model, candidate.revision, WEIGHT_FILES)
        tokenizer = self._fetch(candidate.tokenizer, None, ()).path if candidate.tokenizer else None
        model = resolve_model(folder, candidate.context, tokenizer, files.folder if files else None)
        engine, layers = self._description(candidate, model)
        if not candidate.place and engine.slots and (candidate.lanes or 1) > len(engine.slots):
            room = f"this host has accelerators for {len(engine.slots)}"
            raise InputError(f"`lanes` is {candidate.lanes}, but {room}. Lower it, or name a `pool`")
        if not files:
            return Generator(model, engine)
        with within(place):
            if candidate.merge and (model.is_openvino_export or model.is_quantised):
                raise InputError("it cannot be merged into exported or quantised weights. Name the original model")
            if self._describe and candidate.place and not layers:  # A forecast, for a pool that was never asked.
                return Generator(model, engine, Adapter(files, files.digest(), candidate.merge, 0, None))
            adapter = check_adapter(files, layers or layers_of(model.folder, engine), merge=candidate.merge)
            if not adapter.merge and adapter.rank > (limit := engine.options.highest_rank):
                raise InputError(f"its rank of {adapter.rank} is above the engine's {limit}. Set `merge: true`")
        self._compare_names(files, candidate.model)
        return Generator(model, engine, adapter)

    def _description(self, candidate: Candidate, model: Model) -> Description:
        describe = self._describe if candidate.place else None
        needs_layers = describe and candidate.model in self._adapted_models
        config = read_json(model.folder / "config.json") if needs_layers else None
        question = {"is_export": model.is_openvino_export, "config": config}
        asked = digest(repr(candidate.engine), describe and candidate.place, question)
        if asked not in self._descriptions:
            self._descriptions[asked] = (
                describe(candidate, question)
                if describe
                else Description(choose_engine(candidate.engine, is_export=model.is_openvino_export), None)
            )
        return self._descriptions[asked]

    def _compare_names(self, files: Files, model: str) -> None:
        trained_on = str(files.config.get("base_model_name_or_path") or model)
        if len({posixpath.basename(redact(name).rstrip("/")).lower() for name in (trained_on, model)}) > 1:
            self._warn(redact(f"An adapter was trained on {trained_on}, and is applied to {model}. Its shapes fit."))
