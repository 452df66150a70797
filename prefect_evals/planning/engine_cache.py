"""What a plan must know of an engine that runs elsewhere, and the store's cache of that."""

import datetime
import json
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from prefect_evals.engines.base import ALL_SETTINGS, Capabilities, EngineOptions, HfConfig
from prefect_evals.engines.info import EngineInfo
from prefect_evals.engines.select import choose_engine
from prefect_evals.engines.worker.lora import Layers, LayerShape
from prefect_evals.engines.worker.protocol import EngineDescription, ServerFacts
from prefect_evals.engines.worker.traits import ModelTraits
from prefect_evals.models.lora.layers import layers_of
from prefect_evals.spec import Candidate
from prefect_evals.spec.schema import AnyEngine
from prefect_evals.store.store import Store
from prefect_evals.utils.json_text import JsonObject, digest

logger = logging.getLogger(__name__)

# An upgrade on a worker shows only when it is asked. At this age, a nightly run always asks.
_LIFETIME = datetime.timedelta(hours=12)


class EngineQuery(BaseModel):
    """What a host must know of the model, to describe the engine for it. Its fields are in the cache's key."""

    is_export: bool = False
    """Whether the model is prebuilt."""
    config: HfConfig | None = None
    """The model's, if its layers are wanted too. The flow's host may have no torch to list them."""
    served: str | None = None
    traits: ModelTraits | None = None


class DescribedEngine(NamedTuple):
    engine: EngineInfo
    layers: Layers | None = None


Describe = Callable[[Candidate, EngineQuery], DescribedEngine]
"""Describes the engine of a candidate that runs elsewhere."""


class EngineRecord(BaseModel):
    """A described engine, as a lane reports it and as the store keeps it under `engines/`."""

    options: AnyEngine
    identity: JsonObject
    recipe: JsonObject | None
    facts: ServerFacts = ServerFacts()
    layers: dict[str, LayerShape] | None
    stamp: str | None = None
    """The launcher's, when the record was taken."""
    taken: datetime.datetime | None = None

    @classmethod
    def of(cls, engine: EngineInfo, layers: Layers | None = None) -> Self:
        description = engine.description
        return cls(
            options=engine.options,
            identity=description.identity,
            recipe=description.recipe,
            facts=description.server,
            layers=dict(layers) if layers else None,
        )

    def described(self, query: EngineQuery, *, is_cached: bool) -> DescribedEngine:
        description = EngineDescription(self.identity, self.recipe, server=self.facts)
        return DescribedEngine(EngineInfo(self.options, description, query.served, is_cached), self.layers)


def describe_here(options: EngineOptions | None, query: EngineQuery) -> DescribedEngine:
    engine = choose_engine(options, is_prebuilt=query.is_export, served_model=query.served, traits=query.traits)
    if not query.config:
        return DescribedEngine(engine)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(query.config))
        return DescribedEngine(engine, layers_of(Path(folder), engine))


class EngineCache:
    """The record for one candidate's engine."""

    def __init__(self, store: Store, candidate: Candidate, query: EngineQuery) -> None:
        self._store = store
        self._query = query
        # A server's record is read only to find its stored completions, so how it would be called does not matter.
        is_asked_directly = candidate.is_served and not candidate.place
        ignored = {"concurrency", "timeout", "patience", "api_key"} if is_asked_directly else None
        options = candidate.engine and candidate.engine.model_dump(exclude=ignored)
        asked = query.model_dump(exclude={"traits"} if query.served else {"served"})
        self._path = f"engines/{digest(candidate.place, options, asked)}.json"

    def write(self, record: EngineRecord, stamp: str | None) -> None:
        taken = datetime.datetime.now(datetime.UTC).isoformat()
        facts = {name: value for name, value in vars(record.facts).items() if value is not None}
        content = record.model_dump(mode="json") | {"facts": facts, "stamp": stamp, "taken": taken}
        self._store.write_json(self._path, content)

    def read_if_current(self, stamp: str) -> DescribedEngine | None:
        record = self._record()
        if not (record and record.taken and record.stamp == stamp):
            return None
        age = datetime.datetime.now(datetime.UTC) - record.taken
        return record.described(self._query, is_cached=True) if age < _LIFETIME else None

    def read_at_any_age(self) -> DescribedEngine | None:
        record = self._record()
        return record.described(self._query, is_cached=True) if record else None

    def _record(self) -> EngineRecord | None:
        return EngineRecord.model_validate(self._store.read_json(self._path)) if self._store.has(self._path) else None


class _UnknownEngine(EngineOptions):
    """Whichever engine a pool will choose. A forecast refuses nothing on its behalf."""

    name: str = "unknown"

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(settings=ALL_SETTINGS, loglikelihoods=True, images=True, adapters=True)


def last_known(store: Store, candidate: Candidate, query: EngineQuery) -> DescribedEngine:
    """For a forecast, which starts nothing."""
    if cached := EngineCache(store, candidate, query).read_at_any_age():
        return cached
    logger.warning(
        "This store has no description of the engine on %s yet, so nothing counts as reused there. Only a run checks "
        "its device, and the adapters' shapes.",
        candidate.place,
    )
    description = EngineDescription({"place": candidate.place})
    return DescribedEngine(EngineInfo(candidate.engine or _UnknownEngine(), description, query.served))
