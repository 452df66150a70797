"""Why a count of rows may differ from one that the scores or the gate give."""

from collections.abc import Iterator

from prefect_evals.results.compare.scorer_changes import EDITED_SOURCE, has_edited_source
from prefect_evals.results.compare.sides import Side
from prefect_evals.store.gate_results import GateResult, checks_in


def edited_scorer_notices(baseline: Side, candidate: Side, benchmark: str) -> Iterator[str]:
    for metric in candidate.metrics(benchmark):
        if has_edited_source(baseline, candidate, benchmark, metric):
            yield f"{benchmark}, {metric}: {EDITED_SOURCE}."


def rescoring_notices(gate: GateResult | None, baseline: Side, benchmark: str) -> Iterator[str]:
    """The scores that a gate gives its baseline anew are not stored."""
    if not gate or gate["baseline"] != str(baseline):
        return
    checks = (check for check in checks_in(gate) if check["benchmark"] in (benchmark, "overall"))
    if any(check.get("has_other_scoring") or check.get("retargeted") for check in checks):
        yield (
            f"{benchmark}: the gate scored the baseline again, since the scorers or targets have changed. Samples are "
            "marked broken or fixed by its stored scores, so their counts may differ from the gate's."
        )
