"""The one place where settings are resolved, and where a request gets the key that covers all its content."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from prefect_evals.engines.engine import Engine
from prefect_evals.errors import InputError
from prefect_evals.jsontext import digest
from prefect_evals.models.model import Model
from prefect_evals.prompts.prompter import Encoded
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.worker.protocol import Request

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Generator:
    """A model on an engine. Candidates that differ only in prompts or settings share one."""

    model: Model
    engine: Engine

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "weights": self.model.digest,
            "tokenizer": self.model.tokenizer.digest,
            "eos_ids": self.model.eos_ids,
            "engine": self.engine.identity,
        }

    @cached_property
    def key(self) -> str:
        return digest(self.identity)


def resolve_settings(benchmark: Benchmark, candidate: Candidate) -> dict[str, Any]:
    """Every setting, explicit. Only `max_tokens` may stay open, for the context to decide row by row."""
    given = benchmark.generation.overridden_by(candidate.generation)
    if given.temperature is None and ((given.top_p or 1) < 1 or (given.top_k or 1) > 1):
        raise InputError("`top_p` and `top_k` shape sampling, but generation is greedy. Set `temperature` too.")
    if any("\\n" in stop for stop in given.stop or ()):
        logger.warning('A stop holds a backslash and an n. For a newline in YAML, write "\\n" in double quotes.')
    return {
        "max_tokens": given.max_tokens,
        "stop": sorted(set(given.stop or ())),
        "temperature": given.temperature or 0.0,
        "top_p": given.top_p or 1.0,
        "top_k": given.top_k,
        "repetition_penalty": given.repetition_penalty or 1.0,
        "keep_special_tokens": bool(given.keep_special_tokens),
    }


def make_request(generator: Generator, prompt: Encoded, settings: dict[str, Any], seed: int, sample_id: str) -> Request:
    repeat = 0
    own_seed = int(digest(seed, sample_id, repeat)[:8], 16) if settings["temperature"] else None
    resolved: dict[str, Any] = settings | {"max_tokens": prompt.max_tokens, "seed": own_seed}
    return Request(digest(generator.key, prompt.token_ids, resolved), prompt.token_ids, **resolved)
