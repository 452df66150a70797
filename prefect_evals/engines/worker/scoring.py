"""Score texts on a network: as a prefix tree where a trial shows that to be exact, and in batches elsewhere."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator

import numpy as np

from prefect_evals.engines.worker.loglikelihood import Chain, Sums, chains_of, read_logprobs
from prefect_evals.engines.worker.prefix_tree import Attention, Network, Place, PrefixTree
from prefect_evals.engines.worker.protocol import Request, Runner, Update

Chains = list[tuple[Chain, Sums]]

_TRIAL = Request("", [5, 6], 1, continuations=[([7, 8, 9, 10], 4), ([7, 11, 12, 13, 14], 5), ([15, 16, 17], 3)])
_SMALLEST_PACK = 16
# Without a tree's mask, attention's cost does not grow with the batch.
_PACKS_IN_A_BATCH = 4
_OUT_OF_MEMORY = "the text alone does not fit the device's memory. Lower `context`, or use a larger device"


def pack_size(batch_tokens: int, *, on_cpu: bool) -> int:
    """Attention costs the square of a pack's length, and a CPU's products gain nothing from a longer one."""
    return min(batch_tokens, 256 if on_cpu else 2048)


class Scorer:
    def __init__(self, network: Network, attention: Attention, pack: int, longest: int, *, is_float32: bool) -> None:
        """`longest` is the most tokens that any text will have."""
        self._network = network
        self._attention = attention
        self._tree = PrefixTree(network, attention.window)
        self._pack = pack
        self._longest_in_a_tree = self._try_the_tree(longest, 0.02 if is_float32 else 0.3)

    def use(self, adapter: str | None) -> None:
        self._tree.forget()
        self._network.use(adapter)
        if self._longest_in_a_tree:
            # The first pass compiles, which belongs to the warm-up.
            list(self._tree.steps(_chains_of([_TRIAL]), self._pack))

    def steps(self, requests: list[Request]) -> Iterator[list[Update]]:
        left = {request.key: request for request in requests}
        first_pack = self._pack
        while left:
            try:
                for updates in self._passes(_chains_of(list(left.values()))):
                    for update in updates:
                        del left[update.key]
                    yield updates
            except MemoryError:
                self._tree.forget()
                self._pack //= 2
            if self._pack < min(first_pack, _SMALLEST_PACK):
                self._pack = first_pack
                longest = max(left.values(), key=lambda request: max(len(chain.ids) for chain in chains_of(request)))
                yield [Update(left.pop(longest.key).key, [], _OUT_OF_MEMORY)]

    def _passes(self, chains: Chains) -> Iterator[list[Update]]:
        if short := [pair for pair in chains if len(pair[0].ids) <= self._longest_in_a_tree]:
            yield from self._tree.steps(short, self._pack)
        if long := [pair for pair in chains if len(pair[0].ids) > self._longest_in_a_tree]:
            self._tree.forget()
            yield from self._flat(long)

    def _try_the_tree(self, longest: int, tolerance: float) -> float:
        """Return the longest text that it may take.

        Recurrent layers, and positions that come from the mask, give other numbers or none. A window shows only on
        a text that is longer, so that is tried too if the run has one.
        """
        window, limit = self._attention.window, self._attention.longest_in_a_tree
        length = int(min(longest, limit, 2 * (window or 0)))
        trials = [_TRIAL, _long_trial(length)] if window and length > window + 1 else [_TRIAL]
        # These all come first, because a network may have to compile again to take a tree.
        expected = [_sums(self._flat, _TRIAL)]
        with contextlib.suppress(MemoryError):  # The run's long texts then fail one by one.
            expected += [_sums(self._flat, trial) for trial in trials[1:]]

        def agrees(index: int, pack: int) -> bool:
            self._tree.forget()
            try:
                found = _sums(lambda chains: self._tree.steps(chains, pack), trials[index])
                return bool(np.abs(found - expected[index]).max() < tolerance)
            except Exception:  # Each architecture fails in its own way.
                return False

        if not agrees(0, pack=7):
            return 0
        if window and not (expected[1:] and agrees(1, self._pack)):
            return min(limit, window)
        return limit

    def _flat(self, chains: Chains) -> Iterator[list[Update]]:
        """The longest come first, so that a batch too large for the device fails at once."""
        waiting = sorted(chains, key=lambda pair: len(pair[0].ids))
        while waiting:
            width = len(waiting[-1][0].ids)
            batch = waiting[-max(1, self._pack * _PACKS_IN_A_BATCH // width) :]
            if width > self._attention.longrope_switch:  # The longest text decides it for the whole batch.
                batch = [pair for pair in batch if len(pair[0].ids) > self._attention.longrope_switch]
            del waiting[-len(batch) :]
            yield from self._one_batch(batch)

    def _one_batch(self, batch: Chains) -> Iterator[list[Update]]:
        wanted_at = defaultdict(list)
        for index, (chain, sums) in enumerate(batch):
            for target in chain.wanted:
                wanted_at[Place(index, target.position)].append((target, sums))
        places = sorted(wanted_at)
        done = 0
        for logprobs in self._network.flat([chain.ids for chain, _ in batch], places, self._pack):
            in_slice = enumerate(places[done : done + len(logprobs)])
            done += len(logprobs)
            yield read_logprobs(logprobs, [(row, *wanted) for row, place in in_slice for wanted in wanted_at[place]])


def _chains_of(requests: list[Request]) -> Chains:
    chains = []
    for request in requests:
        sums = Sums(request)
        chains += [(chain, sums) for chain in chains_of(request)]
    return chains


def _long_trial(length: int) -> Request:
    """One chain. Its first half repeats, so that a token which sees too far predicts much better."""
    ids = np.random.default_rng(0).integers(5, 30, length // 2 + 1).tolist() * 2
    counted = min(4, length - 1)
    return Request("", ids[: length - counted], 1, continuations=[(ids[length - counted : length], counted)])


def _sums(score: Callable[[Chains], Iterator[list[Update]]], trial: Request) -> np.ndarray:
    updates = [update for step in score(_chains_of([trial])) for update in step]
    return np.array([update.whole.loglikelihoods for update in updates if update.whole])


class ScoringRunner:
    """Scores beside a runner that generates, if anything is to be generated."""

    mixes_adapters = False
    gives_logprobs = True

    def __init__(self, scorer: Scorer, runner: Runner | None) -> None:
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
