"""What will keep a gate from passing, or from failing, whatever the candidates say."""

import math
from collections.abc import Iterator

import numpy as np

from prefect_evals.planning.cases import clusters_of
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.results.compare.gate_checks import GateRules
from prefect_evals.scoring.aggregate import BEST_VALUES
from prefect_evals.scoring.base import Range, Scorer


def gate_warnings(plan: Plan, rules: GateRules) -> list[str]:
    doubts = [f"this run cannot pass, since {rules.no_baseline}."] if rules.no_baseline else []
    if lacking := ", ".join(dict.fromkeys(f"{check.benchmark}.{check.metric}" for check in rules.missing)):
        doubts.append(
            f"this run cannot pass, since the baseline also has {lacking}. Restore that, or list it in `gate.ignore`."
        )
    doubts += [f"neither this run nor the baseline has {name!r}, which `ignore` lists." for name in rules.idle_ignores]
    return [f"The gate: {doubt}" for doubt in dict.fromkeys([*doubts, *_about_checks(plan, rules)])]


def _about_checks(plan: Plan, rules: GateRules) -> Iterator[str]:
    checks = [(check, _about_margin) for check in rules.margins] + [(check, _about_floor) for check in rules.floors]
    with open_run_db(plan.run_db) as run_db:
        candidates = {check.benchmark: check.candidate for check, _ in checks}
        labels = {name: clusters_of(plan.spec, run_db, name, candidate) for name, candidate in candidates.items()}
    for (benchmark, _, metric, bound), about in checks:
        (scorer,) = (scorer for scorer in plan.benchmarks[benchmark].scorers if scorer.metric_name == metric)
        count = len(np.unique(labels[benchmark]))
        noun = "samples" if count == len(labels[benchmark]) else "distinct samples"
        noun = "clusters" if plan.spec.benchmarks[benchmark].cluster else noun
        if about is _about_margin and rules.stored and benchmark not in rules.stored.benchmarks:
            yield f"{rules.stored} has no benchmark {benchmark!r}, so this run cannot pass."
        elif doubt := about(scorer, bound, count, noun, rules.alpha):
            yield f"{benchmark}, {metric}: {doubt}."


def _range_of(scorer: Scorer, way: str) -> Range | None:
    return scorer.declared_range or (Range(0, best) if (best := BEST_VALUES.get(way, 1)) else None)


def _in_its_own_units(bound: str, ends: Range, outcome: str) -> str:
    return (
        f"{bound} is in the metric's own units. If that runs from {ends.low:g} to {ends.high:g}, nothing can {outcome}"
    )


def _about_margin(scorer: Scorer, margin: float, count: int, noun: str, alpha: float) -> str | None:
    if (way := scorer.totals().way) is None:
        return "it has no interval, so it can never pass. Give `max_drop` by metric, and leave it out"
    if not margin:
        return "with a margin of 0, only a candidate that is shown to be better can pass, and never an equal one"
    if not (ends := _range_of(scorer, way)):
        return None
    if (share := margin / (ends.high - ends.low)) >= 1:
        return _in_its_own_units(f"the margin of {margin:g}", ends, "fail")
    if count < (needed := math.ceil(math.log(alpha) / math.log1p(-share))):
        return (
            f"{count} {noun} are too few to pass a margin of {margin:g}. Even the baseline's own answers would need "
            f"{needed}. Add data, or widen the margin"
        )
    return None


def _about_floor(scorer: Scorer, floor: float, count: int, noun: str, alpha: float) -> str | None:
    if (way := scorer.totals().way) is None:
        return "it has no interval, so it can never pass. Remove its floor"
    if not (ends := _range_of(scorer, way)) or not (scorer.higher_is_better or scorer.declared_range):
        return None
    above_the_worst = floor - ends.low if scorer.higher_is_better else ends.high - floor
    if (share := above_the_worst / (ends.high - ends.low)) >= 1:
        return _in_its_own_units(f"the floor of {floor:g}", ends, "pass")
    if share > 0 and count < (needed := math.ceil(math.log(alpha) / math.log(share))):
        return f"{count} {noun} are too few to pass a floor of {floor:g}. Even perfect answers would need {needed}"
    return None
