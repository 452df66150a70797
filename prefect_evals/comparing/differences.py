"""A candidate less its baseline, on one metric."""

import math
from dataclasses import dataclass, field
from typing import Any

from scipy import special

from prefect_evals.comparing.evidence import Evidence
from prefect_evals.comparing.measures import Measure, NotComparable
from prefect_evals.comparing.pairing import ILLS, Pairing
from prefect_evals.comparing.sides import Row, Side

_NUMBERS = ("baseline_value", "value", "difference", "low", "high", "p_value")


@dataclass
class Difference:
    names: dict[str, Any]
    numbers: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(_NUMBERS))
    evidence: Evidence | None = None
    problem: str | None = None
    compared: int = 0
    fixed: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    unscored: list[str] = field(default_factory=list)
    """Paired, but with no score on one side."""

    def entry(self) -> dict[str, Any]:
        counts = {"n": self.compared} | {name: len(getattr(self, name)) for name in ("fixed", "broken", "unscored")}
        return self.names | self.numbers | counts | {"problem": self.problem}


def names_of(entry: dict[str, Any]) -> dict[str, Any]:
    facts = {
        "higher_is_better": entry.get("higher_is_better", True),
        "model_labelled": bool(entry.get("model_labelled")),
    }
    return {key: entry[key] for key in ("benchmark", "candidate", "metric")} | facts


def difference(pairing: Pairing, metric: str, *, spare_baseline: bool = False) -> Difference:
    """With `spare_baseline`, a sample that failed there is left out, and not taken for a wrong answer."""
    (_, candidate), benchmark = pairing.sides, pairing.benchmark
    entry = candidate.metrics(benchmark)[metric]
    found = Difference(names_of(entry))
    try:
        before, after = _measures(pairing, entry | found.names)
        ids = [each for each in pairing.paired if each in before.scores and each in after.scores]
        if spare_baseline and pairing.ills["failed"][0]:
            ids = [each for each in ids if not any(map(ILLS["failed"], pairing.before[each]))]
        found.unscored = sorted(set(pairing.paired).difference(ids))
        _require_same_scores(pairing, metric, before, after, ids)
        _fill_in(found, before, after, ids)
    except NotComparable as reason:
        found.problem = str(reason)
    return found


def _measures(pairing: Pairing, entry: dict[str, Any]) -> tuple[Measure, Measure]:
    (baseline, candidate), benchmark, metric = pairing.sides, pairing.benchmark, entry["metric"]
    if pairing.is_by_position:
        raise NotComparable("its samples are known by position only. Give the benchmark an `id`, and run both again")
    samples = pairing.before
    if not pairing.spans_versions and candidate.scorer(benchmark, metric).get("against") == baseline.candidate:
        # The judge has compared these two already, and the baseline would tie with itself.
        samples = {name: [rows[0]._replace(scores={metric: 0.5})] for name, rows in samples.items()}
    elif metric not in baseline.metrics(benchmark):
        raise NotComparable("the baseline has no such metric. Run it again with this scorer")
    elif _scoring(baseline, benchmark, metric) != _scoring(candidate, benchmark, metric):
        raise NotComparable("the scorer changed between the versions. Run the baseline again with this one")
    return Measure(baseline, benchmark, entry, samples), Measure(candidate, benchmark, entry, pairing.after)


def _scoring(side: Side, benchmark: str, metric: str) -> list[Any]:
    """All that is recorded of how a metric was made. A default scorer is one with no options."""
    scorer, definition = side.scorer(benchmark, metric), side.definition(benchmark)
    candidates = side.manifest["resolved"]["candidates"]
    judges = [candidates[scorer[key]] for key in ("candidate", "against") if key in scorer]
    task = definition.get("use") if not scorer and isinstance(definition.get("use"), dict) else None
    code = definition.get("scorer_code", {}).get(metric)
    return [{"name": metric} | scorer, [each | {"engine": None} for each in judges], task, code]


def _require_same_scores(pairing: Pairing, metric: str, before: Measure, after: Measure, ids: list[str]) -> None:
    """What a scorer calls is in no manifest, but a change shows where the same answers get other scores."""
    if not pairing.spans_versions or pairing.sides[1].metrics(pairing.benchmark)[metric].get("model_labelled"):
        return
    for each in ids:
        if not math.isclose(before.scores[each], after.scores[each], abs_tol=1e-9):
            answers = _answers(pairing.before[each])
            if answers and answers == _answers(pairing.after[each]):
                raise NotComparable(
                    f"the scorer changed between the versions: the same answer to sample {each[:60]!r} has another "
                    "score. Run the baseline again"
                )


def _answers(rows: list[Row]) -> list[str | None]:
    is_unknown = any(row.finish_reason in ("scored", "error") for row in rows)
    return [] if is_unknown else [row.transcript or row.output for row in rows]


def _fill_in(found: Difference, before: Measure, after: Measure, ids: list[str]) -> None:
    sign = 1 if after.rises_with_rows else -1
    gains = [sign * (after.scores[each] - before.scores[each]) for each in ids]
    found.compared = len(ids)
    found.fixed = [each for each, gain in zip(ids, gains, strict=True) if gain > 0]
    found.broken = [each for each, gain in zip(ids, gains, strict=True) if gain < 0]
    clusters = after.clusters(ids)
    old, new = before.shares(clusters), after.shares(clusters)
    totals = new.totals - old.totals
    if old.scale and new.scale:
        reach = max(old.scale[1], new.scale[1]) - min(old.scale[0], new.scale[0])
    else:
        reach = float(abs(totals).max()) / clusters.size
    found.evidence = evidence = clusters.evidence(totals, (-reach, reach))
    is_right_or_wrong = reach == clusters.size == 1 and set(evidence.totals) <= {-1, 0, 1}
    p_value = _mcnemar(len(found.fixed), len(found.broken)) if is_right_or_wrong else evidence.p_value()
    numbers = (old.value, new.value, evidence.mean, *evidence.interval(), p_value)
    found.numbers = dict(zip(_NUMBERS, numbers, strict=True))


def _mcnemar(fixed: int, broken: int) -> float:
    """The exact test: a fair coin decides which way each differing row goes."""
    return min(1.0, 2 * float(special.bdtr(min(fixed, broken), fixed + broken, 0.5))) if fixed + broken else 1.0
