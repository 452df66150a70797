"""Rank a version's candidates, and tell which of them the data cannot set apart from the best."""

from typing import Literal, TypedDict

from prefect_evals.errors import DamagedVersion
from prefect_evals.results.compare.checks import OVERALL, Scope
from prefect_evals.results.compare.cluster_scores import NotComparable
from prefect_evals.results.compare.comparison import difference_on_suite
from prefect_evals.results.compare.differences import difference
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.compare.suite import suite_in
from prefect_evals.store.documents import Best, Manifest

Standing = Literal["best", "tied", "behind", "not compared"]


class Rank(TypedDict):
    """`tied` means that the 95% interval of its paired difference from the best holds 0."""

    by: str
    rank: int
    candidate: str
    value: float
    standing: Standing


def ranking_of(reader: VersionReader, manifest: Manifest) -> list[Rank]:
    """By what a race was run on, or else the suite's score, or else each benchmark's first metric."""
    values: dict[Scope, dict[str, float | None]] = {}
    lower_is_better = set()
    for result in manifest.get("overall", []):
        values.setdefault(OVERALL, {})[result["candidate"]] = result["value"]
    for metric in manifest["metrics"]:
        scope = Scope(metric["benchmark"], metric["metric"])
        values.setdefault(scope, {})[metric["candidate"]] = metric["value"]
        if not metric.get("higher_is_better", True):
            lower_is_better.add(scope)
    if "best" in manifest:
        scopes = [scope for scope in values if str(scope) == manifest["best"]["by"]]
    elif OVERALL in values:
        scopes = [OVERALL]
    else:
        scopes = list({scope.benchmark: scope for scope in reversed(values)}.values())[::-1]

    ranks = []
    for scope in scopes:
        known = {name: value for name, value in values[scope].items() if value is not None}
        names = sorted(known, key=known.__getitem__, reverse=scope not in lower_is_better)
        standings = _of_race(manifest["best"], names) if "best" in manifest else _tested(reader, manifest, scope, names)
        in_order = [known[name] for name in standings]
        for name, standing in standings.items() if len(standings) > 1 else ():
            rank = in_order.index(known[name]) + 1
            ranks.append(Rank(by=str(scope), rank=rank, candidate=name, value=known[name], standing=standing))
    return ranks


def _of_race(best: Best, names: list[str]) -> dict[str, Standing]:
    """Racers ran on different samples, so their values alone do not order them."""
    groups: dict[Standing, list[str | None]] = {
        "best": [best["candidate"]],
        "tied": [*best["ties"]],
        "behind": [*best["behind"]],
        "not compared": [*best["unranked"]],
    }
    return {name: standing for standing, members in groups.items() for name in names if name in members}


def _tested(reader: VersionReader, manifest: Manifest, scope: Scope, names: list[str]) -> dict[str, Standing]:
    sides = [Side(manifest, name) for name in names]
    return {side.candidate: "best" if side is sides[0] else _standing(reader, sides[0], side, scope) for side in sides}


def _standing(reader: VersionReader, best: Side, rival: Side, scope: Scope) -> Standing:
    suite = suite_in(best.manifest) if scope == OVERALL else ()
    try:
        differences = {
            part: difference(Pairing(reader, best, rival, part.benchmark), part.metric)
            for part in [part.scope for part in suite] or [scope]
        }
        result = difference_on_suite(suite, differences) if suite else differences[scope].result()
    except (NotComparable, DamagedVersion):  # The scores are in the manifest, and can still be shown.
        return "not compared"
    if result["low"] is None or result["high"] is None:
        return "not compared"
    return "tied" if result["low"] <= 0 <= result["high"] else "behind"
