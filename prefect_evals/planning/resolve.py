"""From candidates to what generates their answers, identified by content."""

import functools
import logging
import posixpath
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from prefect_evals.engines.select import EngineInfo, choose_engine
from prefect_evals.engines.tensorrt_llm.adapter_checks import for_tensorrt, layers_by_convention
from prefect_evals.engines.tensorrt_llm.prebuilt import engine_for, require_fit
from prefect_evals.engines.worker.lora import module_of
from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.errors import InputError, within
from prefect_evals.models.download import fetch
from prefect_evals.models.files import WEIGHT_FILES, read_json
from prefect_evals.models.lora.adapter import Adapter, AdapterFiles, check_adapter, fetch_adapter
from prefect_evals.models.lora.layers import layers_of
from prefect_evals.models.model import Model, resolve_model, served_model
from prefect_evals.planning.engine_cache import Describe, Description, question_for_a_server, recall_at_any_age
from prefect_evals.spec import Candidate
from prefect_evals.store.store import Store
from prefect_evals.utils.json_text import digest
from prefect_evals.utils.paths import redact

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResolvedModel:
    """A model on an engine, perhaps with an adapter. Candidates that differ only in prompts or settings share one."""

    model: Model
    engine: EngineInfo
    adapter: Adapter | None = None
    cache_scope: str | None = None
    """Keeps the answers of a server with no `revision` apart from those of other runs."""

    def on(self, cache_scope: str | None) -> "ResolvedModel":
        return replace(self, cache_scope=cache_scope) if self.model.is_unversioned else self

    @property
    def merged_adapter(self) -> Adapter | None:
        return self.adapter if self.adapter and self.adapter.merge else None

    @property
    def identity(self) -> dict[str, Any]:
        adapter = {"adapter": self.adapter.digest, "merge": self.adapter.merge} if self.adapter else {}
        return {
            "weights": self.model.digest,
            "tokenizer": self.model.tokenizer and self.model.tokenizer.digest,
            "eos_ids": self.model.eos_ids,
            "engine": self.engine.identity,
            **adapter,
        }

    @functools.cached_property
    def key(self) -> str:
        return digest(self.identity, self.cache_scope) if self.cache_scope else digest(self.identity)


def with_adapters(workload: WorkloadSize, generators: Iterable[ResolvedModel]) -> WorkloadSize:
    adapters = [each.adapter for each in generators if each.adapter and not each.adapter.merge]
    modules = {module_of(layer) for adapter in adapters for layer in (*(adapter.pairs or ()), *adapter.blanks)}
    return workload._replace(rank=max((each.rank for each in adapters), default=0), modules=tuple(sorted(modules)))


def resolve_models(
    candidates: Mapping[str, Candidate], describe: Describe | None = None, store: Store | None = None
) -> dict[str, ResolvedModel]:
    """Without `describe`, each runs on this host. `store` may remember a server that is down."""
    resolver = Resolver(describe, {each.model for each in candidates.values() if each.adapter}, store)
    generators = {}
    for name, candidate in candidates.items():
        if candidate.model:
            with within(f"candidate {name!r}"):
                generators[name] = resolver.generator(candidate)
    return generators


def pinned(candidate: Candidate, generator: ResolvedModel) -> Candidate:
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

    def __init__(
        self, describe: Describe | None = None, adapted_models: Collection[str | None] = (), store: Store | None = None
    ) -> None:
        self._describe = describe
        self._store = store
        self._adapted_models = adapted_models
        self._fetch = functools.cache(fetch)
        self._descriptions: dict[str, Description] = {}
        self._warn = functools.cache(logger.warning)

    def generator(self, candidate: Candidate) -> ResolvedModel:
        assert candidate.model
        place = f"adapter {redact(candidate.adapter.path)}" if candidate.adapter else ""
        with within(place):
            files = fetch_adapter(candidate.adapter) if candidate.adapter else None
        model, (engine, layers) = self._model_and_engine(candidate, files.folder if files else None)
        if not candidate.place and engine.slots and (candidate.lanes or 1) > len(engine.slots):
            room = f"this host has accelerators for {len(engine.slots)}"
            raise InputError(f"`lanes` is {candidate.lanes}, but {room}. Lower it, or name a `pool`")
        if not files:
            return ResolvedModel(model, engine)
        with within(place):
            if candidate.merge and (model.is_openvino_export or model.is_tensorrt_engine or model.is_quantised):
                raise InputError("it cannot be merged into exported or quantised weights. Name the original model")
            if not model.folder or model.is_tensorrt_engine:
                layers = layers_by_convention(model.config)
            elif self._describe and candidate.place and not layers:  # A forecast, for a pool that was never asked.
                return ResolvedModel(model, engine, Adapter(files, files.digest(), candidate.merge, 0, None))
            else:
                layers = layers or layers_of(model.folder, engine)
            adapter = check_adapter(files, layers, merge=candidate.merge)
            if engine.options.has_tensorrt_lora and not adapter.merge:
                adapter = for_tensorrt(adapter, layers, model, engine)
            if not adapter.merge and adapter.rank > (limit := engine.options.highest_rank):
                raise InputError(f"its rank of {adapter.rank} is above the engine's {limit}. Set `merge: true`")
        self._compare_names(files, str(candidate.tokenizer if candidate.is_served else candidate.model))
        return ResolvedModel(model, engine, adapter)

    def _model_and_engine(self, candidate: Candidate, adapter: Path | None) -> tuple[Model, Description]:
        assert candidate.model
        if candidate.is_served:
            # Before any download, so that a server that is down is reported at once.
            description = self._of_a_server(candidate)
            model = served_model(
                candidate.model, candidate.revision, candidate.context, self._tokenizer(candidate), adapter
            )
            return model, description
        folder = self._fetch(candidate.model, candidate.revision, WEIGHT_FILES)
        model = resolve_model(folder, candidate.context, self._tokenizer(candidate), adapter)
        candidate = candidate.model_copy(update={"engine": engine_for(model, candidate.engine)})
        is_asked = self._describe and candidate.place and candidate.model in self._adapted_models
        config = read_json(folder.path / "config.json") if is_asked and not model.is_tensorrt_engine else None
        question = {"is_export": model.is_openvino_export or model.is_tensorrt_engine, "config": config}
        description = self._description(candidate, question)
        require_fit(model, description.engine)
        return model, description

    def _tokenizer(self, candidate: Candidate) -> Path | None:
        with within("`tokenizer`"):
            return self._fetch(candidate.tokenizer, None, ()).path if candidate.tokenizer else None

    def _of_a_server(self, candidate: Candidate) -> Description:
        question = question_for_a_server(candidate)
        try:
            return self._description(candidate, question)
        except InputError as error:
            kept = candidate.revision and self._store and recall_at_any_age(self._store, candidate, question)
            if not kept:
                raise
            return Description(replace(kept.engine, trouble=str(error)), None)

    def _description(self, candidate: Candidate, question: dict[str, Any]) -> Description:
        describe = self._describe if candidate.place else None
        asked = digest(repr(candidate.engine), describe and candidate.place, question)
        if asked not in self._descriptions:
            self._descriptions[asked] = (
                describe(candidate, question)
                if describe
                else Description(
                    choose_engine(candidate.engine, is_export=question["is_export"], served=question.get("served")),
                    None,
                )
            )
        return self._descriptions[asked]

    def _compare_names(self, files: AdapterFiles, model: str) -> None:
        trained_on = str(files.config.get("base_model_name_or_path") or model)
        if len({posixpath.basename(redact(name).rstrip("/")).lower() for name in (trained_on, model)}) > 1:
            self._warn(redact(f"An adapter was trained on {trained_on}, and is applied to {model}. Its shapes fit."))
