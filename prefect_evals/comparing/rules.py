"""What a run's gate will check, settled before anything is generated."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from prefect_evals.comparing.evidence import ALPHA
from prefect_evals.comparing.sides import Side, find_side, split_reference
from prefect_evals.errors import InputError, suggest, within
from prefect_evals.jsontext import as_text
from prefect_evals.names import is_version
from prefect_evals.planning.ledger import open_ledger
from prefect_evals.planning.planner import Plan
from prefect_evals.scoring.base import Scorer
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.totals import BEST_VALUES
from prefect_evals.spec.gate import Gate, keys_for
from prefect_evals.store.aliases import aliases_of
from prefect_evals.store.store import Store


class Check(NamedTuple):
    benchmark: str
    candidate: str
    metric: str
    bound: float
    """The margin, or the floor."""


@dataclass(frozen=True)
class Rules:
    gate: Gate
    margins: list[Check]
    floors: list[Check]
    stored: Side | None
    """The baseline, if it is in the store. An alias is read once, so it cannot move under the run."""
    is_first: bool
    """The baseline is an alias that this evaluation has yet to give."""
    replaces: str | None
    """The version that the alias to promote named when the run began."""

    @property
    def alpha(self) -> float:
        """What the surest check must reach."""
        return ALPHA / (len(self.margins) + len(self.floors))

    @property
    def dropped(self) -> str | None:
        """In words, the stored baseline's metrics that would have a margin if this run had them."""
        checked, stored = {(each.benchmark, each.metric) for each in self.margins}, self.stored
        found = [
            f"{benchmark}.{metric}"
            for benchmark in (stored.benchmarks if stored else ())
            for metric in (stored.metrics(benchmark) if stored else ())
            if (benchmark, metric) not in checked and self.gate.margin(benchmark, metric) is not None
        ]
        return f"the baseline also has {', '.join(found)}, which this run does not check." if found else None


def rules_of(plan: Plan) -> Rules | None:
    if not (gate := plan.spec.gate):
        return None
    with within("gate"):
        store, scored = Store(plan.store), list(_scored(plan, gate))
        _refuse_unknown_metrics(gate, scored)
        margins, floors = (
            [Check(*names, bound) for names in scored if (bound := bound_of(names[0], names[2])) is not None]
            for bound_of in (gate.margin, gate.floor)
        )
        is_first = _awaits_its_alias(store, plan, gate.baseline)
        stored = None if is_first else _stored_baseline(store, plan, gate.baseline)
        if gate.baseline in plan.spec.candidates:
            _require_baseline_on(plan, str(gate.baseline), margins)
        replaces = aliases_of(store, plan.spec.name).get(gate.promote) if gate.promote else None
        return Rules(gate, margins, floors, stored, is_first, replaces)


def _scored(plan: Plan, gate: Gate) -> Iterator[tuple[str, str, str]]:
    for benchmark, candidate in plan.pairs():
        if candidate != gate.baseline and candidate in (gate.candidates or [candidate]):
            for scorer in plan.scorers[benchmark]:
                if not (isinstance(scorer, Judge) and scorer.against == candidate):
                    yield benchmark, candidate, scorer.metric_name


def _refuse_unknown_metrics(gate: Gate, scored: list[tuple[str, str, str]]) -> None:
    if not scored:
        raise InputError("no candidate but the baseline has a score. Add a candidate, or `scorers`")
    known = dict.fromkeys(key for benchmark, _, metric in scored for key in reversed(keys_for(benchmark, metric)))
    for name, given in (("max_drop", gate.max_drop), ("floors", gate.floors)):
        for key in given if isinstance(given, Mapping) else ():
            if key not in known:
                raise InputError(f"`{name}`: no gated candidate has the metric {key!r}. {suggest(key, known)}")


def _awaits_its_alias(store: Store, plan: Plan, baseline: str | None) -> bool:
    if not baseline or baseline in plan.spec.candidates:
        return False
    name, _, alias = split_reference(store, baseline)[0].partition("@")
    return name == plan.spec.name and not is_version(alias) and not aliases_of(store, name)


def _stored_baseline(store: Store, plan: Plan, baseline: str | None) -> Side | None:
    if not baseline or baseline in plan.spec.candidates:
        return None
    if split_reference(store, baseline)[0] == plan.spec.name:
        raise InputError(
            f"the baseline {baseline!r} is this evaluation's latest version, so a candidate that failed would pass on "
            f"the next run. Name an alias or a version, as in {plan.spec.name}@production:CANDIDATE"
        )
    try:
        return find_side(store, baseline)
    except InputError:
        if set(baseline) & {"@", ":"}:
            raise
        raise InputError(
            f"the baseline {baseline!r} is no candidate, nor a stored one, which is written NAME@VERSION:CANDIDATE. "
            + suggest(baseline, plan.spec.candidates)
        ) from None


def _require_baseline_on(plan: Plan, baseline: str, margins: list[Check]) -> None:
    for check in margins:
        if (check.benchmark, baseline) not in plan.pairs():
            raise InputError(
                f"the baseline {baseline!r} is not among the `candidates` of the benchmark {check.benchmark!r}. List "
                "it there, or give `max_drop` for the other benchmarks only, as {BENCHMARK.METRIC: 0.03}"
            )


def doubts_about_gate(plan: Plan, rules: Rules) -> list[str]:
    """What will keep it from passing, or from failing, whatever the candidates say."""
    doubts = [f"there is no {rules.gate.baseline} yet, so this run cannot pass."] if rules.is_first else []
    doubts += filter(None, [rules.dropped])
    with open_ledger(plan.ledger) as ledger:
        clusters = {}
        for name in {check.benchmark for check in rules.margins + rules.floors}:
            column, samples = plan.spec.benchmarks[name].cluster, ledger.samples(name)
            names = {as_text(each.fields[column]) for _, each in samples} if column else None
            clusters[name] = len(names) if names else ledger.count_samples(name)
    checks = [(each, _about_margin) for each in rules.margins] + [(each, _about_floor) for each in rules.floors]
    for (benchmark, _, metric, bound), about in checks:
        (scorer,) = (each for each in plan.scorers[benchmark] if each.metric_name == metric)
        noun = "clusters" if plan.spec.benchmarks[benchmark].cluster else "samples"
        if about is _about_margin and rules.stored and benchmark not in rules.stored.benchmarks:
            doubts.append(f"{rules.stored} has no benchmark {benchmark!r}, so this run cannot pass.")
        elif doubt := about(scorer, bound, clusters[benchmark], noun, rules.alpha):
            doubts.append(f"{benchmark}, {metric}: {doubt}.")
    return [f"The gate: {doubt}" for doubt in dict.fromkeys(doubts)]


def _about_margin(scorer: Scorer, margin: float, count: int, noun: str, alpha: float) -> str | None:
    if (way := scorer.totals().way) is None:
        return "it has no interval, so it can never pass. Give `max_drop` by metric, and leave it out"
    if not margin:
        return "with a margin of 0, only a candidate that is shown to be better can pass, and never an equal one"
    if not (best := BEST_VALUES.get(way, 1)):
        return None
    if margin >= best:
        return f"the margin of {margin:g} is in the metric's own units. If that runs from 0 to {best}, nothing can fail"
    if count < (needed := math.ceil(math.log(alpha) / math.log1p(-margin / best))):
        return (
            f"{count} {noun} are too few to pass a margin of {margin:g}. Even the baseline's own answers would need "
            f"{needed}. Add data, or widen the margin"
        )
    return None


def _about_floor(scorer: Scorer, floor: float, count: int, noun: str, alpha: float) -> str | None:
    if (way := scorer.totals().way) is None:
        return "it has no interval, so it can never pass. Remove its floor"
    if not (best := BEST_VALUES.get(way, 1)) or not scorer.higher_is_better or floor <= 0:
        return None
    if floor >= best:
        return f"the floor of {floor:g} is in the metric's own units. If that runs from 0 to {best}, nothing can pass"
    if count < (needed := math.ceil(math.log(alpha) / math.log(floor / best))):
        return f"{count} {noun} are too few to pass a floor of {floor:g}. Even perfect answers would need {needed}"
    return None
