"""What will keep a gate from passing, or from failing, whatever the candidates say."""

import math
from collections.abc import Iterator

import numpy as np

from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.results.clusters import cached_clusters
from prefect_evals.results.compare.gate_checks import GateCheck, GateRules
from prefect_evals.scoring.aggregate import BEST_VALUES
from prefect_evals.scoring.base import Range, Scorer


def gate_warnings(plan: Plan, rules: GateRules | None) -> list[str]:
    return [f"The gate: {warning}" for warning in dict.fromkeys(_warnings(plan, rules))] if rules else []


def _warnings(plan: Plan, rules: GateRules) -> Iterator[str]:
    if rules.no_baseline:
        yield f"this run cannot pass, since {rules.no_baseline}."
    if lacking := ", ".join(dict.fromkeys(f"{check.benchmark}.{check.metric}" for check in rules.missing)):
        yield f"this run cannot pass, since the baseline also has {lacking}. Restore that, or list it in `gate.ignore`."
    for name in rules.idle_ignores:
        yield f"neither this run nor the baseline has {name!r}, which `ignore` lists."
    candidates = {check.benchmark: check.candidate for check in rules.margins + rules.floors}
    sizes = {benchmark: _size_of(plan, benchmark, candidate) for benchmark, candidate in candidates.items()}
    for check in rules.margins:
        if rules.stored and check.benchmark not in rules.stored.benchmarks:
            yield f"{rules.stored} has no benchmark {check.benchmark!r}, so this run cannot pass."
        elif warning := _about_margin(_scorer_of(plan, check), check.bound, *sizes[check.benchmark], rules.alpha):
            yield f"{check.benchmark}, {check.metric}: {warning}."
    for check in rules.floors:
        if warning := _about_floor(_scorer_of(plan, check), check.bound, *sizes[check.benchmark], rules.alpha):
            yield f"{check.benchmark}, {check.metric}: {warning}."


def _size_of(plan: Plan, benchmark: str, candidate: str) -> tuple[int, str]:
    """How many pieces of evidence it has, and what they are."""
    with open_run_db(plan.run_db) as run_db:
        labels = cached_clusters(plan, run_db, benchmark, candidate)
    count = len(np.unique(labels))
    if plan.spec.benchmarks[benchmark].cluster:
        return count, "clusters"
    return count, "samples" if count == len(labels) else "distinct samples"


def _scorer_of(plan: Plan, check: GateCheck) -> Scorer:
    return next(scorer for scorer in plan.benchmarks[check.benchmark].scorers if scorer.metric_name == check.metric)


def _range_of(scorer: Scorer) -> Range | None:
    best = BEST_VALUES.get(scorer.totals().aggregation, 1)
    return scorer.declared_range or (Range(0, best) if best else None)


def _in_its_own_units(bound: str, ends: Range, outcome: str) -> str:
    return (
        f"{bound} is in the metric's own units. If that runs from {ends.low:g} to {ends.high:g}, nothing can {outcome}"
    )


def _about_margin(scorer: Scorer, margin: float, count: int, noun: str, alpha: float) -> str | None:
    if scorer.totals().aggregation is None:
        return "it has no confidence interval, so it can never pass. Give `max_drop` by metric, and leave it out"
    if not margin:
        return "with a margin of 0, only a candidate that is shown to be better can pass, and never an equal one"
    ends = _range_of(scorer)
    if not ends:
        return None
    share = margin / (ends.high - ends.low)
    if share >= 1:
        return _in_its_own_units(f"the margin of {margin:g}", ends, "fail")
    needed = math.ceil(math.log(alpha) / math.log1p(-share))
    if count < needed:
        return (
            f"{count} {noun} are too few to pass a margin of {margin:g}. Even the baseline's own answers would need "
            f"{needed}. Add data, or widen the margin"
        )
    return None


def _about_floor(scorer: Scorer, floor: float, count: int, noun: str, alpha: float) -> str | None:
    if scorer.totals().aggregation is None:
        return "it has no confidence interval, so it can never pass. Remove its floor"
    ends = _range_of(scorer)
    if not ends or not (scorer.higher_is_better or scorer.declared_range):
        return None
    above_the_worst = floor - ends.low if scorer.higher_is_better else ends.high - floor
    share = above_the_worst / (ends.high - ends.low)
    if share >= 1:
        return _in_its_own_units(f"the floor of {floor:g}", ends, "pass")
    needed = math.ceil(math.log(alpha) / math.log(share)) if share > 0 else 0
    if count < needed:
        return f"{count} {noun} are too few to pass a floor of {floor:g}. Even perfect answers would need {needed}"
    return None
