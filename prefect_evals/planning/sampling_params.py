"""The one place where generation settings are resolved, and where those that cannot be honoured are refused."""

import json
import logging

from prefect_evals.dataset.prompts.renderer import DEFAULT_MAX_TOKENS
from prefect_evals.errors import InputError
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.text_servers import refuse_what_text_loses
from prefect_evals.scoring.reasoning import Reasoning
from prefect_evals.spec import Benchmark, Candidate, Generation
from prefect_evals.utils.json_text import JsonObject

logger = logging.getLogger(__name__)

RequestFields = JsonObject
"""Those arguments of `Request` that have an effect. They are hashed as they stand, so a new setting changes no key."""

# A manifest has the other settings only where they have an effect, so that a new one changes no version's id.
_ALWAYS_RECORDED: JsonObject = {
    "max_tokens": None,
    "stop": [],
    "temperature": 0.0,
    "top_p": 1.0,
    "top_k": None,
    "repetition_penalty": 1.0,
    "keep_special_tokens": False,
}
_ALLOWED_WITH_BEAMS = {"beams", "max_tokens", "stop", "stop_token_ids", "keep_special_tokens"}
REFUSED_WITH_A_SCHEMA = {"min_tokens", "ignore_eos", "stop_token_ids", "bad_words"}


def resolve_settings(benchmark: Benchmark, candidate: Candidate) -> Generation:
    """Only `max_tokens` may stay open, for the context to decide row by row."""
    settings = benchmark.generation.overridden_by(candidate.generation)
    _refuse_contradictions(settings)
    if any("\\n" in stop for stop in settings.stop or ()):
        logger.warning('A stop holds a backslash and an n. For a newline in YAML, write "\\n" in double quotes.')
    return settings.model_copy(update={name: sorted(set(value)) for name, value in settings if isinstance(value, list)})


def _refuse_contradictions(settings: Generation) -> None:
    active = settings.active().keys()
    if settings.temperature is None and ({"top_p", "min_p"} & active or (settings.top_k or 1) > 1):
        raise InputError(
            "`top_p`, `top_k` and `min_p` shape sampling, but generation is greedy. Set `temperature` too."
        )
    if "repeats" in active and not settings.temperature:
        raise InputError("`repeats` of a greedy answer would all be equal. Set `temperature` too, or remove it.")
    max_tokens = settings.max_tokens or DEFAULT_MAX_TOKENS
    if (settings.min_tokens or 0) > max_tokens:
        raise InputError(f"`min_tokens` is above the {max_tokens} of `max_tokens`. Lower it, or raise that.")
    for name, rivals in {"beams": active - _ALLOWED_WITH_BEAMS, "json_schema": active & REFUSED_WITH_A_SCHEMA}.items():
        if name in active and rivals:
            raise InputError(f"`{name}` cannot be combined with `{min(rivals)}`. Remove one of them.")


def recorded_settings(settings: Generation) -> JsonObject:
    return _ALWAYS_RECORDED | settings.active()


def request_fields(settings: Generation, resolved: ResolvedModel) -> RequestFields:
    """The settings as a `Request` holds them, for this model on this engine."""
    model, active = resolved.model, settings.active()
    _require_support(settings, resolved)
    # In a manifest's order, which is part of the key of a conversation with tools.
    fields = {name: value for name, value in recorded_settings(settings).items() if name in active}
    fields.pop("repeats", None)
    fields["eos_ids"] = [] if fields.pop("ignore_eos", False) else model.eos_ids
    if settings.logit_bias:
        fields["logit_bias"] = sorted(settings.logit_bias.items())
    if settings.json_schema:
        fields["json_schema"] = json.dumps(settings.json_schema)
    if settings.bad_words:
        assert model.tokenizer
        spellings = [space + word.lstrip(" ") for word in settings.bad_words for space in ("", " ")]
        encoded = (model.tokenizer.encode(text, add_special_tokens=False) for text in spellings)
        fields["bad_words"] = [token_ids for token_ids in encoded if token_ids]
    return fields


def _require_support(settings: Generation, resolved: ResolvedModel) -> None:
    model, engine = resolved.model, resolved.engine
    engine.require_settings(settings, model)
    for name, token_ids in {"stop_token_ids": settings.stop_token_ids, "logit_bias": settings.logit_bias}.items():
        if token_ids and model.vocab_size and (highest := max(token_ids)) >= model.vocab_size:
            raise InputError(f"`{name}` names token {highest}, but the model has {model.vocab_size}. Check the id.")
    refuse_what_text_loses(settings, model, engine.capabilities)
    for setting in settings.active().keys() & engine.capabilities.warnings.keys():
        logger.warning(engine.capabilities.warnings[setting])


def reasoning_token_ids(reasoning: Reasoning | None, resolved: ResolvedModel) -> list[int]:
    """The special tokens in its delimiters. Were they taken out of the text, it would be scored as the answer."""
    tokenizer = resolved.model.tokenizer
    if not (reasoning and tokenizer):
        return []
    kept = [token for token, text in tokenizer.special_texts().items() if text in reasoning.markup]
    if kept and resolved.engine.capabilities.gives_text:
        raise InputError(
            "the server takes out the special tokens that mark the reasoning. Use a model or an API that gives token "
            "ids, or set `reasoning: false` to score all the text."
        )
    return sorted(kept)


def with_held_stops(fields: RequestFields, reasoning: Reasoning | None, prompt: str | None) -> RequestFields:
    if not (reasoning and reasoning.hold_stops and "stop" in fields):
        return fields
    return fields | {"hold_stops": ["" if reasoning.is_opened_by(prompt) else reasoning.start, reasoning.end]}
