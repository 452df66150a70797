"""Read a spec from wherever it is, anchor its paths, and explain what is wrong with it."""

import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.nodes import MappingNode

from prefect_evals.engines.base import EngineOptions
from prefect_evals.errors import InputError
from prefect_evals.spec.benchmark import HubData
from prefect_evals.spec.builtin import LM_EVAL
from prefect_evals.spec.schema import Spec
from prefect_evals.spec.trial import Trial
from prefect_evals.utils.config_model import ConfigModel
from prefect_evals.utils.json_text import RawConfig
from prefect_evals.utils.paths import absolute, filesystem, is_url, redact
from prefect_evals.utils.secrets import masked

Keys = Sequence[str | int]
_DATA_KEYS = ("data", "hub", "include_path", "system_file", "image_folder")
_LOCATION_KEYS = ("spec", "store", "model", "tokenizer", "adapter", "path", *_DATA_KEYS)
_QUOTING_HINT = 'Put text in quotes, above all a template: "{{ field }}".'
_LARGEST_FILE = 20_000_000
_MOST_VALUES = 1_000_000
_DEEPEST = 64


SpecSource = str | os.PathLike[str] | Mapping[str, Any] | Spec


def typed_spec(source: SpecSource) -> SpecSource:
    """A path without the space or the newline that a form or a YAML block leaves around it."""
    if not isinstance(source, str):
        return source
    if not source.strip():
        raise InputError("The spec is blank. Give the path or URL of one.")
    return source.strip()


def load_spec(source: SpecSource, trial: Trial | None = None) -> Spec:
    """Return a valid spec whose paths are absolute."""
    trial = trial or Trial()
    spec = _read_spec(typed_spec(source), trial)
    narrowed = trial.narrowed(spec)
    return _checked(narrowed, _dotted) if narrowed else spec


def _read_spec(source: SpecSource, trial: Trial) -> Spec:
    if isinstance(source, Spec):
        source = source.model_dump()
    if isinstance(source, Mapping):
        return validate(trial.overridden(source))
    location = absolute(os.fspath(source))
    shown = redact(os.fspath(source))
    text, content = read_yaml(location, shown, "spec")
    # Without it, any candidate would get status 0.
    if isinstance(content, dict) and content.get("gate", {}) is None:
        raise InputError(f"{shown}, line {_line_of(text, ['gate'])}: `gate` is empty. Indent its keys, or remove it.")

    def place(keys: Keys) -> str:
        dotted = _dotted(keys)
        is_overridden = any(
            f"{dotted}.".startswith(f"{key}.") or key.startswith(f"{dotted}.") for key in trial.overrides
        )
        return f"{dotted}, as set for this run" if is_overridden else f"{shown}, line {_line_of(text, keys)}: {dotted}"

    return validate(trial.overridden(content), location, place)


def read_yaml(location: str, shown: str, noun: str) -> tuple[str, Any]:
    """Its text and its content."""
    fs, path = filesystem(location)
    try:
        content = fs.cat_file(path)
        if len(content) > _LARGEST_FILE:
            raise InputError(f"{shown} is past the limit of {_LARGEST_FILE:,} bytes. Check that it is the {noun}.")
        text = content.decode("utf-8-sig")
        _refuse_excess(text, shown)
        return text, YAML(typ="safe").load(text)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no {noun} at {shown}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{shown} is not UTF-8 text. Save it as UTF-8.") from None
    except YAMLError as error:
        raise InputError(redact(_yaml_problem(error, text, shown))) from None
    except Exception as error:  # Each kind of file system raises its own.
        raise InputError(redact(f"Cannot read the {noun} {shown}: {error}")) from None


def _yaml_problem(error: YAMLError, text: str, shown: str) -> str:
    position = getattr(error, "problem_mark", None)
    place = f"{shown}, line {position.line + 1}" if position else shown
    problem = getattr(error, "problem", None) or error
    advice = "Keep one." if isinstance(error, DuplicateKeyError) else f"Check the indentation. {_QUOTING_HINT}"
    lines_so_far = text.split("\n")[: position.line + 1] if position else []
    if odd := re.search(r"(?m)^ *\t|^ *\xa0|:\xa0", "\n".join(lines_so_far)):
        kind = "a tab" if "\t" in odd[0] else "a no-break space"
        line = text.count("\n", 0, odd.start()) + 1
        advice += f" Line {line} has {kind} where YAML needs plain spaces."
    return f"{place}: not valid YAML: {problem}. {advice}"


class _Size(NamedTuple):
    values: int = 0
    characters: int = 0
    depth: int = 0


def _refuse_excess(text: str, shown: str) -> None:
    """Measure it as if each alias were written out, before anything does write them out."""
    values = characters = 0
    anchored: dict[str, _Size] = {}
    opened: list[tuple[str, _Size]] = []  # Each collection's anchor, and the counts at its start.
    depths = [0]  # Of what the document, and each open collection, holds so far.
    for event in YAML(typ="safe").parse(text):
        added = _Size()
        if isinstance(event, ScalarEvent):
            added = anchored[event.anchor] = _Size(values=1, characters=len(event.value))
        elif isinstance(event, AliasEvent):
            added = anchored.get(event.anchor, added)
        elif isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, _Size(values, characters)))
            depths.append(0)
            added = _Size(values=1)
            # An alias to it from within has no end.
            anchored[event.anchor] = _Size(depth=_DEEPEST + 1)
        elif isinstance(event, CollectionEndEvent):
            anchor, at_start = opened.pop()
            added = _Size(depth=depths.pop() + 1)
            anchored[anchor] = _Size(values - at_start.values, characters - at_start.characters, added.depth)
        values += added.values
        characters += added.characters
        depths[-1] = max(depths[-1], added.depth)
        place = f"{shown}, line {event.start_mark.line + 1}"
        if len(opened) + added.depth > _DEEPEST:
            raise InputError(f"{place}: it is nested deeper than the limit of {_DEEPEST} levels. Flatten it.")
        if values > _MOST_VALUES or characters > 5 * _LARGEST_FILE:
            raise InputError(
                f"{place}: with its aliases written out, it passes the limit of {_MOST_VALUES:,} values or "
                f"{5 * _LARGEST_FILE:,} characters. Repeat less."
            )


def without_secrets(content: Any, key: str = "") -> Any:
    """Plain data from a spec, or a flow's parameters, with no credentials left in the URLs that it reads."""
    if isinstance(content, Mapping):
        shown = masked(dict(content)) if key == "engine" else content
        return {name: _value_without_secrets(str(name), value) for name, value in shown.items()}
    return redact(content) if isinstance(content, str) and key in (*_LOCATION_KEYS, "url") else content


def _value_without_secrets(key: str, value: Any) -> Any:
    """A dotted key, as in a grid or an override, stands for nested ones."""
    first, *inner = key.split(".")
    for name in reversed(inner):
        value = {name: value}
    shown = without_secrets(value, first)
    for name in inner:
        shown = shown[name] if isinstance(shown, Mapping) else shown
    return shown


def locations_in(section: ConfigModel, keys: Keys = ()) -> Iterator[tuple[str, str]]:
    """Each path, URL or Hub id in a spec or a part of one, after its dotted key."""
    engine_keys = ("python", *section.path_keys) if isinstance(section, EngineOptions) else ()
    for name, value in section:
        parts = value.items() if name in ("candidates", "benchmarks") and isinstance(value, dict) else ()
        for key, part in parts:
            yield from locations_in(part, [*keys, name, key])
        if isinstance(value, ConfigModel):
            yield from locations_in(value, [*keys, name])
        elif isinstance(value, str) and name in (*_LOCATION_KEYS, *engine_keys):
            yield _dotted([*keys, name]), value


def _dotted(keys: Keys) -> str:
    return ".".join(map(str, keys)) or "spec"


def validate(content: Any, base: str | None = None, place: Callable[[Keys], str] = _dotted) -> Spec:
    """Check plain data as a spec. `place` words where a key is, for messages."""
    return _with_absolute_paths(_checked(content, place), base)


def _checked(content: Any, place: Callable[[Keys], str]) -> Spec:
    try:
        return Spec.model_validate(content)
    except ValidationError as error:
        problems = [_explain(detail, place) for detail in error.errors()]
        raise InputError("\n".join(problems[:10])) from None


def _explain(detail: ErrorDetails, place: Callable[[Keys], str]) -> str:
    keys = [key for key in detail["loc"] if key != "[key]"]
    problem = detail["msg"].removeprefix("Value error, ")
    match detail["type"]:
        case "unknown_key":
            keys.append(detail["ctx"]["key"])
        case "missing":
            problem = "this key is required. Add it"
        case "model_type" | "dict_type":
            problem = "expected `key: value` pairs here"
        case "string_type":
            hint = _QUOTING_HINT if isinstance(detail["input"], dict | list) else "Put it in quotes."
            problem = f"expected text, not {type(detail['input']).__name__.removesuffix('Type')}. {hint}"
    return f"{place(keys)}: {problem}{'' if problem.endswith(('.', '?')) else '.'}"


def _line_of(text: str, keys: Keys) -> int:
    node, line = YAML(typ="safe").compose(text), 0
    for key in keys:
        entries = node.value if isinstance(node, MappingNode) else []
        for name, value in entries:
            if name.value == key:
                node, line = value, name.start_mark.line
    return line + 1


def _with_absolute_paths(spec: Spec, base: str | None) -> Spec:
    def folder_or_hub_id(name: str, *, lacks_revision: bool = False) -> str:
        location = absolute(name, base)
        if is_url(name):
            return name
        fs, path = filesystem(location)
        is_path = name.startswith((".", "/", "~")) or name.endswith("/") or name.count("/") > 1
        if is_path or glob.has_magic(name) or name.lower().endswith(".safetensors") or fs.exists(path):
            return location
        # A typo in checkpoints/step-3 must not fetch a stranger's repository of that name.
        return location if lacks_revision and "/" in name and fs.isdir(posixpath.dirname(path)) else name

    def source(data: Any) -> Any:
        if isinstance(data, str):
            return absolute(data, base)
        return HubData(**data | {"hub": folder_or_hub_id(data["hub"])}) if "hub" in data else data

    content = spec.model_dump()
    content["store"] = spec.store and absolute(spec.store, base)
    for name, candidate in content["candidates"].items():
        model, options = candidate["model"], spec.candidates[name].engine
        if options and options.capabilities.is_server:
            # Servers often name a model by its Hub id or its folder.
            candidate["tokenizer"] = None if options.capabilities.takes_messages else candidate["tokenizer"] or model
        elif model:
            candidate["model"] = folder_or_hub_id(model, lacks_revision=not candidate["revision"])
        candidate["data"] = candidate["data"] and source(candidate["data"])
        if candidate["function"] and not (base and is_url(base)):
            candidate["folder"] = absolute(candidate["folder"] or ".", base)
        candidate["tokenizer"] = candidate["tokenizer"] and folder_or_hub_id(candidate["tokenizer"])
        if adapter := candidate["adapter"]:
            has_revision = adapter["revision"] or "@" in adapter["path"]
            adapter["path"] = folder_or_hub_id(adapter["path"], lacks_revision=not has_revision)
            if not (is_url(adapter["path"]) or os.path.isabs(adapter["path"]) or adapter["revision"]):
                adapter["path"], _, revision = adapter["path"].partition("@")
                adapter["revision"] = revision or None
        engine = candidate["engine"]
        if engine and "/" in (engine["python"] or ""):
            engine["python"] = absolute(engine["python"], base)
        path_keys = options.path_keys if options else ()
        for key in path_keys:
            if engine[key]:
                engine[key] = absolute(engine[key], base)
    for benchmark in content["benchmarks"].values():
        for section in filter(None, (benchmark, benchmark["shots"])):
            section["data"] = section["data"] and source(section["data"])
        benchmark["image_folder"] = benchmark["image_folder"] and absolute(benchmark["image_folder"], base)
        _anchor_code(benchmark, base)
    return Spec.model_validate(content)


def _anchor_code(benchmark: RawConfig, base: str | None) -> None:
    """A team's lm-eval tasks, and its own scorers and tools."""
    benchmark["include_path"] = benchmark["include_path"] and absolute(benchmark["include_path"], base)
    use = benchmark["use"] or ""
    if use.startswith(LM_EVAL) and use.endswith((".yaml", ".yml")):
        benchmark["use"] = LM_EVAL + absolute(use.removeprefix(LM_EVAL), base)
    if tools := benchmark["tools"]:
        tools["system_file"] = tools["system_file"] and absolute(tools["system_file"], base)
    for section in [*(scorer.get("of", scorer) for scorer in benchmark["scorers"]), tools or {}]:
        if "folder" in section and not (base and is_url(base)):
            section["folder"] = absolute(section["folder"] or ".", base)
