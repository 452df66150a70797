"""Watch one program until it ends or passes a limit, and then end all that it started."""

import contextlib
import os
import select
import signal
import time

from prefect_evals.sandbox.inside import kernel
from prefect_evals.sandbox.inside.messages import MEGABYTE, Job, Outcome
from prefect_evals.sandbox.inside.scratch import Scratch
from prefect_evals.sandbox.inside.seccomp import CLONE_THREAD, SIGNALS, STARTS, Filter, Request

_MOST_THREADS = 256
_TICK_MILLISECONDS = 20
_EVERY_KIND_OF_CHILD = 0x40000000
_COMMANDS = 0


class Watch:
    """Its processes cannot leave their group, whose id is `pid`."""

    def __init__(self, job: Job, pid: int, scratch: Scratch, output: int, report: int) -> None:
        self._job, self._pid, self._scratch = job, pid, scratch
        self._output, self._report = output, report
        self._reported = bytearray()
        self._printed = self._processes = self._threads = self._status = 0
        self._cpu_seconds = 0.0
        self._has_signalled = False
        self._excess: str | None = None

    def follow(self, calls: Filter, listener: int, statistics: int | None = None) -> None:
        started = time.monotonic()
        process = kernel.open_process(self._pid)
        events = select.poll()
        for descriptor in (_COMMANDS, process, listener, self._output, self._report):
            events.register(descriptor, select.POLLIN)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, process)
            while not self._excess:
                ready = dict(events.poll(_TICK_MILLISECONDS))
                if _COMMANDS in ready:  # The run has ended, or given up.
                    raise SystemExit
                if process in ready:
                    return
                self._excess = self._scratch.excess() or self._lateness(started, statistics)
                for descriptor, event in ready.items():
                    if not event & select.POLLIN:
                        events.unregister(descriptor)
                    elif descriptor != listener:
                        self._read(descriptor)
                    elif request := calls.receive(listener):
                        self._count(request)
                        if not self._excess:
                            calls.answer(listener, request, is_allowed=self._stays_inside(request))

    def end(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):  # It failed before it had a group.
            os.killpg(self._pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, _EVERY_KIND_OF_CHILD)
                self._cpu_seconds += usage.ru_utime + usage.ru_stime
                if pid == self._pid:
                    self._status = os.waitstatus_to_exitcode(status)

    def outcome(self, proof: bytes) -> Outcome:
        """Call it after `end`."""
        for descriptor in (self._output, self._report):
            while self._read(descriptor):
                pass
        if self._status == -signal.SIGXCPU or self._cpu_seconds > self._job.cpu_seconds:
            return Outcome(f"it used more than {self._job.cpu_seconds} s of CPU time")
        if excess := self._excess or self._scratch.excess():
            return Outcome(excess)
        _, proven, result = self._reported.partition(proof)
        if proven:
            return Outcome(None, result.decode(errors="replace"))
        if self._status == -signal.SIGKILL and not self._has_signalled:
            raise OSError("something else killed the program, perhaps for lack of memory")
        if self._status < 0:
            return Outcome(f"it was ended by signal {-self._status} ({signal.strsignal(-self._status)})")
        described = self._reported[:1000].decode(errors="replace")
        return Outcome(described or f"it exited before its end, with status {self._status}")

    def _read(self, descriptor: int) -> bool:
        chunk = os.read(descriptor, 2**16)
        self._printed += len(chunk)
        if self._printed > self._job.output_mb * MEGABYTE:
            self._excess = self._excess or f"it printed more than {self._job.output_mb} MB"
        elif descriptor == self._report:
            self._reported += chunk
        return bool(chunk)

    def _lateness(self, started: float, statistics: int | None) -> str | None:
        """Time spent waiting for a free core does not count, so that a busy machine gives the same result."""
        seconds = time.monotonic() - started
        if seconds > self._job.wall_seconds and statistics is not None:
            seconds -= int(os.pread(statistics, 100, 0).split()[1]) / 1e9
        return f"it did not end in {self._job.wall_seconds:g} s" if seconds > self._job.wall_seconds else None

    def _count(self, request: Request) -> None:
        if request.call == "clone" and request.first_argument & CLONE_THREAD:
            self._threads += 1
        elif request.call in STARTS:
            self._processes += 1
        self._has_signalled |= request.call in SIGNALS
        if self._threads > _MOST_THREADS:
            self._excess = f"it started more than {_MOST_THREADS} threads"
        if self._processes > self._job.processes:
            self._excess = f"it started more than {self._job.processes} processes"

    def _stays_inside(self, request: Request) -> bool:
        target = request.first_argument
        if request.call not in SIGNALS or target in (0, -self._pid):
            return True
        try:
            return target > 0 and os.getpgid(target) == self._pid
        except OSError:
            return False
