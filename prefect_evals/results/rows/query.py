"""Find the rows that a user asks for: first their numbers, from a few columns, and then the texts of those shown."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prefect_evals.errors import InputError, suggest
from prefect_evals.results.compare.sides import Side, candidates_in, find_side, require_candidate, split_reference
from prefect_evals.results.rows.changes import changes_between
from prefect_evals.results.rows.files import RowFiles
from prefect_evals.results.rows.masks import Section
from prefect_evals.results.rows.notices import edited_scorer_notices, rescoring_notices
from prefect_evals.results.rows.records import Questions, with_objects
from prefect_evals.results.rows.wrong import deciding_metric
from prefect_evals.store.documents import Manifest
from prefect_evals.store.runs import find_version, has_runs, run_of
from prefect_evals.store.store import Store
from prefect_evals.store.versions import ArrowRecord

_BASELINES_AT_ONCE = 10_000


@dataclass(frozen=True, kw_only=True)
class RowQuery:
    """A row must be of any of the first five kinds that are set, and meet all of the next three."""

    wrong: bool = False
    broken: bool = False
    fixed: bool = False
    failed: bool = False
    disagree: bool = False
    benchmark: str | None = None
    ids: Sequence[str] = ()
    search: str | None = None
    baseline: str | None = None


class _Matches(NamedTuple):
    section: Section
    offsets: np.ndarray
    """From the section's first row."""
    baseline: Section | None = None
    partners: np.ndarray | None = None
    """For each of the section's samples, its position among the baseline's."""
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class FoundRows:
    manifest: Manifest
    baseline: Side | None
    matches: list[_Matches]
    notices: list[str]
    """What was left out, and why the count may not be the gate's."""

    def __len__(self) -> int:
        return sum(len(found.offsets) for found in self.matches)

    def read(self, limit: int | None = None) -> Iterator[ArrowRecord]:
        """As in a JSON export, with the `question`. Where there is a baseline, `baseline` has its output and scores."""
        room = len(self) if limit is None else limit
        for found in self.matches:
            offsets = found.offsets[:room]
            room -= len(offsets)
            section = found.section
            questions = Questions(self.manifest, section.benchmark)
            rows = map(with_objects, section.files.take(offsets + section.numbers.start))
            disagreements = _disagreements(section)
            for row, beside in zip(rows, _baselines_of(found, offsets), strict=True):
                if row["sample_id"] in disagreements:
                    row["disagreements"] = disagreements[row["sample_id"]]
                yield row | {"question": questions.of(row["input"])} | beside


def find_rows(store: Store, reference: str, query: RowQuery) -> FoundRows:
    version, candidate = split_reference(store, reference)
    manifest = find_version(store, version)
    require_candidate(manifest, version, candidate)
    if query.baseline and not (query.broken or query.fixed):
        raise InputError("A baseline serves only to find the rows that are broken or fixed. Ask for those too.")
    counts = [pair for pair in manifest["rows"] if candidate in ("", pair["candidate"])]
    benchmarks = list(dict.fromkeys(pair["benchmark"] for pair in counts))
    if query.benchmark is not None and query.benchmark not in benchmarks:
        raise InputError(f"{reference} has no benchmark {query.benchmark!r}. {suggest(query.benchmark, benchmarks)}")
    if query.disagree and "judges" not in manifest:
        raise InputError(f"No judge of {reference} has `labels` to disagree with. Give it some, and run it again.")
    files = RowFiles(store, manifest)
    sections = [Section(files, Side(manifest, pair["candidate"]), pair["benchmark"]) for pair in counts]
    sections = [section for section in sections if query.benchmark in (None, section.benchmark)]
    if query.wrong and not any(deciding_metric(section.side, section.benchmark) for section in sections):
        raise InputError(f"No row of {reference} is right or wrong, since it has no metric with a best score.")

    baseline = _baseline_of(store, manifest, query.baseline) if query.broken or query.fixed else None
    if baseline and baseline == Side(manifest, candidate):
        raise InputError(
            f"{candidate!r} is the baseline, so it breaks and fixes nothing. Name another with --baseline."
        )

    @functools.cache
    def baseline_on(benchmark: str) -> Section | None:
        if not baseline or benchmark not in baseline.benchmarks:
            return None
        is_own = baseline.manifest is manifest
        return Section(files if is_own else RowFiles(store, baseline.manifest), baseline, benchmark)

    matches = [_matches(store, section, query, baseline_on) for section in sections]
    return FoundRows(manifest, baseline, matches, list(dict.fromkeys(_notices(store, manifest, query, matches))))


def _notices(store: Store, manifest: Manifest, query: RowQuery, matches: list[_Matches]) -> Iterator[str]:
    failed = sum(found.section.side.counts(found.section.benchmark)["failed"] for found in matches)
    if failed and query.wrong and not (query.failed or query.broken or query.ids or query.search):
        yield f"The scores also count as wrong the rows that are unusable or had an error ({failed:,}). Add --failed."
    run = run_of(store, manifest) if query.broken or query.fixed else None
    gate = run["gate"] if run else None
    for found in matches:
        if not found.baseline:
            continue
        baseline, benchmark = found.baseline.side, found.section.benchmark
        yield from found.left_out
        yield from edited_scorer_notices(baseline, found.section.side, benchmark)
        yield from rescoring_notices(gate, baseline, benchmark)
        if query.fixed and gate and baseline.counts(benchmark)["failed"]:
            yield (
                f"{benchmark}: a sample that was unusable or had an error on the baseline can be fixed here, but a "
                "gate leaves it out."
            )


def _matches(store: Store, section: Section, query: RowQuery, baseline_on: Callable[[str], Section | None]) -> _Matches:
    asks_for_kinds = query.wrong or query.broken or query.fixed or query.failed or query.disagree
    mask = np.full(len(section.numbers), not asks_for_kinds)
    if query.wrong:
        mask |= section.wrong()
    if query.failed:
        mask |= section.failed()
    if query.disagree and (ids := _disagreements(section)):
        mask |= section.with_exact_ids(list(ids))
    baseline, partners = baseline_on(section.benchmark), None
    left_out: tuple[str, ...] = ()
    if baseline and baseline.side != section.side:
        broken, fixed, partners, left_out = changes_between(store, baseline, section)
        mask |= np.repeat((broken & query.broken) | (fixed & query.fixed), section.repeats)
    if query.ids and mask.any():
        mask &= section.with_ids(query.ids)
    if query.search is not None and mask.any():
        mask &= section.holding(query.search.strip() or query.search)
    return _Matches(section, np.flatnonzero(mask), baseline, partners, left_out)


def _disagreements(section: Section) -> dict[str, list[dict[str, str]]]:
    """By sample, each judge's metric and grade, and the user's label."""
    by_sample: dict[str, list[dict[str, str]]] = {}
    for judge in section.side.manifest.get("judges", []):
        is_own = (judge["benchmark"], judge["candidate"]) == (section.benchmark, section.side.candidate)
        for row in judge["disagreements"] if is_own else ():
            found = {"metric": judge["metric"], "grade": row["grade"], "label": row["label"]}
            by_sample.setdefault(row["sample_id"], []).append(found)
    return by_sample


def _baseline_of(store: Store, manifest: Manifest, named: str | None) -> Side:
    """As in the report: the one that is named, or else the gate's, the drift's, or the first candidate."""
    names = candidates_in(manifest)
    if not named:
        run = run_of(store, manifest)
        named = run["gate"]["baseline"] if run and run["gate"] else None
    if not named and len(names) == 1:
        raise InputError("There is no baseline to compare with. Name one with --baseline NAME@VERSION:CANDIDATE.")
    named = named or manifest["resolved"].get("drift", {}).get("reference", names[0])
    if named in names:
        return Side(manifest, named)
    if not ("@" in named or ":" in named or has_runs(store, named)):
        raise InputError(f"There is no candidate {named!r}. {suggest(named, names)}")
    side = find_side(store, named)
    return Side(manifest, side.candidate) if side.manifest == manifest else side


def _baselines_of(found: _Matches, offsets: np.ndarray) -> Iterator[ArrowRecord]:
    """For each row, the `baseline` key, or nothing if it has no partner there."""
    baseline, partners = found.baseline, found.partners
    if not baseline or partners is None:
        yield from ({} for _ in offsets)
        return
    for start in range(0, len(offsets), _BASELINES_AT_ONCE):
        samples, repeats = np.divmod(offsets[start : start + _BASELINES_AT_ONCE], found.section.repeats)
        has_partner = partners[samples] >= 0
        numbers = baseline.numbers.start + partners[samples] * baseline.repeats + repeats % baseline.repeats
        distinct = np.unique(numbers[has_partner])
        rows = baseline.files.take(distinct, ["output", "error", "scores"])
        by_number = dict(zip(distinct.tolist(), rows, strict=True))
        for number, is_paired in zip(numbers.tolist(), has_partner, strict=True):
            yield {"baseline": _without_other_metrics(by_number[number])} if is_paired else {}


def _without_other_metrics(row: ArrowRecord) -> ArrowRecord:
    return row | {"scores": {metric: score for metric, score in (row["scores"] or {}).items() if score is not None}}
