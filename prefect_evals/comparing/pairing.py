"""Pair two candidates' samples on one benchmark by id, and keep account of all that have no fair partner."""

import functools
from collections.abc import Callable
from typing import Any

from prefect_evals.calls.expected import without_nulls
from prefect_evals.comparing.sides import Reader, Row, Side
from prefect_evals.jsontext import loads
from prefect_evals.prompts.samples import Sampler
from prefect_evals.scoring.metrics import CUT_OFF
from prefect_evals.spec import Benchmark

_ASKING_KEYS = ("prompt", "choices", "continuation", "document")
ILLS: dict[str, Callable[[Row], bool]] = {
    "failed": lambda row: row.finish_reason == "error",
    "cut_off": lambda row: row.finish_reason in CUT_OFF,
    "truncated": lambda row: row.truncated,
}


class Pairing:
    def __init__(self, reader: Reader, baseline: Side, candidate: Side, benchmark: str) -> None:
        self.sides, self.benchmark = (baseline, candidate), benchmark
        self.before, self.after = (reader.samples(side, benchmark) for side in self.sides)
        self.spans_versions = baseline.version != candidate.version
        shared = self.before.keys() & self.after.keys()
        self.only_baseline, self.only_candidate = (sorted(each.keys() - shared) for each in (self.before, self.after))
        self.changed = sorted(filter(self._has_changed, shared)) if self.spans_versions else []
        self.paired = sorted(shared.difference(self.changed))

    @property
    def is_by_position(self) -> bool:
        """Between versions, a position is no sign of the same sample."""
        is_counted = ["0" in samples for samples in (self.before, self.after)]
        has_no_id = ["id" not in side.definition(self.benchmark) for side in self.sides]
        return self.spans_versions and any(map(all, zip(is_counted, has_no_id, strict=True)))

    @functools.cached_property
    def ills(self) -> dict[str, list[int]]:
        """On each side, how many paired samples have a row that failed, was cut off, or had its prompt cut."""
        return {
            name: [sum(any(map(has_it, side[each])) for each in self.paired) for side in (self.before, self.after)]
            for name, has_it in ILLS.items()
        }

    def account(self) -> dict[str, Any]:
        unpaired = {name: getattr(self, name) for name in ("only_baseline", "only_candidate", "changed")}
        return {"benchmark": self.benchmark, "paired": len(self.paired), **unpaired, **self.ills}

    def _has_changed(self, sample_id: str) -> bool:
        old, new = self.before[sample_id][0], self.after[sample_id][0]
        if old.target != new.target and None not in (old.target, new.target):
            return True
        if old.input == new.input:
            return False
        first, second = loads(old.input), loads(new.input)
        tools = [side.definition(self.benchmark).get("tools", {}) for side in self.sides]
        for key in ("column", "expected"):
            if without_nulls(first.get(tools[0].get(key))) != without_nulls(second.get(tools[1].get(key))):
                return True
        asked = [(sampler.asked(first), sampler.asked(second)) for sampler in self._samplers]
        if any(map(any, asked)):
            return any(one != other for one, other in asked)
        # With no prompt, any field but the answers may be the question.
        return any(first[name] != second[name] for name in (first.keys() & second.keys()) - self._answer_columns)

    @functools.cached_property
    def _samplers(self) -> list[Sampler]:
        keys = [{key: side.definition(self.benchmark).get(key) for key in _ASKING_KEYS} for side in self.sides]
        return [Sampler(Benchmark.model_construct(None, **each), 0) for each in keys[: 1 + (keys[0] != keys[1])]]

    @functools.cached_property
    def _answer_columns(self) -> set[str | None]:
        return {each.get("column") for side in self.sides for each in side.manifest["resolved"]["candidates"].values()}
