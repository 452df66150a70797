"""A metric's scores by cluster, which is all that a check needs, and the protocol of whatever supplies them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from prefect_evals.results.compare.checks import Part, Scope, Suite
from prefect_evals.results.compare.statistics import ClusterStats
from prefect_evals.scoring.base import Range

_ROUNDING = 1e-9


class NotComparable(Exception):
    """Why no confidence interval can be given, worded to follow "since"."""


class LastingProblem(NotComparable):
    """The full run will surely have it too."""


class Shares(NamedTuple):
    value: float
    totals: np.ndarray
    """By cluster. They add up to the value, times the number of samples."""
    scale: Range | None
    """The least and the most that a sample can have, where there are such."""


def mean_shares(scores: np.ndarray, labels: np.ndarray, declared: Range | None) -> Shares:
    """Of a metric that is the mean of its samples' scores. `labels` number the clusters from 0."""
    scale = declared or Range(min(0.0, scores.min()), max(1.0, scores.max()))
    return Shares(float(scores.mean()), np.bincount(labels, scores), scale)


@dataclass(frozen=True)
class ClusterScores:
    """One candidate's, on one benchmark. With a baseline, both sides are over the same samples."""

    names: np.ndarray
    """For each cluster, a number that it has under all the benchmark's metrics."""
    sizes: np.ndarray
    cluster_size: float
    """The mean, even where clusters are bundled."""
    candidate: Shares
    baseline: Shares | None = None
    broken: np.ndarray | None = None
    """By cluster, how many samples are worse than on the baseline."""

    @property
    def samples(self) -> float:
        return float(self.sizes.sum())

    @functools.cached_property
    def value(self) -> ClusterStats:
        return self._stats(self.candidate.totals, self.candidate.scale)

    @functools.cached_property
    def difference(self) -> ClusterStats:
        assert self.baseline
        return self._stats(self.candidate.totals - self.baseline.totals, (-self.largest_change, self.largest_change))

    @property
    def largest_change(self) -> float:
        old, new = self.baseline, self.candidate
        assert old
        if old.scale and new.scale:
            return max(old.scale.high, new.scale.high) - min(old.scale.low, new.scale.low)
        # As with a perplexity. The largest change that was seen stands in.
        return float(abs(new.totals - old.totals).max()) / self.cluster_size

    @property
    def breakage(self) -> ClusterStats:
        assert self.broken is not None
        return self._stats(self.broken, (0, 1))

    def surplus(self, recovery: float) -> ClusterStats:
        """The candidate's score less this share of the baseline's. Its mean is above 0 just when the ratio is above."""
        old, new = self.baseline, self.candidate
        assert old
        if not (old.scale and new.scale) or min(old.scale.low, new.scale.low) < 0:
            raise NotComparable("its scores can be negative, so their ratio means nothing. Use `max_drop`")
        totals = new.totals - recovery * old.totals
        scale = new.scale.low - recovery * old.scale.high, new.scale.high - recovery * old.scale.low
        # An interval tries many ratios, so equal clusters are not merged.
        return ClusterStats(totals, self.sizes, np.ones(len(totals)), *self._widened(totals, scale), self.cluster_size)

    def _stats(self, totals: np.ndarray, scale: tuple[float, float] | None) -> ClusterStats:
        stats = ClusterStats.of(totals, self.sizes, *self._widened(totals, scale))
        return replace(stats, cluster_size=self.cluster_size)

    def _widened(self, totals: np.ndarray, scale: tuple[float, float] | None) -> tuple[float, float]:
        """To the clusters' means."""
        means = totals / self.sizes
        lowest, highest = scale or (math.inf, -math.inf)
        return float(min(lowest, means.min())), float(max(highest, means.max()))


class ScoreTable(Protocol):
    """The scores of a run that may lack some of its samples."""

    def scores(self, scope: Scope, candidate: str, baseline: str | None) -> ClusterScores:
        """Over the samples that have run on both. Raise `NotComparable` if they can settle nothing."""

    def share_done(self, scope: Scope, candidate: str) -> float:
        """Of the samples that the full run has, the share that has run."""


def by_benchmark(scopes: Sequence[Scope], scores: Sequence[ClusterScores], suite: Suite) -> dict[str, ClusterScores]:
    """A suite's scores are put on one scale and weighted, so that the mean over all their clusters is its score."""
    if not suite:
        return {scopes[0].benchmark: scores[0]}
    samples = sum({scope.benchmark: found.samples for scope, found in zip(scopes, scores, strict=True)}.values())
    weighted: dict[str, list[ClusterScores]] = {}
    for part, found in zip(suite, scores, strict=True):
        weighted.setdefault(part.benchmark, []).append(_weighted(part, found, part.weight * samples / found.samples))
    return {benchmark: functools.reduce(_added, metrics) for benchmark, metrics in weighted.items()}


def _weighted(part: Part, scores: ClusterScores, factor: float) -> ClusterScores:
    span = part.best - part.worst
    low, high = sorted((part.worst, part.best))

    def rescaled(shares: Shares) -> Shares:
        if not shares.scale or shares.scale.low < low - _ROUNDING or shares.scale.high > high + _ROUNDING:
            raise NotComparable(
                f"{part.scope} has scores outside {low:g} to {high:g}. Give its scorer a `range`, or leave it out of "
                "`overall`"
            )
        totals = factor * (shares.totals - part.worst * scores.sizes) / span
        return Shares((shares.value - part.worst) / span, totals, Range(0, 1))

    baseline = rescaled(scores.baseline) if scores.baseline else None
    sizes, cluster_size = factor * scores.sizes, factor * scores.cluster_size
    return ClusterScores(scores.names, sizes, cluster_size, rescaled(scores.candidate), baseline)


def _added(first: ClusterScores, second: ClusterScores) -> ClusterScores:
    """Two metrics of one cluster are one piece of evidence."""
    names, labels = np.unique(np.concatenate([first.names, second.names]), return_inverse=True)
    sizes = np.bincount(labels, np.concatenate([first.sizes, second.sizes]))

    def added(*sides: Shares) -> Shares:
        totals = np.bincount(labels, np.concatenate([side.totals for side in sides]))
        return Shares(float(totals.sum() / sizes.sum()), totals, Range(0, 1))

    baseline = added(first.baseline, second.baseline) if first.baseline and second.baseline else None
    candidate = added(first.candidate, second.candidate)
    return ClusterScores(names, sizes, first.cluster_size + second.cluster_size, candidate, baseline)


def values_of(strata: Sequence[ClusterScores]) -> tuple[float | None, float]:
    """The baseline's and the candidate's, over what `by_benchmark` gave."""
    samples = sum(scores.samples for scores in strata)
    old = [scores.baseline.value * (scores.samples / samples) for scores in strata if scores.baseline]
    new = [scores.candidate.value * (scores.samples / samples) for scores in strata]
    return math.fsum(old) if old else None, math.fsum(new)
