"""Choose the engine for a model, and have a worker describe it."""

import sys
from collections.abc import Iterable
from dataclasses import replace

from pydantic import TypeAdapter

from prefect_evals.engines.base import EngineOptions, ModelInfo
from prefect_evals.engines.info import EngineInfo
from prefect_evals.engines.process import run_job
from prefect_evals.engines.registry import DEFAULTS_ON_CPU, DEFAULTS_ON_GPU, default_options, plugin_identity
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.engines.worker.traits import ModelTraits
from prefect_evals.errors import EngineError, InputError
from prefect_evals.utils.cache import cache_root


class _CannotRunModel(InputError):
    """The engine is installed, and works."""


def options_for(model: ModelInfo, named: EngineOptions | None) -> EngineOptions | None:
    """The options that the spec names, or those of the one engine that can load a prebuilt model."""
    if not (prebuilt := model.prebuilt):
        return named and named.for_model(model)
    if named and named.name != prebuilt.engine:
        raise InputError(f"the model is {prebuilt.noun}. Use `engine: {prebuilt.engine}`, or name the original model")
    return (named or default_options(prebuilt.engine)).for_model(model)


def choose_engine(
    options: EngineOptions | None,
    *,
    is_prebuilt: bool,
    served_model: str | None = None,
    traits: ModelTraits | None = None,
) -> EngineInfo:
    """The engine named, or else the best that is installed for this host's devices and can run the model."""
    if options:
        try:
            return _describe(options, is_prebuilt, served_model, traits)
        except _CannotRunModel as error:
            raise InputError(f"{error}{_other_engines(options.name, traits)}") from None
    able, refusals = _describe_defaults(DEFAULTS_ON_CPU, traits)
    if not able:
        raise InputError("no engine can run this model. " + " ".join(map(str, refusals.values())))
    on_gpu = [able[name] for name in DEFAULTS_ON_GPU if name in able and able[name].description.slots]
    return [*on_gpu, *able.values()][0]


def _describe_defaults(
    names: Iterable[str], traits: ModelTraits | None
) -> tuple[dict[str, EngineInfo], dict[str, InputError]]:
    able, refusals = {}, {}
    for name in names:
        try:
            able[name] = _describe(default_options(name), False, None, traits)
        except InputError as error:
            refusals[name] = error
    return able, refusals


def _other_engines(refusing: str, traits: ModelTraits | None) -> str:
    able, refusals = _describe_defaults([name for name in DEFAULTS_ON_CPU if name != refusing], traits)
    if able:
        return f" It runs on {' and on '.join(able)}."
    not_installed = [name for name, error in refusals.items() if not isinstance(error, _CannotRunModel)]
    if not_installed:
        return f" It may run on {' or on '.join(not_installed)}, once that is installed."
    return " No other engine here runs it. Try a later release."


def _describe(
    options: EngineOptions, is_prebuilt: bool, served_model: str | None, traits: ModelTraits | None
) -> EngineInfo:
    try:
        reply = run_job(
            options.python or sys.executable,
            "describe",
            module=options.worker_module,
            options=options.for_worker(served_model),
            is_prebuilt=is_prebuilt,
            traits=traits,
            notes=cache_root() / "architectures",
        )
    except EngineError as error:
        raise InputError(f"{options.name}: {error}{'' if str(error).endswith('?') else '.'}") from None
    if isinstance(reply, str):
        raise _CannotRunModel(f"{options.name}: {reply}.")
    description = TypeAdapter(EngineDescription).validate_python(reply)
    identity = description.identity | plugin_identity(options.name)
    return EngineInfo(options.as_described(description), replace(description, identity=identity), served_model)
