"""Differences and verdicts, as summaries and run records hold them. `results/gate/verdict.py` has the rule."""

from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

if TYPE_CHECKING:  # Reading a store must not wait for the spec's schema to be built.
    from prefect_evals.spec.gate import Rule

Verdict = Literal["pass", "fail", "inconclusive"]


class MetricId(TypedDict):
    """For a suite's score, `benchmark` and `metric` are both "overall"."""

    benchmark: str
    candidate: str
    metric: str
    group: NotRequired[str]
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
    rule: NotRequired["Rule"]
    """Older stores lack it, and had only `confident`."""
    rows_needed: int | None
    """How many samples in all would settle an inconclusive check, if its estimate held."""
    stopped: NotRequired[Literal["settled", "open"]]
    """The run stopped early: with the full run's verdict on this check all but certain, or with no need of it."""
    reason: str


class BaselineResult(DifferenceResult):
    """Older stores lack the optional keys, which say what has changed since a stored baseline was published."""

    rescored: NotRequired[bool]
    deleted: NotRequired[int]
    changed: NotRequired[int]
    retargeted: NotRequired[int]
    has_other_scoring: NotRequired[bool]


class MarginResult(BaselineResult, Decision):
    max_drop: float


class RecoveryResult(BaselineResult, Decision):
    """`recovery` is `value` over `baseline_value`. Its interval has no high end if the baseline's score may be 0."""

    min_recovery: float
    recovery: float | None
    recovery_low: float | None
    recovery_high: float | None


class BrokenResult(BaselineResult, Decision):
    max_broken: int


class FloorResult(MetricEstimate, Decision):
    floor: float
    problem: str | None


CheckResult = MarginResult | RecoveryResult | BrokenResult | FloorResult


class CandidateVerdict(TypedDict):
    candidate: str
    verdict: Verdict


class GateResult(TypedDict):
    """It has `recoveries` and `broken` if it checks those. Older stores lack `candidates`."""

    verdict: Verdict
    reason: str
    baseline: str | None
    limited: bool
    promoted: str | None
    """The alias that the version got."""
    comparisons: list[MarginResult]
    floors: list[FloorResult]
    recoveries: NotRequired[list[RecoveryResult]]
    broken: NotRequired[list[BrokenResult]]
    candidates: NotRequired[list[CandidateVerdict]]


def checks_in(gate: GateResult) -> list[CheckResult]:
    return [*gate["comparisons"], *gate.get("recoveries", []), *gate.get("broken", []), *gate["floors"]]


def verdict_on(gate: GateResult, candidate: str) -> Verdict | None:
    """`None` if the gate does not check it."""
    if "candidates" in gate:
        return next((found["verdict"] for found in gate["candidates"] if found["candidate"] == candidate), None)
    verdicts = {check["verdict"] for check in checks_in(gate) if check["candidate"] == candidate}
    worst_first: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")
    return next((verdict for verdict in worst_first if verdict in verdicts), None)
