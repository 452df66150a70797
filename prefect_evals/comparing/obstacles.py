"""What keeps a check from being decided, whatever its numbers say. Each is worded to follow "since"."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from prefect_evals.comparing.comparison import ILL_WORDS
from prefect_evals.comparing.differences import Difference
from prefect_evals.comparing.pairing import Pairing
from prefect_evals.spec.gate import Gate


def untrusted_judge(gate: Gate, metric: dict[str, Any], whose: str = "") -> Iterator[str]:
    """`metric` is an entry of a manifest."""
    verdicts = f"of the judge's {metric['n']} verdicts{whose}"
    if (unreadable := metric.get("unreadable", 0)) / metric["n"] > gate.max_uneven:
        yield f"{unreadable} {verdicts} could not be read. Raise its `max_tokens`, or use another judge"
    if (flipped := metric.get("flipped", 0)) / metric["n"] > gate.max_flipped:
        yield f"{flipped} {verdicts} flip with the order of the answers. Use another judge, or a sharper rubric"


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


def blind_scorer(gate: Gate, pairing: Pairing, metric: str) -> Iterator[str]:
    """For a scorer that has changed since the baseline was published, and so has yet to show that it works."""
    paired = pairing.paired
    scores = np.append(pairing.before.scores(metric)[pairing.partners[paired]], pairing.after.scores(metric)[paired])
    differing = int((~pairing.has_same_answers[paired]).sum())
    if differing and len(np.unique(scores[~np.isnan(scores)])) == 1:
        yield (
            f"the scoring has changed, and now gives every answer of both sides {np.nanmax(scores):g}, though "
            f"{differing} of them differ. Check the scorer and the targets; if they are right, promote by hand"
        )
