"""Find the layer of the model that each of an adapter's tensors belongs to. None that acts on text is left over."""

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from prefect_evals.engines.info import EngineInfo
from prefect_evals.engines.process import run_job
from prefect_evals.engines.worker.lora import Layers, LayerShape, is_beyond_text
from prefect_evals.errors import EngineError, InputError
from prefect_evals.models.files import CODE_FILES, files_like
from prefect_evals.utils.cache import cached_folder, file_digest
from prefect_evals.utils.json_text import digest

_LORA_KEY = re.compile(r"(?P<path>.+)\.lora_(?P<embedding>embedding_)?(?P<matrix>[AB])(?:\.default)?(?:\.weight)?")
# Parts of a name that trainers and wrappers add or drop.
_WRAPPERS = {
    *("base_model", "model", "module", "transformer", "language_model", "text_model", "base_layer"),
    *("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"),
}


class Placement(NamedTuple):
    pairs: dict[str, dict[str, str]]
    """By inner layer, the keys of its matrices A and B."""
    others: list[str]
    """Keys that only a merge can apply."""


def layers_of(model: Path, engine: EngineInfo) -> Layers:
    python = engine.python_with("torch")
    trusted = engine.options.runs_remote_code
    key = digest([file_digest(path) for path in files_like(model, ["config.json", *(CODE_FILES if trusted else ())])])
    list_layers = functools.partial(run_job, python, "list_layers", source=model, trust_remote_code=trusted)
    try:
        saved = cached_folder("layers", key, lambda out: list_layers(out=out))
    except EngineError as error:
        raise InputError(f"transformers cannot lay the model out, to check the adapter's shapes ({error})") from None
    shapes = json.loads((saved / "layers.json").read_text())
    return {name: LayerShape(**shape) for name, shape in shapes.items()}


def place_tensors(shapes: Mapping[str, list[int]], layers: Layers) -> Placement:
    by_bare_name = {_bare(name): name for name in layers}
    pairs: dict[str, dict[str, str]] = {}
    others = []
    for key, shape in shapes.items():
        if is_beyond_text(key):
            continue
        match = _LORA_KEY.fullmatch(key)
        if not match:
            whole = by_bare_name.get(_bare(key.removesuffix(".weight")))
            if whole and sorted(shape) != sorted([layers[whole].inputs, layers[whole].outputs]):
                raise _wrong_shape(f"{key} is {shape}", whole, layers)
            others.append(key)
            continue
        layer = by_bare_name.get(_bare(match["path"]))
        if not layer:
            raise InputError(f"the model has no layer for the tensor {key}. Name the model that it was trained on")
        pair = pairs.setdefault(layer, {})
        if twin := pair.get(match["matrix"]):
            raise InputError(f"the tensors {twin} and {key} belong to one place. Save the adapter again")
        pair[match["matrix"]] = key
    for layer, keys in pairs.items():
        if len(keys) < 2:
            raise InputError(f"the tensor {min(keys.values())} has no matching LoRA A or B. Save the adapter again")
        down, up = shapes[keys["A"]], shapes[keys["B"]]
        if len(down) != 2 or (down[1], up) != (layers[layer].inputs, [layers[layer].outputs, down[0]]):
            raise _wrong_shape(f"its A is {down} and its B is {up}", layer, layers)
        if not layers[layer].is_inner:
            others += keys.values()
    return Placement({layer: keys for layer, keys in pairs.items() if layers[layer].is_inner}, others)


def _bare(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _wrong_shape(found: str, layer: str, layers: Layers) -> InputError:
    size = f"{layers[layer].inputs} inputs and {layers[layer].outputs} outputs"
    return InputError(f"wrong shape: {found}, but {layer} has {size}. Name the model that it was trained on")
