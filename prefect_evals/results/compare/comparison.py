"""`compare`: two candidates on all the benchmarks that they share."""

from collections.abc import Iterator
from typing import Any

from prefect_evals.errors import InputError
from prefect_evals.results.compare.differences import Difference, difference
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.reader import VersionReader, open_reader
from prefect_evals.results.compare.scorer_changes import has_edited_source
from prefect_evals.results.compare.sides import Side, find_side
from prefect_evals.results.text.tables import as_plain_text
from prefect_evals.results.text.verdicts import difference_table
from prefect_evals.store.store import Store
from prefect_evals.utils.escapes import visible_line

_FEW = 5
_UNPAIRED = {
    "only_baseline": "only the baseline has",
    "only_candidate": "only the candidate has",
    "changed": "have other content or another target now",
}
ILL_WORDS = {"failed": "failed", "cut_off": "were cut off", "truncated": "had a cut prompt"}


def compare_references(store: Store, baseline: str, candidate: str) -> dict[str, Any]:
    sides = find_side(store, baseline), find_side(store, candidate)
    if not set(sides[0].benchmarks) & set(sides[1].benchmarks):
        raise InputError(f"{sides[0]} and {sides[1]} share no benchmark. Rows pair by its name and their sample's id.")
    with open_reader(store) as reader:
        return compare(reader, *sides)


def compare(reader: VersionReader, baseline: Side, candidate: Side) -> dict[str, Any]:
    comparisons, samples, notices = [], [], list(_what_one_side_lacks(baseline, candidate))
    for benchmark in (name for name in candidate.benchmarks if name in baseline.benchmarks):
        pairing = Pairing(reader, baseline, candidate, benchmark)
        samples.append(pairing.account())
        found = [difference(pairing, metric) for metric in candidate.metrics(benchmark)]
        for each in found:
            ids = {f"{key}_ids": pairing.after.names(getattr(each, key)) for key in ("fixed", "broken", "unscored")}
            comparisons.append(each.entry() | ids)
        notices += [*notices_of(pairing, found), *_ills(pairing)]
    names = {"baseline": str(baseline), "candidate": str(candidate)}
    return names | {"comparisons": comparisons, "samples": samples, "notices": notices}


def notices_of(pairing: Pairing, differences: list[Difference]) -> Iterator[str]:
    """All that a comparison leaves out."""
    for key, words in _UNPAIRED.items():
        if (ids := getattr(pairing, key)) and not pairing.is_by_position:
            yield f"{pairing.benchmark}: {_left_out(ids, words)}"
    before, after = (side.definition(pairing.benchmark).get("cluster") for side in pairing.sides)
    if before != after:
        yield f"{pairing.benchmark}: the sides differ in `cluster`. Intervals use the candidate's: {after or 'none'}."
    for each in differences:
        place = "{benchmark}, {metric}".format_map(each.names)
        if not each.problem and has_edited_source(*pairing.sides, pairing.benchmark, each.names["metric"]):
            yield f"{place}: its scorer's file was edited between the versions, so they may be scored differently."
        if each.problem:
            yield f"{place}: not compared, since {each.problem}."
        elif len(each.unscored):
            yield f"{place}: {_left_out(pairing.after.names(each.unscored), 'have no score on one side')}"


def comparison_as_text(found: dict[str, Any]) -> str:
    lines = [f"baseline:  {found['baseline']}", f"candidate: {found['candidate']}", ""]
    if found["comparisons"]:
        lines += [as_plain_text(difference_table(found["comparisons"])), ""]
    for each in found["comparisons"]:
        changes = (name for name in ("broken", "fixed") if each[name])
        lines += [f"{each['benchmark']}, {each['metric']}, {name}: {_some_of(each[f'{name}_ids'])}" for name in changes]
    for each in (each for each in found["samples"] if each.get("outputs")):
        line = "{benchmark}: {equal_outputs} of {outputs} outputs are equal."
        rest = (
            "" if each["diverges_at"] is None else " The others diverge after {diverges_at} characters, at the median."
        )
        lines.append((line + rest).format_map(each))
    return "\n".join([*lines, *map(visible_line, found["notices"])])


def _some_of(ids: list[str]) -> str:
    shown = ", ".join(visible_line(each[:40]) for each in ids[:_FEW])
    return shown + (f" and {len(ids) - _FEW} more" if ids[_FEW:] else "")


def _what_one_side_lacks(baseline: Side, candidate: Side) -> Iterator[str]:
    for side in {each.version: each for each in (baseline, candidate) if not each.manifest["complete"]}.values():
        yield f"{side.version} is INCOMPLETE."
    for own, other, word in ((baseline, candidate, "baseline"), (candidate, baseline, "candidate")):
        yield from (f"{name}: only the {word} has it." for name in own.benchmarks if name not in other.benchmarks)
    for benchmark in (name for name in baseline.benchmarks if name in candidate.benchmarks):
        lacking = (metric for metric in baseline.metrics(benchmark) if metric not in candidate.metrics(benchmark))
        yield from (f"{benchmark}, {metric}: only the baseline has it." for metric in lacking)


def _ills(pairing: Pairing) -> Iterator[str]:
    for ill, (before, after) in pairing.ills.items():
        if before or after:
            counts = f"{before} of the baseline's samples {ILL_WORDS[ill]}, and {after} of the candidate's"
            yield f"{pairing.benchmark}: {counts}."


def _left_out(ids: list[str], why: str) -> str:
    return f"left out {len(ids)} samples that {why}: {_some_of(ids)}."
