"""One metric of one candidate, as the share that each cluster of samples has in its value."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from prefect_evals.results.compare.reader import Samples
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.compare.statistics import ClusterStats
from prefect_evals.scoring.aggregate import BEST_VALUES, Pooled
from prefect_evals.scoring.loglikelihood import FORMULAS
from prefect_evals.scoring.registry import SCORERS, read_scorer

# Each costs a computation of the metric. Beyond this, clusters are left out in bundles.
_MOST_JACKKNIVES = 1000


class NotComparable(Exception):
    """Why no interval can be given."""


class Shares(NamedTuple):
    value: float
    totals: np.ndarray
    """By cluster. They add up to the value, times the number of samples."""
    scale: tuple[float, float] | None
    """The least and the most that a sample can have, where there are such."""


@dataclass(frozen=True)
class Clusters:
    labels: np.ndarray
    """For each sample, the number of its cluster or bundle."""
    size: float

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    def evidence(self, totals: np.ndarray, scale: tuple[float, float] | None) -> ClusterStats:
        seen = totals / self.sizes
        lowest, highest = scale or (math.inf, -math.inf)
        found = ClusterStats.of(totals, self.sizes, float(min(lowest, seen.min())), float(max(highest, seen.max())))
        return replace(found, cluster_size=self.size)


class Measure:
    def __init__(
        self, side: Side, benchmark: str, entry: dict[str, Any], samples: Samples, scores: np.ndarray | None = None
    ) -> None:
        self._side, self._benchmark, self._samples = side, benchmark, samples
        self._metric, self._way = entry["metric"], entry.get("summed_by", "mean")
        # A perplexity falls as its rows' log-likelihoods rise.
        self.rises_with_rows = entry["higher_is_better"] or self._way in ("perplexity", "bits")
        self.scores = samples.scores(self._metric) if scores is None else scores
        self.is_scored = ~np.isnan(self.scores)
        self._range = entry.get("range")

    def unanswered(self, *sides: "Measure") -> np.ndarray:
        """The samples with no answer whose 0 might flatter them, to judge by the scores that these sides have."""
        scorer = self._side.scorer(self._benchmark, self._metric)
        function = scorer["of"] if scorer.get("name") == "majority" else scorer
        seen = np.concatenate([side.scores[side.is_scored] for side in sides])
        zero_is_worst = self.rises_with_rows and len(seen) and seen.min() >= 0 and seen.max() > 0
        if not function or function["name"] in SCORERS or self._range or zero_is_worst:
            return np.zeros(len(self.scores), bool)
        return self._samples.lacks_answer(self._metric)

    def clusters(self, positions: np.ndarray) -> Clusters:
        """Of these samples, which are in the order of their ids."""
        if self._way is None:
            raise NotComparable("its task sums it up in a way of its own, so it has no interval")
        if not len(positions):
            raise NotComparable("no sample can be compared")
        # Numbered as they first appear, so that the order of the data does not decide the bundles.
        _, firsts, labels = np.unique(self._samples.cluster_labels[positions], return_index=True, return_inverse=True)
        labels = np.argsort(np.argsort(firsts))[labels]
        size = len(positions) / int(labels.max() + 1)
        return Clusters(labels if self._way == "mean" else labels % _MOST_JACKKNIVES, size)

    def shares(self, positions: np.ndarray, clusters: Clusters) -> Shares:
        if self._way != "mean":
            return self._by_jackknife(positions, clusters)
        scores = self.scores[positions]
        scale = (self._range[0], self._range[1]) if self._range else (min(0.0, scores.min()), max(1.0, scores.max()))
        return Shares(float(scores.mean()), np.bincount(clusters.labels, scores), scale)

    def alone(self) -> ClusterStats:
        """For the value itself, not for a difference."""
        positions = self._samples.by_id[self.is_scored[self._samples.by_id]]
        shares = self.shares(positions, clusters := self.clusters(positions))
        return clusters.evidence(shares.totals, shares.scale)

    def _by_jackknife(self, positions: np.ndarray, clusters: Clusters) -> Shares:
        sizes, count = clusters.sizes, len(positions)
        if len(sizes) < 2:
            raise NotComparable("a metric over the corpus needs two samples or clusters")
        parts: list[Counter[str]] = [Counter() for _ in sizes]
        labels = np.full(len(self._samples), -1)
        labels[positions] = clusters.labels
        for label, rows in zip(labels, self._samples.values(["counts"]), strict=True):
            for (by_metric,) in rows if label >= 0 else ():
                parts[label].update(json.loads((by_metric or {}).get(self._metric) or "{}"))
        pooled = self._pooled()
        for label, counts in enumerate(parts):
            pooled.add(label, counts)
        value, without = pooled.value(), np.array(pooled.without_each())
        if not np.isfinite([value, *without]).all():
            raise NotComparable("its value is not finite")
        influence = (count - sizes) * (value - without)
        best = BEST_VALUES.get(self._way, 1)
        return Shares(value, influence + sizes * (value - influence.sum() / count), (0, best) if best else None)

    def _pooled(self) -> Pooled:
        if self._way in FORMULAS:
            return Pooled(self._way, FORMULAS[self._way])
        totals = read_scorer(self._side.scorer(self._benchmark, self._metric)).totals()
        assert isinstance(totals, Pooled)
        return totals
