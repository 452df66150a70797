"""Which of a model's files are needed, wherever they lie."""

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
TEMPLATES_FOLDER = "additional_chat_templates"
# The first format that a folder has is its weights.
WEIGHT_FILES = (
    *(prebuilt.weight_files for prebuilt in PREBUILT_FORMATS),
    ("model*.safetensors",),
    ("pytorch_model*.bin",),
)

WeightFormats = Sequence[Sequence[str]]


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


def small_files(names: Collection[str]) -> list[str]:
    templates = [name for name in names if posixpath.dirname(name) == TEMPLATES_FOLDER and name.endswith(".jinja")]
    return _named_like(names, SMALL_FILES) + sorted(templates)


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


def _named_like(names: Collection[str], patterns: Sequence[str]) -> list[str]:
    return sorted(name for name in names if "/" not in name and any(fnmatchcase(name, glob) for glob in patterns))
