"""What PEFT makes of an adapter_config.json."""

import math
import re

from prefect_evals.engines.base import HfConfig
from prefect_evals.errors import InputError

# Any other key that is set changes what the adapter computes, or may: PEFT adds variants in each release.
_UNDERSTOOD = {
    *("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "peft_type", "bias", "init_lora_weights"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out"),
    *("auto_mapping", "base_model_name_or_path", "revision", "task_type", "inference_mode", "peft_version"),
    *("lora_dropout", "megatron_core", "qalora_group_size", "eva_config", "runtime_config", "ensure_weight_tying"),
}
# The others rewrite the base model's weights when PEFT loads the adapter.
_HARMLESS_STARTS = (True, False, "gaussian", "eva", "orthogonal")


def beyond_plain_lora(config: HfConfig) -> list[str]:
    """The settings that only a merge can honour."""
    found = [key for key, value in config.items() if value and key not in _UNDERSTOOD]
    for key, plain in {"peft_type": ("LORA",), "bias": ("none",), "init_lora_weights": _HARMLESS_STARTS}.items():
        if config.get(key, plain[0]) not in plain:
            found.append(f"{key}={config[key]}")
    return found


def scale_of(layer: str, rank: int, config: HfConfig) -> float:
    def setting(key: str, patterns: str) -> float:
        named = (config.get(patterns) or {}).items()
        value = next((value for name, value in named if re.fullmatch(rf"(.*\.)?({name})", layer)), config.get(key))
        if not isinstance(value, int | float):
            raise InputError(f"its adapter_config.json has no number in `{key}`. Restore it, or give the `scale`")
        return value

    declared = setting("r", "rank_pattern")
    if declared != rank:
        raise InputError(
            f"{layer} has rank {rank}, but adapter_config.json says {declared}. Use the file that was saved with it"
        )
    return setting("lora_alpha", "alpha_pattern") / (math.sqrt(rank) if config.get("use_rslora") else rank)
