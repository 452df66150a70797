"""Stop a candidate once the full run's verdict on it is all but certain. The final test stays as it is.

Each check's mean can still move only so far. The gate is applied twice to the full run as projected: with every mean
at its worst, and with every mean at its best. Holm's method never rewards a worse mean, so a verdict on which the two
agree is the full run's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from prefect_evals.results.compare.checks import Check
from prefect_evals.results.compare.cluster_scores import ScoreTable
from prefect_evals.results.compare.statistics import PValues
from prefect_evals.results.gate.verdict import joint_verdict, verdicts
from prefect_evals.results.stopping.projection import Projection, Work, project
from prefect_evals.store.gate_results import Verdict

_RISK = 0.001
"""At each look and on each side, that some check's mean moves further than was allowed for."""
_STEPS = 2**16


@dataclass(frozen=True)
class Outlook:
    candidates: dict[str, Verdict | None]
    """The full run's verdict on each, or `None` while that is in doubt."""
    checks: list[Verdict | None]
    """The same for each check. With `inconclusive` in place of `None`, they add up to a settled candidate's verdict."""
    work: set[Work]
    """Who must run the next round, the baseline too. It is empty just when every candidate is settled."""


class _Extremes(NamedTuple):
    worst: PValues | None
    best: PValues | None


def curtail(table: ScoreTable, checks: Sequence[Check]) -> Outlook:
    """`checks` are all the run's, since they share its error rate. It keeps no state between looks."""
    projections = [project(table, check) for check in checks]
    extremes = [_extremes(*pair, _RISK / len(checks)) for pair in zip(checks, projections, strict=True)]
    rules = [check.rule for check in checks]
    at_worst = verdicts([found.worst for found in extremes], rules)
    at_best = verdicts([found.best for found in extremes], rules)
    settled = [worst if worst == best else None for worst, best in zip(at_worst, at_best, strict=True)]

    def work_for(indexes: Sequence[int]) -> set[Work]:
        return {work for index in indexes if not settled[index] for work in projections[index].work}

    outlook = Outlook({}, settled, set())
    for candidate in dict.fromkeys(check.candidate for check in checks):
        own = [index for index, check in enumerate(checks) if check.candidate == candidate]
        worst, best = (joint_verdict(found[index] for index in own) for found in (at_worst, at_best))
        outlook.candidates[candidate] = worst if worst == best else None
        if worst != best:
            # If it has run all its rows, its threshold hangs on other candidates' checks, so those go on.
            outlook.work.update(work_for(own) or work_for(range(len(checks))))
    return outlook


def _extremes(check: Check, projection: Projection, risk: float) -> _Extremes:
    so_far = projection.so_far
    if not projection.work:
        p_values = so_far.p_values(check.rule) if so_far else None
        return _Extremes(p_values, p_values)
    surely_worse, surely_better = PValues(better=1, worse=0), PValues(better=0, worse=1)
    if not so_far:
        return _Extremes(surely_worse, surely_better)
    if check.kind == "max_broken":
        return _Extremes(_most_broken(projection, risk), so_far.p_values("observed"))
    if projection.is_too_early:
        return _Extremes(surely_worse, surely_better)
    movement, claim = projection.movement(), projection.at_the_end()
    fall, rise = -movement.low(risk, _STEPS), -movement.negated().low(risk, _STEPS)
    # A lower mean is a higher bound.
    worst, best = replace(claim, bound=claim.bound + fall), replace(claim, bound=claim.bound - rise)
    return _Extremes(worst.p_values(check.rule), best.p_values(check.rule))


def _most_broken(projection: Projection, risk: float) -> PValues:
    """The count only grows, so its best is the count so far. At its worst, it is a share of all the samples."""
    assert projection.so_far
    if projection.is_too_early:
        return PValues(better=1, worse=0)
    (share_done,) = projection.shares_done.values()
    bound = projection.so_far.bound * share_done - projection.movement().low(risk, _STEPS)
    return replace(projection.so_far, bound=bound).p_values("observed")
