"""Which of a model's files are needed, wherever they lie."""

import codecs
import json
import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from prefect_evals.engines.base import HfConfig
from prefect_evals.engines.registry import PREBUILT_FORMATS
from prefect_evals.errors import InputError

# Configuration, vocabularies and chat templates.
SMALL_FILES = ("*.json", "*.model", "*.jinja", "*.tiktoken", "vocab.txt", "merges.txt")
CODE_FILES = ("*.py",)
_SECTIONS = ("text_config", "quantization_config", "rope_scaling", "rope_parameters", "auto_map")
TEMPLATES_FOLDER = "additional_chat_templates"
# The first format that a folder has is its weights.
HF_WEIGHT_FILES = (("model*.safetensors",), ("pytorch_model*.bin",))
WEIGHT_FILES = (*(prebuilt.weight_files for prebuilt in PREBUILT_FORMATS), *HF_WEIGHT_FILES)

WeightFormats = Sequence[Sequence[str]]
Vet = Callable[[HfConfig, Collection[str]], object]
"""Sees a model's configuration and its files' names, and raises `InputError` if it is not worth downloading."""


class Wanted(NamedTuple):
    """What to fetch besides the small files."""

    weights: WeightFormats = ()
    code: bool = False
    vet: Vet | None = None

    def small_files(self, names: Collection[str]) -> list[str]:
        templates = [name for name in names if posixpath.dirname(name) == TEMPLATES_FOLDER and name.endswith(".jinja")]
        return _named_like(names, (*SMALL_FILES, *(CODE_FILES if self.code else ()))) + sorted(templates)

    def weight_files(self, names: Collection[str], local: Callable[[str], Path]) -> "Weights":
        if self.vet and "config.json" in names:
            self.vet(read_config(local("config.json")), names)
        return choose_weights(names, self.weights, local)


@dataclass(frozen=True)
class Folder:
    path: Path
    commit: str | None = None
    unused: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each of the Hub's unused weight files. They stay there, but are part of the model's key."""


class Weights(NamedTuple):
    loaded: list[str]
    unused: list[str]
    """Named like weights, but not in their index."""


def choose_weights(names: Collection[str], formats: WeightFormats, local: Callable[[str], Path]) -> Weights:
    """Of the first format that is among the names. `local` gives a small file's path on this host."""
    for patterns in formats:
        alike = _named_like(names, patterns)
        single_file = patterns[0].replace("*", "")
        index = f"{single_file}.index.json"
        # As in transformers, a single file wins over an index.
        if index in names and single_file not in names:
            indexed = set(read_json(local(index)).get("weight_map", {}).values())
            if shards := sorted(indexed.intersection(names)):
                return Weights(shards, [name for name in alike if name not in indexed])
        if alike:
            return Weights(alike, [])
    return Weights([], [])


def has_prebuilt_weights(names: Collection[str]) -> bool:
    return any(_named_like(names, prebuilt.weight_files) for prebuilt in PREBUILT_FORMATS)


def weight_files(folder: Path) -> list[Path]:
    loaded, unused = choose_weights([path.name for path in folder.iterdir()], WEIGHT_FILES, folder.joinpath)
    return [folder / name for name in (*loaded, *unused)]


def files_like(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def read_json(path: Path) -> HfConfig:
    """An object, which is empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Restore the file.") from None


def read_config(path: Path) -> HfConfig:
    """A model's config.json, unless transformers would fail on it with no word of the cause."""
    if path.read_bytes().startswith(codecs.BOM_UTF8):
        raise InputError(f"{path} starts with a byte order mark, which transformers refuses. Save it as plain UTF-8.")
    config = read_json(path)
    for key in _SECTIONS:
        if not isinstance(config.get(key) or {}, dict):
            raise InputError(f"in {path}, `{key}` is not an object. Restore the file.")
    return config


def _named_like(names: Collection[str], patterns: Sequence[str]) -> list[str]:
    return sorted(name for name in names if "/" not in name and any(fnmatchcase(name, glob) for glob in patterns))
