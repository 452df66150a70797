"""A version that lacks some of its samples, as the `ScoreTable`s that a gate and a race read."""

import functools
from dataclasses import dataclass

import numpy as np

from prefect_evals.planning.plan import Plan
from prefect_evals.results.compare.checks import Scope
from prefect_evals.results.compare.cluster_scores import ClusterScores, LastingProblem, NotComparable
from prefect_evals.results.compare.differences import difference
from prefect_evals.results.compare.metric_values import MetricValues
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.reader import HEALTH_WORDS, VersionReader
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.compare.statistics import ALPHA, ClusterStats
from prefect_evals.results.draft import Extent
from prefect_evals.results.gate.bounds import groups_of
from prefect_evals.results.gate.version_scores import VersionScores
from prefect_evals.store.documents import Manifest

_RISK = 0.001


class SharesDone:
    def __init__(self, plan: Plan) -> None:
        self._groups = functools.cache(functools.partial(groups_of, plan))

    def of(self, extent: Extent, scope: Scope, candidate: str) -> float:
        has_run = extent.get((scope.benchmark, candidate))
        if has_run is not None and scope.group is not None:
            has_run = has_run[self._groups(scope.benchmark) == scope.group]
        return float(has_run.mean()) if has_run is not None and len(has_run) else 1


@dataclass
class GateTable:
    version: VersionScores
    extent: Extent
    shares: SharesDone

    def share_done(self, scope: Scope, candidate: str) -> float:
        return self.shares.of(self.extent, scope, candidate)

    def scores(self, scope: Scope, candidate: str, baseline: str | None) -> ClusterScores:
        if not baseline:
            return self.version.scores(scope, candidate, None)
        found = self.version.compared(scope, candidate, baseline)
        if found.pairing and min(self.share_done(scope, side) for side in (candidate, baseline)) < 1:
            self._require_even_sides(found.pairing, has_problem=bool(found.problem))
        if found.problem or not found.scores:
            raise NotComparable(found.problem)
        return found.scores

    def _require_even_sides(self, pairing: Pairing, *, has_problem: bool) -> None:
        """In the full run. A build that rambles is cut off on every row, which no further row can mend."""
        if not len(pairing.paired):
            return
        limit = self.version.rules.gate.max_uneven
        labels = pairing.candidate_samples.cluster_labels[pairing.paired]
        gaps = []
        for condition in HEALTH_WORDS:
            on_candidate = pairing.candidate_samples.health[condition][pairing.paired]
            on_baseline = pairing.baseline_samples.health[condition][pairing.paired_on_baseline]
            gap = _by_cluster(on_candidate.astype(int) - on_baseline, labels, lowest=-1)
            gaps.append(gap if gap.mean >= 0 else gap.negated())
        if has_problem and any(gap.p_above(limit) <= _RISK for gap in gaps):
            raise LastingProblem("the sides are uneven")
        if any(_may_exceed(gap, limit) for gap in gaps):
            raise NotComparable("the sides may prove uneven")


@dataclass
class RaceTable:
    """An answer that is cut off is a checkpoint's own fault, so a race asks nothing of the rows' health."""

    reader: VersionReader
    manifest: Manifest
    extent: Extent
    shares: SharesDone

    def share_done(self, scope: Scope, candidate: str) -> float:
        return self.shares.of(self.extent, scope, candidate)

    def scores(self, scope: Scope, candidate: str, baseline: str | None) -> ClusterScores:
        for name in filter(None, (candidate, baseline)):
            if Side(self.manifest, name).metrics(scope.benchmark)[scope.metric]["value"] is None:
                raise NotComparable(f"{name} has no value")
        side = Side(self.manifest, candidate)
        if not baseline:
            metric = side.metrics(scope.benchmark)[scope.metric]
            return MetricValues(side, metric, self.reader.samples(side, scope.benchmark)).by_cluster()
        found = difference(Pairing(self.reader, Side(self.manifest, baseline), side, scope.benchmark), scope.metric)
        if not found.scores:
            raise NotComparable(found.problem)
        return found.scores


def may_end_incomplete(reader: VersionReader, manifest: Manifest, extent: Extent, max_failed: float) -> bool:
    """Whether the failures so far leave it in doubt that the full run would be complete."""
    if not manifest["complete"]:
        return True
    for counts in manifest["rows"]:
        if counts["failed"] and (counts["benchmark"], counts["candidate"]) in extent:
            samples = reader.samples(Side(manifest, counts["candidate"]), counts["benchmark"])
            if _may_exceed(_by_cluster(samples.health["failed"], samples.cluster_labels, lowest=0), max_failed):
                return True
    return False


def _by_cluster(values: np.ndarray, labels: np.ndarray, *, lowest: int) -> ClusterStats:
    _, numbers = np.unique(labels, return_inverse=True)
    return ClusterStats.of(np.bincount(numbers, values), np.bincount(numbers), lowest, 1)


def _may_exceed(share: ClusterStats, limit: float) -> bool:
    """What has not been seen at all is not waited for."""
    return share.mean > 0 and share.p_below(limit) > ALPHA
