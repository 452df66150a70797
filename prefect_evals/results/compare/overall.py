"""A suite's score: its value, and its difference from a baseline's."""

import math
from collections.abc import Sequence

from prefect_evals.results.compare.checks import OVERALL, Part, Suite
from prefect_evals.results.compare.cluster_scores import ClusterScores, NotComparable, by_benchmark, values_of
from prefect_evals.results.compare.metric_values import MetricValues
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.compare.statistics import pooled
from prefect_evals.store.documents import OverallResult, PartResult
from prefect_evals.store.gate_results import DifferenceResult, MetricEstimate


def overall_of(reader: VersionReader, side: Side, suite: Suite) -> OverallResult:
    """With no recoveries yet."""
    parts = []
    for part in suite:
        metric = side.metrics(part.benchmark).get(part.metric)
        value = metric["value"] if metric else None
        parts.append(
            PartResult(benchmark=part.benchmark, metric=part.metric, weight=part.weight, value=value, recovery=None)
        )
    result = OverallResult(candidate=side.candidate, value=None, stderr=None, recovery=None, problem=None, parts=parts)
    try:
        scores = [_scores_of(reader, side, part) for part in suite]
        strata = list(by_benchmark([part.scope for part in suite], scores, suite).values())
    except NotComparable as error:
        result["problem"] = str(error)
    else:
        _, result["value"] = values_of(strata)
        result["stderr"] = _stderr(strata)
    return result


def _scores_of(reader: VersionReader, side: Side, part: Part) -> ClusterScores:
    metric = side.metrics(part.benchmark).get(part.metric)
    if not metric:
        raise NotComparable(f"it is not among the `candidates` of {part.benchmark}")
    if metric["value"] is None:
        raise NotComparable(f"{part.scope} has no value")
    return MetricValues(side, metric, reader.samples(side, part.benchmark)).by_cluster()


def _stderr(strata: Sequence[ClusterScores]) -> float | None:
    """The benchmarks' errors are independent."""
    variance = 0.0
    for scores in strata:
        clusters = len(scores.sizes)
        if clusters < 2:
            return None
        residuals = scores.candidate.totals - scores.candidate.value * scores.sizes
        variance += float(residuals @ residuals) * clusters / (clusters - 1)
    return math.sqrt(variance) / sum(scores.samples for scores in strata)


def overall_estimate(parts: Sequence[MetricEstimate], strata: Sequence[ClusterScores]) -> MetricEstimate:
    """It has no numbers if there are no strata."""
    result = _without_numbers(parts)
    if strata:
        _, result["value"] = values_of(strata)
        result["low"], result["high"] = pooled([scores.value for scores in strata]).interval()
    return result


def overall_difference(parts: Sequence[DifferenceResult], strata: Sequence[ClusterScores]) -> DifferenceResult:
    """It has no numbers if there are no strata. `fixed`, `broken` and `unscored` add up its metrics'."""
    result = DifferenceResult(
        **_without_numbers(parts),
        baseline_value=None,
        difference=None,
        p_value=None,
        fixed=sum(part["fixed"] for part in parts),
        broken=sum(part["broken"] for part in parts),
        unscored=sum(part["unscored"] for part in parts),
        problem=None,
    )
    if strata:
        stats = pooled([scores.difference for scores in strata])
        result["baseline_value"], result["value"] = values_of(strata)
        result["difference"], result["p_value"] = stats.mean, stats.p_value()
        result["low"], result["high"] = stats.interval()
    return result


def _without_numbers(parts: Sequence[MetricEstimate]) -> MetricEstimate:
    return MetricEstimate(
        benchmark=OVERALL.benchmark,
        candidate=parts[0]["candidate"],
        metric=OVERALL.metric,
        higher_is_better=True,
        model_labelled=any(part["model_labelled"] for part in parts),
        value=None,
        low=None,
        high=None,
        n=sum({part["benchmark"]: part["n"] for part in parts}.values()),
    )


def ratio(baseline_value: float | None, value: float | None) -> float | None:
    return None if value is None or baseline_value is None or baseline_value <= 0 else value / baseline_value
