"""The verdict on a version's candidates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prefect_evals.comparing.comparison import ILL_WORDS
from prefect_evals.comparing.differences import Difference, difference, names_of
from prefect_evals.comparing.evidence import Evidence, verdicts
from prefect_evals.comparing.measures import Measure, NotComparable
from prefect_evals.comparing.pairing import Pairing
from prefect_evals.comparing.rules import Check, Rules
from prefect_evals.comparing.samples import Reader
from prefect_evals.comparing.sides import Side
from prefect_evals.errors import InputError
from prefect_evals.store.versions import Manifest
from prefect_evals.wording.verdicts import overall_reason, reason_for

_ORDER = ("fail", "inconclusive", "pass")


@dataclass
class _Finding:
    entry: dict[str, Any]
    evidence: Evidence | None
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


def apply_gate(reader: Reader, rules: Rules, manifest: Manifest, limit: int | None) -> dict[str, Any]:
    name = rules.gate.baseline
    baseline = rules.stored or (Side(manifest, name) if name and not rules.is_first else None)
    findings = [
        *(_against(reader, rules, baseline, Side(manifest, check.candidate), check, limit) for check in rules.margins),
        *(_alone(reader, rules, Side(manifest, check.candidate), check) for check in rules.floors),
    ]
    if not manifest["complete"]:
        for finding in findings:
            finding.obstacle = "the run is incomplete. Run it again"
    found = zip(findings, verdicts([each.p_values for each in findings]), strict=True)
    entries = [finding.decided(verdict, rules.alpha) for finding, verdict in found]
    verdict = min((each["verdict"] for each in entries), key=_ORDER.index)
    remarks = [f"Note that {rules.dropped}"] if rules.dropped else []
    if any(str(baseline) == str(Side(manifest, each.candidate)) for each in rules.margins):
        remarks.append(f"{baseline} is the baseline already, and was compared with itself.")
    return {
        "verdict": verdict,
        "reason": " ".join([overall_reason(verdict, entries, limit), *remarks]),
        "baseline": baseline and str(baseline),
        "limited": limit is not None,
        "promoted": None,
        "comparisons": entries[: len(rules.margins)],
        "floors": entries[len(rules.margins) :],
    }


def _against(
    reader: Reader, rules: Rules, baseline: Side | None, side: Side, check: Check, limit: int | None
) -> _Finding:
    found = Difference(names_of(side.metrics(check.benchmark)[check.metric]))
    if not baseline:
        alias = str(rules.gate.baseline).partition("@")[2].partition(":")[0]
        obstacle = f"there is no baseline yet. Make one with `prefect-evals promote {side.version} {alias}`"
    elif check.benchmark not in baseline.benchmarks:
        obstacle = "the baseline has no such benchmark. Run it again with this one"
    else:
        try:
            pairing = Pairing(reader, baseline, side, check.benchmark)
            found = difference(pairing, check.metric, spare_baseline=True)
            obstacle = found.problem or next(_unevenness(pairing, found, rules.gate.max_uneven, limit), "")
        except InputError as error:  # The version is published, and must get its record.
            obstacle = str(error).rstrip(".")
    bound = -check.bound if found.names["higher_is_better"] else check.bound
    return _Finding(found.entry() | {"max_drop": check.bound}, found.evidence, bound, obstacle or None)


def _unevenness(pairing: Pairing, found: Difference, most: float, limit: int | None) -> Iterator[str]:
    # Where the limit cut the data, the run is not expected to have all of a stored baseline's samples.
    is_whole = limit is None or len(pairing.after) < limit
    unpaired = len(pairing.only_candidate) + len(pairing.changed) + len(pairing.only_baseline) * is_whole
    missing, paired = unpaired + len(found.unscored), len(pairing.paired)
    if missing / (paired + unpaired) > most:
        yield (
            f"{missing} of {paired + unpaired} samples are missing, changed or without a score on one side. "
            "`compare` lists them; run both on the same data"
        )
    for ill, (before, after) in pairing.ills.items():
        if abs(before - after) / paired > most:
            yield f"{before} of the baseline's {paired} samples {ILL_WORDS[ill]}, but {after} of the candidate's"


def _alone(reader: Reader, rules: Rules, side: Side, check: Check) -> _Finding:
    metric, samples = side.metrics(check.benchmark)[check.metric], reader.samples(side, check.benchmark)
    measure = Measure(side, check.benchmark, metric, samples)
    scored = int(measure.is_scored.sum())
    entry = names_of(metric) | {"value": metric["value"], "low": None, "high": None, "n": scored}
    entry["floor"] = check.bound
    try:
        if metric["value"] is None:
            raise NotComparable("it has no value")
        if (unscored := len(samples) - scored) / len(samples) > rules.gate.max_uneven:
            raise NotComparable(f"{unscored} of {len(samples)} samples have no score")
        evidence = measure.alone()
    except NotComparable as reason:
        return _Finding(entry, None, check.bound, str(reason))
    entry["low"], entry["high"] = evidence.interval()
    return _Finding(entry, evidence, check.bound, None)
