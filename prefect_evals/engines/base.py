"""All that the rest of the package may ask of an engine. Each engine implements it in its folder's `options.py`."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from prefect_evals.engines.worker.lora import Layers
from prefect_evals.engines.worker.protocol import EngineDescription, WorkloadSize
from prefect_evals.engines.worker.traits import HfConfig, ModelTraits
from prefect_evals.utils.config_model import ConfigModel, Text
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.json_text import JsonObject

ALL_SETTINGS = frozenset(Generation.model_fields)
# The worker applies these to the tokens of any engine.
_WORKER_SETTINGS = frozenset({"max_tokens", "stop", "stop_token_ids", "ignore_eos", "keep_special_tokens", "repeats"})


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What an engine can do. Planning refuses whatever it does not claim. None of this is part of a key."""

    settings: Collection[str] = ()
    """The generation settings that it honours, besides those that the worker applies for every engine."""
    loglikelihoods: bool = False
    gives_distributions: bool = False
    """Whether it gives each next token's whole distribution, which the KL divergence needs."""
    images: bool = False
    settings_without_images: Collection[str] = ()
    """Those that it honours only for a prompt that has none."""
    adapters: bool = False
    """Whether it applies LoRA adapters. Any local engine can load a merged one."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """What would give it a setting, `likelihoods`, `images` or `adapter` that it lacks, worded to follow "or"."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """By setting, how it differs from other engines."""
    max_lora_rank: float = math.inf
    unscorable_tokens: int = 1
    """Of the context: most engines must generate a token in order to read a text."""
    compiles: bool = False
    """Whether its first load compiles the model, and keeps the result."""
    reloads_for_adapters: bool = False
    is_server: bool = False
    takes_messages: bool = False
    gives_text: bool = False
    """It returns text and no token ids, so special tokens are lost."""
    tokenizes_with_special_tokens: bool | None = None
    """Set for a server that tokenizes the text of a setting itself."""
    echoes_prompt: bool = False
    takes_open_schemas: bool = True
    """Whether a JSON schema may have an object whose keys are not listed."""

    @property
    def adapter_refusal(self) -> str:
        return f"this engine takes no `adapter`. Remove it, or {self.remedies.get('adapter', 'set `merge: true`')}"

    def honours(self, setting: str) -> bool:
        return setting in self.settings or (setting in _WORKER_SETTINGS and not self.is_server)


class PrebuiltFormat:
    """A kind of model folder that was converted for one engine, and that no other can load."""

    engine: str
    noun: str
    weight_files: tuple[str, ...]
    """Glob patterns."""
    keeps_hf_files: bool
    """Whether config.json and generation_config.json are still the original model's."""

    def matches(self, folder: Path, config: HfConfig) -> bool:
        raise NotImplementedError

    def as_hf_config(self, config: HfConfig) -> HfConfig:
        """Its config.json, with the model's sizes under the keys that transformers uses."""
        return config


class ModelInfo(Protocol):
    """What an engine may read of a model before it is loaded."""

    @property
    def folder(self) -> Path | None: ...

    @property
    def config(self) -> HfConfig: ...

    @property
    def prebuilt(self) -> PrebuiltFormat | None: ...


def refuse_reserved(passed_through: Collection[str], ways_to_say: Mapping[str, str]) -> None:
    """For the validator of an option that passes arguments to the engine as they are."""
    for key in passed_through:
        if key in ways_to_say:
            raise ValueError(f"`{key}` is not passed through. Remove it, and use {ways_to_say[key]}")


class EngineOptions(ConfigModel):
    """What a spec may say about an engine. The methods that check something raise `InputError`."""

    worker_module: ClassVar[str]
    """The module that a worker imports. It has `describe`, `load` and, if the engine converts models, `build`."""
    prebuilt_format: ClassVar[PrebuiltFormat | None] = None
    """Only those of the built-in engines are recognised."""
    path_keys: ClassVar[tuple[str, ...]] = ()
    """The options that name a file or a folder."""

    name: str
    python: Text | None = None

    @property
    def capabilities(self) -> Capabilities:
        """As far as the options tell."""
        return Capabilities()

    @property
    def runs_remote_code(self) -> bool:
        """Whether the user lets it run the Python files in the model's folder."""
        return False

    def described_capabilities(self, description: EngineDescription) -> Capabilities:
        """Once the engine has described itself."""
        return self.capabilities

    def as_described(self, description: EngineDescription) -> "EngineOptions":
        """These options, with whatever the installed release and the host decide."""
        return self

    def for_model(self, model: ModelInfo) -> "EngineOptions":
        """These options, with whatever the model's files decide."""
        return self

    def default_context(self, traits: ModelTraits) -> int | None:
        """The most tokens that it takes unless the spec has a `context`, if that is less than any model's own."""
        return None

    def identity_in_keys(self, identity: JsonObject, *, is_merged: bool) -> JsonObject:
        """Its identity, less whatever the rest of a key implies and released keys therefore lack."""
        return identity

    def check_model(self, model: ModelInfo, description: EngineDescription) -> None:
        """Refuse a model that it cannot load on the host that it has described."""

    def advice(self) -> str | None:
        """For `check`: how it could make better use of this host."""
        return None

    def check_settings(self, settings: Generation, model: ModelInfo) -> None:
        """Refuse values of settings that it honours, but not in full."""

    def check_scoring(self, model: ModelInfo) -> None:
        """Refuse a model on which it gives no log-likelihoods."""

    def adaptable_layers(self, model: ModelInfo) -> Layers | None:
        """The model's layers, if transformers cannot be asked for them."""
        return None

    def fit_adapter(self, adapted: Collection[str], rank: int, layers: Layers, model: ModelInfo) -> Layers:
        """Refuse an adapter that it would misapply. Return the further layers for which it needs zeros."""
        return {}

    def build_sizes(self, workload: WorkloadSize, context: int) -> JsonObject:
        """The limits that its build must have for this run. `build` gets them as keyword arguments."""
        return {}

    def for_worker(self, served_model: str | None = None) -> JsonObject:
        """The `options` for the functions of `worker_module`. `load` and `build` also find `identity` there."""
        return self.model_dump()
