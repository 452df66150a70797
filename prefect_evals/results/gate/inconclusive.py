"""What keeps a check from being decided, whatever its numbers say. Each problem is worded to follow "since".

Only the first problem is taken, so each test may assume that those before it found nothing.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from prefect_evals.results.compare.differences import Difference
from prefect_evals.results.compare.metric_values import MetricValues
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.reader import HEALTH_WORDS
from prefect_evals.results.compare.scorer_changes import has_edited_source
from prefect_evals.results.compare.statistics import ALPHA
from prefect_evals.scoring.results import MetricResult
from prefect_evals.spec.gate import Gate
from prefect_evals.store.gate_results import BaselineResult

_FIX_THE_JUDGE = "Raise the judge's `max_tokens`, or use another"
_FLIP = "flip with the order of the answers. Use another judge, or a sharper rubric"
_NEEDS_RANGE = "and nothing shows that 0 is the worst score. Give the scorer a `range`"
_REMEDIES = {"failed": "Fix their errors", "cut_off": "Raise `max_tokens`", "truncated": "Raise `context`"}
# The rule of three, at our level: with no miss among a label's samples, a true count of 3.7 is still plausible.
_UNSEEN_MISSES = -math.log(ALPHA)


class Lead(NamedTuple):
    """How far above a check's bound lie its estimate, and the figure that its rule judges.

    Under `confident` that is the low end of its confidence interval.
    """

    of_estimate: float
    of_interval: float


def comparison_problems(gate: Gate, pairing: Pairing, found: Difference, result: BaselineResult) -> Iterator[str]:
    benchmark, name = result["benchmark"], result["metric"]
    metric = pairing.candidate.metrics(benchmark, pairing.group)[name]
    baseline_metric = pairing.baseline.metrics(benchmark).get(name)
    yield from _untrusted_judge(gate, metric)
    if found.unanswered:
        yield f"{found.unanswered} of the candidate's samples have no answer, {_NEEDS_RANGE}"
    if found.problem:
        yield found.problem
    if not pairing.is_rescored and has_edited_source(pairing.baseline, pairing.candidate, benchmark, name):
        yield "the file of the scorer was edited between the versions. Run the baseline again"
    if baseline_metric:
        yield from _untrusted_judge(gate, baseline_metric, " on the baseline")
    yield from _uneven_sides(gate, pairing, result)
    if result["has_other_scoring"]:
        yield from _blind_scorer(pairing, name)
    yield from _own_target(pairing)


def floor_problems(gate: Gate, metric: MetricResult, values: MetricValues, is_in_scope: np.ndarray) -> Iterator[str]:
    yield from _untrusted_judge(gate, metric)
    if unanswered := values.unanswered(values)[is_in_scope].sum():
        yield f"{unanswered} samples have no answer, {_NEEDS_RANGE}"
    if metric["value"] is None:
        yield "it has no value"
    samples = is_in_scope.sum()
    unscored = samples - values.is_scored[is_in_scope].sum()
    if unscored / samples > gate.max_uneven:
        yield f"{unscored} of {samples} samples have no score"


def _untrusted_judge(gate: Gate, metric: MetricResult, whose: str = "") -> Iterator[str]:
    of_grades = f"of the judge's {metric['n']} grades{whose}"
    if metric.get("unreadable", 0) / metric["n"] > gate.max_uneven:
        yield f"{metric['unreadable']} {of_grades} could not be read. {_FIX_THE_JUDGE}"
    if metric.get("flipped", 0) / metric["n"] > gate.max_flipped:
        yield f"{metric['flipped']} {of_grades} {_FLIP}"


def _uneven_sides(gate: Gate, pairing: Pairing, result: BaselineResult) -> Iterator[str]:
    paired = len(pairing.paired)
    unpaired = len(pairing.only_candidate) + result["changed"] + result["deleted"]
    missing = unpaired + result["unscored"]
    if missing / (paired + unpaired) > gate.max_uneven:
        yield (
            f"{missing} of {paired + unpaired} samples are missing, changed or without a score on one side. "
            "`compare` lists them; run both on the same data"
        )
    for condition, words in HEALTH_WORDS.items():
        on_baseline, on_candidate = pairing.count(condition)
        if abs(on_baseline - on_candidate) / paired > gate.max_uneven:
            yield (
                f"{on_baseline} of the baseline's {paired} samples {words}, but {on_candidate} of the candidate's. "
                f"{_REMEDIES[condition]}, or raise `gate.max_uneven`"
            )


def _blind_scorer(pairing: Pairing, metric: str) -> Iterator[str]:
    """For a scorer that has changed since the baseline was published, and so has yet to show that it works."""
    baseline_scores = pairing.baseline_samples.scores_of_answers(metric)[pairing.paired_on_baseline]
    candidate_scores = pairing.candidate_samples.scores_of_answers(metric)[pairing.paired]
    has_both_scores = ~np.isnan(baseline_scores) & ~np.isnan(candidate_scores)
    differing = int((has_both_scores & ~pairing.has_same_answers[pairing.paired]).sum())
    scores = np.concatenate([baseline_scores, candidate_scores])
    if differing and np.nanmin(scores) == np.nanmax(scores):
        yield (
            f"the scoring has changed, and now gives every answer of both sides {np.nanmin(scores):g}, though "
            f"{differing} of them differ. Check the scorer and the targets; if they are right, promote by hand"
        )


def _own_target(pairing: Pairing) -> Iterator[str]:
    side = pairing.candidate
    column = side.manifest["resolved"]["candidates"][side.candidate].get("column")
    if pairing.retargeted and column in pairing.target_fields:
        yield f"the target now reads {column!r}, which holds the candidate's own answers. Correct `target`"


def has_hidden_error(metric: MetricResult) -> bool:
    """Whether `thin_lead` can find anything."""
    return any(metric.get(key) for key in ("unreadable", "flipped", "labels"))


def thin_lead(gate: Gate, metric: MetricResult, lead: Lead, unreadable_on_baseline: int = 0) -> Iterator[str]:
    """Problems of a check that is about to pass, but by less than an error that its confidence interval leaves out.

    Those are a judge's unreadable or flipping grades, and misses on a rare label that the sample happens to lack.
    """
    if lead.of_interval < 0:
        return
    rows = metric["n"]
    unreadable = metric.get("unreadable", 0) - unreadable_on_baseline
    if unreadable / rows > lead.of_interval:
        yield f"{unreadable} grades that could not be read might hide a drop. {_FIX_THE_JUDGE}"
    # A grade that flips scores 0.5, and may stand for a loss.
    flipped = metric.get("flipped", 0)
    differing = rows - metric.get("equal", 0)
    if flipped > gate.max_flipped * differing and flipped / 2 / rows > lead.of_interval:
        yield f"{flipped} of the judge's {differing} grades on answers that differ {_FLIP}"
    if labels := metric.get("labels"):
        rarest = min(labels, key=lambda label: label["n"])
        cost_of_one_miss = 1 / (2 * rarest["n"] + 1) / len(labels)
        if _UNSEEN_MISSES * cost_of_one_miss > lead.of_estimate:
            yield f"the label {rarest['label'][:60]!r} has only {rarest['n']} samples, but a full weight. Add some"
