"""Choose the engine for a model, learn what would shape its answers, and build what it loads."""

import functools
import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect_evals.cache import cached_folder
from prefect_evals.engines.child import run_job
from prefect_evals.engines.options import ENGINES, EngineOptions
from prefect_evals.errors import EngineError, InputError
from prefect_evals.jsontext import digest
from prefect_evals.models.model import Model, weights_digest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Engine:
    options: EngineOptions
    identity: dict[str, Any]
    """All about the engine that shapes an answer: versions, kind of device, precision. No capacity settings."""
    recipe: dict[str, Any] | None
    """How the model must be converted first, if it must."""

    @property
    def python(self) -> str:
        return self.options.python or sys.executable


def choose_engine(options: EngineOptions | None, model: Model) -> Engine:
    """The engine named, or else the best that is installed: transformers on CUDA, OpenVINO on a CPU."""
    if options:
        return _describe(options, model)
    usable, refusals = [], []
    for kind in ENGINES.values():
        try:
            usable.append(_describe(kind.model_validate({}), model))
        except InputError as error:
            refusals.append(str(error))
    if not usable:
        raise InputError("no engine can run this model. " + " ".join(refusals))
    return min(usable, key=lambda engine: engine.identity["device"].lower() == "cpu")


def _describe(options: EngineOptions, model: Model) -> Engine:
    python = options.python or sys.executable
    try:
        description = run_job(python, "describe", options=options.model_dump(), is_export=model.is_openvino_export)
    except EngineError as error:
        raise InputError(f"{options.name}: {error}.") from None
    return Engine(options, description["identity"], description["recipe"])


def build(engine: Engine, model: Model) -> Path:
    """Return the folder that the engine loads, converting the model once on this host if it has to."""
    if engine.recipe is None:
        return model.folder
    job = functools.partial(run_job, engine.python, "build", options=engine.options.model_dump(), source=model.folder)

    def convert(out: Path) -> None:
        logger.info("Exporting the model for %s. This happens once.", engine.options.name)
        job(out=out)
        require_unchanged(model)

    return cached_folder("builds", digest(engine.options.name, engine.recipe, model.digest), convert)


def require_unchanged(model: Model) -> None:
    """Training may overwrite a checkpoint between its hashing and its loading."""
    if weights_digest(model.folder) != model.digest:
        raise EngineError("the model's files changed during the run. Run it again once they are complete")
