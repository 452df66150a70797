"""What a run's gate will check, settled before anything is generated."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from prefect_evals.errors import DamagedVersion, InputError, suggest, within
from prefect_evals.planning.plan import Plan
from prefect_evals.results.compare.sides import Side, find_side, split_reference
from prefect_evals.results.compare.statistics import ALPHA
from prefect_evals.scoring.judge import Judge
from prefect_evals.spec.gate import Gate, keys_for
from prefect_evals.store.aliases import aliases_of
from prefect_evals.store.store import Store
from prefect_evals.utils.references import is_version


class Check(NamedTuple):
    benchmark: str
    candidate: str
    metric: str
    bound: float
    """The margin, or the floor."""


@dataclass(frozen=True)
class GateRules:
    gate: Gate
    margins: list[Check]
    floors: list[Check]
    stored: Side | None
    """The baseline, if it is in the store. An alias is read once, so it cannot move under the run."""
    no_baseline: str | None
    """Why the stored baseline cannot be had: its alias has yet to be given, or its version is damaged."""
    replaces: str | None
    """The version that the alias to promote named when the run began."""
    missing: list[Check]
    """The stored baseline's metrics that would have a margin if this run had them."""
    idle_ignores: list[str]

    @property
    def alpha(self) -> float:
        """What the surest check must reach."""
        return ALPHA / (len(self.margins) + len(self.floors))


def rules_of(plan: Plan) -> GateRules | None:
    if not (gate := plan.spec.gate):
        return None
    with within("gate"):
        store, scored = Store(plan.store), list(_scored(plan, gate))
        _refuse_unknown_metrics(gate, scored)
        margins, floors = (
            [Check(*names, bound) for names in scored if (bound := bound_of(names[0], names[2])) is not None]
            for bound_of in (gate.margin, gate.floor)
        )
        if gate.baseline and not margins:
            raise InputError("`ignore` leaves nothing to compare with the baseline. List less in it")
        if gate.baseline in plan.spec.candidates:
            _require_baseline_on(plan, str(gate.baseline), margins)
        # Before the baseline, so that a move between the two readings costs this run its promotion.
        replaces = aliases_of(store, plan.spec.name).get(gate.promote) if gate.promote else None
        stored, no_baseline = None, _awaited_alias(store, plan, gate.baseline)
        try:
            stored = None if no_baseline else _stored_baseline(store, plan, gate.baseline)
        except DamagedVersion as error:  # This run may be the one that mends it.
            no_baseline = f"the baseline's {str(error).rstrip('.')}"
        then = [(name, metric) for name in stored.benchmarks for metric in stored.metrics(name)] if stored else []
        missing = _missing(gate, stored.candidate, then, margins) if stored else []
        pairs = [*then, *((benchmark, metric) for benchmark, _, metric in scored)]
        known = {key for benchmark, metric in pairs for key in (benchmark, *keys_for(benchmark, metric))}
        idle_ignores = [name for name in gate.ignore if name not in known]
        return GateRules(gate, margins, floors, stored, no_baseline, replaces, missing, idle_ignores)


def _missing(gate: Gate, namesake: str, baselines: list[tuple[str, str]], margins: list[Check]) -> list[Check]:
    """A gated candidate of the baseline's name must have them all. Otherwise any gated candidate may."""
    gated = list(dict.fromkeys(check.candidate for check in margins))
    heirs = [namesake] if namesake in gated else gated
    checked = {(check.benchmark, check.metric) for check in margins if check.candidate in heirs}
    return [
        Check(benchmark, heirs[0], metric, margin)
        for benchmark, metric in baselines
        if (benchmark, metric) not in checked and (margin := gate.margin(benchmark, metric)) is not None
    ]


def _scored(plan: Plan, gate: Gate) -> Iterator[tuple[str, str, str]]:
    for benchmark, candidate in plan.spec.pairs():
        if candidate != gate.baseline and candidate in (gate.candidates or [candidate]):
            for scorer in plan.benchmarks[benchmark].scorers:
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


def _awaited_alias(store: Store, plan: Plan, baseline: str | None) -> str | None:
    if not baseline or baseline in plan.spec.candidates:
        return None
    name, _, alias = split_reference(store, baseline)[0].partition("@")
    if name != plan.spec.name or not alias or is_version(alias) or aliases_of(store, name):
        return None
    return f"there is no baseline yet. Make one with `prefect-evals promote NAME@VERSION {alias}`"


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
    except InputError as error:
        if isinstance(error, DamagedVersion) or set(baseline) & {"@", ":"}:
            raise
        raise InputError(
            f"the baseline {baseline!r} is no candidate, nor a stored one, which is written NAME@VERSION:CANDIDATE. "
            + suggest(baseline, plan.spec.candidates)
        ) from None


def _require_baseline_on(plan: Plan, baseline: str, margins: list[Check]) -> None:
    for check in margins:
        if (check.benchmark, baseline) not in plan.spec.pairs():
            raise InputError(
                f"the baseline {baseline!r} is not among the `candidates` of the benchmark {check.benchmark!r}. List "
                "it there, or give `max_drop` for the other benchmarks only, as {BENCHMARK.METRIC: 0.03}"
            )
