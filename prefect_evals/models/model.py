"""The facts about a model that planning needs, read without loading its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect_evals.cache import file_digest
from prefect_evals.errors import EngineError, InputError
from prefect_evals.jsontext import digest
from prefect_evals.models.folders import OPENVINO_FILES, Folder, files_like, read_json, weight_files
from prefect_evals.models.tokenizer import Tokenizer, adapted_tokenizer, load_tokenizer
from prefect_evals.worker.probing import PROBE_TEXT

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
    is_quantised: bool

    @property
    def probe(self) -> list[int]:
        return self.tokenizer.encode(PROBE_TEXT, add_special_tokens=True)

    @property
    def is_openvino_export(self) -> bool:
        return (self.folder / OPENVINO_FILES[0]).exists()


def weights_digest(folder: Path) -> str:
    files = [folder / "config.json", *weight_files(folder), *files_like(folder, ["*.index.json"])]
    return digest({path.name: file_digest(path) for path in files})


def require_unchanged(model: Model) -> None:
    """Training may overwrite a checkpoint between its hashing and its loading."""
    if weights_digest(model.folder) != model.digest:
        raise EngineError("the model's files changed during the run. Run it again once they are complete")


def resolve_model(fetched: Folder, context: int | None, tokenizer_folder: Path | None, adapter: Path | None) -> Model:
    folder, commit = fetched
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{folder} holds a LoRA adapter. Name it as the `adapter`, and its base as the `model`.")
    if not (folder / "config.json").exists() or not weight_files(folder):
        raise InputError(f"{folder} lacks config.json or weights. Name a Hugging Face model or an OpenVINO export.")
    config = read_json(folder / "config.json")
    if config.get("is_encoder_decoder"):
        raise InputError(f"{folder} is an encoder-decoder model. Name a causal language model.")
    config |= config.get("text_config") or {}
    tokenizer = load_tokenizer(tokenizer_folder or folder)
    if adapter and not tokenizer_folder:
        tokenizer = adapted_tokenizer(tokenizer, adapter)
    # Of generation_config.json only the end tokens apply: every other setting is the spec's.
    declared = [read_json(folder / "generation_config.json").get("eos_token_id"), config.get("eos_token_id")]
    ends = next((ids if isinstance(ids, list) else [ids] for ids in declared if ids is not None), [])
    return Model(
        folder=folder,
        commit=commit,
        digest=weights_digest(folder),
        tokenizer=tokenizer,
        context=_context(config, context),
        vocab_size=config.get("vocab_size"),
        eos_ids=sorted({token for token in (*ends, tokenizer.eos_id) if token is not None}),
        is_quantised="quantization_config" in config,
    )


def _context(config: dict[str, Any], wanted: int | None) -> int:
    own = next((config[key] for key in _CONTEXT_KEYS if config.get(key)), None)
    # With scaled rotary positions, a model may reach past the length in its configuration.
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if own and wanted and wanted > own * rope.get("factor", 1):
        raise InputError(f"`context` is {wanted}, but the model has {own} positions. Lower it.")
    if not (context := wanted or own):
        raise InputError("the model's config.json gives no context length. Set `context`.")
    return int(context)
