"""Save a tokenizer as transformers builds it, in a form that the `tokenizers` library opens alone."""

import json
import sys
from pathlib import Path

from prefect_evals.errors import EngineError


def save_tokenizer(source: str, out: str) -> None:
    # Hidden, torch is not imported, which saves several seconds.
    sys.modules["torch"] = None  # type: ignore[assignment]
    # With this, which vLLM brings, transformers would open Mistral's tekken.json and give no backend.
    sys.modules["mistral_common"] = None  # type: ignore[assignment]
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise EngineError(f"{type(tokenizer).__name__} has no form in the `tokenizers` library")
    # Given only a config.json, transformers builds a tokenizer with an empty vocabulary.
    if not any(Path(source, name).exists() for name in ("tokenizer.json", *tokenizer.vocab_files_names.values())):
        raise EngineError("it has no vocabulary file")
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.no_truncation()
    backend.save(str(Path(out, "tokenizer.json")))
    template = tokenizer.chat_template
    facts = {
        "chat_template": template.get("default") if isinstance(template, dict) else template,
        "tool_template": template.get("tool_use") if isinstance(template, dict) else None,
        "special_tokens": {name: token for name, token in tokenizer.special_tokens_map.items() if token},
        "bos_id": tokenizer.bos_token_id,
        "eos_id": tokenizer.eos_token_id,
    }
    Path(out, "facts.json").write_text(json.dumps(facts))
    # With this the folder opens in transformers, for engines that build a grammar from it.
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": tokenizer.eos_token}
    Path(out, "tokenizer_config.json").write_text(json.dumps(config))
