"""A `ScoreTable` in memory, for metrics that are means of their samples' scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from prefect_evals.results.compare.checks import Scope
from prefect_evals.results.compare.cluster_scores import ClusterScores, NotComparable, mean_shares
from prefect_evals.scoring.base import Range


@dataclass
class BenchmarkArrays:
    """Each array has an item for each sample of the full run."""

    clusters: np.ndarray
    scores: dict[tuple[str, str], np.ndarray]
    """By candidate and metric, the mean over a sample's repeats, or NaN. Only samples that are done are read."""
    done: dict[str, np.ndarray]
    """By candidate, which samples have run."""
    groups: np.ndarray | None = None
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """By metric, where its scorer declares one."""
    lower_is_better: frozenset[str] = frozenset()

    def is_in(self, group: str | None) -> np.ndarray:
        return np.ones(len(self.clusters), bool) if group is None else np.asarray(self.groups == group)


@dataclass
class ArrayScores:
    """It knows nothing of rows' health, so it finds none of the problems that `VersionScores` does."""

    benchmarks: Mapping[str, BenchmarkArrays]

    def scores(self, scope: Scope, candidate: str, baseline: str | None) -> ClusterScores:
        arrays = self.benchmarks[scope.benchmark]
        sides = [candidate, baseline] if baseline else [candidate]
        is_used = arrays.is_in(scope.group)
        for side in sides:
            is_used &= arrays.done[side] & ~np.isnan(arrays.scores[side, scope.metric])
        positions = np.flatnonzero(is_used)
        if not len(positions):
            raise NotComparable("no sample can be compared")
        names, labels = np.unique(arrays.clusters[positions], return_inverse=True)
        sizes, cluster_size = np.bincount(labels), len(positions) / len(names)
        declared = arrays.ranges.get(scope.metric)
        new = arrays.scores[candidate, scope.metric][positions]
        shares = mean_shares(new, labels, declared)
        if not baseline:
            return ClusterScores(names, sizes, cluster_size, shares)
        old = arrays.scores[baseline, scope.metric][positions]
        broken = np.bincount(labels, new > old if scope.metric in arrays.lower_is_better else new < old)
        return ClusterScores(names, sizes, cluster_size, shares, mean_shares(old, labels, declared), broken)

    def share_done(self, scope: Scope, candidate: str) -> float:
        arrays = self.benchmarks[scope.benchmark]
        is_in_scope = arrays.is_in(scope.group)
        samples = np.count_nonzero(is_in_scope)
        return np.count_nonzero(arrays.done[candidate] & is_in_scope) / samples if samples else 1
