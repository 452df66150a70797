"""Sum each candidate's tokens, cost and time from the run database, and give each its own speed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.planning.usage import Usage, usage_of
from prefect_evals.spec.price import Price
from prefect_evals.store.costs import CandidateCost
from prefect_evals.store.timing import LaneTiming


class _Generated(NamedTuple):
    """The requests of this run."""

    tokens: float
    seconds: float


class Accounts(NamedTuple):
    costs: list[CandidateCost]
    timing: list[LaneTiming]
    """With each candidate's own speed."""


def accounts_of(plan: Plan, timing: Sequence[LaneTiming]) -> Accounts:
    costs, generated = [], {}
    with open_run_db(plan.run_db) as run_db:
        benchmarks = defaultdict(list)
        for benchmark, candidate in run_db.pairs():
            benchmarks[candidate, benchmark not in plan.benchmarks].append(benchmark)
        is_paid = np.zeros(run_db.last_outcome() + 1, bool)
        for is_second_pass in (False, True):
            for name in (name for name in plan.models if (name, is_second_pass) in benchmarks):
                usage = usage_of(run_db, name, benchmarks[name, is_second_pass])
                # Of the rows that share a new request, the first pays.
                is_first = np.zeros(len(usage.outcome), bool)
                is_first[np.unique(usage.outcome, return_index=True)[1]] = True
                is_new = is_first & usage.is_fresh
                costs.append(_cost(name, plan.spec.candidates[name].price, usage, is_new & ~is_paid[usage.outcome]))
                is_paid[usage.outcome] = True
                if is_second_pass:
                    costs[-1]["second_pass"] = True
                else:
                    generated[name] = _Generated(usage.output_tokens[is_new].sum(), usage.seconds[is_new].sum())
    return Accounts(costs, [_with_speeds(lane, generated) for lane in timing])


def as_reused(costs: Sequence[CandidateCost]) -> list[CandidateCost]:
    """An earlier run's, for a run that takes all its answers as they are."""
    return [{**own, "spent": None if own["cost"] is None else 0.0, "saved": own["cost"]} for own in costs]


def _cost(candidate: str, price: Price | None, usage: Usage, is_spent: np.ndarray) -> CandidateCost:
    def cost_of(rows: np.ndarray) -> float | None:
        tokens = usage.prompt_tokens[rows].sum(), usage.output_tokens[rows].sum()
        return _known(round(price.of(*tokens), 12)) if price else None

    def count(tokens: np.ndarray) -> int | None:
        total = _known(tokens[is_answered].sum())
        return None if total is None else int(total)

    is_answered = ~usage.has_failed
    seconds = np.where(is_answered, usage.seconds, np.inf)
    median, p95 = np.quantile(seconds, [0.5, 0.95], method="inverted_cdf") if len(seconds) else (np.nan, np.nan)
    return CandidateCost(
        candidate=candidate,
        answers=int(is_answered.sum()),
        prompt_tokens=count(usage.prompt_tokens),
        output_tokens=count(usage.output_tokens),
        cost=cost_of(is_answered) if is_answered.any() else None,
        spent=cost_of(is_spent),
        saved=cost_of(is_answered & ~is_spent),
        median_seconds=_known(median),
        p95_seconds=_known(p95),
    )


def _known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _with_speeds(lane: LaneTiming, generated: Mapping[str, _Generated]) -> LaneTiming:
    """The lane's time is shared out by the time that each candidate's requests took."""
    timed = {
        name: own for name, own in generated.items() if name in lane["candidates"] and own.tokens * own.seconds > 0
    }
    if not (timed and lane["tokens_per_second"]) or "second_pass" in lane:
        return lane
    pace = sum(own.tokens for own in timed.values()) / sum(own.seconds for own in timed.values())
    ratios = {name: float(own.tokens / own.seconds / pace) for name, own in timed.items()}
    return {**lane, "speeds": {name: round(lane["tokens_per_second"] * ratio, 1) for name, ratio in ratios.items()}}
