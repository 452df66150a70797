"""Choose the solved examples that precede a sample. A sample is never shown its own answer."""

import itertools
import random
from collections.abc import Callable, Iterator

from prefect_evals.data.sources import Record, describe_source, read_records
from prefect_evals.errors import InputError
from prefect_evals.jsontext import digest
from prefect_evals.spec import Shots

_LM_EVAL_SEED = 1234


class ShotPicker:
    """Call `pick` once for every sample, in the order of the data: lm-eval's draws depend on it."""

    def __init__(self, shots: Shots, seed: int, *, from_own_data: bool) -> None:
        self._shots = shots
        self._seed = seed
        self._from_own_data = from_own_data
        self._pool = list(read_records(shots.data))
        self._lm_eval_random = random.Random(_LM_EVAL_SEED)

    def pick(self, record: Record, sample_id: str, gives_it_away: Callable[[Record], bool]) -> list[Record]:
        count = self._shots.count
        if self._shots.pick == "lm-eval":
            drawn = self._lm_eval_random.sample(self._pool, min(count + self._from_own_data, len(self._pool)))
            usable = (shot for shot in drawn if not (self._from_own_data and shot.fields == record.fields))
        else:
            order = self._pool if self._shots.pick == "first" else self._shuffled(sample_id)
            usable = (shot for shot in order if not gives_it_away(shot))
        picked = list(itertools.islice(usable, count))
        if len(picked) < count:
            raise InputError(
                f"`shots.count` is {count}, but {describe_source(self._shots.data)} has only {len(picked)} records "
                f"other than the sample at {record.place}. Lower the count, or add records."
            )
        return picked

    def _shuffled(self, sample_id: str) -> Iterator[Record]:
        draws = random.Random(digest(self._seed, sample_id))
        seen: set[int] = set()
        while len(seen) < len(self._pool):
            if (index := draws.randrange(len(self._pool))) not in seen:
                seen.add(index)
                yield self._pool[index]
