"""A suite's scores as vendors publish them: benchmarks by candidates, each with its recovery."""

from collections.abc import Sequence

from prefect_evals.results.text.notes import listed
from prefect_evals.results.text.tables import Table
from prefect_evals.results.text.verdicts import number, percent
from prefect_evals.store.documents import OverallResult


def suite_table(results: Sequence[OverallResult]) -> Table:
    has_recovery = any(scored["recovery"] is not None for result in results for scored in (result, *result["parts"]))
    names = [result["candidate"] for result in results]
    table = [["benchmark", "metric", "weight", *(f"{name} (recovery)" if has_recovery else name for name in names)]]
    if not results:
        return table
    for parts in zip(*(result["parts"] for result in results), strict=True):
        cells = [_cell(part["value"], part["recovery"]) for part in parts]
        table.append([parts[0]["benchmark"], parts[0]["metric"], percent(parts[0]["weight"]), *cells])
    table.append(["overall", "score", percent(1), *(_cell(result["value"], result["recovery"]) for result in results)])
    table.append(["overall", "stderr", "-", *(number(result["stderr"]) for result in results)])
    return table


def _cell(value: float | None, recovery: float | None) -> str:
    return number(value) if recovery is None else f"{number(value)} ({percent(recovery)})"


def suite_notices(results: Sequence[OverallResult]) -> list[str]:
    lacking: dict[str, list[str]] = {}
    for result in results:
        if result["problem"]:
            lacking.setdefault(result["problem"], []).append(result["candidate"])
    return [
        f"{listed(names)} {'have' if names[1:] else 'has'} no `overall`, since {problem}."
        for problem, names in lacking.items()
    ]
