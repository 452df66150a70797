"""What a run's gate will check, settled before anything is generated."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from prefect_evals.errors import DamagedVersion, InputError, suggest, within
from prefect_evals.planning.plan import Plan
from prefect_evals.results.compare.sides import Side, find_side
from prefect_evals.results.compare.statistics import ALPHA
from prefect_evals.scoring.judge import Judge
from prefect_evals.spec.gate import Gate, keys_for
from prefect_evals.store.aliases import aliases_of
from prefect_evals.store.runs import parse_reference
from prefect_evals.store.store import Store
from prefect_evals.utils.references import is_version


class GateCheck(NamedTuple):
    benchmark: str
    candidate: str
    metric: str
    bound: float
    """The margin, or the floor."""


class _GatedMetric(NamedTuple):
    benchmark: str
    candidate: str
    metric: str


@dataclass(frozen=True)
class GateRules:
    gate: Gate
    margins: list[GateCheck]
    floors: list[GateCheck]
    stored: Side | None
    """The baseline, if it is in the store. An alias is read once, so it cannot move under the run."""
    no_baseline: str | None
    """Why the stored baseline cannot be had: its alias has yet to be given, or its version is damaged."""
    replaces: str | None
    """The version that the alias to promote named when the run began."""
    missing: list[GateCheck]
    """The stored baseline's metrics that would have a margin if this run had them."""
    idle_ignores: list[str]
    """The names in `ignore` that match nothing."""

    @property
    def alpha(self) -> float:
        """What the surest check must reach."""
        return ALPHA / (len(self.margins) + len(self.floors))


def rules_of(plan: Plan) -> GateRules | None:
    gate = plan.spec.gate
    if not gate:
        return None
    store = Store(plan.store)
    with within("gate"):
        gated = list(_gated_metrics(plan, gate))
        _refuse_unknown_metrics(gate, gated)
        margins = list(_checks(gated, gate.margin))
        if gate.baseline and not margins:
            raise InputError("`ignore` leaves nothing to compare with the baseline. List less in it")
        # Before the baseline, so that a move between the two readings costs this run its promotion.
        replaces = aliases_of(store, plan.spec.name).get(gate.promote) if gate.promote else None
        stored, no_baseline = None, None
        if gate.baseline in plan.spec.candidates:
            _require_baseline_on(plan, gate.baseline, margins)
        elif gate.baseline:
            no_baseline = _awaited_alias(store, plan, gate.baseline)
            try:
                stored = None if no_baseline else _stored_baseline(store, plan, gate.baseline)
            except DamagedVersion as error:  # This run may be the one that repairs it.
                no_baseline = f"the baseline's {str(error).rstrip('.')}"
    return GateRules(
        gate=gate,
        margins=margins,
        floors=list(_checks(gated, gate.floor)),
        stored=stored,
        no_baseline=no_baseline,
        replaces=replaces,
        missing=_missing(gate, stored, margins) if stored else [],
        idle_ignores=_idle_ignores(gate, gated + _metrics_of(stored) if stored else gated),
    )


def _gated_metrics(plan: Plan, gate: Gate) -> Iterator[_GatedMetric]:
    for benchmark, candidate in plan.spec.pairs():
        if candidate != gate.baseline and (not gate.candidates or candidate in gate.candidates):
            for scorer in plan.benchmarks[benchmark].scorers:
                if not (isinstance(scorer, Judge) and scorer.against == candidate):
                    yield _GatedMetric(benchmark, candidate, scorer.metric_name)


def _metrics_of(side: Side) -> list[_GatedMetric]:
    return [_GatedMetric(name, side.candidate, metric) for name in side.benchmarks for metric in side.metrics(name)]


def _checks(gated: list[_GatedMetric], bound_of: Callable[[str, str], float | None]) -> Iterator[GateCheck]:
    for benchmark, candidate, metric in gated:
        bound = bound_of(benchmark, metric)
        if bound is not None:
            yield GateCheck(benchmark, candidate, metric, bound)


def _missing(gate: Gate, baseline: Side, margins: list[GateCheck]) -> list[GateCheck]:
    """A gated candidate of the baseline's name must have all its metrics. Otherwise any gated candidate may."""
    candidates = list(dict.fromkeys(check.candidate for check in margins))
    heirs = [baseline.candidate] if baseline.candidate in candidates else candidates
    checked = {(check.benchmark, check.metric) for check in margins if check.candidate in heirs}
    due = _checks(_metrics_of(baseline), gate.margin)
    return [check._replace(candidate=heirs[0]) for check in due if (check.benchmark, check.metric) not in checked]


def _idle_ignores(gate: Gate, metrics: list[_GatedMetric]) -> list[str]:
    known = {key for benchmark, _, metric in metrics for key in (benchmark, *keys_for(benchmark, metric))}
    return [name for name in gate.ignore if name not in known]


def _refuse_unknown_metrics(gate: Gate, gated: list[_GatedMetric]) -> None:
    if not gated:
        raise InputError("no candidate but the baseline has a score. Add a candidate, or `scorers`")
    known = dict.fromkeys(key for benchmark, _, metric in gated for key in reversed(keys_for(benchmark, metric)))
    margins = gate.max_drop if isinstance(gate.max_drop, Mapping) else {}
    for name, bounds in (("max_drop", margins), ("floors", gate.floors)):
        for key in bounds:
            if key not in known:
                raise InputError(f"`{name}`: no gated candidate has the metric {key!r}. {suggest(key, known)}")


def _awaited_alias(store: Store, plan: Plan, baseline: str) -> str | None:
    """An evaluation's own alias cannot exist before its first promotion."""
    name, alias, _ = parse_reference(store, baseline)
    if name != plan.spec.name or not alias or is_version(alias) or aliases_of(store, name):
        return None
    return f"there is no baseline yet. Make one with `prefect-evals promote NAME@VERSION {alias}`"


def _stored_baseline(store: Store, plan: Plan, baseline: str) -> Side:
    if parse_reference(store, baseline).without_candidate == plan.spec.name:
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


def _require_baseline_on(plan: Plan, baseline: str, margins: list[GateCheck]) -> None:
    for check in margins:
        if (check.benchmark, baseline) not in plan.spec.pairs():
            raise InputError(
                f"the baseline {baseline!r} is not among the `candidates` of the benchmark {check.benchmark!r}. List "
                "it there, or give `max_drop` for the other benchmarks only, as {BENCHMARK.METRIC: 0.03}"
            )
