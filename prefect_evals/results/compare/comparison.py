"""`compare`: two candidates on all the benchmarks that they share."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict

from prefect_evals.errors import InputError
from prefect_evals.results.compare.checks import Scope, Suite
from prefect_evals.results.compare.cluster_scores import NotComparable, by_benchmark
from prefect_evals.results.compare.differences import Difference, difference
from prefect_evals.results.compare.overall import overall_difference, ratio
from prefect_evals.results.compare.pairing import Pairing, SampleAccount
from prefect_evals.results.compare.reader import HEALTH_WORDS, open_reader
from prefect_evals.results.compare.scorer_changes import EDITED_SOURCE, has_edited_source
from prefect_evals.results.compare.sides import Side, find_side
from prefect_evals.results.compare.suite import suite_in
from prefect_evals.results.text.tables import as_plain_text
from prefect_evals.results.text.verdicts import difference_table, percent
from prefect_evals.store.gate_results import DifferenceResult
from prefect_evals.store.store import Store
from prefect_evals.utils.escapes import visible_line

_IDS_SHOWN = 5


class DifferenceWithIds(DifferenceResult):
    fixed_ids: list[str]
    broken_ids: list[str]
    unscored_ids: list[str]


class OverallDifference(DifferenceResult):
    recovery: float | None


class Comparison(TypedDict):
    """It has `overall` if a side's version does, and both sides can be compared on all its metrics."""

    baseline: str
    candidate: str
    comparisons: list[DifferenceWithIds]
    samples: list[SampleAccount]
    notices: list[str]
    overall: NotRequired[OverallDifference]


def compare_references(store: Store, baseline_reference: str, candidate_reference: str) -> Comparison:
    baseline, candidate = find_side(store, baseline_reference), find_side(store, candidate_reference)
    shared = [name for name in candidate.benchmarks if name in baseline.benchmarks]
    if not shared:
        raise InputError(f"{baseline} and {candidate} share no benchmark. Rows pair by its name and their sample's id.")
    notices = list(_what_one_side_lacks(baseline, candidate))
    result = Comparison(baseline=str(baseline), candidate=str(candidate), comparisons=[], samples=[], notices=notices)
    suite = suite_in(candidate.manifest) or suite_in(baseline.manifest)
    scopes = [part.scope for part in suite]
    parts: dict[Scope, Difference] = {}
    with open_reader(store) as reader:
        for benchmark in shared:
            pairing = Pairing(reader, baseline, candidate, benchmark)
            result["samples"].append(pairing.account())
            differences = [difference(pairing, metric) for metric in candidate.metrics(benchmark)]
            result["comparisons"] += [_with_ids(pairing, found) for found in differences]
            result["notices"] += [*notices_of(pairing, differences), *_health_notices(pairing)]
            by_scope = {Scope(benchmark, found.metric["metric"]): found for found in differences}
            parts |= {scope: found for scope, found in by_scope.items() if scope in scopes}
    if suite:
        try:
            result["overall"] = difference_on_suite(suite, parts)
        except NotComparable as error:
            result["notices"].append(f"overall: not compared, since {error}.")
    return result


def difference_on_suite(suite: Suite, differences: dict[Scope, Difference]) -> OverallDifference:
    scopes = [part.scope for part in suite]
    scores = []
    for scope in scopes:
        found = differences.get(scope)
        if not (found and found.scores):
            raise NotComparable(f"{scope} is not")
        scores.append(found.scores)
    strata = list(by_benchmark(scopes, scores, suite).values())
    result = overall_difference([differences[scope].result() for scope in scopes], strata)
    return OverallDifference(**result, recovery=ratio(result["baseline_value"], result["value"]))


def _with_ids(pairing: Pairing, found: Difference) -> DifferenceWithIds:
    ids = pairing.candidate_samples.ids_at
    return DifferenceWithIds(
        **found.result(), fixed_ids=ids(found.fixed), broken_ids=ids(found.broken), unscored_ids=ids(found.unscored)
    )


def notices_of(pairing: Pairing, differences: list[Difference]) -> Iterator[str]:
    """All that a comparison leaves out."""
    benchmark = pairing.benchmark
    unpaired = {
        "only the baseline has": pairing.only_baseline,
        "only the candidate has": pairing.only_candidate,
        "have other content or another target now": pairing.changed,
    }
    for why, ids in unpaired.items():
        if ids and not pairing.is_by_position:
            yield f"{benchmark}: {_left_out(ids, why)}"
    cluster = pairing.candidate.definition(benchmark).get("cluster")
    if cluster != pairing.baseline.definition(benchmark).get("cluster"):
        yield f"{benchmark}: the sides differ in `cluster`. Intervals use the candidate's: {cluster or 'none'}."
    for found in differences:
        metric = found.metric["metric"]
        topic = f"{benchmark}, {metric}"
        if found.problem:
            yield f"{topic}: not compared, since {found.problem}."
            continue
        if has_edited_source(pairing.baseline, pairing.candidate, benchmark, metric):
            yield f"{topic}: {EDITED_SOURCE}."
        if len(found.unscored):
            yield f"{topic}: {_left_out(pairing.candidate_samples.ids_at(found.unscored), 'have no score on one side')}"


def comparison_as_text(comparison: Comparison) -> str:
    lines = [f"baseline:  {comparison['baseline']}", f"candidate: {comparison['candidate']}", ""]
    overall = [comparison["overall"]] if "overall" in comparison else []
    if comparison["comparisons"]:
        lines += [as_plain_text(difference_table([*comparison["comparisons"], *overall])), ""]
    lines += [f"overall: the recovery is {percent(found['recovery'])}." for found in overall if found["recovery"]]
    for found in comparison["comparisons"]:
        for change, ids in (("broken", found["broken_ids"]), ("fixed", found["fixed_ids"])):
            if ids:
                lines.append(f"{found['benchmark']}, {found['metric']}, {change}: {_some_of(ids)}")
    for account in comparison["samples"]:
        if account.get("outputs"):
            lines.append("{benchmark}: {equal_outputs} of {outputs} outputs are equal.".format_map(account))
            if account["diverges_at"] is not None:
                lines[-1] += f" The others diverge after {account['diverges_at']} characters, at the median."
    return "\n".join([*lines, *map(visible_line, comparison["notices"])])


def _some_of(ids: list[str]) -> str:
    shown = ", ".join(visible_line(sample_id[:40]) for sample_id in ids[:_IDS_SHOWN])
    return f"{shown} and {len(ids) - _IDS_SHOWN} more" if len(ids) > _IDS_SHOWN else shown


def _what_one_side_lacks(baseline: Side, candidate: Side) -> Iterator[str]:
    incomplete = dict.fromkeys(side.version for side in (baseline, candidate) if not side.manifest["complete"])
    yield from (f"{version} is INCOMPLETE." for version in incomplete)
    stopped = dict.fromkeys(side.version for side in (baseline, candidate) if "stopped" in side.manifest)
    for version in stopped:
        yield f"{version} STOPPED EARLY. Only samples that both sides ran are compared, and the stop biases them."
    for own, other, word in ((baseline, candidate, "baseline"), (candidate, baseline, "candidate")):
        yield from (f"{name}: only the {word} has it." for name in own.benchmarks if name not in other.benchmarks)
    for benchmark in baseline.benchmarks:
        if benchmark in candidate.benchmarks:
            lacking = (metric for metric in baseline.metrics(benchmark) if metric not in candidate.metrics(benchmark))
            yield from (f"{benchmark}, {metric}: only the baseline has it." for metric in lacking)


def _health_notices(pairing: Pairing) -> Iterator[str]:
    for condition, words in HEALTH_WORDS.items():
        on_baseline, on_candidate = pairing.count(condition)
        if on_baseline or on_candidate:
            counts = f"{on_baseline} of the baseline's samples {words}, and {on_candidate} of the candidate's"
            yield f"{pairing.benchmark}: {counts}."


def _left_out(ids: list[str], why: str) -> str:
    return f"left out {len(ids)} samples that {why}: {_some_of(ids)}."
