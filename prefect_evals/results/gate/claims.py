"""Each kind of check as one kind of claim: that a mean over clusters is above a bound."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prefect_evals.results.compare.checks import Check
from prefect_evals.results.compare.cluster_scores import (
    ClusterScores,
    NotComparable,
    ScoreTable,
    by_benchmark,
    values_of,
)
from prefect_evals.results.compare.statistics import ALPHA, ClusterStats, PValues, first_where, pooled
from prefect_evals.spec.gate import Rule

_ROUNDING = 1e-10
_LARGEST_RATIO = 1000


@dataclass(frozen=True)
class Claim:
    """Higher is better here, whatever the metric."""

    strata: Mapping[str, ClusterStats]
    """By benchmark."""
    bound: float

    @property
    def stats(self) -> ClusterStats:
        return pooled(list(self.strata.values()))

    def p_values(self, rule: Rule) -> PValues:
        """What is observed is certain, so its p-values are 0 and 1."""
        stats = self.stats
        if rule != "observed":
            return PValues(better=stats.p_above(self.bound), worse=stats.p_below(self.bound))
        holds = stats.mean >= self.bound - _ROUNDING
        return PValues(better=0, worse=1) if holds else PValues(better=1, worse=0)


def claim_in(table: ScoreTable, check: Check) -> Claim:
    scores = [table.scores(scope, check.candidate, check.baseline) for scope in check.scopes]
    return claim_of(check, by_benchmark(check.scopes, scores, check.suite))


def claim_of(check: Check, strata: Mapping[str, ClusterScores]) -> Claim:
    def upwards(stats: ClusterStats) -> ClusterStats:
        return stats if check.higher_is_better else stats.negated()

    match check.kind:
        case "max_drop":
            return Claim({name: upwards(scores.difference) for name, scores in strata.items()}, -check.bound)
        case "floors":
            bound = check.bound if check.higher_is_better else -check.bound
            return Claim({name: upwards(scores.value) for name, scores in strata.items()}, bound)
        case "max_broken":
            samples = sum(scores.samples for scores in strata.values())
            return Claim({name: scores.breakage.negated() for name, scores in strata.items()}, -check.bound / samples)
        case "min_recovery":
            baseline_value, _ = values_of(list(strata.values()))
            if not baseline_value or baseline_value < 0:
                raise NotComparable("the baseline's score is not above 0, so no share of it means much. Use `max_drop`")
            return Claim({name: scores.surplus(check.bound) for name, scores in strata.items()}, 0)


class Recovery(NamedTuple):
    value: float
    low: float
    high: float | None


def recovery_of(strata: Sequence[ClusterScores], alpha: float = ALPHA) -> Recovery:
    """The interval is Fieller's: the ratios that neither one-sided test rules out. The baseline's score is above 0."""
    baseline_value, value = values_of(strata)
    assert baseline_value
    ratio = value / baseline_value

    def surplus(recovery: float) -> ClusterStats:
        return pooled([scores.surplus(recovery) for scores in strata])

    low = first_where(lambda recovery: surplus(recovery).p_above(0) >= alpha, 0, ratio)
    most = ratio + _LARGEST_RATIO
    if surplus(most).p_below(0) >= alpha:
        return Recovery(ratio, low, None)
    return Recovery(ratio, low, first_where(lambda recovery: surplus(recovery).p_below(0) < alpha, ratio, most))
