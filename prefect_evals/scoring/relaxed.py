"""ChartQA's relaxed accuracy, as lmms-eval and Pix2Struct compute it."""

import math
from typing import Literal

from pydantic import Field

from prefect_evals.scoring.base import NO_ANSWER, Score, Scorer


class Relaxed(Scorer):
    name: Literal["relaxed"] = "relaxed"
    tolerance: float = Field(default=0.05, ge=0)
    remove_full_stop: bool = False

    def score(self, output: str, target: str) -> Score:
        answer, target = self._plain(output), self._plain(target)
        if not answer:
            return NO_ANSWER
        found, expected = _number(answer), _number(target)
        # A target of zero has no relative error, so it is compared as text.
        if found is None or not expected:
            return Score(float(answer.lower() == target.lower()), answer)
        return Score(float(abs(found - expected) / abs(expected) <= self.tolerance), answer)

    def _plain(self, text: str) -> str:
        return text.strip().removesuffix("." if self.remove_full_stop else "")


def _number(text: str) -> float | None:
    try:
        number = float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
