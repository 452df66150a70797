"""Choose the few-shot examples that precede a sample. A sample is never shown its own answer."""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterator

from prefect_evals.dataset.headers import Named
from prefect_evals.dataset.images import ImageReader
from prefect_evals.dataset.sources import Record, Source, describe_source, read_records
from prefect_evals.errors import InputError, within
from prefect_evals.spec import Shots
from prefect_evals.utils.json_text import as_text, digest, dumps
from prefect_evals.utils.templates import field_hint

LM_EVAL_SEED = 1234


class ShotPicker:
    """Call `pick` once for every sample, in the order of the data: lm-eval's draws depend on it."""

    def __init__(
        self,
        shots: Shots,
        source: Source,
        named: Named,
        seed: int,
        images: ImageReader | None,
        *,
        id_column: str | None,
        from_own_data: bool,
    ) -> None:
        self._shots = shots
        self._seed = seed
        self._from_own_data = from_own_data
        self._source = describe_source(source.data)
        self._pools: dict[str, list[Record]] = defaultdict(list)
        with within("shots"):
            if images:
                noted = read_records(*source, named, images.note_sources)
                records = list(images.read(noted, lambda record: record.fields))
            else:
                records = list(read_records(*source, named))
            if shots.ids:
                records = self._with_ids(records, shots.ids, str(id_column))
        for record in records:
            self._pools[self._kind_of(record)].append(record)
        self._lm_eval_random = random.Random(LM_EVAL_SEED)

    @property
    def digest(self) -> str:
        return digest([[dumps(shot.fields) for shot in pool] for pool in self._pools.values()])

    def pick(self, record: Record, sample_id: str, gives_it_away: Callable[[Record], bool]) -> list[Record]:
        count = self._shots.count
        pool = self._pools[self._kind_of(record)]
        if self._shots.pick.startswith("lm-eval"):
            drops_own = self._from_own_data or bool(self._shots.spare)
            if self._shots.pick == "lm-eval":
                drawn = count + 1 if drops_own else count
                pool = self._lm_eval_random.sample(pool, min(drawn, len(pool)))
            usable = (shot for shot in pool if not (drops_own and shot.fields == record.fields))
        else:
            order = pool if self._shots.pick == "first" else self._shuffled(pool, sample_id)
            usable = (shot for shot in order if not gives_it_away(shot))
        picked = list(itertools.islice(usable, count))
        if len(picked) < count:
            alike = f" of the same {self._shots.same!r}" if self._shots.same else ""
            raise InputError(
                f"`shots.count` is {count}, but {self._source} has only {len(picked)} records{alike} "
                f"other than the sample at {record.place}. Lower the count, or add records."
            )
        return picked

    def _with_ids(self, records: list[Record], ids: list[str], column: str) -> list[Record]:
        by_id = {as_text(record.fields.get(column)): record for record in records}
        if missing := [wanted for wanted in ids if wanted not in by_id]:
            raise InputError(
                f"{self._source} has no record whose {column} is {missing[0]!r}. Correct `ids`, or set it to null"
            )
        return [by_id[wanted] for wanted in ids]

    def _kind_of(self, record: Record) -> str:
        column = self._shots.same
        if column and column not in record.fields:
            hint = field_hint(column, record.fields)
            raise InputError(f"{record.place}: `shots.same`: there is no field {column!r}. {hint}")
        return as_text(record.fields[column]) if column else ""

    def _shuffled(self, pool: list[Record], sample_id: str) -> Iterator[Record]:
        draws = random.Random(digest(self._seed, sample_id))
        seen: set[int] = set()
        while len(seen) < len(pool):
            index = draws.randrange(len(pool))
            if index not in seen:
                seen.add(index)
                yield pool[index]
