"""From candidates to what generates their answers, identified by content."""

import functools
import logging
import posixpath
from dataclasses import dataclass
from typing import Any

from prefect_evals.adapters.adapter import Adapter, Files, check_adapter, fetch_adapter
from prefect_evals.adapters.layers import layers_of
from prefect_evals.engines.engine import Engine, choose_engine
from prefect_evals.errors import InputError, within
from prefect_evals.jsontext import digest
from prefect_evals.locations import redact
from prefect_evals.models.folders import WEIGHT_FILES, fetch
from prefect_evals.models.model import Model, resolve_model
from prefect_evals.spec import Candidate, Spec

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


def resolve_generators(spec: Spec) -> dict[str, Generator]:
    resolver = _Resolver()
    generators = {}
    for name, candidate in spec.candidates.items():
        if candidate.model:
            with within(f"candidate {name!r}"):
                generators[name] = resolver.generator(candidate)
    return generators


class _Resolver:
    """Asks once about a model or an engine, however many adapters use it."""

    def __init__(self) -> None:
        self._fetch = functools.cache(fetch)
        self._engines: dict[tuple[str, bool], Engine] = {}
        self._warn = functools.cache(logger.warning)

    def generator(self, candidate: Candidate) -> Generator:
        assert candidate.model
        place = f"adapter {redact(candidate.adapter.path)}" if candidate.adapter else ""
        with within(place):
            files = fetch_adapter(candidate.adapter) if candidate.adapter else None
        folder = self._fetch(candidate.model, candidate.revision, WEIGHT_FILES)
        tokenizer = self._fetch(candidate.tokenizer, None, ()).path if candidate.tokenizer else None
        model = resolve_model(folder, candidate.context, tokenizer, files.folder if files else None)
        asked = (repr(candidate.engine), model.is_openvino_export)
        if asked not in self._engines:
            self._engines[asked] = choose_engine(candidate.engine, model)
        engine = self._engines[asked]
        if not files:
            return Generator(model, engine)
        with within(place):
            if candidate.merge and (model.is_openvino_export or model.is_quantised):
                raise InputError("it cannot be merged into exported or quantised weights. Name the original model")
            adapter = check_adapter(files, layers_of(model, engine), merge=candidate.merge)
            if not adapter.merge and adapter.rank > (limit := engine.options.highest_rank):
                raise InputError(f"its rank of {adapter.rank} is above the engine's {limit}. Set `merge: true`")
        self._compare_names(files, candidate.model)
        return Generator(model, engine, adapter)

    def _compare_names(self, files: Files, model: str) -> None:
        trained_on = str(files.config.get("base_model_name_or_path") or model)
        if len({posixpath.basename(redact(name).rstrip("/")).lower() for name in (trained_on, model)}) > 1:
            self._warn(redact(f"An adapter was trained on {trained_on}, and is applied to {model}. Its shapes fit."))
