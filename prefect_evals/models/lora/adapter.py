"""The facts about an adapter that planning needs, read from its configuration and its tensors' shapes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from prefect_evals.engines.base import HfConfig
from prefect_evals.engines.worker.lora import CONFIG_FILE, WEIGHTS_FILE, Layers, is_for_images
from prefect_evals.errors import InputError
from prefect_evals.models.download import fetch, fetch_file
from prefect_evals.models.files import Wanted, read_json
from prefect_evals.models.lora.config import beyond_plain_lora, scale_of
from prefect_evals.models.lora.layers import place_tensors
from prefect_evals.spec import AdapterSource
from prefect_evals.utils.cache import file_digest
from prefect_evals.utils.json_text import digest


class AdapterFiles(NamedTuple):
    weights: Path
    folder: Path | None
    """Unless the adapter was named as one file."""
    commit: str | None
    scale: float | None

    @property
    def config(self) -> HfConfig:
        return read_json(self.weights.with_name(CONFIG_FILE))

    def digest(self) -> str:
        paths = (self.weights, self.weights.with_name(CONFIG_FILE))
        return digest([file_digest(path) for path in paths if path.exists()], self.scale)


class LoraMatrices(NamedTuple):
    """The keys of one layer's A and B, and the factor on their product."""

    down: str
    up: str
    scale: float


@dataclass(frozen=True)
class Adapter:
    files: AdapterFiles
    digest: str
    merge: bool
    rank: int
    pairs: dict[str, LoraMatrices] | None
    """By layer. An adapter that is more than plain LoRA has none, and PEFT merges it from its own files."""
    blanks: Layers = field(default_factory=dict)
    """The layers that it leaves alone, but that its engine wants zeros for."""
    adapts_vision: bool = False
    """Whether it also has tensors for the part that sees, which only a merge applies."""


def fetch_adapter(source: AdapterSource) -> AdapterFiles:
    if source.is_one_file:
        if source.revision:
            raise InputError("`revision` applies to a Hub id, not to a file. Remove it")
        files = AdapterFiles(fetch_file(source.path, beside=CONFIG_FILE), None, None, source.scale)
    else:
        fetched = fetch(source.path, source.revision, Wanted([(WEIGHTS_FILE,)]))
        files = AdapterFiles(fetched.path / WEIGHTS_FILE, fetched.path, fetched.commit, source.scale)
    if not files.weights.exists():
        if any(files.weights.parent.glob(f"*/{WEIGHTS_FILE}")):
            raise InputError("it is a folder of adapters. Name one of them or, in a spec, all by adding /* to the path")
        raise InputError(
            f"it has no {WEIGHTS_FILE}. Name a folder that PEFT's save_pretrained wrote, or a .safetensors file; "
            "an adapter_model.bin must be saved again as safetensors"
        )
    if not files.config and source.scale is None:
        raise InputError(
            f"its scale is unknown. Put its {CONFIG_FILE} beside it, or give the `scale`, which is lora_alpha / r"
        )
    return files


def check_adapter(files: AdapterFiles, layers: Layers, *, merge: bool) -> Adapter:
    identity = files.digest()
    config = files.config
    shapes = _shapes(files.weights)
    pairs, others = place_tensors(shapes, layers)
    beyond = beyond_plain_lora(config) or [f"the tensor {key}" for key in others[:1]]
    adapts_vision = any(map(is_for_images, shapes))
    if beyond:
        if not merge:
            raise InputError(f"it has {', '.join(beyond)}, which engines cannot apply. Set `merge: true`")
        if files.scale is not None or files.weights.name != WEIGHTS_FILE:
            raise InputError(f"with {', '.join(beyond)}, it must be a PEFT folder. Name that, with no `scale`")
        return Adapter(files, identity, merge, 0, None, adapts_vision=adapts_vision)
    if not pairs and adapts_vision and merge:
        return Adapter(files, identity, merge, 0, None, adapts_vision=True)
    if not pairs:
        remedy = "For images, set `merge: true`" if adapts_vision else "Save the adapter again"
        raise InputError(f"it holds no tensors for the language model. {remedy}")
    ranks = {layer: shapes[keys["A"]][0] for layer, keys in pairs.items()}
    scaled = {
        layer: LoraMatrices(keys["A"], keys["B"], files.scale or scale_of(layer, ranks[layer], config))
        for layer, keys in pairs.items()
    }
    return Adapter(files, identity, merge, max(ranks.values()), scaled, adapts_vision=adapts_vision)


def _shapes(path: Path) -> dict[str, list[int]]:
    try:
        with safe_open(path, "numpy") as file:
            tensors = {key: file.get_slice(key) for key in list(file.keys())}
            for key, tensor in tensors.items():
                if tensor.get_dtype() not in ("F64", "F32", "F16", "BF16"):
                    raise InputError(f"the tensor {key} is of type {tensor.get_dtype()}. Save it in 16 or 32 bits")
            return {key: tensor.get_shape() for key, tensor in tensors.items()}
    except SafetensorError as error:
        raise InputError(f"{path.name} cannot be read ({error}). If it is still being written, run again") from None
