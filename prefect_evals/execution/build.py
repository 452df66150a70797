"""What an engine loads: the model itself, or a merge or an export, made once for all hosts that share a store."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from prefect_evals.engines.process import run_job
from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.models.lora.adapter import Adapter
from prefect_evals.models.lora.normalize import require_unchanged_adapter, write_normalized
from prefect_evals.models.model import require_unchanged
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.store.builds import fetch_build, has_build, store_build
from prefect_evals.store.store import Store
from prefect_evals.utils.cache import cached_folder
from prefect_evals.utils.json_text import digest

logger = logging.getLogger(__name__)


class Build(NamedTuple):
    folder: Path | None
    """Unless a server has the model."""
    key: str
    state: str
    """`built`, `fetched` from the store, `cached` on this host, or `not needed`."""


def build(generator: ResolvedModel, workload: WorkloadSize, store: Store | None) -> Build:
    engine, model, adapter = generator.engine, generator.model, generator.merged_adapter
    weights_key = _weights_key(generator)

    def weights() -> Build:
        if not adapter:
            return Build(model.folder, weights_key, "not needed")
        return _kept(weights_key, store, lambda out: _merge(generator, adapter, out))

    def export(out: Path) -> None:
        source = weights().folder
        logger.info("Building the model for %s. This happens once.", engine.options.name)
        run_job(
            engine.python, "build", options=engine.for_worker(), source=source, out=out, **_sizes(generator, workload)
        )
        require_unchanged(model)

    if engine.recipe is None:
        return weights()
    return _kept(_export_key(generator, workload), store, export)


def build_keys(generator: ResolvedModel, workload: WorkloadSize) -> list[str]:
    """Those of its merge and its export, where it has them."""
    merge = [_weights_key(generator)] if generator.merged_adapter else []
    return merge + ([] if generator.engine.recipe is None else [_export_key(generator, workload)])


def _weights_key(generator: ResolvedModel) -> str:
    model, adapter = generator.model, generator.merged_adapter
    return digest("merge", model.digest, adapter.digest) if adapter else model.digest


def _sizes(generator: ResolvedModel, workload: WorkloadSize) -> dict[str, Any]:
    return generator.engine.options.build_sizes(workload, generator.model.context or 0)


def _export_key(generator: ResolvedModel, workload: WorkloadSize) -> str:
    recipe = (generator.engine.recipe or {}) | _sizes(generator, workload)
    return digest(generator.engine.options.name, recipe, _weights_key(generator))


def _kept(key: str, store: Store | None, make: Callable[[Path], None]) -> Build:
    state = "cached"

    def fill(out: Path) -> None:
        nonlocal state
        state = "fetched" if store and fetch_build(store, key, out) else "built"
        if state == "built":
            make(out)

    folder = cached_folder("builds", key, fill)
    if store and (state == "built" or not has_build(store, key)):
        store_build(store, key, folder)
    return Build(folder, key, state)


def _merge(generator: ResolvedModel, adapter: Adapter, out: Path) -> None:
    logger.info("Merging the adapter into the model. This happens once.")
    model, python = generator.model, generator.engine.python_with("peft")
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_normalized(adapter, Path(scratch)) if adapter.pairs else adapter.files.weights.parent
        run_job(python, "merge", source=model.folder, adapter=folder, probe=model.probe, out=out)
    require_unchanged(model)
    require_unchanged_adapter(adapter)
