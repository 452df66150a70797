"""Worker processes for pure functions of a batch. They start only once there is enough work to pay for that.

They are not multiprocessing's: forking is unsafe beside a lane's threads, spawning runs the user's script again, and
neither kind ends with a parent that is killed.
"""

import functools
import gc
import logging
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from prefect_evals.errors import InputError
from prefect_evals.utils.batches import CannotLoad, Job, Timed, run_timed
from prefect_evals.utils.processes import NO_USAGE_REPORTS, Tether
from prefect_evals.utils.time_limits import time_limit

_VARIABLE = "PREFECT_EVALS_WORKERS"
# The main process, which alone writes the run database, cannot feed more.
_MOST_WORKERS = 8
_START_SECONDS = 2.0
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def worker_count() -> int:
    if given := os.environ.get(_VARIABLE):
        if not (given.isascii() and given.isdigit()):
            raise InputError(f"{_VARIABLE} is {given!r}. Make it a number of processes, or 0 for none.")
        return int(given)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_WORKERS) if cores > 1 else 0


class Workers:
    """An `Executor` on this host."""

    def __init__(self) -> None:
        self.size = worker_count()
        self._seconds_spent = 0.0
        self._threads: ThreadPoolExecutor | None = None
        self._own = threading.local()
        self._lock = threading.Lock()
        self._started: list[Tether] = []
        self._has_ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._has_ended = True
            for worker in self._started:
                worker.end()
        if self._threads:
            self._threads.shutdown(cancel_futures=True)

    def is_worth_using(self, seconds_spent: float, seconds_left: float) -> bool:
        self._seconds_spent += seconds_spent
        has_much_left = min(self._seconds_spent, seconds_left) >= _START_SECONDS
        # Of many small benchmarks, none has much left.
        return self.size > 0 and (bool(self._threads) or has_much_left or self._seconds_spent >= 5 * _START_SECONDS)

    def submit(self, job: Job, batch: object) -> Future[Timed[Any]]:
        self._threads = self._threads or ThreadPoolExecutor(self.size)
        return self._threads.submit(self._call, job, batch)

    def _call(self, job: Job, batch: object) -> Timed[Any]:
        process = self._own_process()
        assert process.stdin and process.stdout
        try:
            pickle.dump((job, batch), process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise ChildProcessError(
                f"a worker process ended with status {process.wait()}. If a scorer of yours crashed, mend it. If "
                f"memory ran out, lower {_VARIABLE}"
            ) from None
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def _own_process(self) -> subprocess.Popen[bytes]:
        """Each thread talks to one."""
        with self._lock:
            if self._has_ended:
                raise ChildProcessError("the run has ended")
            if not hasattr(self._own, "worker"):
                # The workers take all the cores between them.
                variables = os.environ | NO_USAGE_REPORTS | {"TOKENIZERS_PARALLELISM": "false"}
                command, pipe = [sys.executable, "-c", _PROGRAM, *sys.path], subprocess.PIPE
                self._own.worker = Tether(command, stdin=pipe, stdout=pipe, env=variables)
                self._started.append(self._own.worker)
        return self._own.worker.process


def run_job(job: Job, batch: object) -> Timed[Any]:
    """In a worker, here or on Ray."""
    with time_limit(job.timeout):
        return run_timed(_loaded(job.function), batch)


@functools.lru_cache(maxsize=32)
def _loaded(function: bytes) -> Callable[[Any], Any]:
    try:
        _, loaded = pickle.loads(function)
    except Exception as error:  # Loading it may run the user's module.
        raise CannotLoad(f"{type(error).__name__}: {error}") from None
    return loaded


def serve() -> None:
    # Users' functions print and may read, so the batches get descriptors of their own.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # The main process has given these warnings already.
    logging.getLogger("prefect_evals").setLevel(logging.ERROR)
    gc.set_threshold(50_000)
    while requests.peek(1):
        try:
            reply = pickle.dumps(run_job(*pickle.load(requests)))
        except Exception as error:
            error.add_note(traceback.format_exc())
            reply = pickle.dumps(error)
        sys.stdout.flush()
        replies.write(reply)
        replies.flush()
