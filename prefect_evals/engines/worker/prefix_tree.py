"""Score many texts so that each distinct token is computed once.

The texts form a tree, which is fed in depth-first order, a pack of tokens at a time. A token's position is its depth,
and a mask shows it only its ancestors. Those that lie in earlier packs are on one path, which the cache holds.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from prefect_evals.engines.worker.loglikelihood import Chain, Sums, TargetToken, chains_of, common_length
from prefect_evals.engines.worker.protocol import Request, Runner, Update

_WINDOWS = ("sliding_window", "window_size", "attention_chunk_size")
_TRIAL = Request("", [5, 6], 1, continuations=[([7, 8, 9, 10], 4), ([7, 11, 12, 13, 14], 5), ([15, 16, 17], 3)])

TokenLookup = tuple[int, TargetToken, Sums]
"""With the row of the output that holds it."""


class Network(Protocol):
    """Its outputs are log-probabilities, for the `rows` of the input only."""

    def use(self, adapter: str | None) -> None: ...

    def flat(self, ids: list[int], rows: list[int]) -> Any:
        """As the model was made to run."""

    def keep(self, slots: list[int]) -> None:
        """Drop all else from the cache."""

    def extend(self, ids: list[int], depths: list[int], visible: Any, rows: list[int]) -> Any:
        """`visible` says which of the cached and the new tokens each new one sees."""


def pack_size(batch_tokens: int, *, on_cpu: bool) -> int:
    """Attention costs the square of a pack's length, and a CPU's products gain nothing from a longer one."""
    return min(batch_tokens, 256 if on_cpu else 2048)


def has_plain_attention(folder: str) -> bool:
    """A window, or positions that change with the length, would show only on longer texts than the trial's."""
    config = json.loads(Path(folder, "config.json").read_text())
    config |= config.get("text_config") or {}
    has_window = any(map(config.get, _WINDOWS)) and config.get("use_sliding_window") is not False
    return not has_window and "longrope" not in json.dumps([config.get("rope_scaling"), config.get("rope_parameters")])


class TreeScorer:
    def __init__(self, network: Network, pack: int, *, may_branch: bool, is_float32: bool) -> None:
        self._network = network
        self._cached: list[int] = []
        self._slots: list[int] = []
        self._pack = pack
        self._branches = may_branch and self._passes_the_trial(0.02 if is_float32 else 0.3)

    def use(self, adapter: str | None) -> None:
        self._cached, self._slots = [], []
        self._network.use(adapter)
        if self._branches:
            # The first pass compiles, which belongs to the warm-up.
            list(self._as_a_tree([_TRIAL], self._pack))

    def steps(self, requests: list[Request]) -> Iterator[list[Update]]:
        return self._as_a_tree(requests, self._pack) if self._branches else self._flat(requests)

    def _passes_the_trial(self, tolerance: float) -> bool:
        """Recurrent layers, and positions that come from the mask, give other numbers or none."""

        def sums(steps: Iterator[list[Update]]) -> Any:
            return np.array([update.whole.loglikelihoods for step in steps for update in step if update.whole])

        expected = sums(self._flat([_TRIAL]))
        try:
            return bool(np.abs(sums(self._as_a_tree([_TRIAL], 7)) - expected).max() < tolerance)
        except Exception:  # Each architecture fails in its own way.
            return False

    def _flat(self, requests: list[Request]) -> Iterator[list[Update]]:
        for request in requests:
            sums = Sums(request)
            for chain in chains_of(request):
                rows = {position: row for row, position in enumerate({target.position for target in chain.wanted})}
                lookups = [(rows[target.position], target, sums) for target in chain.wanted]
                yield _read(self._network.flat(chain.ids, list(rows)), lookups)

    def _as_a_tree(self, requests: list[Request], pack: int) -> Iterator[list[Update]]:
        chains: list[tuple[Chain, Sums]] = []
        for request in requests:
            sums = Sums(request)
            chains += [(chain, sums) for chain in chains_of(request)]
        chains.sort(key=lambda pair: pair[0].ids)
        ids, depths, wanted_at = self._depth_first(chains)
        for start in range(0, len(ids), pack):
            nodes = range(start, min(start + pack, len(ids)))
            read = [node for node in nodes if node in wanted_at]
            self._network.keep(self._slots[: depths[start]])
            visible = self._advance(depths[start : nodes.stop])
            rows = [node - start for node in read] or [0]
            logprobs = self._network.extend(ids[start : nodes.stop], depths[start : nodes.stop], visible, rows)
            yield _read(logprobs, [(row, *wanted) for row, node in enumerate(read) for wanted in wanted_at[node]])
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

    def _advance(self, depths: list[int]) -> Any:
        """Return a pack's mask, and note where in the cache the path to its last token will lie."""
        cached = depths[0]
        self._slots = list(range(cached))
        visible = np.zeros((len(depths), cached + len(depths)), bool)
        ancestors = np.arange(visible.shape[1]) < cached
        for index, depth in enumerate(depths):
            ancestors[self._slots[depth:]] = False
            ancestors[cached + index] = True
            self._slots[depth:] = [cached + index]
            visible[index] = ancestors
        return visible


def _read(logprobs: Any, lookups: list[TokenLookup]) -> list[Update]:
    """Return the requests that this completes."""
    if not lookups:
        return []
    tops = logprobs.argmax(-1).tolist()
    values = logprobs[[row for row, _, _ in lookups], [target.token for _, target, _ in lookups]].tolist()
    done = []
    for (row, target, sums), value in zip(lookups, values, strict=True):
        sums.add(target, value, is_top=tops[row] == target.token)
        if not sums.missing:
            done.append(sums.update())
    return done


class ScoringRunner:
    """Scores beside a runner that generates, if anything is to be generated."""

    mixes_adapters = False
    gives_logprobs = True

    def __init__(self, scorer: TreeScorer, runner: Runner | None) -> None:
        self._scorer = scorer
        self._runner = runner
        self._generating: set[str] = set()
        self._scoring: deque[Iterator[list[Update]]] = deque()
        self._unscored = 0

    def use(self, adapter: str | None) -> None:
        self._scoring.clear()
        if self._runner:
            self._runner.use(adapter)
        self._scorer.use(adapter)

    def wants_requests(self) -> bool:
        return not self._unscored and (not self._runner or self._runner.wants_requests())

    def add(self, requests: list[Request]) -> None:
        if to_score := [request for request in requests if request.continuations]:
            self._scoring.append(self._scorer.steps(to_score))
            self._unscored += len(to_score)
        if self._runner:
            to_generate = [request for request in requests if not request.continuations]
            self._generating.update(request.key for request in to_generate)
            self._runner.add(to_generate)

    def step(self) -> list[Update]:
        while self._scoring:
            updates = next(self._scoring[0], None)
            if updates is not None:
                self._unscored -= len(updates)
                return updates
            self._scoring.popleft()
        return self._runner.step() if self._runner and self._generating else []

    def end(self, key: str) -> None:
        if self._runner and key in self._generating:
            self._generating.remove(key)
            self._runner.end(key)
