"""The plain form of a LoRA adapter, which is all that engines see: a PEFT folder with one rank and a scale of 1."""

import json
from pathlib import Path

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"


def key_of(layer: str, half: str) -> str:
    return f"base_model.model.{layer}.lora_{half}.weight"


def module_of(layer: str) -> str:
    return layer.rpartition(".")[2]


def layers_in(folder: str) -> list[str]:
    return list(json.loads(Path(folder, CONFIG_FILE).read_text())["target_modules"])
