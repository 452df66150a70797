"""The one place where generation settings are resolved, and where those that cannot be honoured are refused."""

import json
import logging
from typing import Any

from prefect_evals.dataset.prompts.renderer import DEFAULT_MAX_TOKENS
from prefect_evals.engines.tensorrt_llm.prebuilt import refuse_wider_beams
from prefect_evals.errors import InputError
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.text_servers import refuse_what_text_loses
from prefect_evals.scoring.reasoning import Reasoning
from prefect_evals.spec import Benchmark, Candidate

logger = logging.getLogger(__name__)

Settings = dict[str, Any]

_ALWAYS_RECORDED: Settings = {
    "max_tokens": None,
    "stop": [],
    "temperature": 0.0,
    "top_p": 1.0,
    "top_k": None,
    "repetition_penalty": 1.0,
    "keep_special_tokens": False,
}
# The value at which a setting does nothing, where that is not zero or empty.
_NEUTRAL = {"top_p": 1, "repetition_penalty": 1, "repeats": 1, "beams": 1}
# What each setting can stand beside, or cannot.
_BESIDE_BEAMS = {"beams", "max_tokens", "stop", "stop_token_ids", "keep_special_tokens"}
AGAINST_A_SCHEMA = {"min_tokens", "ignore_eos", "stop_token_ids", "bad_words"}


def resolve_settings(benchmark: Benchmark, candidate: Candidate) -> Settings:
    """Only `max_tokens` may stay open, for the context to decide row by row."""
    given = benchmark.generation.overridden_by(candidate.generation)
    active = _active(given.model_dump())
    if given.temperature is None and ({"top_p", "min_p"} & set(active) or active.get("top_k", 1) > 1):
        raise InputError(
            "`top_p`, `top_k` and `min_p` shape sampling, but generation is greedy. Set `temperature` too."
        )
    if "repeats" in active and not given.temperature:
        raise InputError("`repeats` of a greedy answer would all be equal. Set `temperature` too, or remove it.")
    if active.get("min_tokens", 0) > (limit := active.get("max_tokens", DEFAULT_MAX_TOKENS)):
        raise InputError(f"`min_tokens` is above the {limit} of `max_tokens`. Lower it, or raise that.")
    for name, rivals in {"beams": set(active) - _BESIDE_BEAMS, "json_schema": set(active) & AGAINST_A_SCHEMA}.items():
        if name in active and rivals:
            raise InputError(f"`{name}` cannot be combined with `{min(rivals)}`. Remove one of them.")
    if any("\\n" in stop for stop in given.stop or ()):
        logger.warning('A stop holds a backslash and an n. For a newline in YAML, write "\\n" in double quotes.')
    # The rest are recorded where they act, so that a new setting changes no version's id.
    return _ALWAYS_RECORDED | {
        name: sorted(set(value)) if isinstance(value, list) else value for name, value in active.items()
    }


def request_fields(settings: Settings, generator: ResolvedModel) -> Settings:
    """The settings that act, as a `Request` holds them, for this model on this engine."""
    fields, model = _active(settings), generator.model
    generator.engine.refuse_what_it_lacks(fields)
    for name in ("stop_token_ids", "logit_bias"):
        if (highest := max(fields.get(name, [0]))) >= (model.vocab_size or float("inf")):
            raise InputError(f"`{name}` names token {highest}, but the model has {model.vocab_size}. Check the id.")
    refuse_what_text_loses(fields, generator)
    refuse_wider_beams(model, fields.get("beams", 1))
    for setting in fields.keys() & (warnings := generator.engine.facts.get("warnings", {})).keys():
        logger.warning(warnings[setting])
    fields.pop("repeats", None)
    fields["eos_ids"] = [] if fields.pop("ignore_eos", False) else model.eos_ids
    if "logit_bias" in fields:
        fields["logit_bias"] = sorted(fields["logit_bias"].items())
    if "json_schema" in fields:
        fields["json_schema"] = json.dumps(fields["json_schema"])
    if "bad_words" in fields:
        assert model.tokenizer
        spellings = [space + word.lstrip(" ") for word in fields["bad_words"] for space in ("", " ")]
        fields["bad_words"] = [
            ids for text in spellings if (ids := model.tokenizer.encode(text, add_special_tokens=False))
        ]
    return fields


def reasoning_fields(reasoning: Reasoning | None, generator: ResolvedModel) -> Settings:
    """Marks that are special tokens would be taken out of the text, and the reasoning then scored as the answer."""
    tokenizer = generator.model.tokenizer
    if not (reasoning and tokenizer):
        return {}
    kept = [token for token, text in tokenizer.special_texts().items() if text in reasoning.start + reasoning.end]
    if kept and generator.engine.facts.get("gives_text"):
        raise InputError(
            "the server takes out the special tokens that mark the reasoning. Use a model or an API that gives token "
            "ids, or set `reasoning: false` to score all the text."
        )
    return {"kept_ids": sorted(kept)} if kept else {}


def with_held_stops(fields: Settings, reasoning: Reasoning | None, prompt: str | None) -> Settings:
    if not (reasoning and reasoning.hold_stops and "stop" in fields):
        return fields
    return fields | {"hold_stops": ["" if reasoning.is_opened_by(prompt) else reasoning.start, reasoning.end]}


def _active(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if value and value != _NEUTRAL.get(name)}
