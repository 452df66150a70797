"""What will keep a gate from passing, or from failing, whatever the candidates say."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.results.clusters import cached_clusters
from prefect_evals.results.compare.checks import Check
from prefect_evals.results.compare.suite import range_of, scorers_of
from prefect_evals.results.gate.bounds import groups_of
from prefect_evals.results.gate.rules import GateRules
from prefect_evals.scoring.base import Range, Scorer


def gate_warnings(plan: Plan, rules: GateRules | None) -> list[str]:
    return [f"The gate: {warning}" for warning in dict.fromkeys(_warnings(plan, rules))] if rules else []


def _warnings(plan: Plan, rules: GateRules) -> Iterator[str]:
    if rules.no_baseline:
        yield f"this run cannot pass, since {rules.no_baseline}."
    if lacking := ", ".join(dict.fromkeys(str(check.scope) for check in rules.missing)):
        yield f"this run cannot pass, since the baseline also has {lacking}. Restore that, or list it in `gate.ignore`."
    for name in rules.idle_ignores:
        yield f"neither this run nor the baseline has {name!r}, which `ignore` lists."
    scorers, sizes = scorers_of(plan), _Sizes(plan)
    for check in rules.checks:
        stored = rules.stored if check.baseline else None
        absent = [scope.benchmark for scope in check.scopes if stored and scope.benchmark not in stored.benchmarks]
        scorer = None if check.suite else scorers[check.scope._replace(group=None)]
        if absent:
            yield f"{stored} has no benchmark {absent[0]!r}, so this run cannot pass."
        elif warning := _about(check, scorer, sizes.of(check), rules.alpha):
            names = [check.scope.metric] if check.suite else [name for name in check.scope if name is not None]
            yield f"{', '.join(names)}: {warning}."


class _Size(NamedTuple):
    """How many pieces of evidence a check has, and what they are."""

    pieces: int
    noun: str


class _Sizes:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._of_benchmark = functools.cache(self._measure)
        self._groups = functools.lru_cache(maxsize=1)(functools.partial(groups_of, plan))
        self._candidates = dict(plan.spec.pairs())

    def of(self, check: Check) -> _Size:
        if not check.suite:
            return self._of_benchmark(check.scope.benchmark, check.scope.group)
        # The benchmark whose clusters weigh most decides how sure the whole can be.
        weights: dict[str, float] = {}
        for part in check.suite:
            weights[part.benchmark] = weights.get(part.benchmark, 0) + part.weight
        pieces = min(self._of_benchmark(name, None).pieces / weight for name, weight in weights.items())
        return _Size(round(pieces), "effective samples")

    def _measure(self, benchmark: str, group: str | None) -> _Size:
        with open_run_db(self._plan.run_db) as run_db:
            labels = cached_clusters(self._plan, run_db, benchmark, self._candidates[benchmark])
        if group is not None:
            labels = labels[self._groups(benchmark) == group]
        count = len(np.unique(labels))
        if self._plan.spec.benchmarks[benchmark].cluster:
            return _Size(count, "clusters")
        return _Size(count, "samples" if count == len(labels) else "distinct samples")


def _about(check: Check, scorer: Scorer | None, size: _Size, alpha: float) -> str | None:
    """`overall` has no scorer."""
    if scorer and scorer.totals().aggregation is None:
        way_out = "Remove its floor" if check.kind == "floors" else f"Give `{check.kind}` by metric, and leave it out"
        return f"it has no confidence interval, so it can never pass. {way_out}"
    ends = range_of(scorer) if scorer else Range(0, 1)
    match check.kind:
        case "max_drop":
            return _about_margin(check, ends, size, alpha)
        case "min_recovery":
            return _about_recovery(check, size, alpha)
        case "floors" if ends and (check.higher_is_better or (scorer and scorer.declared_range)):
            return _about_floor(check, ends, size, alpha)
    return None


def _in_its_own_units(bound: str, ends: Range, outcome: str) -> str:
    return (
        f"{bound} is in the metric's own units. If that runs from {ends.low:g} to {ends.high:g}, nothing can {outcome}"
    )


def _about_margin(check: Check, ends: Range | None, size: _Size, alpha: float) -> str | None:
    margin = check.bound
    if not margin and check.rule == "confident":
        return "with a margin of 0, only a candidate that is shown to be better can pass, and never an equal one"
    if not ends:
        return None
    share = margin / (ends.high - ends.low)
    if share >= 1:
        return _in_its_own_units(f"the margin of {margin:g}", ends, "fail")
    if check.rule != "confident":
        return None
    needed = math.ceil(math.log(alpha) / math.log1p(-share))
    if size.pieces < needed:
        return (
            f"{size.pieces} {size.noun} are too few to pass a margin of {margin:g}. Even the baseline's own answers "
            f"would need {needed}. Add data, widen the margin, {_other_ways(check)}"
        )
    return None


def _about_recovery(check: Check, size: _Size, alpha: float) -> str | None:
    if check.rule != "confident":
        return None
    if check.bound >= 1:
        return f"with a recovery of {check.bound:g}, only a candidate that is shown to be better can pass"
    needed = math.ceil(math.log(alpha) / math.log(check.bound))
    if size.pieces < needed:
        return (
            f"{size.pieces} {size.noun} are too few to pass a recovery of {check.bound:g}. Even the baseline's own "
            f"answers would need {needed} if its score were perfect, and more the lower it is. Add data, ask for less, "
            f"{_other_ways(check)}"
        )
    return None


def _about_floor(check: Check, ends: Range, size: _Size, alpha: float) -> str | None:
    floor = check.bound
    above_the_worst = floor - ends.low if check.higher_is_better else ends.high - floor
    share = above_the_worst / (ends.high - ends.low)
    if share > 1 or (share == 1 and check.rule == "confident"):
        return _in_its_own_units(f"the floor of {floor:g}", ends, "pass")
    needed = math.ceil(math.log(alpha) / math.log(share)) if share > 0 and check.rule == "confident" else 0
    if size.pieces < needed:
        return (
            f"{size.pieces} {size.noun} are too few to pass a floor of {floor:g}. Even perfect answers would need "
            f"{needed}. Add data, {_other_ways(check)}"
        )
    return None


def _other_ways(check: Check) -> str:
    rules = "or set `rule` to `observed` or `unless_worse`"
    return rules if check.suite else f"gate on `overall`, {rules}"
