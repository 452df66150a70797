"""`show`: a version's scores, with the verdict of its run and the ranking of its candidates."""

from prefect_evals.results.compare.ranking import Rank, ranking_of
from prefect_evals.results.compare.reader import open_reader
from prefect_evals.results.text.tables import Table
from prefect_evals.results.text.verdicts import number
from prefect_evals.store.documents import VersionSummary
from prefect_evals.store.gate_results import GateResult
from prefect_evals.store.runs import find_version, run_of
from prefect_evals.store.store import Store
from prefect_evals.store.versions import summarise

_STANDINGS = {"tied": "ties with the best"}


class ShownVersion(VersionSummary):
    gate: GateResult | None
    ranking: list[Rank]


def show_version(store: Store, reference: str) -> ShownVersion:
    manifest = find_version(store, reference)
    run = run_of(store, manifest)
    with open_reader(store) as reader:
        ranking = ranking_of(reader, manifest)
    shown = ShownVersion(**summarise(store, manifest), gate=run["gate"] if run else None, ranking=ranking)
    if "overall" in manifest:
        # The recoveries are the run's, since the baseline is no part of a version.
        shown["overall"] = (run or manifest)["overall"]
    return shown


def ranking_table(ranking: list[Rank]) -> Table:
    table = [["ranked by", "rank", "candidate", "value", "standing"]]
    for rank in ranking:
        standing = _STANDINGS.get(rank["standing"], rank["standing"])
        table.append([rank["by"], str(rank["rank"]), rank["candidate"], number(rank["value"]), standing])
    return table
