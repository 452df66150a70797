"""What a run's gate will check, settled before anything is generated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from prefect_evals.errors import DamagedVersion, InputError, suggest, within
from prefect_evals.planning.plan import Plan
from prefect_evals.results.compare.checks import Check, Scope, Suite
from prefect_evals.results.compare.sides import Side, find_side
from prefect_evals.results.compare.statistics import ALPHA
from prefect_evals.results.compare.suite import samples_in, scorers_of, suite_in, suite_of
from prefect_evals.results.gate.bounds import KINDS, Gated, checks_of, checks_of_kind, gated_in, is_ignored, names_of
from prefect_evals.results.gate.drift_checks import drift_checks_of
from prefect_evals.spec.gate import Gate
from prefect_evals.store.aliases import aliases_of
from prefect_evals.store.runs import parse_reference
from prefect_evals.store.store import Store
from prefect_evals.store.versions import RUN_IN_FULL
from prefect_evals.utils.references import is_version


@dataclass(frozen=True)
class GateRules:
    gate: Gate
    checks: list[Check]
    suite: Suite
    stored: Side | None
    """The baseline, if it is in the store. An alias is read once, so it cannot move under the run."""
    no_baseline: str | None
    """Why the stored baseline cannot be had: its alias has yet to be given, or its version is damaged."""
    replaces: str | None
    """The version that the alias to promote named when the run began."""
    missing: list[Check]
    """The stored baseline's metrics that would be compared if this run had them."""
    idle_ignores: list[str]
    """The names in `ignore` that match nothing."""
    drift: list[Check]

    @property
    def alpha(self) -> float:
        """What the surest check must reach to pass."""
        return ALPHA / max(1, sum(check.rule == "confident" for check in self.checks + self.drift))

    @property
    def compared(self) -> set[tuple[str, str]]:
        """The benchmarks and metrics on which the baseline is read, for a check or for the suite's recovery."""
        scopes = [scope for check in self.checks if check.baseline for scope in check.scopes]
        return {(scope.benchmark, scope.metric) for scope in [*scopes, *(part.scope for part in self.suite)]}


def rules_of(plan: Plan) -> GateRules | None:
    suite = suite_of(plan)  # One that cannot be scored is refused now, with or without a gate.
    gate = plan.spec.gate
    if not gate:
        return None
    store = Store(plan.store)
    with within("gate"):
        gated = gated_in(plan, gate, suite)
        drift = drift_checks_of(plan, gate)
        checks = checks_of(plan, gate, gated, drift)
        comparisons = [check for check in checks if check.baseline]
        if gate.baseline and not comparisons:
            raise InputError("`ignore` leaves nothing to compare with the baseline. List less in it")
        # Before the baseline, so that a move between the two readings costs this run its promotion.
        replaces = aliases_of(store, plan.spec.name).get(gate.promote) if gate.promote else None
        stored, no_baseline = None, None
        if gate.baseline in plan.spec.candidates:
            _require_baseline_on(plan, gate.baseline, comparisons)
        elif gate.baseline:
            no_baseline = _awaited_alias(store, plan, gate.baseline)
            try:
                stored = None if no_baseline else _stored_baseline(store, plan, gate.baseline)
            except DamagedVersion as error:  # This run may be the one that repairs it.
                no_baseline = f"the baseline's {str(error).rstrip('.')}"
            if stored and "stopped" in stored.manifest:
                raise InputError(
                    f"{stored.version} stopped early, so it cannot be a baseline. {RUN_IN_FULL}, and name that version"
                )
    scopes = [metric.scope for metric in gated] + (_scopes_of(stored) if stored else [])
    known = {name for scope in scopes for name in names_of(scope)}
    return GateRules(
        gate=gate,
        checks=checks,
        suite=suite,
        stored=stored,
        no_baseline=no_baseline,
        replaces=replaces,
        missing=list(dict.fromkeys(_missing(plan, gate, stored, comparisons))) if stored else [],
        idle_ignores=[name for name in gate.ignore if name not in known],
        drift=drift,
    )


def _scopes_of(side: Side) -> list[Scope]:
    results = side.manifest["metrics"] + side.manifest.get("groups", [])
    own = (result for result in results if result["candidate"] == side.candidate)
    return [Scope(result["benchmark"], result["metric"], result.get("group")) for result in own]


def _missing(plan: Plan, gate: Gate, baseline: Side, comparisons: list[Check]) -> Iterator[Check]:
    """A gated candidate of the baseline's name must have all its metrics. Otherwise any gated candidate may."""
    candidates = list(dict.fromkeys(check.candidate for check in comparisons))
    heirs = [baseline.candidate] if baseline.candidate in candidates else candidates
    inherited = [check for check in comparisons if check.candidate in heirs]
    checked = {check.scope for check in inherited}
    limited = {name for name, loaded in plan.benchmarks.items() if samples_in(plan, name) < loaded.available}
    scopes = [scope for scope in _scopes_of(baseline) if scope.group is None or scope.benchmark not in limited]
    lacking = [Gated(heirs[0], scope) for scope in scopes if scope not in checked]
    due = [check for kind in KINDS if kind != "floors" for check in checks_of_kind(gate, kind, lacking)]
    yield from due
    # Dropping a benchmark must not be a way to pass `overall`.
    if of_suite := next((check for check in inherited if check.suite), None):
        accounted_for = {*scorers_of(plan), *(check.scope for check in due)}
        for scope in (part.scope for part in suite_in(baseline.manifest)):
            if scope in scopes and scope not in accounted_for and not is_ignored(gate, scope):
                yield replace(of_suite, scope=scope, suite=())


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


def _require_baseline_on(plan: Plan, baseline: str, comparisons: list[Check]) -> None:
    for check in comparisons:
        for benchmark, _, _ in check.scopes:
            if (benchmark, baseline) not in plan.spec.pairs():
                way_out = f"give `{check.kind}` for the other benchmarks only, as {{BENCHMARK.METRIC: {check.bound:g}}}"
                raise InputError(
                    f"the baseline {baseline!r} is not among the `candidates` of the benchmark {benchmark!r}. List it "
                    f"there, or {'leave that out of `overall`' if check.suite else way_out}"
                )
