"""What all engines share in scoring a request: the tokens to feed, what to read from each, and the sums."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from prefect_evals.engines.worker.protocol import Completion, Request, Update
from prefect_evals.errors import RowError

SCORED = "scored"
"""The finish reason of a request that generates nothing."""


class TargetToken(NamedTuple):
    position: int
    """Of the token after which `token` is predicted."""
    token: int
    continuation: int


class Chain(NamedTuple):
    """One pass through the model."""

    ids: list[int]
    wanted: list[TargetToken]


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    differing = (index for index, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
    return next(differing, min(len(first), len(second)))


def chains_of(request: Request) -> list[Chain]:
    """A text's last token is never fed, so choices of one token share a chain."""
    chains: dict[tuple[int, ...], list[TargetToken]] = {}
    for index, (tail, count) in enumerate(request.continuations):
        ids = request.token_ids + tail
        wanted = [TargetToken(place - 1, ids[place], index) for place in range(len(ids) - count, len(ids))]
        chains.setdefault(tuple(ids[:-1]), []).extend(wanted)
    return [Chain(list(ids), wanted) for ids, wanted in chains.items()]


class Sums:
    def __init__(self, request: Request) -> None:
        self._key = request.key
        self._totals = [0.0] * len(request.continuations)
        self._greedy = [True] * len(request.continuations)
        self._top_tokens = 0
        self._tokens = self.missing = sum(count for _, count in request.continuations)

    def add(self, wanted: TargetToken, logprob: float, *, is_top: bool) -> None:
        self._totals[wanted.continuation] += logprob
        self._greedy[wanted.continuation] &= is_top
        self._top_tokens += is_top
        self.missing -= 1

    def add_context_logits(self, chain: Chain, logits: Any, vocab_size: int | None) -> None:
        """`logits` is a NumPy array with a row for each token of the chain, perhaps padded on the right."""
        import numpy as np

        if len(logits) != len(chain.ids) or not logits.any():
            raise RowError(
                "the engine left out some of the prompt's logits. Build it with gather_context_logits, and turn its "
                "reuse of cache blocks off"
            )
        for wanted in chain.wanted:
            row = logits[wanted.position, :vocab_size].astype(np.float64)
            logprob = row[wanted.token] - row.max() - np.log(np.exp(row - row.max()).sum())
            self.add(wanted, float(logprob), is_top=bool(row.argmax() == wanted.token))

    def update(self) -> Update:
        if not all(map(math.isfinite, self._totals)):
            return Update(self._key, [], "a log-likelihood is not finite. Check the model's weights and `dtype`")
        completion = Completion(self._key, "", SCORED, stop=None, token_ids=None, counted_output=self._tokens)
        scored = completion._replace(loglikelihoods=self._totals, greedy=self._greedy, top_tokens=int(self._top_tokens))
        return Update(self._key, [], whole=scored)
