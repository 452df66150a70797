"""A live run's note of what it uses, so that `prune` leaves that alone."""

import contextlib
import datetime
import uuid
from collections.abc import Callable, Iterator

from pydantic import BaseModel, Field

from prefect_evals.errors import InputError
from prefect_evals.store.store import Store
from prefect_evals.utils.threads import Background, pause
from prefect_evals.utils.timeouts import current_timeouts

FOLDER = "live"
_MISSED_RENEWALS = 10


class Uses(BaseModel):
    references: list[str]
    """Its evaluation's name, and its baseline."""
    generators: list[str]
    builds: list[str]
    has_media: bool = False


class Lease(BaseModel):
    uses: Uses | None = None
    """`None` while the run plans, when it may turn out to need anything."""
    lasts: float = Field(default_factory=lambda: _MISSED_RENEWALS * current_timeouts().silence)
    """Seconds from its last renewal, after which its run has been killed."""


@contextlib.contextmanager
def leasing(store: Store) -> Iterator[Callable[[Uses], None]]:
    """Yield the function that narrows the lease to what the run uses."""
    path = f"{FOLDER}/{uuid.uuid4().hex}.json"
    lease = Lease()

    def write() -> None:
        # A run that is refused must not leave a new store behind.
        if lease.uses or store.exists():
            store.write_json(path, lease.model_dump())

    def narrow(uses: Uses) -> None:
        lease.uses = uses
        write()

    def renew() -> None:
        while True:
            pause(lease.lasts / _MISSED_RENEWALS)
            with contextlib.suppress(OSError):
                write()

    write()
    renewals = Background(renew)
    try:
        yield narrow
    finally:
        renewals.stop()
        with contextlib.suppress(OSError):
            store.remove(path)


def live_leases(store: Store) -> dict[str, Lease]:
    """By their path in the store."""
    leases = {}
    now = datetime.datetime.now(datetime.UTC)
    for path in (f"{FOLDER}/{name}" for name in store.names_in(FOLDER)):
        with contextlib.suppress(FileNotFoundError, InputError, ValueError):  # It has ended, or is no lease.
            lease = Lease.model_validate(store.read_json(path))
            if (now - store.modified(path)).total_seconds() < lease.lasts:
                leases[path] = lease
    return leases
