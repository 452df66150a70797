"""A reference's next-token distributions along one text, and another model's KL divergence from them.

The two models are not loaded at once, so the distributions pass through the store, as Base64. Whole, each takes 4
bytes for every token of the vocabulary. Sampled, it takes 2 KiB: the likeliest tokens, and as many drawn from the rest
in proportion to their probability. Leaving the rest out would understate the divergence, and drawing them does not.
"""

import base64
from typing import Any

import numpy as np

KEPT = 128
"""Of the likeliest tokens, and again of the others."""

_PAIR = np.dtype([("token", "<i4"), ("logprob", "<f4")])
# Its multiples spread evenly over 0 to 1, so the draws need no seed.
_GOLDEN = (5**0.5 - 1) / 2


def as_array(logprobs: Any) -> np.ndarray:
    """From an array, or a tensor on any device."""
    return np.asarray(logprobs.cpu() if hasattr(logprobs, "cpu") else logprobs, "<f4")


def pack(logprobs: np.ndarray, position: int, *, is_exact: bool) -> bytes:
    if is_exact:
        return logprobs.astype("<f4").tobytes()
    likeliest = np.argpartition(logprobs, -KEPT)[-KEPT:]
    rest = np.exp(logprobs, dtype=np.float64)
    rest[likeliest] = 0
    cumulative = rest.cumsum()
    shares = (np.arange(KEPT) + (position + 1) * _GOLDEN % 1) / KEPT
    tokens = np.concatenate([likeliest, cumulative.searchsorted(shares * cumulative[-1])])
    pairs = np.empty(len(tokens), _PAIR)
    pairs["token"], pairs["logprob"] = tokens, logprobs[tokens]
    return pairs.tobytes()


def as_text(packed: list[bytes]) -> str:
    return base64.b64encode(b"".join(packed)).decode()


class Reference:
    def __init__(self, text: str, positions: int, *, is_exact: bool) -> None:
        self._is_exact = is_exact
        self._rows = np.frombuffer(base64.b64decode(text), "<f4" if is_exact else _PAIR).reshape(positions, -1)

    def divergence(self, position: int, logprobs: np.ndarray) -> float:
        """In nats. It is NaN if the two vocabularies differ in size."""
        row = self._rows[position]
        if self._is_exact:
            if len(row) != len(logprobs):
                return np.nan
            theirs, own = row.astype(np.float64), logprobs
            weights = np.exp(theirs)
        else:
            theirs, own = row["logprob"].astype(np.float64), logprobs[row["token"]]
            weights = np.exp(theirs)
            # Each draw stands for an equal share of what the likeliest leave.
            weights[KEPT:] = max(0, 1 - weights[:KEPT].sum()) / KEPT
        counts = (weights > 0) & np.isfinite(theirs)
        return float(weights[counts] @ (theirs[counts] - own[counts]))
