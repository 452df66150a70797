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
    no_answer: int = 0


@dataclass
class Tally:
    benchmark: str
    candidate: str
    available: int
    """Records in the data, of which a limit may take fewer."""
    truncated: int = 0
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
            sums.squares += score.value**2
            sums.no_answer += score.extracted is None and not error

    def counts(self) -> dict[str, Any]:
        return {
            "benchmark": self.benchmark,
            "candidate": self.candidate,
            "available": self.available,
            "expected": self.finishes.total(),
            "failed": self.finishes["error"],
            "cut_off": self.finishes["length"],
            "truncated": self.truncated,
        }

    def metrics(self) -> list[dict[str, Any]]:
        n = self.finishes.total()
        return [
            self.counts()
            | {
                "metric": metric,
                "value": sums.values / n,
                "stderr": math.sqrt(max(sums.squares - sums.values**2 / n, 0) / (n - 1) / n) if n > 1 else None,
                "n": n,
                "scored": n - self.finishes["error"],
                "no_answer": sums.no_answer,
            }
            for metric, sums in self.sums.items()
        ]
