"""What an engine loads: the model itself, or a merge or an export, made once for all hosts that share a store."""

import functools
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
    seeing_folder: Path | None = None
    """What takes the requests with images. It may be the same."""


def build(resolved: ResolvedModel, workload: WorkloadSize, store: Store | None) -> Build:
    engine, model, adapter = resolved.engine, resolved.model, resolved.merged_adapter
    weights_key = _weights_key(resolved, workload)

    def weights() -> Build:
        if not adapter:
            return Build(model.folder, weights_key, "not needed")
        return _kept(weights_key, store, lambda out: _merge(resolved, adapter, out, sees=bool(workload.images)))

    def export(sizes: JsonObject, out: Path) -> None:
        source = weights().folder
        logger.info("Building the model for %s. This happens once.", engine.options.name)
        arguments = {"module": engine.options.worker_module, "options": engine.for_worker()}
        run_job(engine.python, "build", **arguments, source=source, out=out, sizes=sizes)
        require_unchanged(model)

    exports = _exports(resolved, workload)
    builds = [_kept(key, store, functools.partial(export, sizes)) for key, sizes in exports.items()] or [weights()]
    return builds[0]._replace(seeing_folder=builds[-1].folder if workload.images else None)


def build_keys(resolved: ResolvedModel, workload: WorkloadSize) -> list[str]:
    """Those of its merge and its exports, where it has them."""
    merge = [_weights_key(resolved, workload)] if resolved.merged_adapter else []
    return [*merge, *_exports(resolved, workload)]


def _weights_key(resolved: ResolvedModel, workload: WorkloadSize) -> str:
    model, adapter = resolved.model, resolved.merged_adapter
    if not adapter:
        return model.digest
    # A merge for images keeps the whole model and its processor, and any other only the language model.
    whole = [model.processor] if workload.images else []
    return digest("merge", model.digest, adapter.digest, *whole)


def _exports(resolved: ResolvedModel, workload: WorkloadSize) -> dict[str, JsonObject]:
    """By key, the arguments of each. Texts keep their own export, so that images beside them change no output."""
    engine, recipe = resolved.engine.options, resolved.engine.description.recipe
    if recipe is None:
        return {}
    sizes = engine.build_sizes(workload, resolved.model.context or 0)
    # A recipe says so itself if the model has no export for texts alone.
    kinds = [sizes] if workload.has_plain_texts and not recipe.get("sees") else []
    kinds += [sizes | {"sees": True}] if workload.images or recipe.get("sees") else []
    return {digest(engine.name, recipe | kind, _weights_key(resolved, workload)): kind for kind in kinds}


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


def _merge(resolved: ResolvedModel, adapter: Adapter, out: Path, *, sees: bool) -> None:
    logger.info("Merging the adapter into the model. This happens once.")
    model, python = resolved.model, resolved.engine.python_with("peft")
    with tempfile.TemporaryDirectory() as scratch:
        is_plain = adapter.pairs and not (sees and adapter.adapts_vision)
        folder = write_normalized(adapter, Path(scratch)) if is_plain else adapter.files.weights.parent
        places = {"source": model.folder, "adapter": folder, "out": out, "sees": sees}
        run_job(python, "merge", **places, check_prompt=model.check_prompt, trust_remote_code=model.has_trusted_code)
    require_unchanged(model)
    require_unchanged_adapter(adapter)
