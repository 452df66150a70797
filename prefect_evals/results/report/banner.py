"""The top of a report: which candidates may ship, and why the others may not."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from prefect_evals.results.gate.verdict import joint_verdict
from prefect_evals.results.text.reasons import topic_of
from prefect_evals.store.gate_results import CheckResult, GateResult, Verdict, checks_in

_OUTCOMES = {"pass": "may ship", "fail": "may not ship", "inconclusive": "may not ship yet"}
_VERBS: dict[Verdict, tuple[str, str]] = {
    "fail": ("fails", "fail"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
    "pass": ("passes", "pass"),
}


class Objection(NamedTuple):
    verdict: Verdict
    topic: str
    reason: str


class Standing(NamedTuple):
    name: str
    verdict: Verdict
    outcome: str
    tally: str
    checks: list[Objection]
    """Those that did not pass, failures first."""


class Banner(NamedTuple):
    summary: str
    candidates: list[Standing]


def banner_of(gate: GateResult) -> Banner:
    candidates = standings(gate)
    sentences = [_summary(gate, has_several=len(candidates) > 1)]
    if gate["promoted"]:
        sentences.append(f"Promoted to {gate['promoted']}.")
    return Banner(" ".join(sentences), candidates)


def standings(gate: GateResult) -> list[Standing]:
    """Those that pass come first."""
    by_candidate: dict[str, list[CheckResult]] = {}
    for check in checks_in(gate):
        by_candidate.setdefault(check["candidate"], []).append(check)
    found = [_standing(name, checks, is_limited=gate["limited"]) for name, checks in by_candidate.items()]
    return sorted(found, key=lambda standing: standing.verdict != "pass")


def _standing(name: str, checks: Sequence[CheckResult], *, is_limited: bool) -> Standing:
    verdict = joint_verdict(check["verdict"] for check in checks)
    outcome = "passes on these samples" if is_limited and verdict == "pass" else _OUTCOMES[verdict]
    objections = [Objection(check["verdict"], topic_of(check), check["reason"]) for check in checks]
    ordered = [found for kind in ("fail", "inconclusive") for found in objections if found.verdict == kind]
    return Standing(name, verdict, outcome, _tally(checks), ordered)


def _summary(gate: GateResult, *, has_several: bool) -> str:
    """The gate's reason, less the check that it quotes, which stands under its candidate."""
    checks = checks_in(gate)
    quoted = next((check["reason"] for check in checks if check["verdict"] == gate["verdict"]), None)
    if gate["verdict"] == "pass" or not quoted or quoted not in gate["reason"]:
        return gate["reason"]
    remarks = gate["reason"].partition(quoted)[2]
    return _tally(checks) + remarks if has_several else remarks.strip()


def _tally(checks: Sequence[CheckResult]) -> str:
    counts = Counter(check["verdict"] for check in checks)
    if len(counts) == 1:
        singular, plural = _VERBS[checks[0]["verdict"]]
        few = {1: f"Its one check {singular}.", 2: f"Both checks {plural}."}
        return few.get(len(checks), f"All {len(checks)} checks {plural}.")
    *parts, last = (f"{counts[kind]} {verbs[counts[kind] > 1]}" for kind, verbs in _VERBS.items() if counts[kind])
    return f"Of {len(checks)} checks, {', '.join(parts)} and {last}."
