"""Pair two candidates' samples on one benchmark by id, and keep account of all that have no fair partner."""

import copy
import functools
import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_evals.dataset.prompts.samples import Sampler
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.results.compare.reader import Row, Samples, VersionReader
from prefect_evals.results.compare.sides import Side
from prefect_evals.scoring.drift import Divergences
from prefect_evals.spec import Benchmark
from prefect_evals.tools.calls.expected import without_nulls
from prefect_evals.utils.json_text import loads

_ASKING_KEYS = ("prompt", "choices", "continuation", "document")
_NONE = -1


class Pairing:
    """Samples are known by their positions on the candidate's side, and listed in the order of their ids."""

    def __init__(self, reader: VersionReader, baseline: Side, candidate: Side, benchmark: str) -> None:
        self.sides, self.benchmark = (baseline, candidate), benchmark
        self.before, self.after = before, after = [reader.samples(side, benchmark) for side in self.sides]
        self.spans_versions = baseline.version != candidate.version
        self._has_one_order = before.ids.equals(after.ids)
        self.partners = np.arange(len(after), dtype=np.int32) if self._has_one_order else _partners(before, after)
        """For each sample, its position on the baseline's side."""
        self.has_same_answers = np.zeros(len(after), bool)
        """Known only between versions."""
        self.has_other_record = np.zeros(len(after), bool)
        self._is_changed = np.zeros(len(after), bool)
        self._has_other_target = np.zeros(len(after), bool)
        self._divergences = self._read_texts() if self.spans_versions else None
        self._is_shared = self.partners != _NONE
        is_taken = np.zeros(len(before), bool)
        is_taken[self.partners[self._is_shared]] = True
        self.only_baseline = sorted(before.names(np.flatnonzero(~is_taken)))
        self.only_candidate = after.names(after.by_id[~self._is_shared[after.by_id]])
        self.retargeted = 0
        """How many paired samples have another target than the baseline was published with."""
        self._leave_out(self._is_changed | self._has_other_target)

    def scored_again(self, reader: VersionReader, baseline: Side) -> "Pairing":
        """With the baseline's scores by the candidate's scorers and targets, so that another target is no change."""
        other = copy.copy(self)
        other.is_by_position, other.spans_versions = self.is_by_position, False
        other.sides, other.before = (baseline, self.sides[1]), reader.samples(baseline, self.benchmark)
        other.partners = np.arange(len(self.after), dtype=np.int32)
        other.retargeted = int((self._has_other_target & ~self._is_changed).sum())
        other._leave_out(self._is_changed)
        return other

    def _leave_out(self, is_changed: np.ndarray) -> None:
        order = self.after.by_id
        self.changed = self.after.names(order[is_changed[order]])
        self.paired = order[(self._is_shared & ~is_changed)[order]]

    @functools.cached_property
    def is_by_position(self) -> bool:
        """Between versions, a position is no sign of the same sample."""
        is_counted = [pc.any(pc.equal(samples.ids, "0")).as_py() for samples in (self.before, self.after)]
        has_no_id = ["id" not in side.definition(self.benchmark) for side in self.sides]
        return self.spans_versions and any(map(all, zip(is_counted, has_no_id, strict=True)))

    @property
    def ills(self) -> dict[str, list[int]]:
        """On each side, how many paired samples have each."""
        sides = (self.before, self.partners[self.paired]), (self.after, self.paired)
        return {name: [int(side.ills[name][paired].sum()) for side, paired in sides] for name in self.after.ills}

    def account(self) -> dict[str, Any]:
        unpaired = {name: getattr(self, name) for name in ("only_baseline", "only_candidate", "changed")}
        outputs = {} if self.is_by_position else (self._divergences or self._read_texts()).entry()
        return {"benchmark": self.benchmark, "paired": len(self.paired), **unpaired, **self.ills, **outputs}

    def _read_texts(self) -> Divergences:
        """All that needs both sides' texts, in one pass."""
        divergences = Divergences()
        pairs = zip(self._partners_rows(), self.after.values(Row._fields), strict=True)
        for position, pair in enumerate(pairs):
            old, new = ([*map(Row._make, rows)] for rows in pair)
            if old and self.spans_versions:
                self.has_other_record[position] = old[0].input != new[0].input
                self._is_changed[position], self._has_other_target[position] = self._changes(old[0], new[0])
            if old and not self._is_changed[position]:
                self.has_same_answers[position] = bool(answers := _answers(old)) and answers == _answers(new)
                for theirs, own in () if self._has_other_target[position] else zip(old, new, strict=False):
                    divergences.add(theirs.said, own.said)
        return divergences

    def _partners_rows(self) -> Iterator[list[tuple[Any, ...]]]:
        samples = self.before.values(Row._fields)
        if self._has_one_order:
            yield from samples
            return
        with closing(sqlite3.connect("")) as scratch:
            scratch.execute("CREATE TABLE samples (position INTEGER PRIMARY KEY, rows)")
            scratch.executemany("INSERT INTO samples VALUES (?, ?)", enumerate(map(pickle.dumps, samples)))
            for partner in self.partners:
                found = scratch.execute("SELECT rows FROM samples WHERE position = ?", (int(partner),)).fetchone()
                yield pickle.loads(found[0]) if found else []

    def _changes(self, old: Row, new: Row) -> tuple[bool, bool]:
        """Whether it asks something else, and whether it expects something else."""
        has_other_target = old.target != new.target and None not in (old.target, new.target)
        if old.input == new.input:
            return False, has_other_target
        first, second = loads(old.input), loads(new.input)
        tools = [side.definition(self.benchmark).get("tools", {}) for side in self.sides]
        has_other_tools, has_other_calls = (
            without_nulls(first.get(tools[0].get(key))) != without_nulls(second.get(tools[1].get(key)))
            for key in ("column", "expected")
        )
        asked = [(sampler.asked(first), sampler.asked(second)) for sampler in self._samplers]
        if any(map(any, asked)):
            is_changed = any(one != other for one, other in asked)
        else:  # With no prompt, any field but the answers and the target may be the question.
            is_changed = any(first[name] != second[name] for name in (first.keys() & second.keys()) - self._not_asked)
        return is_changed or has_other_tools, has_other_target or has_other_calls

    @functools.cached_property
    def _samplers(self) -> list[Sampler]:
        keys = [{key: side.definition(self.benchmark).get(key) for key in _ASKING_KEYS} for side in self.sides]
        return [Sampler(Benchmark.model_construct(None, **each), 0) for each in keys[: 1 + (keys[0] != keys[1])]]

    @functools.cached_property
    def _not_asked(self) -> set[str | None]:
        answers = {
            each.get("column") for side in self.sides for each in side.manifest["resolved"]["candidates"].values()
        }
        return answers | self.target_fields

    @functools.cached_property
    def target_fields(self) -> set[str]:
        targets = (side.definition(self.benchmark).get("target") for side in self.sides)
        return {name for each in targets for name in Expectations(Benchmark.model_construct(target=each)).field_names}


def _partners(before: Samples, after: Samples) -> np.ndarray:
    """In a stable sort of both, a shared id stands twice in a row. A hash table would take far more memory."""
    ids = pa.concat_arrays([before.ids, after.ids])
    order = np.asarray(pc.sort_indices(ids), np.int32)
    ordered = ids.take(order)
    firsts = np.flatnonzero(pc.equal(ordered[:-1], ordered[1:]))
    partners = np.full(len(after), _NONE, np.int32)
    partners[order[firsts + 1] - len(before)] = order[firsts]
    return partners


def _answers(rows: list[Row]) -> list[str | None]:
    is_unknown = any(row.finish_reason in ("scored", "error") for row in rows)
    return [] if is_unknown else [row.transcript or row.output for row in rows]
