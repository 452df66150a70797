"""One metric of one candidate, as the share that each cluster of samples has in its value."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from prefect_evals.comparing.evidence import Evidence
from prefect_evals.comparing.sides import Row, Samples, Side
from prefect_evals.jsontext import as_text, loads
from prefect_evals.scoring.catalogue import read_scorer
from prefect_evals.scoring.likelihoods import FORMULAS
from prefect_evals.scoring.totals import BEST_VALUES, Pooled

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
    ids: Sequence[str]
    labels: np.ndarray
    """For each sample, the number of its cluster or bundle."""
    size: float

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    def evidence(self, totals: np.ndarray, scale: tuple[float, float] | None) -> Evidence:
        seen = totals / self.sizes
        lowest, highest = scale or (math.inf, -math.inf)
        found = Evidence.of(totals, self.sizes, float(min(lowest, seen.min())), float(max(highest, seen.max())))
        return replace(found, cluster_size=self.size)


class Measure:
    def __init__(self, side: Side, benchmark: str, entry: dict[str, Any], samples: Samples) -> None:
        self._side, self._benchmark, self._samples = side, benchmark, samples
        self._metric, self._way = entry["metric"], entry.get("summed_by", "mean")
        # A perplexity falls as its rows' log-likelihoods rise.
        self.rises_with_rows = entry["higher_is_better"] or self._way in ("perplexity", "bits")
        self.scores = {name: score for name, rows in samples.items() if (score := self._mean_of(rows)) is not None}

    def clusters(self, ids: Sequence[str]) -> Clusters:
        """`ids` are sorted."""
        if self._way is None:
            raise NotComparable("its task sums it up in a way of its own, so it has no interval")
        if not ids:
            raise NotComparable("no sample can be compared")
        labels = np.arange(len(ids))
        if column := self._side.definition(self._benchmark).get("cluster"):
            names = [as_text(loads(self._samples[each][0].input)[column]) for each in ids]
            labels = np.unique(np.array(names, object), return_inverse=True)[1]
        size = len(ids) / int(labels.max() + 1)
        return Clusters(ids, labels if self._way == "mean" else labels % _MOST_JACKKNIVES, size)

    def shares(self, clusters: Clusters) -> Shares:
        if self._way != "mean":
            return self._by_jackknife(clusters)
        scores = np.array([self.scores[each] for each in clusters.ids])
        scale = min(0.0, scores.min()), max(1.0, scores.max())
        return Shares(float(scores.mean()), np.bincount(clusters.labels, scores), scale)

    def alone(self) -> Evidence:
        """For the value itself, not for a difference."""
        shares = self.shares(clusters := self.clusters(sorted(self.scores)))
        return clusters.evidence(shares.totals, shares.scale)

    def _mean_of(self, rows: list[Row]) -> float | None:
        known = [score for row in rows if row.scores and (score := row.scores[self._metric]) is not None]
        return math.fsum(known) / len(known) if known else None

    def _by_jackknife(self, clusters: Clusters) -> Shares:
        sizes, count = clusters.sizes, len(clusters.ids)
        if len(sizes) < 2:
            raise NotComparable("a metric over the corpus needs two samples or clusters")
        parts: list[Counter[str]] = [Counter() for _ in sizes]
        for sample_id, label in zip(clusters.ids, clusters.labels.tolist(), strict=True):
            for row in self._samples[sample_id]:
                parts[label].update(json.loads((row.counts or {}).get(self._metric) or "{}"))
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
