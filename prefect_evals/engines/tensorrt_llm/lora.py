"""LoRA as TensorRT-LLM names it, and as the two tensors that its Triton backend takes."""

from pathlib import Path
from typing import Any, NamedTuple

from prefect_evals.engines.worker.lora import WEIGHTS_FILE, key_of, layers_in, module_of


class Module(NamedTuple):
    name: str
    number: int


# Its names for the gate and the up projection are the other way round from what they suggest.
MODULES = {
    "q_proj": Module("attn_q", 1),
    "k_proj": Module("attn_k", 2),
    "v_proj": Module("attn_v", 3),
    "o_proj": Module("attn_dense", 4),
    "gate_proj": Module("mlp_h_to_4h", 5),
    "down_proj": Module("mlp_4h_to_h", 6),
    "up_proj": Module("mlp_gate", 7),
}


def as_tensors(folder: str) -> tuple[Any, Any]:
    """From a normalised adapter, a row of weights and a row of module, layer and rank for each adapted layer."""
    import numpy as np
    from safetensors.numpy import load_file

    tensors = load_file(Path(folder, WEIGHTS_FILE))
    rows, config = [], []
    for layer in layers_in(folder):
        down, up = tensors[key_of(layer, "A")], tensors[key_of(layer, "B")]
        rows.append(np.concatenate([down.ravel(), up.ravel()]))
        config.append([MODULES[module_of(layer)].number, int(layer.split(".")[-3]), len(down)])
    width = max(map(len, rows))
    return np.stack([np.pad(row, (0, width - len(row))) for row in rows]), np.array(config)
