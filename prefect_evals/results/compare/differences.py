"""A candidate less its baseline, on one metric."""

import functools
from dataclasses import dataclass, field

import numpy as np

from prefect_evals.results.compare.cluster_scores import ClusterScores, NotComparable
from prefect_evals.results.compare.metric_values import MetricValues
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.scorer_changes import has_other_scorer
from prefect_evals.results.compare.statistics import mcnemar
from prefect_evals.scoring.results import MetricResult
from prefect_evals.store.gate_results import DifferenceResult, MetricId

_NO_SAMPLES = functools.partial(np.zeros, 0, int)
_TIE = 0.5


@dataclass
class Difference:
    """The numbers are there unless it has a `problem`. Samples are positions on the candidate's side."""

    metric: MetricId
    problem: str | None = None
    scores: ClusterScores | None = None
    baseline_value: float | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    compared: int = 0
    fixed: np.ndarray = field(default_factory=_NO_SAMPLES)
    broken: np.ndarray = field(default_factory=_NO_SAMPLES)
    unscored: np.ndarray = field(default_factory=_NO_SAMPLES)
    """Paired, but with no score on one side."""
    unanswered: int = 0
    """Of those, how many the candidate alone did not answer, where no score is known to be the worst."""

    def result(self) -> DifferenceResult:
        return DifferenceResult(
            **self.metric,
            baseline_value=self.baseline_value,
            value=self.value,
            difference=self.scores.difference.mean if self.scores else None,
            low=self.low,
            high=self.high,
            p_value=self.p_value,
            n=self.compared,
            fixed=len(self.fixed),
            broken=len(self.broken),
            unscored=len(self.unscored),
            problem=self.problem,
        )


def id_of(metric: MetricResult) -> MetricId:
    found = MetricId(
        benchmark=metric["benchmark"],
        candidate=metric["candidate"],
        metric=metric["metric"],
        higher_is_better=metric.get("higher_is_better", True),
        model_labelled=metric.get("model_labelled", False),
    )
    if "group" in metric:
        found["group"] = metric["group"]
    return found


def is_same_score(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.isclose(first, second, rtol=1e-9, atol=1e-9, equal_nan=True)


def difference(
    pairing: Pairing, name: str, *, skip_failed_baseline: bool = False, left_out: np.ndarray | None = None
) -> Difference:
    """With `skip_failed_baseline`, a sample that failed there is left out, and not taken for a wrong answer."""
    metric = pairing.candidate.metrics(pairing.benchmark, pairing.group)[name]
    found = Difference(id_of(metric))
    try:
        baseline, candidate = _values_of_both(pairing, metric)

        # Choose the pairs to compare. Each of these masks is over `pairing.paired`.
        baseline_unanswered = baseline.unanswered(baseline, candidate)[pairing.paired_on_baseline]
        candidate_unanswered = candidate.unanswered(baseline, candidate)[pairing.paired]
        is_compared = baseline.is_scored[pairing.paired_on_baseline] & candidate.is_scored[pairing.paired]
        is_compared &= ~baseline_unanswered & ~candidate_unanswered
        if skip_failed_baseline:
            is_compared &= ~pairing.baseline_samples.health["failed"][pairing.paired_on_baseline]
        if left_out is not None:
            is_compared &= ~left_out[pairing.paired]
        found.unanswered = int((candidate_unanswered & ~baseline_unanswered).sum())
        found.unscored = pairing.paired[~is_compared]
        positions = pairing.paired[is_compared]

        if pairing.spans_versions and not found.metric["model_labelled"]:
            _require_same_scores(pairing, baseline, candidate, positions)
        _estimate(found, baseline, candidate, pairing.partners[positions], positions)
    except NotComparable as error:
        found.problem = str(error)
    return found


def _values_of_both(pairing: Pairing, metric: MetricResult) -> tuple[MetricValues, MetricValues]:
    baseline, candidate = pairing.baseline, pairing.candidate
    benchmark, name = metric["benchmark"], metric["metric"]
    if pairing.is_by_position:
        raise NotComparable("its samples are known by position only. Give the benchmark an `id`, and run both again")
    for side, whose in ((candidate, "candidate"), (baseline, "baseline")):
        counts = side.counts(benchmark)
        if counts["failed"] == counts["expected"]:
            raise NotComparable(f"all the {whose}'s rows are unusable or had an error")
    ties = None
    if not pairing.spans_versions and candidate.scorer(benchmark, name).get("against") == baseline.candidate:
        # The judge has compared these two already, and the baseline would tie with itself.
        ties = np.full(len(pairing.baseline_samples), _TIE)
    elif name not in baseline.metrics(benchmark):
        raise NotComparable("the baseline has no such metric. Run it again with this scorer")
    elif has_other_scorer(baseline, candidate, benchmark, name):
        raise NotComparable(
            "the scorer changed between the versions, so they were scored differently. Run the baseline again"
        )
    baseline_values = MetricValues(baseline, metric, pairing.baseline_samples, scores=ties)
    return baseline_values, MetricValues(candidate, metric, pairing.candidate_samples)


def _require_same_scores(
    pairing: Pairing, baseline: MetricValues, candidate: MetricValues, positions: np.ndarray
) -> None:
    """What a scorer calls is in no manifest, but a change shows where the same answers get other scores."""
    answered_alike = positions[pairing.has_same_answers[positions]]
    baseline_scores = baseline.scores[pairing.partners[answered_alike]]
    scored_otherwise = answered_alike[~is_same_score(baseline_scores, candidate.scores[answered_alike])]
    if len(scored_otherwise):
        (sample_id,) = pairing.candidate_samples.ids_at(scored_otherwise[:1])
        raise NotComparable(
            f"the scorer changed between the versions: the same answer to sample {sample_id[:60]!r} has another "
            "score. Run the baseline again"
        )


def _estimate(
    found: Difference, baseline: MetricValues, candidate: MetricValues, partners: np.ndarray, positions: np.ndarray
) -> None:
    """Fill in the numbers, from the candidate's samples at `positions` and the baseline's at `partners`."""
    changes = candidate.scores[positions] - baseline.scores[partners]
    gains = changes if candidate.higher_score_is_better else -changes
    found.compared = len(positions)
    found.fixed = positions[gains > 0]
    found.broken = positions[gains < 0]

    clusters = candidate.clusters(positions)
    old, new = baseline.shares(partners, clusters), candidate.shares(positions, clusters)
    found.scores = clusters.scores(new, old, broken=gains < 0)
    stats = found.scores.difference
    found.baseline_value, found.value = old.value, new.value
    found.low, found.high = stats.interval()
    is_right_or_wrong = found.scores.largest_change == 1 and set(stats.totals) <= {-1, 0, 1}
    if is_right_or_wrong and clusters.mean_size == 1:
        found.p_value = mcnemar(len(found.fixed), len(found.broken))
    else:
        found.p_value = stats.p_value()
