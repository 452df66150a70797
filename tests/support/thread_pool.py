"""A stand-in for a work pool, whose lanes are threads."""

import contextlib
import threading
import types

import pytest

from prefect_evals.execution import job_dir, lane_main
from prefect_evals.execution.launchers import LaneStatus, _ThreadRun
from prefect_evals.pipeline.hooks import Hooks
from prefect_evals.utils.threads import Background, pause


class _QueuedRun(_ThreadRun):
    """It waits for one of the pool's workers."""

    def __init__(self, workers, work):
        self._has_a_worker = False

        def with_a_worker():
            while not workers.acquire(blocking=False):
                pause(0.01)
            self._has_a_worker = True
            try:
                return work()
            finally:
                workers.release()

        super().__init__(Background(with_a_worker))

    def status(self):
        return super().status() if self._has_a_worker else LaneStatus()


@pytest.fixture
def pool(project):
    """Its lanes get only the job directory, as a worker's do. `titles` lists them; `before` runs ahead of each."""
    launcher = types.SimpleNamespace(name="the pool", tick=0.05, lanes=1, wait_seconds=1, stamp="image 1", titles=[])
    launcher.before = lambda title: None
    launcher.workers = threading.Semaphore(100)

    def start(posted, number, title):
        launcher.titles.append(title)
        launcher.before(title)
        seen = job_dir.JobDir(posted.files.location, launcher.tick)
        return _QueuedRun(launcher.workers, lambda: lane_main.do_job(seen, number))

    class OnThePool(Hooks):
        def open_launchers(self, spec, store):
            launcher.job_dirs_root, launcher.start = store, start
            return contextlib.nullcontext({"the pool 'gpu'": launcher})

    project.hooks = OnThePool()
    return launcher
