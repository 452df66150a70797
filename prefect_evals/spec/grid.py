"""Make a candidate of each combination in a `grid`."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from prefect_evals.spec.dotted_keys import with_key
from prefect_evals.utils.json_text import RawConfig, as_text

_MOST_COMBINATIONS = 1000
_FIT_FOR_A_NAME = re.compile(r"[\w.+/-]{1,60}")


def expand_grids(content: RawConfig) -> RawConfig:
    """Wherever candidates are listed, a grid's name stands for all its combinations."""
    written = content.get("candidates")
    if not isinstance(written, Mapping):
        return content
    grids = {name: _combinations(name, own) for name, own in written.items() if _key(own, "grid") is not None}
    if not grids:
        return content
    candidates: RawConfig = {}
    for name, candidate in written.items():
        made = grids.get(name, {name: candidate})
        if taken := made.keys() & candidates.keys():
            raise ValueError(f"a grid makes the candidate {min(taken)!r}, which exists already. Rename one")
        candidates |= made

    def with_combinations(section: Any) -> Any:
        listed = _key(section, "candidates")
        names = [listed] if isinstance(listed, str) else listed
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            return section
        return with_key(section, "candidates", [made for name in names for made in grids.get(name, [name])])

    changed: RawConfig = {key: with_combinations(content[key]) for key in ("gate", "select") if key in content}
    if isinstance(content.get("benchmarks"), Mapping):
        changed["benchmarks"] = {name: with_combinations(own) for name, own in content["benchmarks"].items()}
    return content | changed | {"candidates": candidates}


def _key(section: Any, key: str) -> Any:
    if isinstance(section, BaseModel):
        return getattr(section, key, None)
    return section.get(key) if isinstance(section, Mapping) else None


def _combinations(name: str, candidate: Any) -> RawConfig:
    """A name depends on no other value, so a new value renames nothing."""
    grid = _key(candidate, "grid")
    if not (grid and isinstance(grid, Mapping)):
        raise ValueError(f"candidates.{name}.grid: expected keys with their values, as in generation.top_k: [1, 5]")
    axes = [_by_label(f"candidates.{name}.grid.{key}", values) for key, values in grid.items()]
    if math.prod(map(len, axes)) > _MOST_COMBINATIONS:
        raise ValueError(f"candidates.{name}.grid has more than {_MOST_COMBINATIONS:,} combinations. List fewer")
    made = {}
    for labels in itertools.product(*axes):
        combined = with_key(candidate, "grid", None)
        for key, axis, label in zip(grid, axes, labels, strict=True):
            combined = with_key(combined, str(key), axis[label])
        made["/".join([str(name), *labels])] = combined
    return made


def _by_label(place: str, values: Any) -> RawConfig:
    key = place.rpartition(".")[2]
    if key == "grid" or not (values and isinstance(values, Mapping | list)):
        raise ValueError(f"{place}: expected a list of values, or values by name")
    if isinstance(values, Mapping):
        return {str(label): value for label, value in values.items()}
    labelled = {}
    for number, value in enumerate(values, 1):
        text = as_text(value)
        labelled[f"{key}={text}" if _FIT_FOR_A_NAME.fullmatch(text) else f"{key}-{number}"] = value
    if len(labelled) < len(values):
        raise ValueError(f"{place}: a value is listed twice. Remove one")
    return labelled
