"""Resolve each candidate to a model, an adapter and an engine, and identify those by their content."""

import functools
import logging
import posixpath
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from prefect_evals.engines.info import EngineInfo
from prefect_evals.engines.select import options_for
from prefect_evals.engines.worker.lora import module_of
from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.engines.worker.traits import AdapterUse, HfConfig, traits_of
from prefect_evals.errors import InputError, within
from prefect_evals.models.download import fetch
from prefect_evals.models.files import WEIGHT_FILES, Folder, Wanted, has_prebuilt_weights, read_json
from prefect_evals.models.lora.adapter import Adapter, AdapterFiles, check_adapter, fetch_adapter
from prefect_evals.models.lora.layers import layers_of
from prefect_evals.models.model import Model, resolve_model, served_model
from prefect_evals.planning.engine_cache import Describe, DescribedEngine, EngineCache, EngineQuery, describe_here
from prefect_evals.spec import Candidate
from prefect_evals.store.store import Store
from prefect_evals.utils.json_text import JsonObject, digest
from prefect_evals.utils.paths import redact

logger = logging.getLogger(__name__)

Sight = Literal["needed", "if able"]
BLIND_MODEL = (
    "the model cannot see, or its folder lacks its processor's files. Name one that can, or leave the candidate out "
    "of the `candidates` of benchmarks with images"
)


@dataclass(frozen=True)
class ResolvedModel:
    """A model on an engine, perhaps with an adapter. Candidates that differ only in prompts or settings share one."""

    model: Model
    engine: EngineInfo
    adapter: Adapter | None = None
    cache_scope: str | None = None
    """Keeps the completions of a server with no `revision` apart from those of other runs."""

    def in_scope(self, cache_scope: str | None) -> "ResolvedModel":
        return replace(self, cache_scope=cache_scope) if self.model.is_unversioned else self

    @property
    def merged_adapter(self) -> Adapter | None:
        return self.adapter if self.adapter and self.adapter.merge else None

    @property
    def identity(self) -> JsonObject:
        """As the manifest records it. Changing a name here would invalidate every store."""
        adapter = {"adapter": self.adapter.digest, "merge": self.adapter.merge} if self.adapter else {}
        return {
            "weights": self.model.digest,
            "tokenizer": self.model.tokenizer and self.model.tokenizer.digest,
            "eos_ids": self.model.eos_ids,
            "engine": self.engine.description.identity,
            **adapter,
        }

    @property
    def identity_in_keys(self) -> JsonObject:
        """All that the fingerprint and a version's id hash."""
        is_merged = bool(self.merged_adapter)
        engine = self.engine.options.identity_in_keys(self.engine.description.identity, is_merged=is_merged)
        return self.identity | {"engine": engine}

    @functools.cached_property
    def fingerprint(self) -> str:
        """Part of each request's key, and the name of the store's folder for the completions."""
        identity = self.identity_in_keys
        return digest(identity, self.cache_scope) if self.cache_scope else digest(identity)


def with_adapters(workload: WorkloadSize, models: Iterable[ResolvedModel]) -> WorkloadSize:
    adapters = [resolved.adapter for resolved in models if resolved.adapter and not resolved.adapter.merge]
    modules = {module_of(layer) for adapter in adapters for layer in (*(adapter.pairs or ()), *adapter.blanks)}
    rank = max((adapter.rank for adapter in adapters), default=0)
    return workload._replace(rank=rank, modules=tuple(sorted(modules)))


def resolve_models(
    candidates: Mapping[str, Candidate],
    describe: Describe | None = None,
    store: Store | None = None,
    cache_scope: str | None = None,
    sight: Mapping[str, Sight] | None = None,
) -> dict[str, ResolvedModel]:
    """Without `describe`, each runs on this host. `store` may have the record of a server that is down."""
    adapted_models = {candidate.model for candidate in candidates.values() if candidate.adapter}
    resolver, models = Resolver(describe, adapted_models, store), {}
    for name, candidate in candidates.items():
        if not candidate.column:
            with within(f"candidate {name!r}"):
                models[name] = resolver.resolve(candidate.as_a_model(), (sight or {}).get(name)).in_scope(cache_scope)
    return models


def pinned(candidate: Candidate, resolved: ResolvedModel) -> Candidate:
    """What another host needs to resolve the same model, even if a branch moves meanwhile."""
    commit = resolved.adapter and resolved.adapter.files.commit
    return Candidate(
        **candidate.as_a_model().model_dump(include={"model", "merge", "tokenizer", "context"}),
        revision=resolved.model.commit,
        adapter=candidate.adapter and candidate.adapter.model_copy(update={"revision": commit}),
        engine=resolved.engine.options,
    )


class Resolver:
    """Asks once about a model or an engine, however many adapters use it."""

    def __init__(
        self, describe: Describe | None = None, adapted_models: Collection[str | None] = (), store: Store | None = None
    ) -> None:
        self._describe_elsewhere = describe
        self._store = store
        self._adapted_models = adapted_models
        self._fetch = functools.cache(fetch)
        self._models: dict[tuple[str, str | None, bool], Folder] = {}
        self._described: dict[str, DescribedEngine] = {}
        self._warn = functools.cache(logger.warning)
        self._inform = functools.cache(logger.info)

    def resolve(self, candidate: Candidate, sight: Sight | None = None) -> ResolvedModel:
        adapter_place = f"adapter {redact(candidate.adapter.path)}" if candidate.adapter else ""
        with within(adapter_place):
            files = fetch_adapter(candidate.adapter) if candidate.adapter else None
        find_model = self._served_model if candidate.is_served else functools.partial(self._local_model, sight=sight)
        model, described = find_model(candidate, files.folder if files else None)
        slots = described.engine.description.slots
        if not candidate.place and slots and (candidate.lanes or 1) > len(slots):
            room = f"this host has accelerators for {len(slots)}"
            raise InputError(f"`lanes` is {candidate.lanes}, but {room}. Lower it, or name a `pool`")
        if not files:
            return ResolvedModel(model, described.engine)
        with within(adapter_place):
            return ResolvedModel(model, described.engine, self._adapter(candidate, files, model, described))

    def _served_model(self, candidate: Candidate, adapter: Path | None) -> tuple[Model, DescribedEngine]:
        assert candidate.model
        query = EngineQuery(served=candidate.model)
        try:
            # Before any download, so that a server that is down is reported at once.
            described = self._describe(candidate, query)
        except InputError as error:
            if not (candidate.revision and self._store):
                raise
            if not (cached := EngineCache(self._store, candidate, query).read_at_any_age()):
                raise
            described = DescribedEngine(replace(cached.engine, outage=str(error)))
        tokenizer = self._tokenizer(candidate)
        return served_model(candidate.model, candidate.revision, candidate.context, tokenizer, adapter), described

    def _local_model(
        self, candidate: Candidate, adapter: Path | None, sight: Sight | None
    ) -> tuple[Model, DescribedEngine]:
        trusts_code = bool(candidate.engine and candidate.engine.runs_remote_code)
        folder = self._fetch_model(candidate, sight, with_code=trusts_code)
        model = resolve_model(folder, candidate.context, self._tokenizer(candidate), adapter, trusts_code=trusts_code)
        candidate = candidate.model_copy(update={"engine": options_for(model, candidate.engine)})
        query = EngineQuery(is_export=True)
        if not model.prebuilt or model.prebuilt.keeps_hf_files:
            names = [path.name for path in folder.path.iterdir()]
            query = self._query(
                candidate, read_json(folder.path / "config.json"), names, sight, is_export=bool(model.prebuilt)
            )
        described = self._describe(candidate, query)
        options = described.engine.options
        options.check_model(model, described.engine.description)
        most = options.default_context(query.traits) if query.traits and not candidate.context else None
        if most and most < (model.context or 0):
            self._inform(f"On this {options.name} engine, the context is {most:,} tokens unless you set `context`.")
            model = replace(model, context=most)
        return model, described

    def _fetch_model(self, candidate: Candidate, sight: Sight | None, *, with_code: bool) -> Folder:
        assert candidate.model

        def refuse_before_the_weights(config: HfConfig, names: Collection[str]) -> None:
            if not has_prebuilt_weights(names):
                self._describe(candidate, self._query(candidate, config, names, sight, is_export=False))

        key = (candidate.model, candidate.revision, with_code)
        if key not in self._models:
            wanted = Wanted(WEIGHT_FILES, with_code, refuse_before_the_weights)
            self._models[key] = fetch(candidate.model, candidate.revision, wanted)
        return self._models[key]

    def _query(
        self, candidate: Candidate, config: HfConfig, names: Collection[str], sight: Sight | None, *, is_export: bool
    ) -> EngineQuery:
        wants_layers = self._runs_elsewhere(candidate) and candidate.model in self._adapted_models
        use: AdapterUse = "merged" if candidate.merge else "applied"
        traits = traits_of(
            config, names, candidate.context, use if candidate.adapter else None, is_shown_images=bool(sight)
        )
        if sight == "needed" and not traits.must_see:
            raise InputError(f"{BLIND_MODEL}.")
        return EngineQuery(is_export=is_export, config=config if wants_layers else None, traits=traits)

    def _adapter(self, candidate: Candidate, files: AdapterFiles, model: Model, described: DescribedEngine) -> Adapter:
        engine = described.engine
        if candidate.merge and (model.prebuilt or model.is_quantised):
            raise InputError("it cannot be merged into exported or quantised weights. Name the original model")
        layers = engine.options.adaptable_layers(model) or described.layers
        if not layers and self._runs_elsewhere(candidate):  # A forecast, for a pool that was never asked.
            return Adapter(files, files.digest(), candidate.merge, 0, None)
        if not layers:
            assert model.folder, "a server that takes adapters lists its `adaptable_layers`"
            layers = layers_of(model.folder, engine)
        adapter = check_adapter(files, layers, merge=candidate.merge)
        if not adapter.merge:
            if not engine.capabilities.adapters:
                raise InputError(engine.capabilities.adapter_refusal)
            if adapter.rank > (limit := engine.capabilities.max_lora_rank):
                raise InputError(f"its rank of {adapter.rank} is above the engine's {limit}. Set `merge: true`")
            blanks = engine.options.fit_adapter(adapter.pairs or (), adapter.rank, layers, model)
            adapter = replace(adapter, blanks=blanks)
        self._warn_of_another_base(files, str(candidate.tokenizer if candidate.is_served else candidate.model))
        return adapter

    def _runs_elsewhere(self, candidate: Candidate) -> bool:
        return bool(self._describe_elsewhere and candidate.place)

    def _tokenizer(self, candidate: Candidate) -> Path | None:
        with within("`tokenizer`"):
            return self._fetch(candidate.tokenizer, None, Wanted()).path if candidate.tokenizer else None

    def _describe(self, candidate: Candidate, query: EngineQuery) -> DescribedEngine:
        elsewhere = self._describe_elsewhere if candidate.place else None
        key = digest(repr(candidate.engine), elsewhere and candidate.place, query.model_dump())
        if key not in self._described:
            self._described[key] = elsewhere(candidate, query) if elsewhere else describe_here(candidate.engine, query)
        return self._described[key]

    def _warn_of_another_base(self, files: AdapterFiles, model: str) -> None:
        trained_on = str(files.config.get("base_model_name_or_path") or model)
        if len({posixpath.basename(redact(name).rstrip("/")).lower() for name in (trained_on, model)}) > 1:
            self._warn(redact(f"An adapter was trained on {trained_on}, and is applied to {model}. Its shapes fit."))
