"""A server with no `revision` may have other weights tomorrow, so its completions belong to one cache scope.

That is a run, together with those that soon resume it.
"""

import contextlib
import datetime
import logging
import uuid
from typing import NamedTuple

from prefect_evals.spec import PLACEMENT_KEYS, Spec
from prefect_evals.spec.schema import CALLING_KEYS
from prefect_evals.store.store import Store
from prefect_evals.utils.json_text import RawConfig, digest

logger = logging.getLogger(__name__)

# From its start, so that a night's failed run lends nothing to the next night's.
_RESUMABLE_FOR = datetime.timedelta(hours=12)


class CacheScope(NamedTuple):
    path: str
    name: str
    started: str

    def open(self, store: Store) -> None:
        store.write_json(self.path, {"name": self.name, "started": self.started})

    def close(self, store: Store) -> None:
        store.remove(self.path)


def find_cache_scope(store: Store, spec: Spec, limit: int | None, *, fresh: bool) -> CacheScope | None:
    if not any(candidate.is_served and not candidate.revision for candidate in spec.candidates.values()):
        return None
    # What shapes an engine's outputs is in their keys, and the rest is what one would fix before resuming.
    ignored: RawConfig = {"candidates": {"__all__": {"engine", "price", *CALLING_KEYS, *PLACEMENT_KEYS}}}
    ignored |= {"store": True, "max_wait": True}
    ignored |= {"engine_timeout": True, "scorer_timeout": True, "overall": True, "select": True}
    reading = {"encoding": True, "sheet": True}
    ignored |= {"gate": True, "benchmarks": {"__all__": reading | {"shots": reading}}}
    path = f"work/{digest(spec.model_dump(mode='json', exclude=ignored), limit)}/occasion.json"
    now = datetime.datetime.now(datetime.UTC)
    with contextlib.suppress(FileNotFoundError):
        unfinished = CacheScope(path, **store.read_json(path))
        if not fresh and now - datetime.datetime.fromisoformat(unfinished.started) < _RESUMABLE_FOR:
            logger.warning(
                "Resuming the run that started at %s. If a server or a function has changed since, use --fresh.",
                unfinished.started,
            )
            return unfinished
    return CacheScope(path, uuid.uuid4().hex, now.isoformat(timespec="seconds"))
