"""Where a lane's time went."""

import time
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prefect_evals.store.timing import PHASES, LaneTiming, Spread

IDLE = "wait"
"""For a device or for other lanes. It counts in no figure."""
TOOLS = "tools"
"""The engine waits, with every conversation's tool still running."""


class EngineTime(NamedTuple):
    """In seconds."""

    loading: float = 0.0
    generating: float = 0.0

    def since(self, earlier: "EngineTime") -> "EngineTime":
        return EngineTime(self.loading - earlier.loading, self.generating - earlier.generating)


class Stopwatch:
    def __init__(self) -> None:
        self.phase = PHASES[0]
        self._since = time.monotonic()
        self._seconds = dict.fromkeys((*PHASES, IDLE, TOOLS), 0.0)
        self._tokens = 0
        self._waits = array("f")

    def enter(self, phase: str) -> None:
        now = time.monotonic()
        self._seconds[self.phase] += now - self._since
        self.phase, self._since = phase, now

    @property
    def generating_seconds(self) -> float:
        return self._seconds["generate"] + (time.monotonic() - self._since) * (self.phase == "generate")

    @property
    def loading_seconds(self) -> float:
        return self._seconds["load"] + self._seconds["warm_up"]

    def count(self, tokens: int, first_token_waits: list[float]) -> None:
        self._tokens += tokens
        self._waits.extend(first_token_waits)

    def read(self, candidates: list[str], host: str) -> LaneTiming:
        self.enter(self.phase)
        return LaneTiming(
            candidates=candidates,
            seconds={phase: round(self._seconds[phase], 3) for phase in PHASES},
            tool_wait_seconds=round(self._seconds[TOOLS], 3),
            output_tokens=self._tokens,
            tokens_per_second=round(self._tokens / self._seconds["generate"], 1) if self._tokens else None,
            time_to_first_token=_spread(self._waits) if self._waits else None,
            host=host,
        )


def _spread(seconds: Sequence[float]) -> Spread:
    return Spread(min=round(min(seconds), 4), median=round(float(np.median(seconds)), 4), max=round(max(seconds), 4))
