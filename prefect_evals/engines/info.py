"""An engine as one host has described it: its options, what shapes its outputs, and what it can do."""

import functools
import importlib.util
import sys
from dataclasses import dataclass

from prefect_evals.engines.base import Capabilities, EngineOptions, ModelInfo
from prefect_evals.engines.registry import DEFAULTS_ON_CPU, default_options
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.errors import InputError
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.json_text import JsonObject


@dataclass(frozen=True)
class EngineInfo:
    options: EngineOptions
    description: EngineDescription
    served_model: str | None = None
    """A server's name for the model."""
    is_cached: bool = False
    """Whether an earlier run took the description."""
    outage: str | None = None
    """Why a server could not be asked, so that only its stored completions can be used."""

    @functools.cached_property
    def capabilities(self) -> Capabilities:
        return self.options.described_capabilities(self.description)

    @property
    def python(self) -> str:
        return self.options.python or sys.executable

    def python_with(self, package: str) -> str:
        """For a job that is no engine's own: our interpreter if it has the package, or else the engine's."""
        return sys.executable if importlib.util.find_spec(package) else self.python

    def for_worker(self) -> JsonObject:
        return self.options.for_worker(self.served_model) | {"identity": self.description.identity}

    def require_settings(self, settings: Generation, model: ModelInfo) -> None:
        for setting in sorted(settings.active()):
            if not self.capabilities.honours(setting):
                remedy = self.capabilities.remedies.get(setting) or f"use {self._engines_that_honour(setting)}"
                raise InputError(f"the engine {self.options.name} cannot honour `{setting}`. Remove it, or {remedy}.")
        self.options.check_settings(settings, model)

    def require_loglikelihoods(self, model: ModelInfo) -> None:
        if not self.capabilities.loglikelihoods:
            raise InputError(
                f"this {self.options.name} engine gives no log-likelihoods. Leave the candidate out of the "
                f"benchmark's `candidates`, or {self.capabilities.remedies.get('likelihoods', 'use another engine')}."
            )
        self.options.check_scoring(model)

    def _engines_that_honour(self, setting: str) -> str:
        names = [name for name in DEFAULTS_ON_CPU if default_options(name).capabilities.honours(setting)]
        *others, last = [f"{name} with its defaults" if name == self.options.name else name for name in names]
        return f"{', '.join(others)} or {last}" if others else last
