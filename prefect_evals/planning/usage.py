"""The tokens and the time of a candidate's requests: those that were used, and those that a run would add."""

import itertools
import json
import math
from collections.abc import Iterable
from typing import NamedTuple, TypedDict

import numpy as np

from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB

# For a server whose tokenizer we do not have. It is about right for English.
_CHARACTERS_A_TOKEN = 4


class Usage(NamedTuple):
    """An item for each row whose request has an outcome. NaN is what is unknown."""

    outcome: np.ndarray
    """Its number, which rows with one request share."""
    is_fresh: np.ndarray
    has_failed: np.ndarray
    prompt_tokens: np.ndarray
    output_tokens: np.ndarray
    seconds: np.ndarray


def usage_of(run_db: RunDB, candidate: str, benchmarks: Iterable[str]) -> Usage:
    lines = itertools.chain.from_iterable(run_db.usage((benchmark, candidate)) for benchmark in benchmarks)
    outcome, is_fresh, has_failed, *amounts = np.fromiter(lines, np.dtype((float, len(Usage._fields)))).T
    return Usage(outcome.astype(int), is_fresh == 1, has_failed == 1, *amounts)


class CostForecast(TypedDict):
    """For the requests that a run would generate, if each answer is as long as it may be."""

    candidate: str
    requests: int
    prompt_tokens: int | None
    output_tokens: int | None
    cost: float | None
    """Like the tokens, `None` for a function, a conversation or images, whose tokens only a run shows."""


def forecast_costs(plan: Plan, run_db: RunDB) -> list[CostForecast]:
    """Of the evaluated candidates that have a price."""
    forecasts = []
    counted: set[str] = set()
    for name, candidate in plan.spec.candidates.items():
        pairs = [pair for pair in plan.spec.pairs() if pair[1] == name]
        if not (candidate.price and pairs):
            continue
        prompt_tokens = output_tokens = 0
        before, is_known = len(counted), True
        for key, tokens, text in itertools.chain.from_iterable(map(run_db.missing_requests, pairs)):
            if key not in counted:
                counted.add(key)
                settings = json.loads(text)
                is_known &= not (candidate.function or "loop" in settings or "media" in settings)
                prompt_tokens += tokens or math.ceil(len(settings.get("messages", "")) / _CHARACTERS_A_TOKEN)
                output_tokens += settings["max_tokens"]
        forecasts.append(
            CostForecast(
                candidate=name,
                requests=len(counted) - before,
                prompt_tokens=prompt_tokens if is_known else None,
                output_tokens=output_tokens if is_known else None,
                cost=candidate.price.of(prompt_tokens, output_tokens) if is_known else None,
            )
        )
    return forecasts
