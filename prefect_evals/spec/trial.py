"""Changes to a spec that hold for one run: other values, fewer candidates, or no promotion."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from prefect_evals.errors import InputError, suggest
from prefect_evals.spec.dotted_keys import with_key
from prefect_evals.spec.schema import Spec
from prefect_evals.utils.json_text import RawConfig

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """By dotted key."""
    only: Sequence[str] = ()
    promotes: bool = True

    def overridden(self, content: Any) -> Any:
        """The spec's plain data, before it is checked."""
        for key, value in self.overrides.items():
            try:
                content = with_key(content, key, value)
            except ValueError as error:
                raise InputError(f"Cannot set {key}: {error}{'' if str(error).endswith(('.', '?')) else '.'}") from None
        return content

    def narrowed(self, spec: Spec) -> RawConfig | None:
        """`None` if it stays as it is. A version that lacks candidates is never promoted."""
        if self.promotes and not self.only:
            return None
        content = spec.model_dump()
        if content["gate"]:
            content["gate"]["promote"] = None
        if self.only:
            _keep_only(content, spec, {name for wanted in self.only for name in _named(spec, wanted)})
        return content


def _named(spec: Spec, wanted: str) -> list[str]:
    """A grid's name, or the start of a combination's, stands for all that follow from it."""
    if wanted in spec.candidates:
        return [wanted]
    if found := [name for name in spec.candidates if name.startswith(f"{wanted}/")]:
        return found
    known = dict.fromkeys(part for name in spec.candidates for part in (name.partition("/")[0], name))
    raise InputError(f"There is no candidate {wanted!r} to run. {suggest(wanted, known)}")


def _keep_only(content: RawConfig, spec: Spec, chosen: set[str]) -> None:
    """With those that they are compared with or judged by."""
    references = {spec.gate and spec.gate.baseline, spec.drift and spec.drift.reference}
    evaluated: set[str] = set()
    judges: set[str] = set()
    for name, benchmark in spec.benchmarks.items():
        own = spec.candidates_of(benchmark)
        if chosen.isdisjoint(own):
            del content["benchmarks"][name]
            continue
        kept = chosen | references | {judge.against for judge in benchmark.judges}
        section = content["benchmarks"][name]
        section["candidates"] = [candidate for candidate in own if candidate in kept]
        for scorer in section["scorers"]:
            if isinstance(labels := scorer.get("labels"), dict):
                scorer["labels"] = {candidate: labels[candidate] for candidate in labels if candidate in kept} or None
        evaluated.update(section["candidates"])
        judges.update(judge.candidate for judge in benchmark.judges)
    if not evaluated:
        raise InputError(f"{min(chosen)!r} is in no benchmark's `candidates`. Choose a candidate that is evaluated.")
    content["candidates"] = {name: own for name, own in content["candidates"].items() if name in evaluated | judges}
    _narrow(content, "gate", evaluated - {spec.gate and spec.gate.baseline}, fewest=1)
    _narrow(content, "select", evaluated, fewest=2)
    if len(evaluated) < 2:
        content["drift"] = None


def _narrow(content: RawConfig, key: str, names: Collection[str | None], fewest: int) -> None:
    if not (section := content[key]):
        return
    section["candidates"] = [name for name in section["candidates"] or content["candidates"] if name in names]
    if len(section["candidates"]) < fewest:
        logger.warning("Too few of its candidates run, so `%s` is not applied.", key)
        content[key] = None
