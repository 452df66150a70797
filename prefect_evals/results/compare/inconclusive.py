"""What keeps a check from being decided, whatever its numbers say. Each is worded to follow "since"."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from prefect_evals.results.compare.comparison import ILL_WORDS
from prefect_evals.results.compare.differences import Difference
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.statistics import ALPHA
from prefect_evals.spec.gate import Gate

_MEND_THE_JUDGE = "Raise the judge's `max_tokens`, or use another"
_FLIP = "flip with the order of the answers. Use another judge, or a sharper rubric"
# As many as could be expected, though none was seen.
_UNSEEN_MISSES = -math.log(ALPHA)


class Lead(NamedTuple):
    """How far a check's numbers lie above its bound."""

    of_estimate: float
    of_interval: float


def untrusted_judge(gate: Gate, metric: dict[str, Any], whose: str = "") -> Iterator[str]:
    """`metric` is an entry of a manifest."""
    verdicts = f"of the judge's {metric['n']} verdicts{whose}"
    if (unreadable := metric.get("unreadable", 0)) / metric["n"] > gate.max_uneven:
        yield f"{unreadable} {verdicts} could not be read. {_MEND_THE_JUDGE}"
    if (flipped := metric.get("flipped", 0)) / metric["n"] > gate.max_flipped:
        yield f"{flipped} {verdicts} {_FLIP}"


def uneven_sides(gate: Gate, pairing: Pairing, found: Difference, deleted: int) -> Iterator[str]:
    unpaired = len(pairing.only_candidate) + len(pairing.changed) + deleted
    missing, paired = unpaired + len(found.unscored), len(pairing.paired)
    if missing / (paired + unpaired) > gate.max_uneven:
        yield (
            f"{missing} of {paired + unpaired} samples are missing, changed or without a score on one side. "
            "`compare` lists them; run both on the same data"
        )
    for ill, (before, after) in pairing.ills.items():
        if abs(before - after) / paired > gate.max_uneven:
            yield f"{before} of the baseline's {paired} samples {ILL_WORDS[ill]}, but {after} of the candidate's"


def blind_scorer(pairing: Pairing, metric: str) -> Iterator[str]:
    """For a scorer that has changed since the baseline was published, and so has yet to show that it works."""
    paired, given = pairing.paired, []
    for samples, positions in (pairing.before, pairing.partners[paired]), (pairing.after, paired):
        # A row with no answer got its score from us.
        given.append(np.where(samples.lacks_answer(metric), np.nan, samples.scores(metric))[positions])
    differing = int((~pairing.has_same_answers[paired] & ~np.isnan(sum(given))).sum())
    if differing and (score := np.nanmin(given)) == np.nanmax(given):
        yield (
            f"the scoring has changed, and now gives every answer of both sides {score:g}, though {differing} of them "
            "differ. Check the scorer and the targets; if they are right, promote by hand"
        )


def own_target(pairing: Pairing) -> Iterator[str]:
    side = pairing.sides[1]
    column = side.manifest["resolved"]["candidates"][side.candidate].get("column")
    if pairing.retargeted and column in pairing.target_fields:
        yield f"the target now reads {column!r}, which holds the candidate's own answers. Correct `target`"


def thin_lead(gate: Gate, metric: dict[str, Any], lead: Lead, baselines_unreadable: int = 0) -> Iterator[str]:
    """What the interval does not allow for, where that could take the check past its bound."""
    count, flipped = metric["n"], metric.get("flipped", 0)
    if lead.of_interval < 0:
        return
    if (unreadable := metric.get("unreadable", 0) - baselines_unreadable) / count > lead.of_interval:
        yield f"{unreadable} verdicts that could not be read might hide a drop. {_MEND_THE_JUDGE}"
    differing = count - metric.get("equal", 0)
    if flipped > gate.max_flipped * differing and flipped / 2 / count > lead.of_interval:
        yield f"{flipped} of the judge's {differing} verdicts on answers that differ {_FLIP}"
    if rarest := min(metric.get("labels", ()), key=lambda label: label["n"], default=None):
        one_miss = 1 / (2 * rarest["n"] + 1) / len(metric["labels"])
        if _UNSEEN_MISSES * one_miss > lead.of_estimate:
            yield f"the label {rarest['label'][:60]!r} has only {rarest['n']} samples, but a full weight. Add some"
