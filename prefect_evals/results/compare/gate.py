"""The verdict on a version's candidates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from prefect_evals.errors import InputError
from prefect_evals.results.compare.differences import Difference, difference, names_of
from prefect_evals.results.compare.gate_checks import Check, GateRules
from prefect_evals.results.compare.inconclusive import (
    Lead,
    blind_scorer,
    own_target,
    thin_lead,
    uneven_sides,
    untrusted_judge,
)
from prefect_evals.results.compare.metric_values import Measure, NotComparable
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.scorer_changes import has_edited_source, has_other_scorer
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.compare.statistics import ClusterStats, verdicts
from prefect_evals.results.text.verdicts import changes_since_baseline, overall_reason, reason_for
from prefect_evals.store.versions import Manifest

_ORDER = ("fail", "inconclusive", "pass")
_NEEDS_RANGE = "and nothing shows that 0 is the worst score. Give the scorer a `range`"


class Rescored(NamedTuple):
    """A stored baseline, with the scores that this run gives its outputs."""

    side: Side
    """It has this run's samples in their order, and those that the baseline lacks have failed."""
    hindrances: dict[tuple[str, str], str]
    """By benchmark and metric, why it could not be scored again."""
    faults: dict[str, str]
    """By benchmark, the first error of a scorer on it."""
    by_record: set[tuple[str, str]]
    """The benchmarks and metrics whose scorers read the record, and so this run's."""


@dataclass
class _Finding:
    entry: dict[str, Any]
    evidence: ClusterStats | None
    bound: float
    obstacle: str | None
    """Why its numbers, if it has any, can settle nothing."""

    @property
    def p_values(self) -> tuple[float, float]:
        """For being better, and for being worse, than the bound."""
        if self.obstacle or not self.evidence:
            return 1, 1
        above, below = self.evidence.p_above(self.bound), self.evidence.p_below(self.bound)
        return (above, below) if self.entry["higher_is_better"] else (below, above)

    def decided(self, verdict: str, alpha: float) -> dict[str, Any]:
        needed = None
        if verdict == "inconclusive" and self.evidence and not self.obstacle:
            needed = self.evidence.samples_to_settle(self.bound, alpha)
        entry = self.entry | {"verdict": verdict, "rows_needed": needed, "problem": self.obstacle}
        return entry | {"reason": reason_for(entry)}


def apply_gate(
    reader: VersionReader, rules: GateRules, manifest: Manifest, limit: int | None, rescored: Rescored | None
) -> dict[str, Any]:
    name = rules.gate.baseline
    baseline = rules.stored or (Side(manifest, name) if name and not rules.no_baseline else None)
    margins = _Margins(reader, rules, baseline, rescored, limit)
    findings = [
        *(margins.check(Side(manifest, check.candidate), check) for check in rules.margins),
        *(_floor(reader, rules, Side(manifest, check.candidate), check) for check in rules.floors),
    ]
    if not manifest["complete"]:
        for finding in findings:
            finding.obstacle = "the run is incomplete. Run it again"
    found = zip(findings, verdicts([finding.p_values for finding in findings]), strict=True)
    entries = [finding.decided(verdict, rules.alpha) for finding, verdict in found]
    comparisons, floors = entries[: len(rules.margins)], entries[len(rules.margins) :]
    comparisons += [margins.missing(check).decided("inconclusive", rules.alpha) for check in rules.missing]
    verdict = min((entry["verdict"] for entry in comparisons + floors), key=_ORDER.index)
    remarks = changes_since_baseline(comparisons)
    if any(str(baseline) == str(Side(manifest, check.candidate)) for check in rules.margins):
        remarks.append(f"{baseline} is the baseline already, and was compared with itself.")
    return {
        "verdict": verdict,
        "reason": " ".join([overall_reason(verdict, comparisons + floors, limit), *remarks]),
        "baseline": baseline and str(baseline),
        "limited": limit is not None,
        "promoted": None,
        "comparisons": comparisons,
        "floors": floors,
    }


@dataclass
class _Margins:
    """The checks against the baseline."""

    reader: VersionReader
    rules: GateRules
    baseline: Side | None
    rescored: Rescored | None
    limit: int | None

    def check(self, side: Side, check: Check) -> _Finding:
        metric = side.metrics(check.benchmark)[check.metric]
        if not self.baseline:
            return _undecided(metric, check, str(self.rules.no_baseline).replace("NAME@VERSION", side.version))
        if check.benchmark not in self.baseline.benchmarks:
            return _undecided(metric, check, "the baseline has no such benchmark. Run it again with this one")
        try:
            return self._compare(Pairing(self.reader, self.baseline, side, check.benchmark), metric, check)
        except InputError as error:  # The version is published, and must get its record.
            return _undecided(metric, check, str(error).rstrip("."))

    def missing(self, check: Check) -> _Finding:
        assert self.baseline
        metric = self.baseline.metrics(check.benchmark)[check.metric] | {"candidate": check.candidate}
        way_out = f"Restore it, or list {check.benchmark}.{check.metric} in `gate.ignore`"
        return _undecided(metric, check, f"the baseline has it, and this run does not. {way_out}")

    def _compare(self, stored: Pairing, metric: dict[str, Any], check: Check) -> _Finding:
        place, rescored = (check.benchmark, check.metric), self.rescored
        if rescored and place not in rescored.hindrances:
            pairing = stored.scored_again(self.reader, rescored.side)
            unsure = _by_another_record(stored, pairing, check.metric) if place in rescored.by_record else None
            found = difference(pairing, check.metric, spare_baseline=True, left_out=unsure)
        else:
            pairing, found = stored, difference(stored, check.metric, spare_baseline=True)
        # Where the limit cut the data, the run is not expected to have all of a stored baseline's samples.
        deleted = len(stored.only_baseline) if self.limit is None or len(stored.after) < self.limit else 0
        has_other_scoring = pairing is not stored and _has_other_scoring(stored, pairing, check.metric)
        obstacle = next(self._obstacles(stored, pairing, found, check, deleted, has_other_scoring), None)
        if obstacle and rescored and (why := rescored.hindrances.get(place) or rescored.faults.get(check.benchmark)):
            obstacle += f". Scoring the baseline again failed, as {why.rstrip('.')}"
        changes = {"deleted": deleted, "changed": len(pairing.changed), "retargeted": pairing.retargeted}
        entry = found.entry() | {"max_drop": check.bound, "rescored": pairing is not stored} | changes
        entry["has_other_scoring"] = has_other_scoring
        return _Finding(entry, found.evidence, -check.bound if metric["higher_is_better"] else check.bound, obstacle)

    def _obstacles(
        self, stored: Pairing, pairing: Pairing, found: Difference, check: Check, deleted: int, has_other_scoring: bool
    ) -> Iterator[str]:
        gate, benchmark, name = self.rules.gate, check.benchmark, check.metric
        metric = pairing.sides[1].metrics(benchmark)[name]
        yield from untrusted_judge(gate, metric)
        if found.unanswered:
            yield f"{found.unanswered} of the candidate's samples have no answer, {_NEEDS_RANGE}"
        if found.problem:
            yield found.problem
        if pairing is stored and has_edited_source(*stored.sides, benchmark, name):
            yield "the file of the scorer was edited between the versions. Run the baseline again"
        if baselines := pairing.sides[0].metrics(benchmark).get(name, {}):
            yield from untrusted_judge(gate, baselines, " on the baseline")
        yield from uneven_sides(gate, pairing, found, deleted)
        if has_other_scoring:
            yield from blind_scorer(pairing, name)
        yield from own_target(pairing)
        if found.evidence and metric["higher_is_better"]:
            lead = Lead(found.evidence.mean + check.bound, (found.numbers["low"] or 0) + check.bound)
            yield from thin_lead(gate, metric, lead, baselines.get("unreadable", 0))


def _undecided(metric: dict[str, Any], check: Check, obstacle: str) -> _Finding:
    entry = Difference(names_of(metric)).entry() | {
        "max_drop": check.bound,
        "rescored": False,
        "has_other_scoring": False,
    }
    return _Finding(entry | dict.fromkeys(("deleted", "changed", "retargeted"), 0), None, check.bound, obstacle)


def _has_another_score(stored: Pairing, rescored: Pairing, metric: str) -> np.ndarray:
    """For each sample, whether the baseline's score is now another than the one that it was published with."""
    if metric not in stored.sides[0].metrics(stored.benchmark):
        return np.ones(len(stored.after), bool)
    then, now = stored.before.scores(metric)[stored.partners], rescored.before.scores(metric)
    return ~np.isclose(then, now, rtol=1e-9, atol=1e-9, equal_nan=True)


def _by_another_record(stored: Pairing, rescored: Pairing, metric: str) -> np.ndarray:
    """A field that changed may describe the candidate's answer, and must not earn the baseline the same score."""
    return stored.has_other_record & _has_another_score(stored, rescored, metric)


def _has_other_scoring(stored: Pairing, rescored: Pairing, metric: str) -> bool:
    is_recorded = (test(*stored.sides, stored.benchmark, metric) for test in (has_other_scorer, has_edited_source))
    return any(is_recorded) or bool(_has_another_score(stored, rescored, metric)[rescored.paired].any())


def _floor(reader: VersionReader, rules: GateRules, side: Side, check: Check) -> _Finding:
    metric, samples = side.metrics(check.benchmark)[check.metric], reader.samples(side, check.benchmark)
    measure = Measure(side, check.benchmark, metric, samples)
    scored = int(measure.is_scored.sum())
    entry = names_of(metric) | {"value": metric["value"], "low": None, "high": None, "n": scored}
    entry["floor"] = check.bound
    try:
        for obstacle in untrusted_judge(rules.gate, metric):
            raise NotComparable(obstacle)
        if unanswered := measure.unanswered(measure).sum():
            raise NotComparable(f"{unanswered} samples have no answer, {_NEEDS_RANGE}")
        if metric["value"] is None:
            raise NotComparable("it has no value")
        if (unscored := len(samples) - scored) / len(samples) > rules.gate.max_uneven:
            raise NotComparable(f"{unscored} of {len(samples)} samples have no score")
        evidence = measure.alone()
    except NotComparable as reason:
        return _Finding(entry, None, check.bound, str(reason))
    entry["low"], entry["high"] = low, _ = evidence.interval()
    lead = Lead(evidence.mean - check.bound, low - check.bound)
    return _Finding(entry, evidence, check.bound, next(thin_lead(rules.gate, metric, lead), None))
