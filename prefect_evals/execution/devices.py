"""One lane to an accelerator, among all of a user's lanes on this host."""

import functools
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from prefect_evals.engines.info import EngineInfo
from prefect_evals.engines.worker.protocol import DeviceSlot
from prefect_evals.utils.json_text import digest
from prefect_evals.utils.threads import pause

logger = logging.getLogger(__name__)


@contextmanager
def free_slot(engine: EngineInfo, on_wait: Callable[[], None] = lambda: None) -> Iterator[DeviceSlot | None]:
    """Wait for one of the engine's slots, and hold it. An engine on a CPU has none, and never waits."""
    if not engine.description.slots:
        yield None
        return
    # Not in the cache, which hosts may share.
    folder = Path(tempfile.gettempdir(), f"prefect-evals-devices-{os.getuid()}")
    announce = functools.cache(logger.info)
    while True:
        for slot in engine.description.slots:
            with ExitStack() as locks:
                held = 0
                with suppress(Timeout):
                    for device in slot.devices:
                        locks.enter_context(FileLock(folder / digest(device), blocking=False))
                        held += 1
                if held == len(slot.devices):
                    yield slot
                    return
        announce("Every accelerator on this host has a lane. Waiting for a free one.")
        on_wait()
        pause(1)
