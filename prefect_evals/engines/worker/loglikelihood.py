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


class _KlSums:
    """For a request of one text. The reference's keeps its distributions, and any other measures itself by them."""

    def __init__(self, request: Request) -> None:
        from prefect_evals.engines.worker.distributions import Reference

        ((tail, count),) = request.continuations
        self._first = len(request.token_ids) + len(tail) - count - 1
        self._is_exact = request.kl == "exact"
        self._reference = Reference(request.reference, count, is_exact=self._is_exact) if request.reference else None
        self._packed = [b""] * count
        self._total = 0.0

    def add(self, wanted: TargetToken, logprobs: Any) -> None:
        from prefect_evals.engines.worker.distributions import as_array, pack

        position = wanted.position - self._first
        if self._reference:
            self._total += self._reference.divergence(position, as_array(logprobs))
        else:
            self._packed[position] = pack(as_array(logprobs), position, is_exact=self._is_exact)

    def update(self, scored: Completion) -> Update:
        from prefect_evals.engines.worker.distributions import as_text

        if not math.isfinite(self._total):
            return Update(scored.key, [], "the KL divergence is not finite. Check the model's vocabulary and `dtype`")
        kept = None if self._reference else as_text(self._packed)
        # The tree holds these sums until its whole batch is done.
        self._reference, self._packed = None, []
        whole = scored._replace(kl=max(0.0, self._total), kl_is_exact=self._is_exact, distributions=kept)
        return Update(scored.key, [], whole=whole)


class Sums:
    def __init__(self, request: Request) -> None:
        self._key = request.key
        self._totals = [0.0] * len(request.continuations)
        self._greedy = [True] * len(request.continuations)
        self._top_tokens = 0
        self._tokens = self.missing = sum(count for _, count in request.continuations)
        self.kl = _KlSums(request) if request.kl else None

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
        return self.kl.update(scored) if self.kl else Update(self._key, [], whole=scored)


TokenLookup = tuple[int, TargetToken, Sums]
"""With the row of the output that holds it."""


def read_logprobs(logprobs: Any, lookups: list[TokenLookup]) -> list[Update]:
    """Add to the sums from an array or a tensor. Return the requests that this completes."""
    if not lookups:
        return []
    tops = logprobs.argmax(-1).tolist()
    values = logprobs[[row for row, _, _ in lookups], [target.token for _, target, _ in lookups]].tolist()
    done = []
    for (row, target, sums), value in zip(lookups, values, strict=True):
        if sums.kl:
            sums.kl.add(target, logprobs[row])
        sums.add(target, value, is_top=tops[row] == target.token)
        if not sums.missing:
            done.append(sums.update())
    return done
