"""Write a normalised adapter, so that no engine has to interpret names, ranks or scales."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from safetensors.numpy import save_file

from prefect_evals.engines.worker.lora import CONFIG_FILE, WEIGHTS_FILE, key_of
from prefect_evals.errors import EngineError
from prefect_evals.models.lora.adapter import Adapter

SafetensorsEntry = dict[str, Any]


def write_normalized(adapter: Adapter, parent: Path) -> Path:
    assert adapter.pairs
    content = adapter.files.weights.read_bytes() if adapter.files.weights.exists() else b""
    require_unchanged_adapter(adapter)
    tensors = dict(safetensors.deserialize(content))
    normalized = {}
    for layer, pair in adapter.pairs.items():
        down, up = _as_float32(tensors[pair.down]), _as_float32(tensors[pair.up])
        if not (np.isfinite(down).all() and np.isfinite(up).all()):
            raise EngineError(f"the adapter's weights for {layer} are not finite. Its training has diverged")
        spare = adapter.rank - len(down)
        normalized[key_of(layer, "A")] = np.pad(down, ((0, spare), (0, 0)))
        normalized[key_of(layer, "B")] = np.pad(up * np.float32(pair.scale), ((0, 0), (0, spare)))
    for layer, shape in adapter.blanks.items():
        normalized[key_of(layer, "A")] = np.zeros((adapter.rank, shape.inputs), np.float32)
        normalized[key_of(layer, "B")] = np.zeros((shape.outputs, adapter.rank), np.float32)
    layers = [*adapter.pairs, *adapter.blanks]
    folder = parent / adapter.digest
    folder.mkdir(parents=True, exist_ok=True)
    save_file(normalized, folder / WEIGHTS_FILE)
    config = {"peft_type": "LORA", "r": adapter.rank, "lora_alpha": adapter.rank, "target_modules": layers}
    (folder / CONFIG_FILE).write_text(json.dumps(config))
    return folder


def require_unchanged_adapter(adapter: Adapter) -> None:
    """Training may overwrite or remove a checkpoint between its hashing and its loading."""
    if adapter.files.digest() != adapter.digest:
        raise EngineError("the adapter's files changed during the run. Run it again once they are complete")


def _as_float32(tensor: SafetensorsEntry) -> np.ndarray:
    if tensor["dtype"] == "BF16":  # numpy lacks it, but it is the upper half of a float32.
        values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
    else:
        values = np.frombuffer(tensor["data"], tensor["dtype"].replace("F", "float"))
    return values.astype(np.float32).reshape(tensor["shape"])
