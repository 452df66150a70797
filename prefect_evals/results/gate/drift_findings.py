"""Measure a bound on drift from a version's rows."""

import numpy as np

from prefect_evals.results.compare.checks import Check
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.compare.statistics import ClusterStats
from prefect_evals.results.gate.claims import Claim
from prefect_evals.results.gate.drift_checks import EQUAL_OUTPUTS, KL
from prefect_evals.results.gate.findings import Finding, undecided
from prefect_evals.results.gate.version_scores import VersionScores
from prefect_evals.scoring.row import RowDrift
from prefect_evals.store.gate_results import FloorResult

DRIFT_ADVICE = "Add prompts, which need no targets, or set `rule: observed`."


def find_drift(version: VersionScores, check: Check) -> Finding[FloorResult]:
    benchmark, metric, _ = check.scope
    manifest = version.manifest
    names = check.candidate, manifest["resolved"]["drift"]["reference"]
    samples, references = (version.reader.samples(Side(manifest, name), benchmark) for name in names)
    by_sample = [[_counted(drift, metric) for (drift,) in rows] for rows in samples.rows_by_sample(["drift"])]
    totals, sizes = np.array([np.sum(rows, axis=0) for rows in by_sample], float).T
    is_measured = (sizes > 0) & ~samples.health["failed"] & ~references.health["failed"]
    measured = int(is_measured.sum())
    result = FloorResult(
        benchmark=benchmark,
        candidate=check.candidate,
        metric=metric,
        higher_is_better=check.higher_is_better,
        model_labelled=False,
        value=None,
        low=None,
        high=None,
        n=measured,
        floor=check.bound,
        problem=None,
        **undecided(check),
    )
    if (lacking := len(samples) - measured) > version.rules.gate.max_uneven * len(samples):
        result["problem"] = (
            f"{lacking} of {len(samples)} samples have no {metric}: their rows failed, or the reference's output is "
            "empty or too long to score. Repair those, or raise `max_uneven`"
        )
        return Finding(check, result)
    stats = _by_cluster(totals[is_measured], sizes[is_measured], samples.cluster_labels[is_measured], check)
    result["value"] = stats.mean
    result["low"], result["high"] = stats.interval()
    if check.higher_is_better:
        return Finding(check, result, Claim({benchmark: stats}, check.bound))
    return Finding(check, result, Claim({benchmark: stats.negated()}, -check.bound))


def _counted(drift: RowDrift, metric: str) -> tuple[float, int]:
    """A row's total, and how many outputs or tokens that is over."""
    if metric == EQUAL_OUTPUTS:
        return drift["diverges_at"] is None, 1
    total: float | None = drift.get("kl") if metric == KL else drift.get("top_tokens")
    return (0, 0) if total is None else (total, drift["tokens"])


def _by_cluster(totals: np.ndarray, sizes: np.ndarray, labels: np.ndarray, check: Check) -> ClusterStats:
    clusters = np.unique(labels, return_inverse=True)[1]
    # In units of a typical sample, so that what would settle a check is a number of samples.
    totals, sizes = (np.bincount(clusters, values) / sizes.mean() for values in (totals, sizes))
    # KL has no highest value, so the sample that was not seen is taken to be twice as bad as any that was.
    highest = 1 if check.higher_is_better else 2 * max(float((totals / sizes).max()), check.bound)
    return ClusterStats.of(totals, sizes, 0, highest)
