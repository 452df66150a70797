"""From the gate's keys to its checks. A key that names nothing, or asks for what has no meaning, is refused."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from prefect_evals.errors import InputError, suggest
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.results.compare.checks import OVERALL, Check, Kind, Scope, Suite
from prefect_evals.results.compare.reader import group_of
from prefect_evals.results.compare.suite import samples_in, scorers_of
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.labels import MacroF1
from prefect_evals.spec import Spec
from prefect_evals.spec.gate import Gate, Rule

T = TypeVar("T")

KINDS: tuple[Kind, ...] = ("max_drop", "min_recovery", "max_broken", "floors")
_EVERY_GROUP = "*"


class Gated(NamedTuple):
    """What a check could be made of."""

    candidate: str
    scope: Scope
    higher_is_better: bool = True
    suite: Suite = ()


def checks_of(plan: Plan, gate: Gate, gated: list[Gated], of_drift: list[Check]) -> list[Check]:
    """The checks of scores. Those of drift are needed only because `rule` may name them too."""
    has_other_checks = of_drift or (gate.has_budget and gated_pairs(plan.spec, gate))
    if not gated and (gate.baseline or not has_other_checks):
        raise InputError("no candidate but the baseline has a score. Add a candidate, or `scorers`")
    for kind in KINDS:
        _refuse_unknown_keys(gate, kind, gated)
    checks = [check for kind in KINDS for check in checks_of_kind(gate, kind, gated)]
    judged = (check for check in checks + of_drift if check.kind != "max_broken")
    ruled = dict.fromkeys(key for check in judged for key in names_of(check.scope))
    counted = {key for check in checks if check.kind == "max_broken" for key in names_of(check.scope)}
    for key, rule in gate.rule.items() if isinstance(gate.rule, dict) else ():
        if key not in ruled and not (key in counted and rule == "observed"):
            raise InputError(f"`rule`: {key!r} has no margin, recovery or floor to judge. {suggest(key, ruled)}")
    _refuse_what_has_no_meaning(plan, checks)
    return checks


def checks_of_kind(gate: Gate, kind: Kind, gated: list[Gated]) -> Iterator[Check]:
    bounds = getattr(gate, kind)
    baseline = None if kind == "floors" else gate.baseline
    for candidate, scope, higher_is_better, suite in gated:
        if (baseline and is_ignored(gate, scope)) or (suite and kind == "max_broken"):
            continue
        if isinstance(bounds, Mapping):
            bound = _narrowest(bounds, _keys(kind, scope))
        else:
            bound = bounds if scope.group is None else None
        if bound is not None:
            rule = "observed" if kind == "max_broken" else rule_for(gate, scope)
            yield Check(kind, candidate, scope, bound, baseline, rule, higher_is_better, suite)


def is_ignored(gate: Gate, scope: Scope) -> bool:
    return any(name in gate.ignore for name in names_of(scope))


def names_of(scope: Scope) -> list[str]:
    """All that names it or holds it, the narrowest first."""
    groups = [] if scope.group is None else _keys("max_drop", scope)
    return [*groups, f"{scope.benchmark}.{scope.metric}", scope.benchmark, scope.metric]


def _keys(kind: Kind, scope: Scope) -> list[str]:
    """What may name it under this key of the gate, the narrowest first."""
    if scope.group is not None:
        return [str(scope), str(scope._replace(group=_EVERY_GROUP))]
    narrow = f"{scope.benchmark}.{scope.metric}"
    return [narrow, scope.benchmark, scope.metric] if kind == "max_broken" else [narrow, scope.metric]


def rule_for(gate: Gate, scope: Scope) -> Rule:
    rule = _narrowest(gate.rule, names_of(scope)) if isinstance(gate.rule, dict) else gate.rule
    return rule or "confident"


def _narrowest(values: Mapping[str, T], keys: list[str]) -> T | None:
    return next((values[key] for key in keys if key in values), None)


def _named(gate: Gate, kind: Kind) -> list[str]:
    bounds = getattr(gate, kind)
    return list(bounds) if isinstance(bounds, Mapping) else []


def gated_pairs(spec: Spec, gate: Gate) -> list[tuple[str, str]]:
    """Each benchmark with each of its candidates that the gate checks."""
    names = set(gate.candidates or spec.candidates) - {gate.baseline}
    return [(benchmark, candidate) for benchmark, candidate in spec.pairs() if candidate in names]


def gated_in(plan: Plan, gate: Gate, suite: Suite) -> list[Gated]:
    scorers = scorers_of(plan)
    named = [key for kind in KINDS for key in _named(gate, kind)]
    groups = {scope: _groups_named(plan, scope, named) for scope in scorers}
    gated = []
    for benchmark, candidate in gated_pairs(plan.spec, gate):
        for scorer in plan.benchmarks[benchmark].scorers:
            if not (isinstance(scorer, Judge) and scorer.against == candidate):
                whole = Scope(benchmark, scorer.metric_name)
                scopes = [whole, *(whole._replace(group=group) for group in groups[whole])]
                gated += [Gated(candidate, scope, scorer.higher_is_better) for scope in scopes]
    for candidate in dict.fromkeys(metric.candidate for metric in gated) if suite else ():
        lacking = [part.benchmark for part in suite if (part.benchmark, candidate) not in plan.spec.pairs()]
        if not lacking:
            gated.append(Gated(candidate, OVERALL, suite=suite))
        elif OVERALL.metric in named:
            raise InputError(
                f"{candidate!r} has no `overall`, since it is not among the `candidates` of the benchmark "
                f"{lacking[0]!r}. List it there, or leave it out of `gate.candidates`"
            )
    return gated


def _groups_named(plan: Plan, whole: Scope, keys: list[str]) -> list[str]:
    """All its groups, if the gate names any. It takes a pass over the records."""
    wanted = [key.removeprefix(f"{whole}.") for key in keys if key.startswith(f"{whole}.")]
    if not (wanted and plan.spec.benchmarks[whole.benchmark].group_by):
        return []
    groups = set(groups_of(plan, whole.benchmark))
    if samples_in(plan, whole.benchmark) < plan.benchmarks[whole.benchmark].available:
        groups.update(name for name in wanted if name != _EVERY_GROUP)  # It may lie past the limit.
    return sorted(group for group in groups if group is not None)


def groups_of(plan: Plan, benchmark: str) -> np.ndarray:
    """For each sample, its group's name or `None`."""
    field = str(plan.spec.benchmarks[benchmark].group_by)
    with open_run_db(plan.run_db) as run_db:
        return np.fromiter((group_of(record.fields, field) for record in run_db.records(benchmark)), object)


def _refuse_unknown_keys(gate: Gate, kind: Kind, gated: list[Gated]) -> None:
    named = _named(gate, kind)
    if kind == "max_broken" and OVERALL.metric in named and any(metric.suite for metric in gated):
        raise InputError("`max_broken` counts the samples of one benchmark, so it cannot name `overall`. Name each")
    known = dict.fromkeys(key for metric in gated for key in reversed(_keys(kind, metric.scope)))
    for key in named:
        if key not in known:
            hint = "Set `overall: true` beside `gate`." if key == OVERALL.metric else suggest(key, known)
            raise InputError(f"`{kind}`: no gated candidate has the metric {key!r}. {hint}")


def _refuse_what_has_no_meaning(plan: Plan, checks: list[Check]) -> None:
    scorers = scorers_of(plan)
    for check in checks:
        if check.suite:
            continue
        scorer = scorers[check.scope._replace(group=None)]
        if check.scope.group is not None and isinstance(scorer, MacroF1):
            raise InputError(
                f"`{check.kind}`: {check.scope} cannot be gated, since a label's false positives may lie in other "
                "groups. Gate the group on `exact` or `acc`"
            )
        may_be_negative = scorer.declared_range and scorer.declared_range.low < 0
        if check.kind == "min_recovery" and (may_be_negative or not scorer.higher_is_better):
            why = "can be negative" if scorer.higher_is_better else "is better when lower"
            raise InputError(
                f"`min_recovery`: {check.scope} {why}, so it has no recovery. Give it a `max_drop`, and name the "
                "other metrics here"
            )
