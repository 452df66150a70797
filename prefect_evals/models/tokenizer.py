"""A model's tokenizer, exactly as transformers would build it, without importing torch.

`AutoTokenizer` runs once for each tokenizer, in a worker, which saves what it built. Later runs load that.
"""

import functools
import json
import sys
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import tokenizers

from prefect_evals.engines.process import run_job
from prefect_evals.errors import EngineError, InputError
from prefect_evals.models.files import SMALL_FILES, TEMPLATES_FOLDER, files_like, read_json
from prefect_evals.utils.cache import cached_folder, file_digest
from prefect_evals.utils.json_text import digest

_VOCABULARIES = ("tokenizer.json", "*.model", "*.tiktoken", "vocab.*")


@dataclass(frozen=True)
class Tokenizer:
    file: Path
    digest: str
    chat_template: str | None
    special_tokens: dict[str, str]
    bos_id: int | None
    eos_id: int | None
    tool_template: str | None = None
    """Where it has another for tool use."""

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        return list(_encoded(self.file, self.bos_id, text, add_special_tokens))

    def decode(self, ids: list[int]) -> str:
        return str(_backend(self.file).decode(ids, skip_special_tokens=False))

    def added_texts(self) -> list[str]:
        return [token.content for token in _backend(self.file).get_added_tokens_decoder().values()]

    def special_texts(self) -> dict[int, str]:
        added = _backend(self.file).get_added_tokens_decoder()
        return {token_id: token.content for token_id, token in added.items() if token.special}


def load_tokenizer(source: Path) -> Tokenizer:
    found = files_like(source, (*SMALL_FILES, f"{TEMPLATES_FOLDER}/*.jinja"))
    files = {path.name: file_digest(path) for path in found if _may_shape_tokens(path)}
    key = digest(files, version("transformers"), version("tokenizers"), [*Tokenizer.__annotations__])
    try:
        save = functools.partial(run_job, sys.executable, "save_tokenizer", source=source)
        saved = cached_folder("tokenizers", key, lambda out: save(out=out))
    except EngineError as error:
        remedy = "Name one with `tokenizer`, or mend config.json if the cause lies there"
        raise InputError(f"no usable tokenizer in {source} ({error}). {remedy}.") from None
    file = saved / "tokenizer.json"
    return Tokenizer(file, file_digest(file), **json.loads((saved / "facts.json").read_text()))


def adapted_tokenizer(base: Tokenizer, adapter: Path) -> Tokenizer:
    """An adapter's own vocabulary and chat template each win over its model's."""
    own = load_tokenizer(adapter) if files_like(adapter, _VOCABULARIES) else None
    saved = [path.read_text(encoding="utf-8") for path in files_like(adapter, ["chat_template.jinja"])]
    templates = [own and own.chat_template, *saved, read_json(adapter / "tokenizer_config.json").get("chat_template")]
    template = next((text for text in templates if isinstance(text, str)), base.chat_template)
    for_tools = base.tool_template if template == base.chat_template else None
    return replace(own or base, chat_template=template, tool_template=(own and own.tool_template) or for_tools)


@functools.lru_cache(maxsize=4)
def _backend(file: Path) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_file(str(file))


# Candidates that share a tokenizer ask for each sample's text in turn.
@functools.lru_cache(maxsize=32)
def _encoded(file: Path, bos_id: int | None, text: str, add_special_tokens: bool) -> list[int]:
    backend = _backend(file)
    ids: list[int] = backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids
    # A text that spells out its BOS keeps that one only.
    if add_special_tokens and ids[:2] == [bos_id] * 2 and backend.encode("").ids[:1] == ids[:1]:
        return ids[1:]
    return ids


def _may_shape_tokens(path: Path) -> bool:
    """Leave out what differs between checkpoints of one model, so that they share one saved tokenizer."""
    ends = ("index.json", "_state.json", "_results.json", "generation_config.json", "adapter_config.json")
    return not path.name.endswith(ends)
