"""Which metrics make up `overall`, with their weights and scales, settled before anything is generated."""

import math

from prefect_evals.errors import InputError, suggest, within
from prefect_evals.planning.plan import Plan
from prefect_evals.results.compare.checks import OVERALL, Part, Scope, Suite
from prefect_evals.scoring.aggregate import BEST_VALUES
from prefect_evals.scoring.base import Range, Scorer
from prefect_evals.scoring.judge import Judge
from prefect_evals.store.documents import Manifest

_LEAVE_OUT = "List the other metrics, as in `overall: {BENCHMARK.METRIC: 1}`"


def suite_of(plan: Plan) -> Suite:
    """Empty unless the spec has `overall`."""
    if not plan.spec.overall:
        return ()
    scorers = scorers_of(plan)
    with within("overall"):
        if clash := next((scope for scope in scorers if OVERALL.metric in scope), None):
            raise InputError(f"{clash.benchmark}.{clash.metric} has the name of the suite's score. Rename it")
        weights = _weights(plan, scorers)
        total = math.fsum(weights.values())
        for scope in weights:
            is_alone = [other.benchmark for other in weights].count(scope.benchmark) == 1
            _require_fit(scope, scorers[scope], is_alone=is_alone)
    return tuple(_part(scope, scorers[scope], weight / total) for scope, weight in weights.items())


def suite_in(manifest: Manifest) -> Suite:
    return tuple(Part(**part) for part in manifest["resolved"].get("overall", []))


def scorers_of(plan: Plan) -> dict[Scope, Scorer]:
    benchmarks = plan.benchmarks.items()
    return {Scope(name, scorer.metric_name): scorer for name, loaded in benchmarks for scorer in loaded.scorers}


def range_of(scorer: Scorer) -> Range | None:
    best = BEST_VALUES.get(scorer.totals().aggregation, 1)
    return scorer.declared_range or (Range(0, best) if best else None)


def samples_in(plan: Plan, benchmark: str) -> int:
    """Those within the limits."""
    limits = (plan.benchmarks[benchmark].available, plan.spec.benchmarks[benchmark].limit, plan.limit)
    return min(limit for limit in limits if limit is not None)


def _weights(plan: Plan, scorers: dict[Scope, Scorer]) -> dict[Scope, float]:
    if not scorers:
        raise InputError("no benchmark has a score. Add `scorers`")
    if not isinstance(plan.spec.overall, dict):
        firsts = {name: loaded.scorers[0] for name, loaded in plan.benchmarks.items() if loaded.scorers}
        return {Scope(name, scorer.metric_name): samples_in(plan, name) for name, scorer in firsts.items()}
    known = [str(scope) for scope in scorers]
    for key in plan.spec.overall:
        if key not in known:
            raise InputError(f"there is no metric {key!r}. Write it as BENCHMARK.METRIC. {suggest(key, known)}")
    return {scope: plan.spec.overall[str(scope)] for scope in scorers if str(scope) in plan.spec.overall}


def _require_fit(scope: Scope, scorer: Scorer, *, is_alone: bool) -> None:
    aggregation = scorer.totals().aggregation
    if aggregation is None:
        raise InputError(f"{scope} has no confidence interval, since its task sums it up itself. {_LEAVE_OUT}")
    if not range_of(scorer):
        raise InputError(f"{scope} has no worst value, so it fits no common scale. {_LEAVE_OUT}")
    if not (scorer.higher_is_better or scorer.declared_range):
        raise InputError(f"lower is better for {scope}, and its worst value is unknown. Give it a `range`, or omit it")
    if isinstance(scorer, Judge) and scorer.against:
        raise InputError(f"{scope} is a win rate against {scorer.against!r}, which itself has none. {_LEAVE_OUT}")
    if aggregation != "mean" and not is_alone:
        raise InputError(f"{scope} is a corpus-level metric, so it must be its benchmark's only one here. Keep one")


def _part(scope: Scope, scorer: Scorer, weight: float) -> Part:
    ends = range_of(scorer)
    assert ends
    worst, best = ends if scorer.higher_is_better else reversed(ends)
    return Part(scope.benchmark, scope.metric, weight, float(worst), float(best))
