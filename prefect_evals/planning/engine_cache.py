"""What a plan must know from the place where a candidate runs, and the store's memory of it."""

import datetime
import json
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from prefect_evals.engines.registry import ENGINES, EngineOptions
from prefect_evals.engines.select import EngineInfo, choose_engine
from prefect_evals.models.lora.layers import Layers, layers_of
from prefect_evals.spec import Candidate
from prefect_evals.store.store import Store
from prefect_evals.utils.json_text import digest

logger = logging.getLogger(__name__)

# An upgrade on a worker shows only when it is asked. At this age, a nightly run always asks.
_LIFETIME = datetime.timedelta(hours=12)


class Description(NamedTuple):
    engine: EngineInfo
    layers: Layers | None
    """The model's, if its `config` was in the question."""


Describe = Callable[[Candidate, dict[str, Any]], Description]
"""Takes a candidate that runs elsewhere, and the keyword arguments of `answer_question`."""


def answer_question(
    options: EngineOptions | None, *, is_export: bool, config: dict[str, Any] | None, served: str | None = None
) -> dict[str, Any]:
    """Describe this host's engine. The flow's host may have neither the engine, nor torch to lay a model out."""
    engine, layers = choose_engine(options, is_export=is_export, served=served), None
    if config:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(config))
            layers = layers_of(Path(folder), engine)
    return as_answer(engine, layers)


def as_answer(engine: EngineInfo, layers: Layers | None = None) -> dict[str, Any]:
    described = {"identity": engine.identity, "recipe": engine.recipe, "facts": engine.facts}
    return {"options": engine.options.model_dump(), **described, "layers": layers}


def question_for_a_server(candidate: Candidate) -> dict[str, Any]:
    return {"is_export": False, "config": None, "served": candidate.model}


def remember(
    store: Store, candidate: Candidate, question: dict[str, Any], stamp: str | None, answer: dict[str, Any]
) -> Description:
    taken = datetime.datetime.now(datetime.UTC).isoformat()
    store.write_json(_path(candidate, question), answer | {"stamp": stamp, "taken": taken})
    return _description(answer, is_remembered=False)


def recall(store: Store, candidate: Candidate, question: dict[str, Any], stamp: str) -> Description | None:
    if not (kept := _kept(store, candidate, question)) or kept["stamp"] != stamp:
        return None
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(kept["taken"])
    return _description(kept, is_remembered=True) if age < _LIFETIME else None


def recall_at_any_age(store: Store, candidate: Candidate, question: dict[str, Any]) -> Description | None:
    kept = _kept(store, candidate, question)
    return _description(kept, is_remembered=True) if kept else None


def last_known(store: Store, candidate: Candidate, question: dict[str, Any]) -> Description:
    """For a forecast, which starts nothing."""
    if kept := recall_at_any_age(store, candidate, question):
        return kept
    logger.warning(
        "This store has no description of the engine on %s yet, so nothing counts as reused there. Only a run checks "
        "its device, and the adapters' shapes.",
        candidate.place,
    )
    return Description(
        EngineInfo(candidate.engine or EngineOptions(name="unknown"), {"place": candidate.place}, None), None
    )


def _kept(store: Store, candidate: Candidate, question: dict[str, Any]) -> dict[str, Any] | None:
    path = _path(candidate, question)
    return dict(store.read_json(path)) if store.has(path) else None


def _path(candidate: Candidate, question: dict[str, Any]) -> str:
    # A server's is recalled only to read its answers, so how it would be called does not matter.
    manners = {"concurrency", "timeout", "patience", "api_key"} if candidate.is_served and not candidate.place else None
    options = candidate.engine and candidate.engine.model_dump(exclude=manners)
    return f"engines/{digest(candidate.place, options, question)}.json"


def _description(answer: dict[str, Any], *, is_remembered: bool) -> Description:
    options = ENGINES[answer["options"]["name"]].model_validate(answer["options"])
    facts = answer.get("facts", {})
    engine = EngineInfo(options, answer["identity"], answer["recipe"], is_remembered=is_remembered, facts=facts)
    return Description(engine, answer["layers"])
