"""The order in which samples run, and the points at which a run looks at their scores."""

import hashlib
import math
from collections.abc import Iterable

import numpy as np

LOOKS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
"""The share of each benchmark's clusters that has run by the end of each round."""
FEWEST_CLUSTERS = 50
"""Fewer say too little about the spread of the rest."""


def seeded_ranks(seed: int, benchmark: str, sample_ids: Iterable[str], clusters: np.ndarray) -> np.ndarray:
    """For each sample, its cluster's place in a random order that the order of the data cannot reach."""
    digests = bytearray()
    for sample_id in sample_ids:
        digests += hashlib.blake2b(ascii((seed, benchmark, sample_id)).encode(), digest_size=8).digest()
    names, labels = np.unique(clusters, return_inverse=True)
    # The sum of its samples' draws, which wraps around. Their least would put large clusters first.
    draws = np.zeros(len(names), np.uint64)
    np.add.at(draws, labels, np.frombuffer(digests, "<u8"))
    return np.argsort(np.argsort(draws, kind="stable"))[labels]


def rounds_of(ranks: np.ndarray) -> np.ndarray:
    """For each sample, the index in `LOOKS` of the round in which it runs. A small benchmark has empty rounds."""
    clusters = int(ranks.max()) + 1
    ends = [max(FEWEST_CLUSTERS, math.ceil(share * clusters)) for share in LOOKS]
    return np.searchsorted(ends, ranks, side="right")
