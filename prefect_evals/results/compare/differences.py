"""A candidate less its baseline, on one metric."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from prefect_evals.results.compare.metric_values import Measure, NotComparable
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.scorer_changes import has_other_scorer
from prefect_evals.results.compare.statistics import ClusterStats

_NUMBERS = ("baseline_value", "value", "difference", "low", "high", "p_value")
_NO_SAMPLES = functools.partial(np.zeros, 0, int)


@dataclass
class Difference:
    names: dict[str, Any]
    numbers: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(_NUMBERS))
    evidence: ClusterStats | None = None
    problem: str | None = None
    compared: int = 0
    fixed: np.ndarray = field(default_factory=_NO_SAMPLES)
    """As positions on the candidate's side."""
    broken: np.ndarray = field(default_factory=_NO_SAMPLES)
    unscored: np.ndarray = field(default_factory=_NO_SAMPLES)
    """Paired, but with no score on one side."""
    unanswered: int = 0
    """Of those, how many the candidate alone did not answer, where no score is known to be the worst."""

    def entry(self) -> dict[str, Any]:
        counts = {"n": self.compared} | {name: len(getattr(self, name)) for name in ("fixed", "broken", "unscored")}
        return self.names | self.numbers | counts | {"problem": self.problem}


def names_of(entry: dict[str, Any]) -> dict[str, Any]:
    facts = {
        "higher_is_better": entry.get("higher_is_better", True),
        "model_labelled": bool(entry.get("model_labelled")),
    }
    return {key: entry[key] for key in ("benchmark", "candidate", "metric")} | facts


def difference(
    pairing: Pairing, metric: str, *, spare_baseline: bool = False, left_out: np.ndarray | None = None
) -> Difference:
    """With `spare_baseline`, a sample that failed there is left out, and not taken for a wrong answer."""
    (_, candidate), benchmark = pairing.sides, pairing.benchmark
    entry = candidate.metrics(benchmark)[metric]
    found = Difference(names_of(entry))
    try:
        before, after = _measures(pairing, entry | found.names)
        paired, partners = pairing.paired, pairing.partners[pairing.paired]
        lacks_there, lacks_here = before.unanswered(before, after)[partners], after.unanswered(before, after)[paired]
        found.unanswered = int((lacks_here & ~lacks_there).sum())
        counts = before.is_scored[partners] & after.is_scored[paired] & ~lacks_there & ~lacks_here
        if spare_baseline:
            counts &= ~pairing.before.ills["failed"][partners]
        if left_out is not None:
            counts &= ~left_out[paired]
        positions, found.unscored = paired[counts], paired[~counts]
        _require_same_scores(pairing, metric, before, after, positions)
        _fill_in(found, before, after, pairing.partners[positions], positions)
    except NotComparable as reason:
        found.problem = str(reason)
    return found


def _measures(pairing: Pairing, entry: dict[str, Any]) -> tuple[Measure, Measure]:
    (baseline, candidate), benchmark, metric = pairing.sides, pairing.benchmark, entry["metric"]
    if pairing.is_by_position:
        raise NotComparable("its samples are known by position only. Give the benchmark an `id`, and run both again")
    for side, whose in ((candidate, "candidate"), (baseline, "baseline")):
        if (counts := side.counts(benchmark))["failed"] == counts["expected"]:
            raise NotComparable(f"all the {whose}'s rows failed")
    ties = None
    if not pairing.spans_versions and candidate.scorer(benchmark, metric).get("against") == baseline.candidate:
        # The judge has compared these two already, and the baseline would tie with itself.
        ties = np.full(len(pairing.before), 0.5)
    elif metric not in baseline.metrics(benchmark):
        raise NotComparable("the baseline has no such metric. Run it again with this scorer")
    elif has_other_scorer(baseline, candidate, benchmark, metric):
        raise NotComparable(
            "the scorer changed between the versions, so they were scored differently. Run the baseline again"
        )
    return Measure(baseline, benchmark, entry, pairing.before, ties), Measure(
        candidate, benchmark, entry, pairing.after
    )


def _require_same_scores(pairing: Pairing, metric: str, before: Measure, after: Measure, positions: np.ndarray) -> None:
    """What a scorer calls is in no manifest, but a change shows where the same answers get other scores."""
    if not pairing.spans_versions or pairing.sides[1].metrics(pairing.benchmark)[metric].get("model_labelled"):
        return
    same = positions[pairing.has_same_answers[positions]]
    is_close = np.isclose(before.scores[pairing.partners[same]], after.scores[same], rtol=1e-9, atol=1e-9)
    for name in pairing.after.names(same[~is_close][:1]):
        raise NotComparable(
            f"the scorer changed between the versions: the same answer to sample {name[:60]!r} has another "
            "score. Run the baseline again"
        )


def _fill_in(found: Difference, before: Measure, after: Measure, partners: np.ndarray, positions: np.ndarray) -> None:
    gains = (after.scores[positions] - before.scores[partners]) * (1 if after.rises_with_rows else -1)
    found.compared, found.fixed, found.broken = len(positions), positions[gains > 0], positions[gains < 0]
    clusters = after.clusters(positions)
    old, new = before.shares(partners, clusters), after.shares(positions, clusters)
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
    return min(1.0, 2 * float(scipy.special.bdtr(min(fixed, broken), fixed + broken, 0.5))) if fixed + broken else 1.0
