"""Bring a sentence-transformers model to a local folder, and hash it."""

import re
from collections.abc import Collection
from pathlib import Path

from prefect_evals.errors import InputError
from prefect_evals.models.download import fetch
from prefect_evals.models.files import HF_WEIGHT_FILES, Wanted
from prefect_evals.scoring.embedder import EmbeddingModel
from prefect_evals.utils.cache import file_digest
from prefect_evals.utils.json_text import digest
from prefect_evals.utils.paths import absolute, is_url

# Pooling and any further layers have folders such as 1_Pooling.
_OF_A_MODULE = re.compile(r"\d+_\w+/[^/]+\.(json|txt|model|safetensors|bin)")


class _WithModules(Wanted):
    def small_files(self, names: Collection[str]) -> list[str]:
        return super().small_files(names) + sorted(filter(_OF_A_MODULE.fullmatch, names))


def fetch_embedding_model(name: str, revision: str | None, base: str | None) -> EmbeddingModel:
    """`name` is a Hub id, or a folder whose path may start at `base`."""
    if is_url(name):
        raise InputError("`model` is a Hub id or a local folder. Copy it to one")
    beside = absolute(name, base and f"{base}/")
    is_path = name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(beside).exists()
    wanted = _WithModules(HF_WEIGHT_FILES)
    folder = fetch(beside if is_path else name, revision, wanted).path
    names = [str(path.relative_to(folder)) for pattern in ("*", "*/*") for path in folder.glob(pattern)]
    # Without it the library would guess a pooling, and give numbers for any model at all.
    if "modules.json" not in names:
        raise InputError(f"{name} has no modules.json. Name a model that was saved by sentence-transformers")
    used = wanted.small_files(names) + wanted.weight_files(names, folder.joinpath).loaded
    if not any(file.endswith((".safetensors", ".bin")) for file in used):
        raise InputError(f"{name} has no weights. Name a model that has a model.safetensors")
    return EmbeddingModel(str(folder), digest({file: file_digest(folder / file) for file in used}))
