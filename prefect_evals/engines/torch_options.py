"""What the engines that run a Hugging Face checkpoint on torch have in common."""

from typing import Literal

from prefect_evals.engines.base import EngineOptions
from prefect_evals.utils.json_text import JsonObject


class TorchOptions(EngineOptions):
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    trust_remote_code: bool = False

    @property
    def runs_remote_code(self) -> bool:
        return self.trust_remote_code

    def identity_in_keys(self, identity: JsonObject, *, is_merged: bool) -> JsonObject:
        keyed = {name: value for name, value in identity.items() if name != "checkpoint"}
        # A merge is saved in float32, so `auto` would not stand for its base model's dtype.
        if not (self.dtype or is_merged) and identity.get("device", "cpu") != "cpu":
            keyed["dtype"] = "auto"
        return keyed
