"""The built-in benchmarks: files in the spec's own form, over which a user's keys are laid."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from ruamel.yaml import YAML

from prefect_evals.errors import suggest
from prefect_evals.utils.json_text import RawConfig

LM_EVAL = "lm-eval:"
_FOLDER = Path(__file__).with_name("builtins")


class BuiltIn(TypedDict):
    name: str
    about: str
    definition: RawConfig


def list_built_ins() -> list[BuiltIn]:
    """A file's first line says what it is."""
    listed = []
    for name in built_in_names():
        heading = (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8").splitlines()[0]
        listed.append(BuiltIn(name=name, about=heading.removeprefix("# "), definition=_read(name)))
    return listed


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def with_built_in(given: RawConfig) -> RawConfig:
    name = given["use"]
    base = {"chat": False, "truncate": "left"} if name.startswith(LM_EVAL) else _read(name)
    if base.get("prefill") and "prefill" in given and not given["prefill"]:
        base = _for_whole_answers(base)
    if type(given.get("shots")) is int:
        given = {**given, "shots": {"count": given["shots"]}}
    merged: RawConfig = _laid_over(base, given) | {"use": base.get("use", name)}
    if "target" in given and "target_index" not in given:
        merged.pop("target_index", None)
    shots = given.get("shots")
    if isinstance(shots, Mapping) and "pick" in shots and "spare" not in shots:
        merged["shots"] = merged["shots"] | ({} if shots["pick"] == "lm-eval" else {"spare": None})
    return merged


def _for_whole_answers(base: RawConfig) -> RawConfig:
    """With no prefill the model opens the fence and writes the `def` itself, so neither may end its answer."""
    generation = {key: value for key, value in base["generation"].items() if key != "stop"}
    scorers = [scorer | {"extract": "fence"} if scorer["name"] == "code" else scorer for scorer in base["scorers"]]
    return base | {"generation": generation, "scorers": scorers}


def _laid_over(base: RawConfig, given: RawConfig) -> RawConfig:
    merged = {**base, **given}
    for key, value in given.items():
        # Another dataset takes nothing from this one.
        if isinstance(value, Mapping) and isinstance(base.get(key), Mapping) and "hub" not in value:
            merged[key] = _laid_over(base[key], dict(value))
    return merged


@functools.cache
def _read(name: str) -> RawConfig:
    names = built_in_names()
    if name not in names:
        raise ValueError(
            f"`use`: no built-in is named {name!r}. {suggest(name, names)} For lm-eval's, write lm-eval:TASK"
        )
    return dict(YAML(typ="safe").load(_FOLDER / f"{name}.yaml"))
