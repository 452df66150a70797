"""Run programs in the first kind of sandbox that works on this host, and never in none."""

import atexit
import contextlib
import json
import os
import select
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence

from prefect_evals.errors import SandboxError
from prefect_evals.sandbox import python
from prefect_evals.sandbox.backends import backend_names, launch_for
from prefect_evals.sandbox.inside.messages import Job, Outcome, Setup
from prefect_evals.sandbox.limits import Limits
from prefect_evals.utils.threads import pause

# Our package is found by its place, since the folder above it may be the user's.
_START = """
import sys, types
package = sys.modules["prefect_evals"] = types.ModuleType("prefect_evals")
package.__path__ = [sys.argv[1]]
from prefect_evals.sandbox.inside.supervisor import serve
serve()
"""
# It takes a request to the supervisor, and a file that is there to be seen if nothing is hidden.
_PROBE = """
open("file", "w").close()
try:
    open("/proc/self/status")
except OSError:
    pass
else:
    raise RuntimeError("the host's files are not hidden")
"""
_ADVICE = (
    "Either needs Linux 5.5 and libseccomp 2.5. Install bubblewrap and libseccomp from your distribution or "
    "conda-forge, or use a kernel with Landlock, which came in 5.13"
)
_ENDING_SECONDS = 10


class _Supervisor:
    """This end of one sandbox, which runs one program at a time. It ends itself when our end of its input closes."""

    def __init__(self, backend: str, readable: Sequence[str], preload: Sequence[str]) -> None:
        self.backend = backend
        launch = launch_for(backend, [*python.readable_paths(), *readable])
        command = [*launch.wrapper, python.EXECUTABLE, "-S", "-c", _START, str(python.PACKAGE)]
        pipe, proc = subprocess.PIPE, os.open("/proc", os.O_PATH)
        try:
            # In a session of its own, it outlives a signal to our group, and can clear up.
            self._process = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=python.environment(),
                cwd="/",
                pass_fds=[proc],
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"cannot start {command[0]} ({error.strerror})") from None
        finally:
            os.close(proc)
        self._send(json.dumps(Setup(python.module_path(), list(preload), launch.scratch_root, proc, launch.landlock)))

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def run(self, source: str, limits: Limits) -> Outcome:
        assert self._process.stdout
        replies = select.poll()
        replies.register(self._process.stdout, select.POLLIN)
        try:
            self._send(json.dumps(Job(source, **limits.model_dump())))
            while not replies.poll(500):
                pause()
            line = self._process.stdout.readline()
        except BaseException:
            self.close()
            raise
        if not line.endswith(b"\n"):
            raise SandboxError(self.close())
        return Outcome(*json.loads(line))

    def interrupt(self) -> None:
        """From any thread. It ends the program, and then itself."""
        self._send("")

    def close(self) -> str:
        """Return its last words."""
        self.interrupt()
        try:
            _, log = self._process.communicate(timeout=_ENDING_SECONDS)
        except (subprocess.TimeoutExpired, ValueError):
            self._process.kill()
            log = b""
        lines = log.decode(errors="replace").strip().splitlines()
        return lines[-1].removeprefix("OSError: ") if lines else f"it ended with status {self._process.wait()}"

    def _send(self, line: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):  # It has ended, and `run` says why.
            self._process.stdin.write(f"{line}\n".encode())
            self._process.stdin.flush()


class Sandbox:
    """Threads may share one: each program gets a supervisor that is idle, or else a new one."""

    def __init__(self, readable: Sequence[str] = (), preload: Sequence[str] = ()) -> None:
        self._readable, self._preload = readable, preload
        self._idle: list[_Supervisor] = []
        self._busy: set[_Supervisor] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def probe(self) -> str:
        """The name of the kind that is used. Raises `SandboxError` if none works."""
        supervisor = self._take()
        self._give_back(supervisor)
        return supervisor.backend

    def run(self, source: str, limits: Limits) -> Outcome:
        supervisor = self._take()
        try:
            return supervisor.run(source, limits)
        except SandboxError as error:
            raise SandboxError(f"the sandbox failed: {error}") from None
        finally:
            self._give_back(supervisor)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """After the block, no supervisor is left waiting. Those that other threads are using go on."""
        try:
            yield
        finally:
            self._close_idle()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for supervisor in self._busy:
                supervisor.interrupt()
        self._close_idle()

    def _close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for supervisor in idle:
            supervisor.close()

    def _take(self) -> _Supervisor:
        names = backend_names()
        with self._lock:
            usable = (idle for idle in self._idle if idle.backend in names and not idle.has_ended)
            if supervisor := next(usable, None):
                self._idle.remove(supervisor)
        supervisor = supervisor or self._start(names)
        with self._lock:
            self._busy.add(supervisor)
            if self._is_closed:
                supervisor.interrupt()
        return supervisor

    def _give_back(self, supervisor: _Supervisor) -> None:
        with self._lock:
            self._busy.discard(supervisor)
            if not supervisor.has_ended:
                self._idle.append(supervisor)
        if self._is_closed:
            self._close_idle()

    def _start(self, names: list[str]) -> _Supervisor:
        if sys.platform != "linux":
            raise SandboxError("the sandbox needs Linux. Run this on a Linux host, or in a Linux container")
        problems = []
        for name in names:
            try:
                supervisor = _Supervisor(name, self._readable, self._preload)
                if not (failure := supervisor.run(_PROBE, Limits()).failure):
                    return supervisor
                supervisor.close()
            except SandboxError as error:
                failure = str(error)
            problems.append(f"{name}: {failure}")
        raise SandboxError(f"no sandbox works here ({'; '.join(problems)}). {_ADVICE}")


SHARED = Sandbox()
"""For programs that need no file of the user's."""
atexit.register(SHARED.close)
