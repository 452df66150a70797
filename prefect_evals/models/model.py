"""The facts about a model that planning needs, read without loading its weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect_evals.cache import file_digest
from prefect_evals.errors import InputError
from prefect_evals.jsontext import digest
from prefect_evals.models.folders import OPENVINO_FILES, fetch, files_like, weight_files
from prefect_evals.models.tokenizer import Tokenizer, load_tokenizer
from prefect_evals.spec import Candidate

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")


@dataclass(frozen=True)
class Model:
    folder: Path
    commit: str | None
    digest: str
    tokenizer: Tokenizer
    context: int
    vocab_size: int | None
    eos_ids: list[int]

    @property
    def is_openvino_export(self) -> bool:
        return (self.folder / OPENVINO_FILES[0]).exists()


def weights_digest(folder: Path) -> str:
    files = [folder / "config.json", *weight_files(folder), *files_like(folder, ["*.index.json"])]
    return digest({path.name: file_digest(path) for path in files})


def resolve_model(candidate: Candidate) -> Model:
    assert candidate.model
    folder, commit = fetch(candidate.model, candidate.revision, weights=True)
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{folder} holds a LoRA adapter. Merge it into its base model, and name the merged folder.")
    if not (folder / "config.json").exists() or not weight_files(folder):
        raise InputError(f"{folder} lacks config.json or weights. Name a Hugging Face model or an OpenVINO export.")
    config = _read_json(folder / "config.json")
    if config.get("is_encoder_decoder"):
        raise InputError(f"{folder} is an encoder-decoder model. Name a causal language model.")
    config |= config.get("text_config") or {}
    tokenizer = load_tokenizer(fetch(candidate.tokenizer, None, weights=False).path if candidate.tokenizer else folder)
    # Of generation_config.json only the end tokens apply: every other setting is the spec's.
    declared = [_read_json(folder / "generation_config.json").get("eos_token_id"), config.get("eos_token_id")]
    ends = next((ids if isinstance(ids, list) else [ids] for ids in declared if ids is not None), [])
    return Model(
        folder=folder,
        commit=commit,
        digest=weights_digest(folder),
        tokenizer=tokenizer,
        context=_context(config, candidate.context),
        vocab_size=config.get("vocab_size"),
        eos_ids=sorted({token for token in (*ends, tokenizer.eos_id) if token is not None}),
    )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Restore the file.") from None


def _context(config: dict[str, Any], wanted: int | None) -> int:
    own = next((config[key] for key in _CONTEXT_KEYS if config.get(key)), None)
    # With scaled rotary positions, a model may reach past the length in its configuration.
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if own and wanted and wanted > own * rope.get("factor", 1):
        raise InputError(f"`context` is {wanted}, but the model has {own} positions. Lower it.")
    if not (context := wanted or own):
        raise InputError("the model's config.json gives no context length. Set `context`.")
    return int(context)
