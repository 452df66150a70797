"""Each group's difference from the baseline."""

from collections.abc import Iterator
from typing import NamedTuple

from prefect_evals.results.compare.differences import Difference, difference
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.text.groups import MOST_LISTED
from prefect_evals.store.gate_results import DifferenceResult


class GroupChange(NamedTuple):
    """Both values are of the same `n` rows."""

    baseline_value: float
    value: float
    n: int


def change_in(result: DifferenceResult, repeats: int) -> GroupChange | None:
    if result["baseline_value"] is None or result["value"] is None:
        return None
    return GroupChange(result["baseline_value"], result["value"], result["n"] * repeats)


def group_changes(pairing: Pairing, whole: Difference) -> Iterator[tuple[str, GroupChange | None]]:
    """By group, on the metric of this difference over the whole benchmark."""
    benchmark, metric = pairing.benchmark, whole.metric["metric"]
    own = _published(pairing.candidate, benchmark, metric)
    if whole.problem or not own:
        return
    if _has_same_samples(pairing, whole):
        # The manifests then have the answer, which saves a pass over the rows for each group.
        theirs = _published(pairing.baseline, benchmark, metric)
        if theirs.keys() == own.keys():
            yield from ((group, GroupChange(theirs[group][0], value, n)) for group, (value, n) in own.items())
            return
    if len(own) <= MOST_LISTED:
        repeats = pairing.candidate.counts(benchmark)["repeats"]
        for group in own:
            yield group, change_in(difference(pairing.within(group), metric).result(), repeats)


def _published(side: Side, benchmark: str, metric: str) -> dict[str, tuple[float, int]]:
    """By group, its value and its rows."""
    wanted = (benchmark, side.candidate, metric)
    return {
        result["group"]: (result["value"], result["n"])
        for result in side.manifest.get("groups", [])
        if (result["benchmark"], result["candidate"], result["metric"]) == wanted and result["value"] is not None
    }


def _has_same_samples(pairing: Pairing, whole: Difference) -> bool:
    old, new = (side.definition(pairing.benchmark).get("group_by") for side in (pairing.baseline, pairing.candidate))
    compares_all = whole.compared == len(pairing.baseline_samples) == len(pairing.candidate_samples)
    # A judge may have compared the two already, and then the baseline's own score is no part of the difference.
    is_pairwise = "against" in pairing.candidate.scorer(pairing.benchmark, whole.metric["metric"])
    return old == new and compares_all and not is_pairwise and not pairing.has_other_record.any()
