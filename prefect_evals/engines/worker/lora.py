"""A normalised LoRA adapter, which is all that engines see: a PEFT folder with one rank and a scale of 1."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
_FOR_IMAGES = re.compile(r"(^|\.)(vision_\w+|visual|embed_vision|multi_modal_projector|connector)\.")
_FOR_OTHER_WORK = re.compile(r"(^|\.)(audio_\w+|embed_audio|mtp)\.")


@dataclass(frozen=True)
class LayerShape:
    inputs: int
    outputs: int
    is_inner: bool = True
    """The embeddings and the output head are not."""


Layers = Mapping[str, LayerShape]
"""A model's layers, by PEFT's names."""


def key_of(layer: str, matrix: str) -> str:
    return f"base_model.model.{layer}.lora_{matrix}.weight"


def module_of(layer: str) -> str:
    return layer.rpartition(".")[2]


def is_beyond_text(tensor: str) -> bool:
    """Whether it belongs to a part that sees, hears or drafts, which has no effect on an output for a text."""
    return is_for_images(tensor) or bool(_FOR_OTHER_WORK.search(tensor))


def is_for_images(tensor: str) -> bool:
    return bool(_FOR_IMAGES.search(tensor))


def layers_in(folder: str) -> list[str]:
    return list(json.loads(Path(folder, CONFIG_FILE).read_text())["target_modules"])
