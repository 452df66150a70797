"""Build what a run would load, ahead of the run."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from typing_extensions import TypedDict

from prefect_evals.engines.worker.messages import AdapterFailed
from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.errors import EngineError
from prefect_evals.execution.build import Build, build
from prefect_evals.execution.devices import free_slot
from prefect_evals.execution.engine_client import EngineClient, load_engine, prepare_model
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.store.store import Store


class BuildReport(TypedDict):
    """One of the `builds` in the summary that `build` returns."""

    candidates: list[str]
    engine: str
    state: str
    """As in `Build`, or `failed`."""
    compiled: bool
    folder: str | None
    uri: str | None
    error: str | None


def prebuild(models: Mapping[str, ResolvedModel], store: Store, workload: WorkloadSize) -> BuildReport:
    """Build one lane's model, and compile it if its engine does. A failure is reported, not raised."""
    first = next(iter(models.values()))
    try:
        built = build(first, workload, store)
        if first.engine.capabilities.compiles:
            _compile(list(models.values()), built, workload)
    except EngineError as error:
        return failed_build(models, str(error))
    return BuildReport(
        candidates=list(models),
        engine=first.engine.options.name,
        state=built.state,
        compiled=first.engine.capabilities.compiles,
        folder=str(built.folder) if built.folder else None,
        uri=None if built.state == "not needed" else store.shown(f"builds/{built.key}"),
        error=None,
    )


def failed_build(models: Mapping[str, ResolvedModel], error: str) -> BuildReport:
    engine = next(iter(models.values())).engine.options.name
    return BuildReport(
        candidates=list(models), engine=engine, state="failed", compiled=False, folder=None, uri=None, error=error
    )


def _compile(models: list[ResolvedModel], built: Build, workload: WorkloadSize) -> None:
    """An engine compiles as it loads, so load it with each adapter and ask for nothing."""
    with free_slot(models[0].engine) as slot, tempfile.TemporaryDirectory() as scratch:
        loaded_models = [prepare_model(resolved, Path(scratch)) for resolved in models]
        with load_engine(built, loaded_models, workload, slot=slot) as engine:
            _wait_for(engine)
            for loaded in loaded_models:
                engine.submit(loaded, [])
                _wait_for(engine)
            engine.finish()
            _wait_for(engine)


def _wait_for(engine: EngineClient) -> None:
    for message in engine.poll():
        if isinstance(message, AdapterFailed):
            raise EngineError(message.error)
