"""Pair two candidates' samples on one benchmark by id, and keep account of all that have no fair partner."""

import copy
import functools
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_evals.dataset.prompts.samples import Sampler
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.dataset.readers import Fields
from prefect_evals.results.compare.reader import SampleTable, VersionReader
from prefect_evals.results.compare.sides import Side
from prefect_evals.scoring.drift import Divergences
from prefect_evals.spec import Benchmark
from prefect_evals.tools.calls.expected import without_nulls
from prefect_evals.tools.calls.transcript import all_it_said
from prefect_evals.utils.json_text import loads

_QUESTION_KEYS = ("prompt", "choices", "continuation", "document")
_NO_PARTNER = -1


class SampleAccount(TypedDict):
    """One of `compare`'s `samples`: unpaired ids, then counts on the baseline and the candidate, then drift."""

    benchmark: str
    paired: int
    only_baseline: list[str]
    only_candidate: list[str]
    changed: list[str]
    failed: list[int]
    cut_off: list[int]
    truncated: list[int]
    outputs: NotRequired[int]
    equal_outputs: NotRequired[int]
    diverges_at: NotRequired[int | None]


class _RowTexts(NamedTuple):
    input: str
    output: str | None
    target: str | None
    finish_reason: str
    transcript: str | None


class Pairing:
    """A sample is known by its position on the candidate's side. Masks and `partners` have an item for each."""

    paired: np.ndarray
    """The samples that both sides have unchanged, in the order of their ids."""
    changed: list[str]

    def __init__(self, reader: VersionReader, baseline: Side, candidate: Side, benchmark: str) -> None:
        self.baseline, self.candidate = baseline, candidate
        self.benchmark = benchmark
        self.group: str | None = None
        self._is_in_scope: np.ndarray | bool = True
        self.baseline_samples = old = reader.samples(baseline, benchmark)
        self.candidate_samples = new = reader.samples(candidate, benchmark)
        self.spans_versions = baseline.version != candidate.version
        # Between versions, a position is no sign of the same sample.
        self.is_by_position = self.spans_versions and (old.has_positional_ids() or new.has_positional_ids())
        self.is_rescored = False
        self.retargeted = 0
        """How many paired samples have another target than the baseline was published with."""

        # Match the ids.
        self._has_same_order = old.ids.equals(new.ids)
        self.partners = np.arange(len(new), dtype=np.int32) if self._has_same_order else _find_partners(old, new)
        """Each sample's position on the baseline's side."""
        self._has_partner = self.partners != _NO_PARTNER
        is_a_partner = np.zeros(len(old), bool)
        is_a_partner[self.partners[self._has_partner]] = True
        self.only_baseline = sorted(old.ids_at(np.flatnonzero(~is_a_partner))) if self.spans_versions else []
        # Within a version, a sample lacks a partner only because one side stopped early.
        self._is_unmatched = ~self._has_partner & self.spans_versions
        self.only_candidate = new.ids_at(new.positions_where(self._is_unmatched))

        # Between versions, one id may stand for other content. Within a version, these masks stay false.
        self.has_same_answers = np.zeros(len(new), bool)
        self.has_other_record = np.zeros(len(new), bool)
        self._has_other_question = np.zeros(len(new), bool)
        self._has_other_target = np.zeros(len(new), bool)
        self._divergences = self._compare_texts() if self.spans_versions else None
        self._leave_out(self._has_other_question | self._has_other_target)

    def within(self, group: str) -> "Pairing":
        """Of one group's samples alone. Call it before `with_rescored_baseline`."""
        field = self.candidate.definition(self.benchmark)["group_by"]
        old, new = self.baseline_samples, self.candidate_samples
        narrowed = copy.copy(self)
        narrowed.group = group
        narrowed._is_in_scope = new.in_group(field, group)
        narrowed.only_candidate = new.ids_at(new.positions_where(self._is_unmatched & narrowed._is_in_scope))
        if self.only_baseline:
            members = set(old.ids_at(np.flatnonzero(old.in_group(field, group))))
            narrowed.only_baseline = [sample_id for sample_id in self.only_baseline if sample_id in members]
        narrowed._leave_out(self._has_other_question | self._has_other_target)
        return narrowed

    def with_rescored_baseline(self, reader: VersionReader, baseline: Side) -> "Pairing":
        """That has this run's samples and targets, so another target is no longer a change."""
        rescored = copy.copy(self)
        rescored.is_rescored = True
        rescored.spans_versions = False
        rescored.baseline = baseline
        rescored.baseline_samples = reader.samples(baseline, self.benchmark)
        old, new = rescored.baseline_samples, self.candidate_samples
        rescored.partners = np.arange(len(new), dtype=np.int32) if len(old) == len(new) else _find_partners(old, new)
        rescored.retargeted = int((self._has_other_target & ~self._has_other_question & self._is_in_scope).sum())
        rescored._leave_out(self._has_other_question)
        return rescored

    def _leave_out(self, is_changed: np.ndarray) -> None:
        samples = self.candidate_samples
        self.changed = samples.ids_at(samples.positions_where(is_changed & self._is_in_scope))
        self.paired = samples.positions_where(self._has_partner & ~is_changed & self._is_in_scope)

    @property
    def paired_on_baseline(self) -> np.ndarray:
        return self.partners[self.paired]

    def count(self, condition: str) -> list[int]:
        """How many paired samples have this condition of health, on the baseline and on the candidate."""
        on_baseline = self.baseline_samples.health[condition][self.paired_on_baseline]
        on_candidate = self.candidate_samples.health[condition][self.paired]
        return [int(on_baseline.sum()), int(on_candidate.sum())]

    def account(self) -> SampleAccount:
        account = SampleAccount(
            benchmark=self.benchmark,
            paired=len(self.paired),
            only_baseline=self.only_baseline,
            only_candidate=self.only_candidate,
            changed=self.changed,
            failed=self.count("failed"),
            cut_off=self.count("cut_off"),
            truncated=self.count("truncated"),
        )
        if self.is_by_position:
            return account
        divergences = self._divergences or self._compare_texts()
        return {**account, **divergences.result()}

    def _compare_texts(self) -> Divergences:
        """Fill in the masks, and count how the outputs diverge, in one pass over both sides."""
        divergences = Divergences()
        pairs = zip(self._rows_of_partners(), _rows_of(self.candidate_samples), strict=True)
        for position, (old, new) in enumerate(pairs):
            if not old:
                continue
            has_other_question = has_other_target = False
            if self.spans_versions:
                has_other_question, has_other_target = self._changes(old[0], new[0])
                self.has_other_record[position] = old[0].input != new[0].input
                self._has_other_question[position] = has_other_question
                self._has_other_target[position] = has_other_target
                self.has_same_answers[position] = not has_other_question and _are_same_answers(old, new)
            if not (has_other_question or has_other_target):
                for old_row, new_row in zip(old, new, strict=False):
                    old_text = all_it_said(old_row.output, old_row.transcript)
                    divergences.add(old_text, all_it_said(new_row.output, new_row.transcript))
        return divergences

    def _rows_of_partners(self) -> Iterator[list[_RowTexts]]:
        """The baseline's, in the candidate's order. Reordering goes through a file, since texts may not fit memory."""
        samples = self.baseline_samples
        if self._has_same_order:
            yield from _rows_of(samples)
            return
        with closing(sqlite3.connect("")) as scratch:
            scratch.execute(f"CREATE TABLE texts ({', '.join(_RowTexts._fields)})")
            scratch.executemany("INSERT INTO texts VALUES (?, ?, ?, ?, ?)", samples.rows(_RowTexts._fields))
            select = "SELECT * FROM texts WHERE rowid > ? AND rowid <= ? ORDER BY rowid"  # SQLite counts from 1.
            for partner in self.partners:
                rows = [] if partner == _NO_PARTNER else scratch.execute(select, samples.row_span(int(partner)))
                yield list(map(_RowTexts._make, rows))

    def _changes(self, old: _RowTexts, new: _RowTexts) -> tuple[bool, bool]:
        """Whether it asks something else, and whether it expects something else."""
        has_other_target = old.target != new.target and None not in (old.target, new.target)
        if old.input == new.input:
            return False, has_other_target
        old_record, new_record = loads(old.input), loads(new.input)
        has_other_tools = self._differ_in_tools("column", old_record, new_record)
        has_other_calls = self._differ_in_tools("expected", old_record, new_record)
        return self._differ_in_question(old_record, new_record) or has_other_tools, has_other_target or has_other_calls

    def _differ_in_tools(self, key: str, old: Fields, new: Fields) -> bool:
        """In the field that this key of `tools` names on each side."""
        old_field = self.baseline.definition(self.benchmark).get("tools", {}).get(key)
        new_field = self.candidate.definition(self.benchmark).get("tools", {}).get(key)
        return bool(without_nulls(old.get(old_field)) != without_nulls(new.get(new_field)))

    def _differ_in_question(self, old: Fields, new: Fields) -> bool:
        questions = [(sampler.asked(old), sampler.asked(new)) for sampler in self._samplers]
        if any(old_question or new_question for old_question, new_question in questions):
            return any(old_question != new_question for old_question, new_question in questions)
        # With no prompt, any field but the answers and the target may be the question.
        return any(old[name] != new[name] for name in (old.keys() & new.keys()) - self._answer_and_target_fields)

    @functools.cached_property
    def _samplers(self) -> list[Sampler]:
        """One for each side's templates, where those differ."""
        definitions = (side.definition(self.benchmark) for side in (self.baseline, self.candidate))
        old, new = ({key: definition.get(key) for key in _QUESTION_KEYS} for definition in definitions)
        distinct = [old] if old == new else [old, new]
        return [Sampler(Benchmark.model_construct(None, **templates), 0) for templates in distinct]

    @functools.cached_property
    def _answer_and_target_fields(self) -> set[str]:
        fields = set(self.target_fields)
        for side in (self.baseline, self.candidate):
            fields.update(candidate.get("column") for candidate in side.manifest["resolved"]["candidates"].values())
        return fields

    @functools.cached_property
    def target_fields(self) -> set[str]:
        targets = (side.definition(self.benchmark).get("target") for side in (self.baseline, self.candidate))
        benchmarks = (Benchmark.model_construct(target=target) for target in targets)
        return {name for benchmark in benchmarks for name in Expectations(benchmark).field_names}


def _find_partners(baseline: SampleTable, candidate: SampleTable) -> np.ndarray:
    """In a stable sort of both, a shared id stands twice in a row. A hash table would take far more memory."""
    ids = pa.concat_arrays([baseline.ids, candidate.ids])
    origins = np.asarray(pc.sort_indices(ids), np.int32)
    sorted_ids = ids.take(origins)
    first_of_two = np.flatnonzero(pc.equal(sorted_ids[:-1], sorted_ids[1:]))
    on_baseline = origins[first_of_two]
    on_candidate = origins[first_of_two + 1] - len(baseline)
    partners = np.full(len(candidate), _NO_PARTNER, np.int32)
    partners[on_candidate] = on_baseline
    return partners


def _rows_of(samples: SampleTable) -> Iterator[list[_RowTexts]]:
    return (list(map(_RowTexts._make, rows)) for rows in samples.rows_by_sample(_RowTexts._fields))


def _are_same_answers(old: list[_RowTexts], new: list[_RowTexts]) -> bool:
    # The text of a row that failed, or that holds log-likelihoods, is not what was scored.
    if any(row.finish_reason in ("scored", "error") for row in old + new):
        return False
    return [row.transcript or row.output for row in old] == [row.transcript or row.output for row in new]
