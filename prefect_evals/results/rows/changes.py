"""Which samples a candidate broke or fixed, as `compare` counts them, on any of a benchmark's metrics."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from prefect_evals.errors import InputError
from prefect_evals.results.rows.arrays import as_mask
from prefect_evals.results.rows.masks import Section
from prefect_evals.store.store import Store


class Changes(NamedTuple):
    """Each array has an item for each of the candidate's samples."""

    broken: np.ndarray
    fixed: np.ndarray
    partners: np.ndarray
    """Its position among the baseline's samples."""
    left_out: tuple[str, ...] = ()
    """A notice for each metric that could not be compared, and one for the samples that have changed."""


def changes_between(store: Store, baseline: Section, candidate: Section) -> Changes:
    return _by_subtraction(baseline, candidate) or _by_comparison(store, baseline, candidate)


def _by_subtraction(baseline: Section, candidate: Section) -> Changes | None:
    """The quick way, for the same samples in the same order, on metrics whose worst score is 0."""
    benchmark = candidate.benchmark
    samples = len(candidate.numbers) // candidate.repeats
    spans_versions = baseline.side.version != candidate.side.version
    # The samples of an early stop are drawn in one order, so within a version, as many samples are the same samples.
    if len(baseline.numbers) // baseline.repeats != samples or (spans_versions and not _are_alike(baseline, candidate)):
        return None
    broken, fixed = np.zeros(samples, bool), np.zeros(samples, bool)
    for name, metric in candidate.side.metrics(benchmark).items():
        other = baseline.side.metrics(benchmark).get(name)
        if not (other and metric.get("higher_is_better", True)) or None in (metric["value"], other["value"]):
            return None
        old, new = (section.scores(name).reshape(samples, -1) for section in (baseline, candidate))
        if not ((old >= 0).all() and (new >= 0).all() and (old.any() or new.any())):
            return None
        # Sorted, so that the order of a sample's repeats cannot round its mean another way.
        gains = np.sort(new).mean(axis=1) - np.sort(old).mean(axis=1)
        broken |= gains < 0
        fixed |= gains > 0
    if spans_versions and not _differ_in_answers_only(baseline, candidate, broken | fixed):
        return None
    return Changes(broken, fixed, np.arange(samples))


def _are_alike(baseline: Section, candidate: Section) -> bool:
    """In two versions: the benchmark, with no judge, and its samples' ids, which are not mere positions."""
    benchmark = candidate.benchmark
    old, new = (section.side.definition(benchmark) | {"candidates": None} for section in (baseline, candidate))
    has_a_judge = any(metric.get("model_labelled") for metric in candidate.side.metrics(benchmark).values())
    if old != new or has_a_judge or baseline.repeats != candidate.repeats:
        return False
    if "id" not in new and candidate.with_ids(["0"]).any():
        return False
    return bool(baseline.table(["sample_id"]).equals(candidate.table(["sample_id"])))


def _differ_in_answers_only(baseline: Section, candidate: Section, is_changed: np.ndarray) -> bool:
    """Otherwise a question, a target or the scorer may be what changed these samples' scores."""
    if not is_changed.any():
        return True
    mask = np.repeat(is_changed, candidate.repeats)
    old, new = (section.table(["input", "target", "output"], mask) for section in (baseline, candidate))
    has_same_answers = as_mask(pc.equal(old["output"], new["output"])).reshape(-1, candidate.repeats).all(axis=1)
    return old["input"].equals(new["input"]) and old["target"].equals(new["target"]) and not has_same_answers.any()


def _by_comparison(store: Store, baseline: Section, candidate: Section) -> Changes:
    from prefect_evals.results.compare.differences import difference
    from prefect_evals.results.compare.pairing import Pairing
    from prefect_evals.results.compare.reader import open_reader

    benchmark = candidate.benchmark
    with open_reader(store) as reader:
        pairing = Pairing(reader, baseline.side, candidate.side, benchmark)
        differences = [difference(pairing, name) for name in candidate.side.metrics(benchmark)]
    if differences and not any(found.compared for found in differences):
        raise InputError(f"{candidate.side.candidate} on {benchmark} is not compared, since {differences[0].problem}.")
    broken, fixed = np.zeros(len(pairing.partners), bool), np.zeros(len(pairing.partners), bool)
    for found in differences:
        broken[found.broken] = True
        fixed[found.fixed] = True
    left_out = [
        f"{benchmark}, {found.metric['metric']}: not compared, since {found.problem}."
        for found in differences
        if found.problem
    ]
    if pairing.changed:
        left_out.append(f"{benchmark}: samples left out for other content or another target: {len(pairing.changed):,}.")
    return Changes(broken, fixed, pairing.partners, tuple(left_out))
