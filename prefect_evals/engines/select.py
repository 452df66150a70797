"""Choose the engine for a model, and have a worker describe it."""

import sys
from dataclasses import replace

from pydantic import TypeAdapter

from prefect_evals.engines.base import EngineOptions, ModelInfo
from prefect_evals.engines.info import EngineInfo
from prefect_evals.engines.process import run_job
from prefect_evals.engines.registry import DEFAULTS_ON_CPU, DEFAULTS_ON_GPU, default_options, plugin_identity
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.errors import EngineError, InputError


def options_for(model: ModelInfo, named: EngineOptions | None) -> EngineOptions | None:
    """The options that the spec names, or those of the one engine that can load a prebuilt model."""
    if not (prebuilt := model.prebuilt):
        return named and named.for_model(model)
    if named and named.name != prebuilt.engine:
        raise InputError(f"the model is {prebuilt.noun}. Use `engine: {prebuilt.engine}`, or name the original model")
    return (named or default_options(prebuilt.engine)).for_model(model)


def choose_engine(options: EngineOptions | None, *, is_prebuilt: bool, served_model: str | None = None) -> EngineInfo:
    """The engine named, or else the best that is installed for this host's devices."""
    if options:
        return _describe(options, is_prebuilt, served_model)
    installed, refusals = {}, []
    for name in DEFAULTS_ON_CPU:
        try:
            installed[name] = _describe(default_options(name), is_prebuilt, None)
        except InputError as error:
            refusals.append(str(error))
    if not installed:
        raise InputError("no engine can run this model. " + " ".join(refusals))
    on_gpu = [installed[name] for name in DEFAULTS_ON_GPU if name in installed and installed[name].description.slots]
    return [*on_gpu, *installed.values()][0]


def _describe(options: EngineOptions, is_prebuilt: bool, served_model: str | None) -> EngineInfo:
    try:
        reply = run_job(
            options.python or sys.executable,
            "describe",
            module=options.worker_module,
            options=options.for_worker(served_model),
            is_prebuilt=is_prebuilt,
        )
    except EngineError as error:
        raise InputError(f"{options.name}: {error}{'' if str(error).endswith('?') else '.'}") from None
    description = TypeAdapter(EngineDescription).validate_python(reply)
    identity = description.identity | plugin_identity(options.name)
    return EngineInfo(options, replace(description, identity=identity), served_model)
