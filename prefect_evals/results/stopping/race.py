"""Find the best of many candidates without running them all to the end.

At each look, the leader is the best of those that have run furthest, unless one that has run less is ahead of it by
more than the tolerance. Another candidate stops once it surely could not lead the leader by more than the tolerance in
the full run. It goes on again if a new leader puts that in doubt, so tolerances never add up along a chain of leaders.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prefect_evals.results.compare.checks import Check, Scope, Suite
from prefect_evals.results.compare.cluster_scores import NotComparable, ScoreTable, by_benchmark, values_of
from prefect_evals.results.compare.statistics import ALPHA
from prefect_evals.results.stopping.projection import Projection, Work, project

_RISK = 0.001
"""At each look, for one rival."""
_RISK_OF_ALL = 0.005
"""At each look, over many rivals, since any of them may lead by luck."""


@dataclass(frozen=True)
class Race:
    candidates: Sequence[str]
    scope: Scope
    tolerance: float
    """In the metric's own units."""
    higher_is_better: bool = True
    suite: Suite = ()
    """For a race on `OVERALL`."""

    def check(self, candidate: str, rival: str) -> Check:
        """That the one is no worse than the other by more than the tolerance."""
        return Check(
            "max_drop", candidate, self.scope, self.tolerance, rival, "confident", self.higher_is_better, self.suite
        )


@dataclass(frozen=True)
class Standings:
    """Once there is no `work`, the leader is the winner. Its own score is flattered by the choice."""

    leader: str | None
    """`None` if no candidate has a score."""
    ties: list[str]
    """On the samples that both have run, they are within the tolerance of the leader, or not shown to be worse."""
    behind: list[str]
    unranked: list[str]
    """They cannot be compared with the leader, so a winner is the best of the others only."""
    work: set[Work]
    """Who must run the next round."""


def standings(table: ScoreTable, race: Race) -> Standings:
    """It keeps no state between looks."""
    leader = _leader(table, race)
    if not leader:
        unfinished = (project(table, race.check(name, name)).work for name in race.candidates)
        return Standings(None, [], [], list(race.candidates), {work for works in unfinished for work in works})
    found = Standings(leader, [], [], [], set())
    rivals = [name for name in race.candidates if name != leader]
    for rival in rivals:
        projection = project(table, race.check(leader, rival))
        if _may_overtake(projection, min(_RISK, _RISK_OF_ALL / len(rivals))):
            found.work.update(projection.work)
        if not projection.so_far:
            found.unranked.append(rival)
        elif (lead := projection.so_far.stats).mean > race.tolerance and lead.p_above(0) <= ALPHA:
            found.behind.append(rival)
        else:
            found.ties.append(rival)
    return found


def _may_overtake(projection: Projection, risk: float) -> bool:
    if not projection.work:
        return False
    if not projection.so_far or projection.is_too_early:
        return True
    room = projection.so_far.stats.mean - projection.so_far.bound
    return projection.movement().p_above(-room) > risk


def _leader(table: ScoreTable, race: Race) -> str | None:
    """A gate can take weak candidates further than the best, so having run furthest is not enough."""
    leader = None
    for name in _best_by_progress(table, race):
        if not leader or _is_ahead(table, race, name, leader):
            leader = name
    return leader


def _is_ahead(table: ScoreTable, race: Race, candidate: str, rival: str) -> bool:
    """By more than the tolerance, on the samples that both have run."""
    so_far = project(table, race.check(candidate, rival)).so_far
    return so_far is not None and so_far.stats.mean > race.tolerance


def _best_by_progress(table: ScoreTable, race: Race) -> Iterator[str]:
    """The best of each set that has run equally far, the furthest first. Of equals, the first."""
    scopes = race.check("", "").scopes
    progress = {name: sum(table.share_done(scope, name) for scope in scopes) for name in race.candidates}
    for furthest in sorted(set(progress.values()), reverse=True):
        values = {}
        for name in (name for name in race.candidates if progress[name] == furthest):
            try:
                strata = by_benchmark(scopes, [table.scores(scope, name, None) for scope in scopes], race.suite)
            except NotComparable:
                continue
            _, value = values_of(list(strata.values()))
            values[name] = value if race.higher_is_better else -value
        if values:
            yield max(values, key=values.__getitem__)
