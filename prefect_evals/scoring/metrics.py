"""Running totals over one candidate's rows on one benchmark. A failed row scores 0 and stays in the count."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from prefect_evals.scoring.scorers import Score


@dataclass
class _Sums:
    values: float = 0.0
    squares: float = 0.0
    """Of the samples' means: a sample's repeats are not independent evidence."""
    this_sample: float = 0.0
    no_answer: int = 0


@dataclass
class Tally:
    benchmark: str
    candidate: str
    available: int
    """Records in the data, of which a limit may take fewer."""
    repeats: int = 1
    truncated: int = 0
    end_unknown: int = 0
    """Generated rows whose server did not say why they ended."""
    first_error: str | None = None
    finishes: Counter[str] = field(default_factory=Counter)
    sums: dict[str, _Sums] = field(default_factory=dict)

    def add(self, finish_reason: str, scores: Mapping[str, Score], error: str | None, *, truncated: bool) -> None:
        self.first_error = self.first_error or error
        self.truncated += truncated
        self.finishes[finish_reason] += 1
        for metric, score in scores.items():
            sums = self.sums.setdefault(metric, _Sums())
            sums.values += score.value
            sums.this_sample += score.value / self.repeats
            if self.finishes.total() % self.repeats == 0:
                sums.squares, sums.this_sample = sums.squares + sums.this_sample**2, 0.0
            sums.no_answer += score.extracted is None and not error

    def counts(self) -> dict[str, Any]:
        return {
            "benchmark": self.benchmark,
            "candidate": self.candidate,
            "available": self.available,
            "repeats": self.repeats,
            "expected": self.finishes.total(),
            "failed": self.finishes["error"],
            "cut_off": self.finishes["length"],
            "truncated": self.truncated,
            "end_unknown": self.end_unknown,
        }

    def _stderr(self, sums: _Sums) -> float | None:
        samples = self.finishes.total() // self.repeats
        spread = max(sums.squares - (sums.values / self.repeats) ** 2 / samples, 0)
        return math.sqrt(spread / (samples - 1) / samples) if samples > 1 else None

    def metrics(self) -> list[dict[str, Any]]:
        n = self.finishes.total()
        return [
            self.counts()
            | {
                "metric": metric,
                "value": sums.values / n,
                "stderr": self._stderr(sums),
                "n": n,
                "scored": n - self.finishes["error"],
                "no_answer": sums.no_answer,
            }
            for metric, sums in self.sums.items()
        ]
