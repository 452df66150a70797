"""One metric of one candidate, as the share that each cluster of samples has in its value."""

import json
from collections import Counter
from dataclasses import dataclass

import numpy as np

from prefect_evals.results.compare.cluster_scores import ClusterScores, NotComparable, Shares, mean_shares
from prefect_evals.results.compare.reader import SampleTable
from prefect_evals.results.compare.sides import Side
from prefect_evals.scoring.aggregate import BEST_VALUES, Pooled
from prefect_evals.scoring.base import Range
from prefect_evals.scoring.loglikelihood import FORMULAS
from prefect_evals.scoring.metrics import zero_is_worst
from prefect_evals.scoring.registry import SCORERS, read_scorer
from prefect_evals.scoring.results import MetricResult

# Each costs a computation of the metric. Beyond this, clusters are left out in bundles.
_MOST_JACKKNIVES = 1000
_LEFT_OUT = -1


@dataclass(frozen=True)
class Clusters:
    labels: np.ndarray
    """For each sample, the number of its cluster or bundle."""
    names: np.ndarray
    mean_size: float
    """Of the clusters, even where they are bundled."""

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    def scores(
        self, candidate: Shares, baseline: Shares | None = None, broken: np.ndarray | None = None
    ) -> ClusterScores:
        """`broken` is a mask of the samples."""
        broken_by_cluster = None if broken is None else np.bincount(self.labels, broken)
        return ClusterScores(self.names, self.sizes, self.mean_size, candidate, baseline, broken_by_cluster)


class MetricValues:
    def __init__(
        self, side: Side, metric: MetricResult, samples: SampleTable, scores: np.ndarray | None = None
    ) -> None:
        self._name = metric["metric"]
        self._scorer = side.scorer(metric["benchmark"], self._name)
        self._samples = samples
        self._aggregation = metric.get("summed_by", "mean")
        self._range = Range(*metric["range"]) if "range" in metric else None
        # A perplexity falls as its rows' log-likelihoods rise.
        is_perplexity = self._aggregation in ("perplexity", "bits")
        self.higher_score_is_better = metric.get("higher_is_better", True) or is_perplexity
        self.scores = samples.scores(self._name) if scores is None else scores
        self.is_scored = ~np.isnan(self.scores)

    def unanswered(self, *sides: "MetricValues") -> np.ndarray:
        """The samples with no answer whose 0 might flatter them, to judge by the scores that these sides have."""
        row_scorer = self._scorer["of"] if self._scorer.get("name") == "majority" else self._scorer
        has_known_range = self._range or not row_scorer or row_scorer["name"] in SCORERS
        seen = np.concatenate([side.scores[side.is_scored] for side in sides])
        # The zeros in question are among these, so it takes a score above them to show anything.
        is_zero_safe = self.higher_score_is_better and seen.any() and zero_is_worst(seen.min())
        if has_known_range or is_zero_safe:
            return np.zeros(len(self.scores), bool)
        return self._samples.lacks_answer(self._name)

    def by_cluster(self, is_in_scope: np.ndarray | bool = True) -> ClusterScores:
        """For the value itself, not for a difference."""
        positions = self._samples.positions_where(self.is_scored & is_in_scope)
        clusters = self.clusters(positions)
        return clusters.scores(self.shares(positions, clusters))

    def clusters(self, positions: np.ndarray) -> Clusters:
        """Of these samples, which are in the order of their ids."""
        if self._aggregation is None:
            raise NotComparable("its task sums it up in a way of its own, so it has no confidence interval")
        if not len(positions):
            raise NotComparable("no sample can be compared")
        # So that the order of the data does not decide the bundles.
        labels, names = _numbered_by_first_appearance(self._samples.cluster_labels[positions])
        mean_size = len(positions) / len(names)
        if self._aggregation == "mean":
            return Clusters(labels, names, mean_size)
        return Clusters(labels % _MOST_JACKKNIVES, names[:_MOST_JACKKNIVES], mean_size)

    def shares(self, positions: np.ndarray, clusters: Clusters) -> Shares:
        if self._aggregation != "mean":
            return self._jackknife_shares(positions, clusters)
        return mean_shares(self.scores[positions], clusters.labels, self._range)

    def _jackknife_shares(self, positions: np.ndarray, clusters: Clusters) -> Shares:
        """A corpus-level metric is no mean, so a cluster's share comes from how the value moves without it."""
        sizes = clusters.sizes
        if len(sizes) < 2:
            raise NotComparable("a corpus-level metric needs two samples or clusters")
        pooled = self._empty_totals()
        for label, counts in enumerate(self._counts_by_cluster(positions, clusters)):
            pooled.add(label, counts)
        value = pooled.value()
        values_without = np.array(pooled.leave_one_out())
        if not np.isfinite([value, *values_without]).all():
            raise NotComparable("its value is not finite")
        influence = (len(positions) - sizes) * (value - values_without)
        common_share = value - influence.sum() / len(positions)
        best = BEST_VALUES.get(pooled.aggregation, 1)
        return Shares(value, influence + sizes * common_share, Range(0, best) if best else None)

    def _counts_by_cluster(self, positions: np.ndarray, clusters: Clusters) -> list[Counter[str]]:
        counts: list[Counter[str]] = [Counter() for _ in clusters.sizes]
        labels = np.full(len(self._samples), _LEFT_OUT)
        labels[positions] = clusters.labels
        for label, rows in zip(labels, self._samples.rows_by_sample(["counts"]), strict=True):
            if label != _LEFT_OUT:
                for (by_metric,) in rows:
                    counts[label].update(json.loads((by_metric or {}).get(self._name) or "{}"))
        return counts

    def _empty_totals(self) -> Pooled:
        if self._aggregation in FORMULAS:
            return Pooled(self._aggregation, FORMULAS[self._aggregation])
        totals = read_scorer(self._scorer).totals()
        assert isinstance(totals, Pooled)
        return totals


def _numbered_by_first_appearance(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[7, 3, 7, 5] becomes [0, 1, 0, 2], and those numbers stand for [7, 3, 5]."""
    distinct, first_positions, numbers_by_value = np.unique(labels, return_index=True, return_inverse=True)
    by_first_position = np.argsort(first_positions)
    return np.argsort(by_first_position)[numbers_by_value], distinct[by_first_position]
