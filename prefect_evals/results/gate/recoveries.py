"""A suite's scores as shares of those of the gate's baseline."""

import contextlib

from prefect_evals.results.compare.checks import Part
from prefect_evals.results.compare.cluster_scores import NotComparable, by_benchmark, values_of
from prefect_evals.results.compare.overall import ratio
from prefect_evals.results.gate.version_scores import VersionScores
from prefect_evals.store.documents import OverallResult


def add_recoveries(results: list[OverallResult], version: VersionScores) -> None:
    """From the gate's baseline, if it has one."""
    baseline, suite = version.rules.gate.baseline, version.rules.suite
    own = next((result for result in results if result["candidate"] == baseline), None)
    stopped = {pair["candidate"] for pair in version.manifest.get("stopped", [])}
    for result in results:
        is_uneven = result is not own and bool(stopped & {baseline, result["candidate"]})
        if own and not is_uneven:
            result["recovery"] = ratio(own["value"], result["value"])
            for part, old, new in zip(suite, own["parts"], result["parts"], strict=True):
                new["recovery"] = _recovery_on(part, old["value"], new["value"])
        elif baseline and (own or version.rules.stored) and result["value"] is not None:
            _add_paired_recoveries(result, version, baseline)


def _add_paired_recoveries(result: OverallResult, version: VersionScores, baseline: str) -> None:
    """The sides' own values cannot serve if one stopped early, or is stored and may have other samples or scorers."""
    suite = version.rules.suite
    scores = []
    for part, part_result in zip(suite, result["parts"], strict=True):
        with contextlib.suppress(NotComparable):
            scores.append(version.scores(part.scope, result["candidate"], baseline))
            part_result["recovery"] = _recovery_on(part, *values_of(scores[-1:]))
    if len(scores) == len(suite):
        with contextlib.suppress(NotComparable):
            strata = by_benchmark([part.scope for part in suite], scores, suite)
            result["recovery"] = ratio(*values_of(list(strata.values())))


def _recovery_on(part: Part, baseline_value: float | None, value: float | None) -> float | None:
    return ratio(baseline_value, value) if 0 <= part.worst < part.best else None
