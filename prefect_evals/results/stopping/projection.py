"""What the rows so far, which are a random part of the full run's, say of a claim on them all."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from prefect_evals.results.compare.checks import Check
from prefect_evals.results.compare.cluster_scores import LastingProblem, NotComparable, ScoreTable
from prefect_evals.results.compare.statistics import ClusterStats, pooled
from prefect_evals.results.gate.claims import Claim, claim_in
from prefect_evals.results.stopping.schedule import FEWEST_CLUSTERS


class Work(NamedTuple):
    """A candidate that needs more samples of a benchmark."""

    benchmark: str
    candidate: str


@dataclass(frozen=True)
class Projection:
    so_far: Claim | None
    """`None` if the check has a problem."""
    shares_done: Mapping[str, float]
    """By benchmark, on both sides."""
    work: frozenset[Work]
    """The check's sides that have samples left."""

    @property
    def is_too_early(self) -> bool:
        """A problem of the first rows may be none of the whole, so it settles nothing either."""
        if not self.so_far:
            return bool(self.work)
        strata = self.so_far.strata.items()
        return any(self.shares_done[name] < 1 and stats.counts.sum() < FEWEST_CLUSTERS for name, stats in strata)

    def at_the_end(self) -> Claim:
        """The full run's claim, if the other rows are like these."""
        assert self.so_far
        strata = {name: _grown(stats, self.shares_done[name]) for name, stats in self.so_far.strata.items()}
        return Claim(strata, self.so_far.bound)

    def movement(self) -> ClusterStats:
        """Of the mean, between now and the end: its error so far, less the part that the full run will share."""
        assert self.so_far
        return pooled([_left_open(stats, self.shares_done[name]) for name, stats in self.so_far.strata.items()])


def project(table: ScoreTable, check: Check) -> Projection:
    sides = [check.candidate, check.baseline] if check.baseline else [check.candidate]
    shares = {Work(scope.benchmark, side): table.share_done(scope, side) for scope in check.scopes for side in sides}
    # Both sides run in one order, so the one that is behind has only samples that the other has too.
    paired = {name: min(shares[Work(name, side)] for side in sides) for name, _ in shares}
    try:
        so_far = claim_in(table, check)
    except LastingProblem:
        return Projection(None, paired, frozenset())
    except NotComparable:
        so_far = None
    return Projection(so_far, paired, frozenset(work for work, share in shares.items() if share < 1))


def _grown(stats: ClusterStats, share: float) -> ClusterStats:
    """More clusters that each weigh less, so that a benchmark keeps its weight in a suite."""
    return replace(
        stats,
        totals=stats.totals * share,
        sizes=stats.sizes * share,
        counts=stats.counts / share,
        cluster_size=stats.cluster_size * share,
    )


def _left_open(stats: ClusterStats, share: float) -> ClusterStats:
    mean, correction = stats.mean, math.sqrt(1 - share)
    return replace(
        stats,
        totals=(stats.totals - mean * stats.sizes) * correction,
        lowest=(stats.lowest - mean) * correction,
        highest=(stats.highest - mean) * correction,
        cluster_size=stats.cluster_size if share < 1 else 0,
    )
