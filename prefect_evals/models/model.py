"""The facts about a model that planning needs, read without loading its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from prefect_evals.engines.base import HfConfig, PrebuiltFormat
from prefect_evals.engines.registry import PREBUILT_FORMATS
from prefect_evals.engines.worker.adapter_check import CHECK_TEXT
from prefect_evals.errors import EngineError, InputError
from prefect_evals.media.processor import SETTINGS_FILES, ProcessorSettings, has_processor
from prefect_evals.models.files import CODE_FILES, Folder, files_like, read_config, read_json, weight_files
from prefect_evals.models.tokenizer import Tokenizer, adapted_tokenizer, load_tokenizer
from prefect_evals.utils.cache import file_digest
from prefect_evals.utils.json_text import digest

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")


class ProcessorFiles(NamedTuple):
    """Of a model that sees."""

    settings: ProcessorSettings
    chat_template: str | None
    """If it is not the tokenizer's."""


@dataclass(frozen=True)
class Model:
    folder: Path | None
    """Unless a server has the weights."""
    commit: str | None
    """For a server, the user's name for its weights, if there is one."""
    digest: str
    tokenizer: Tokenizer | None = None
    """Unless a server takes messages. Then the rest is unknown too."""
    context: int | None = None
    eos_ids: list[int] = field(default_factory=list)
    config: HfConfig = field(default_factory=dict)
    unused: Mapping[str, str] = field(default_factory=dict)
    """As in `Folder`."""
    prebuilt: PrebuiltFormat | None = None
    """Set if the folder was converted for one engine."""
    has_trusted_code: bool = False
    """Whether its Python files may run. They are then part of its digest."""
    processor: ProcessorFiles | None = None

    def chat_template(self, *, for_images: bool) -> str | None:
        processors = self.processor.chat_template if self.processor and for_images else None
        return processors or (self.tokenizer.chat_template if self.tokenizer else None)

    @property
    def check_prompt(self) -> list[int]:
        return self.tokenizer.encode(CHECK_TEXT, add_special_tokens=True) if self.tokenizer else []

    @property
    def vocab_size(self) -> int | None:
        return self.config.get("vocab_size")

    @property
    def is_quantised(self) -> bool:
        return bool(self.config.get("quantization_config"))

    @property
    def is_unversioned(self) -> bool:
        """Whether its weights may change with nothing to show it."""
        return not self.folder and not self.commit


def weights_digest(folder: Path, unused: Mapping[str, str], *, with_code: bool = False) -> str:
    others = files_like(folder, ["*.index.json", *(CODE_FILES if with_code else ())])
    files = [folder / "config.json", *weight_files(folder), *others]
    return digest({path.name: file_digest(path) for path in files} | dict(unused))


def require_unchanged(model: Model) -> None:
    """Training may overwrite a checkpoint between its hashing and its loading."""
    if model.folder and weights_digest(model.folder, model.unused, with_code=model.has_trusted_code) != model.digest:
        raise EngineError("the model's files changed during the run. Run it again once they are complete")


def resolve_model(
    fetched: Folder,
    context: int | None,
    tokenizer_folder: Path | None,
    adapter: Path | None,
    *,
    trusts_code: bool = False,
) -> Model:
    folder = fetched.path
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{folder} holds a LoRA adapter. Name it as the `adapter`, and its base as the `model`.")
    if not (folder / "config.json").exists() or not weight_files(folder):
        raise InputError(f"{folder} lacks config.json or weights. Name a Hugging Face model, or an export of one.")
    config = read_config(folder / "config.json")
    if trusts_code:
        _require_code_in_folder(config)
    identity = weights_digest(folder, fetched.unused, with_code=trusts_code)
    model = Model(folder, fetched.commit, identity, unused=fetched.unused, has_trusted_code=trusts_code)
    model = _with_tokens(model, folder, context, tokenizer_folder, adapter)
    if not has_processor(config, [path.name for path in folder.iterdir()]):
        return model
    settings = {name: read_json(folder / name) for name in SETTINGS_FILES if (folder / name).exists()}
    # A template that comes with an adapter, or with another tokenizer, wins over the model's.
    own = tokenizer_folder or (
        adapter and model.chat_template(for_images=False) != load_tokenizer(folder).chat_template
    )
    return replace(model, processor=ProcessorFiles(settings, None if own else _processors_template(folder)))


def _processors_template(folder: Path) -> str | None:
    """Older checkpoints keep it where their tokenizer does not look."""
    found = (read_json(folder / name).get("chat_template") for name in ("chat_template.json", "processor_config.json"))
    return next((template for template in found if isinstance(template, str)), None)


def _require_code_in_folder(config: HfConfig) -> None:
    for reference in (config.get("auto_map") or {}).values():
        if "--" in str(reference):
            raise InputError(
                f"its code ({reference}) is in another repository, where a change would go unseen. Copy the code "
                "into the model's folder, and name it there in config.json's `auto_map`."
            )


def served_model(
    name: str, revision: str | None, context: int | None, tokenizer_folder: Path | None, adapter: Path | None
) -> Model:
    """Its tokenizer's folder stands for it, with the config.json that lies there."""
    model = Model(None, revision, digest("served", name, revision))
    return _with_tokens(model, tokenizer_folder, context, None, adapter) if tokenizer_folder else model


def _with_tokens(
    model: Model, folder: Path, context: int | None, tokenizer_folder: Path | None, adapter: Path | None
) -> Model:
    config = read_json(folder / "config.json")
    if config.get("is_encoder_decoder"):
        raise InputError(f"{folder} is an encoder-decoder model. Name a causal language model.")
    prebuilt = next((kind for kind in PREBUILT_FORMATS if kind.matches(folder, config)), None)
    config |= config.get("text_config") or {}
    if prebuilt:
        config = prebuilt.as_hf_config(config)
    tokenizer = load_tokenizer(tokenizer_folder or folder)
    if adapter and not tokenizer_folder:
        tokenizer = adapted_tokenizer(tokenizer, adapter)
    # Of generation_config.json only the end tokens apply: every other setting is the spec's.
    # A prebuilt model may have lost them, so there they come with the tokenizer.
    origin = tokenizer_folder if tokenizer_folder and prebuilt and not prebuilt.keeps_hf_files else folder
    declared = [read_json(origin / "generation_config.json").get("eos_token_id"), config.get("eos_token_id")]
    ends = next((ids if isinstance(ids, list) else [ids] for ids in declared if ids is not None), [])
    eos_ids = sorted({token for token in (*ends, tokenizer.eos_id) if token is not None})
    model = replace(model, tokenizer=tokenizer, context=_context(config, context), eos_ids=eos_ids, config=config)
    return replace(model, prebuilt=prebuilt) if model.folder else model


def _context(config: HfConfig, wanted: int | None) -> int:
    own = next((config[key] for key in _CONTEXT_KEYS if config.get(key)), None)
    # With scaled rotary positions, a model may reach past the length in its configuration.
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if own and wanted and wanted > own * rope.get("factor", 1):
        raise InputError(f"`context` is {wanted}, but the model has {own} positions. Lower it.")
    if not (context := wanted or own):
        raise InputError("the model's config.json gives no context length. Set `context`.")
    return int(context)
