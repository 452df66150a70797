"""The gate's bounds on cost and latency. They are floors on which lower is better, judged as observed."""

from collections.abc import Sequence

from prefect_evals.results.compare.checks import OVERALL
from prefect_evals.results.gate.bounds import gated_pairs
from prefect_evals.spec import Spec
from prefect_evals.store.costs import CandidateCost
from prefect_evals.store.gate_results import FloorResult, Verdict

_NO_COST = "its cost is unknown. That takes a `price`, and the tokens of every answer"
_NO_TIME = "its time is unknown. Too many requests failed, or some answers have no time: try --fresh"


def check_budgets(spec: Spec, costs: Sequence[CandidateCost]) -> list[FloorResult]:
    gate = spec.gate
    assert gate
    checks = []
    for name in dict.fromkeys(candidate for _, candidate in gated_pairs(spec, gate)):
        own = next((own for own in costs if own["candidate"] == name and "second_pass" not in own), None)
        cost, seconds, answers = (own["cost"], own["p95_seconds"], own["answers"]) if own else (None, None, 0)
        if gate.max_cost is not None:
            checks.append(_check(name, "cost", cost, gate.max_cost, answers, _NO_COST))
        if gate.max_seconds is not None:
            checks.append(_check(name, "p95_seconds", seconds, gate.max_seconds, answers, _NO_TIME))
    return checks


def _check(candidate: str, metric: str, value: float | None, bound: float, answers: int, unknown: str) -> FloorResult:
    verdict: Verdict = "inconclusive"
    reason = f"It cannot be decided, since {unknown}."
    if value is not None:
        verdict = "pass" if value <= bound else "fail"
        reason = f"The value is {value:.4g}, {'within' if verdict == 'pass' else 'more than'} the {bound:g} allowed."
    return FloorResult(
        benchmark=OVERALL.benchmark,
        candidate=candidate,
        metric=metric,
        higher_is_better=False,
        model_labelled=False,
        value=value,
        low=None,
        high=None,
        n=answers,
        verdict=verdict,
        rule="observed",
        rows_needed=None,
        reason=reason,
        floor=bound,
        problem=unknown if value is None else None,
    )
