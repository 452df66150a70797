"""Score many texts so that each distinct token is computed once.

The texts form a tree, which is fed in depth-first order, a pack of tokens at a time. A token's position is its depth,
and a mask shows it only its ancestors. Those that lie in earlier packs are on one path, which the cache holds.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from prefect_evals.engines.worker.loglikelihood import Chain, Sums, TargetToken, common_length, read_logprobs
from prefect_evals.engines.worker.protocol import Update
from prefect_evals.engines.worker.traits import HfConfig, longrope_switch

# Attention in a window or in chunks, of kinds for which the tree has no mask.
_OTHER_SPANS = ("window_size", "attention_chunk_size")


class Attention(NamedTuple):
    """How far a model's tokens see."""

    window: int | None
    sliding_layers: list[bool] | None
    """For each layer, whether it has the window, unless all have."""
    longest_in_a_tree: float
    longrope_switch: float


class Masks(NamedTuple):
    """Which of the cached and the new tokens each new one sees."""

    full: Any
    in_window: Any
    """`None` if it would be the same."""


class Place(NamedTuple):
    text: int
    position: int


class Network(Protocol):
    """Its outputs are log-probabilities, for the given places only. It raises `MemoryError` if a pass is too large."""

    def use(self, adapter: str | None) -> None: ...

    def flat(self, texts: list[list[int]], places: list[Place], most_rows: int) -> Iterator[Any]:
        """As the model was made to run. The rows come in the order of the places, in slices."""

    def keep(self, slots: list[int]) -> None:
        """Drop all else from the cache."""

    def extend(self, ids: list[int], depths: list[int], masks: Masks, rows: list[int]) -> Any: ...


def attention_of(config: HfConfig) -> Attention:
    """`config` is the language model's."""
    window = config.get("sliding_window") if config.get("use_sliding_window") is not False else None
    kinds = config.get("layer_types")
    sliding_layers = [kind == "sliding_attention" for kind in kinds] if kinds else None
    switch = longrope_switch(config) or math.inf
    spans = [config[key] for key in _OTHER_SPANS if isinstance(config.get(key), int)]
    return Attention(window or None, sliding_layers, min([switch, *spans]), switch)


class PrefixTree:
    def __init__(self, network: Network, window: int | None) -> None:
        self._network = network
        self._window = window
        self._cached: list[int] = []
        self._slots: list[int] = []

    def forget(self) -> None:
        self._cached, self._slots = [], []

    def steps(self, chains: list[tuple[Chain, Sums]], pack: int) -> Iterator[list[Update]]:
        chains = sorted(chains, key=lambda pair: pair[0].ids)
        ids, depths, wanted_at = self._depth_first(chains)
        for start in range(0, len(ids), pack):
            nodes = range(start, min(start + pack, len(ids)))
            read = [node for node in nodes if node in wanted_at]
            self._network.keep(self._slots[: depths[start]])
            masks = self._advance(depths[start : nodes.stop])
            rows = [node - start for node in read] or [0]
            logprobs = self._network.extend(ids[start : nodes.stop], depths[start : nodes.stop], masks, rows)
            lookups = [(row, *wanted) for row, node in enumerate(read) for wanted in wanted_at[node]]
            yield read_logprobs(logprobs, lookups)
        self._cached = chains[-1][0].ids

    def _depth_first(
        self, chains: list[tuple[Chain, Sums]]
    ) -> tuple[list[int], list[int], dict[int, list[tuple[TargetToken, Sums]]]]:
        """The tokens that are not in the cache, their depths, and what is read from each."""
        first_read = min(target.position for chain, _ in chains for target in chain.wanted)
        previous = self._cached[:first_read]
        ids: list[int] = []
        depths: list[int] = []
        path = [-1] * len(previous)
        wanted_at = defaultdict(list)
        for chain, sums in chains:
            shared = common_length(previous, chain.ids)
            path[shared:] = range(len(ids), len(ids) + len(chain.ids) - shared)
            ids += chain.ids[shared:]
            depths += range(shared, len(chain.ids))
            for target in chain.wanted:
                wanted_at[path[target.position]].append((target, sums))
            previous = chain.ids
        return ids, depths, wanted_at

    def _advance(self, depths: list[int]) -> Masks:
        """Return a pack's masks, and note where in the cache the path to its last token will lie."""
        cached = depths[0]
        self._slots = list(range(cached))
        visible = np.zeros((len(depths), cached + len(depths)), bool)
        ancestors = np.arange(visible.shape[1]) < cached
        for index, depth in enumerate(depths):
            ancestors[self._slots[depth:]] = False
            ancestors[cached + index] = True
            self._slots[depth:] = [cached + index]
            visible[index] = ancestors
        if not self._window or max(depths) < self._window:
            return Masks(visible, None)
        distances = np.array(depths)[:, None] - np.array([*range(cached), *depths])
        return Masks(visible, visible & (distances < self._window))
