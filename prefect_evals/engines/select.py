"""Choose the engine for a model, and learn what would shape its answers."""

import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from prefect_evals.engines.process import run_job
from prefect_evals.engines.registry import AUTOMATIC, EngineOptions
from prefect_evals.engines.worker.protocol import DeviceSlot
from prefect_evals.errors import EngineError, InputError


@dataclass(frozen=True)
class EngineInfo:
    options: EngineOptions
    identity: dict[str, Any]
    """All about the engine that shapes an answer: versions, kind of device, precision. No capacity settings."""
    recipe: dict[str, Any] | None
    """How the model must be converted first, if it must."""
    slots: list[DeviceSlot] = field(default_factory=list)
    """Where its lanes can run on this host. On a CPU, there are none."""
    is_remembered: bool = False
    """Whether an earlier run took this description."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What planning must know of a server, such as what it `lacks`, with a way out for each. They are in no key."""
    trouble: str | None = None
    """Why a server could not be asked, so that only its stored answers can be used."""

    @property
    def python(self) -> str:
        return self.options.python or sys.executable

    def python_with(self, package: str) -> str:
        """For a job that is no engine's own: our interpreter if it has the package, or else the engine's."""
        return sys.executable if importlib.util.find_spec(package) else self.python

    def for_worker(self) -> dict[str, Any]:
        return self.options.for_worker(self.identity.get("model")) | {"identity": self.identity}

    def refuse_what_it_lacks(self, settings: Mapping[str, Any]) -> None:
        name, found = self.options.name, self.facts.get("lacks", {})
        for setting in sorted((self.options.lacks | found.keys()) & settings.keys()):
            able = [other for other, kind in AUTOMATIC.items() if setting not in kind.model_validate({}).lacks]
            others = " or ".join(f"{other} with its defaults" if other == name else other for other in able)
            way_out = found.get(setting) or f"use {others}"
            raise InputError(f"the engine {name} cannot honour `{setting}`. Remove it, or {way_out}.")
        self.options.refuse_values(settings)

    def require_likelihoods(self) -> None:
        if way_out := self.options.way_to_likelihoods or self.facts.get("lacks", {}).get("likelihoods"):
            raise InputError(
                f"this {self.options.name} engine gives no log-likelihoods. Leave the candidate out of the "
                f"benchmark's `candidates`, or {way_out}."
            )


def choose_engine(options: EngineOptions | None, *, is_export: bool, served: str | None = None) -> EngineInfo:
    """The engine named, or else the best that is installed: vLLM on CUDA, OpenVINO on a CPU, then transformers."""
    if options:
        return _describe(options, is_export, served)
    usable, refusals = [], []
    for kind in AUTOMATIC.values():
        try:
            usable.append(_describe(kind.model_validate({}), is_export))
        except InputError as error:
            refusals.append(str(error))
    if not usable:
        raise InputError("no engine can run this model. " + " ".join(refusals))
    on_a_gpu = [engine for engine in usable if engine.identity["device"].lower() != "cpu"]
    return max(on_a_gpu, key=lambda engine: engine.options.name == "vllm") if on_a_gpu else usable[0]


def _describe(options: EngineOptions, is_export: bool, served: str | None = None) -> EngineInfo:
    python = options.python or sys.executable
    try:
        description = run_job(python, "describe", options=options.for_worker(served), is_export=is_export)
    except EngineError as error:
        raise InputError(f"{options.name}: {error}{'' if str(error).endswith('?') else '.'}") from None
    slots = [DeviceSlot(*each) for each in description["slots"]]
    return EngineInfo(
        options, description["identity"], description["recipe"], slots, facts=description.get("facts", {})
    )
