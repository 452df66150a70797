"""The gate's bounds on drift. Each is decided and reported as a floor is, and stands among the floors."""

from prefect_evals.errors import InputError, suggest
from prefect_evals.planning.drift import kl_obstacle, reference_on
from prefect_evals.planning.plan import Plan
from prefect_evals.results.compare.checks import Check, Scope
from prefect_evals.results.gate.bounds import gated_pairs, rule_for
from prefect_evals.spec.gate import Gate

KL, TOP_TOKEN, EQUAL_OUTPUTS = "kl", "top_token_agreement", "equal_outputs"
_KEYS = {KL: "max_kl", TOP_TOKEN: "min_top_token_agreement", EQUAL_OUTPUTS: "min_equal_outputs"}


def drift_checks_of(plan: Plan, gate: Gate) -> list[Check]:
    spec, bounds = plan.spec, gate.drift
    if not bounds:
        return []
    if not spec.drift:
        raise InputError("`drift` bounds what the spec does not measure. Add `drift: {reference: NAME}` beside `gate`")
    if spec.may_stop_early:
        key = "select" if spec.select else "early_stop"
        raise InputError(f"`drift` is measured after the last sample, so it cannot go with `{key}`. Remove one")
    measured = [benchmark for benchmark in spec.benchmarks if reference_on(spec, benchmark)]
    for name in bounds.benchmarks or ():
        if name not in measured:
            raise InputError(f"`drift.benchmarks`: no drift is measured on {name!r}. {suggest(name, measured)}")
    pairs = [
        (benchmark, candidate)
        for benchmark, candidate in gated_pairs(spec, gate)
        if benchmark in (bounds.benchmarks or measured) and candidate != spec.drift.reference
    ]
    if not pairs:
        raise InputError("`drift` has no candidate to bound but the reference and the baseline. Gate another")
    checks = []
    for metric, key in _KEYS.items():
        bound = getattr(bounds, key)
        for benchmark, candidate in pairs if bound is not None else ():
            if obstacle := _obstacle(plan, metric, benchmark, candidate):
                raise InputError(
                    f"`drift.{key}` cannot be checked for {candidate!r} on {benchmark!r}, since {obstacle}. Change "
                    "that, or name what to bound in `gate.candidates` and `gate.drift.benchmarks`"
                )
            scope = Scope(benchmark, metric)
            rule = rule_for(gate, scope)
            checks.append(Check("floors", candidate, scope, bound, rule=rule, higher_is_better=metric != KL))
    return checks


def _obstacle(plan: Plan, metric: str, benchmark: str, candidate: str) -> str | None:
    if metric == KL:
        is_asked = plan.spec.drift and plan.spec.drift.kl
        obstacle = kl_obstacle(plan.spec, plan.models, plan.setups, benchmark, candidate)
        return obstacle if is_asked else "the spec's `drift` lacks `kl: true`"
    loaded = plan.benchmarks[benchmark]
    kind = loaded.lm_eval.kind if loaded.lm_eval else loaded.definition.kind
    has_given_texts = kind in ("continuation", "document")
    if metric == EQUAL_OUTPUTS:
        return "the benchmark has no outputs" if has_given_texts else None
    is_scored = any((drift.benchmark, drift.candidate) == (benchmark, candidate) for drift in plan.drift)
    return None if is_scored or has_given_texts else "it gives no log-likelihoods of the reference's outputs there"
