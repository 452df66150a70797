"""Build what a run would load, ahead of the run."""

import tempfile
from pathlib import Path
from typing import Any

from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.errors import EngineError
from prefect_evals.execution.build import Build, build
from prefect_evals.execution.devices import free_slot
from prefect_evals.execution.load import load_engine, seat
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.store.store import Store


def prebuild(generators: dict[str, ResolvedModel], store: Store, workload: WorkloadSize) -> dict[str, Any]:
    """Build one lane's model, and compile it if its engine does. A failure is reported, not raised."""
    first = next(iter(generators.values()))
    try:
        built = build(first, workload, store)
        if first.engine.options.compiles:
            _compile(list(generators.values()), built, workload)
    except EngineError as error:
        return failed_build(generators, str(error))
    return _names(generators) | {
        "state": built.state,
        "compiled": first.engine.options.compiles,
        "folder": built.folder and str(built.folder),
        "uri": None if built.state == "not needed" else store.shown(f"builds/{built.key}"),
        "error": None,
    }


def failed_build(generators: dict[str, ResolvedModel], error: str) -> dict[str, Any]:
    return _names(generators) | {"state": "failed", "compiled": False, "folder": None, "uri": None, "error": error}


def _names(generators: dict[str, ResolvedModel]) -> dict[str, Any]:
    return {"candidates": list(generators), "engine": next(iter(generators.values())).engine.options.name}


def _compile(generators: list[ResolvedModel], built: Build, workload: WorkloadSize) -> None:
    """An engine compiles as it loads, so load it with each adapter and ask for nothing."""
    with free_slot(generators[0].engine) as slot, tempfile.TemporaryDirectory() as scratch:
        loaded_models = [seat(generator, Path(scratch)) for generator in generators]
        shards = (each.shard([]) for each in loaded_models)
        with load_engine(built, loaded_models, workload, slot=slot) as child:
            while "result" not in (message := child.receive()):
                if "wants" in message:
                    child.send(next(shards, None))
                elif "fault" in message:
                    raise EngineError(message["fault"])
