"""What an engine loads: the model itself, or a merge or an export, made once for all hosts that share a store."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from prefect_evals.engines.process import run_job
from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.models.lora.adapter import Adapter
from prefect_evals.models.lora.normalize import require_unchanged_adapter, write_normalized
from prefect_evals.models.model import require_unchanged
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.store.builds import fetch_build, has_build, store_build
from prefect_evals.store.store import Store
from prefect_evals.utils.cache import cached_folder
from prefect_evals.utils.json_text import JsonObject, digest

logger = logging.getLogger(__name__)


class Build(NamedTuple):
    folder: Path | None
    """Unless a server has the model."""
    key: str
    state: str
    """`built`, `fetched` from the store, `cached` on this host, or `not needed`."""


def build(resolved: ResolvedModel, workload: WorkloadSize, store: Store | None) -> Build:
    engine, model, adapter = resolved.engine, resolved.model, resolved.merged_adapter
    weights_key = _weights_key(resolved)

    def weights() -> Build:
        if not adapter:
            return Build(model.folder, weights_key, "not needed")
        return _kept(weights_key, store, lambda out: _merge(resolved, adapter, out))

    def export(out: Path) -> None:
        source = weights().folder
        logger.info("Building the model for %s. This happens once.", engine.options.name)
        arguments = {"module": engine.options.worker_module, "options": engine.for_worker()}
        run_job(engine.python, "build", **arguments, source=source, out=out, sizes=_sizes(resolved, workload))
        require_unchanged(model)

    if engine.description.recipe is None:
        return weights()
    return _kept(_export_key(resolved, workload), store, export)


def build_keys(resolved: ResolvedModel, workload: WorkloadSize) -> list[str]:
    """Those of its merge and its export, where it has them."""
    merge = [_weights_key(resolved)] if resolved.merged_adapter else []
    return merge + ([] if resolved.engine.description.recipe is None else [_export_key(resolved, workload)])


def _weights_key(resolved: ResolvedModel) -> str:
    model, adapter = resolved.model, resolved.merged_adapter
    return digest("merge", model.digest, adapter.digest) if adapter else model.digest


def _sizes(resolved: ResolvedModel, workload: WorkloadSize) -> JsonObject:
    return resolved.engine.options.build_sizes(workload, resolved.model.context or 0)


def _export_key(resolved: ResolvedModel, workload: WorkloadSize) -> str:
    recipe = (resolved.engine.description.recipe or {}) | _sizes(resolved, workload)
    return digest(resolved.engine.options.name, recipe, _weights_key(resolved))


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


def _merge(resolved: ResolvedModel, adapter: Adapter, out: Path) -> None:
    logger.info("Merging the adapter into the model. This happens once.")
    model, python = resolved.model, resolved.engine.python_with("peft")
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_normalized(adapter, Path(scratch)) if adapter.pairs else adapter.files.weights.parent
        places = {"source": model.folder, "adapter": folder, "out": out}
        run_job(python, "merge", **places, check_prompt=model.check_prompt, trust_remote_code=model.has_trusted_code)
    require_unchanged(model)
    require_unchanged_adapter(adapter)
