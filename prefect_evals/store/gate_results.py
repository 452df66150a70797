"""Differences and verdicts, as summaries and run records hold them. `results/compare/gate.py` has the rule."""

from typing import Literal, NotRequired, TypedDict

Verdict = Literal["pass", "fail", "inconclusive"]


class MetricId(TypedDict):
    benchmark: str
    candidate: str
    metric: str
    higher_is_better: bool
    model_labelled: bool


class MetricEstimate(MetricId):
    """A value over `n` samples. `low` and `high` are the ends of the 95% confidence interval."""

    value: float | None
    low: float | None
    high: float | None
    n: int


class DifferenceResult(MetricEstimate):
    """The candidate less the baseline. The interval is for `difference`, and the counts are of samples."""

    baseline_value: float | None
    difference: float | None
    p_value: float | None
    fixed: int
    broken: int
    unscored: int
    problem: str | None
    """Why its numbers, if it has any, can settle nothing."""


class Decision(TypedDict):
    verdict: Verdict
    rows_needed: int | None
    """How many samples in all would settle an inconclusive check, if its estimate held."""
    reason: str


class MarginResult(DifferenceResult, Decision):
    """Older stores lack the optional keys, which say what has changed since a stored baseline was published."""

    max_drop: float
    rescored: NotRequired[bool]
    deleted: NotRequired[int]
    changed: NotRequired[int]
    retargeted: NotRequired[int]
    has_other_scoring: NotRequired[bool]


class FloorResult(MetricEstimate, Decision):
    floor: float
    problem: str | None


class GateResult(TypedDict):
    verdict: Verdict
    reason: str
    baseline: str | None
    limited: bool
    promoted: str | None
    """The alias that the version got."""
    comparisons: list[MarginResult]
    floors: list[FloorResult]
