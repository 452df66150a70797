"""Each limit, under both sandboxes, against files, listeners and processes of the test's own.

Every program here is bounded, so that it would do no harm even if its limit failed.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from project import has_ended, wait_for

from prefect_evals.errors import InputError, SandboxError
from prefect_evals.sandbox import backends
from prefect_evals.sandbox.backends import VARIABLE
from prefect_evals.sandbox.limits import Limits
from prefect_evals.sandbox.sandbox import Sandbox

pytestmark = pytest.mark.sandbox

WITH_A_CHILD = "import os, time\nos.fork()\ntime.sleep(20)"


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"])
def sandbox(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, request.param)
        patch.setenv("A_SECRET", "hunter2")
        sandbox = Sandbox()
        yield sandbox
        sandbox.close()


@pytest.fixture
def failure(sandbox):
    return lambda source, **limits: sandbox.run(source, Limits(**limits)).failure


def result(sandbox, source):
    outcome = sandbox.run(source, Limits())
    assert outcome.failure is None
    return outcome.result


def programs_of(process):
    """What its supervisors have started."""
    pythons = [child for child in process.children(recursive=True) if not has_ended(child) and "-S" in child.cmdline()]
    pythons = [child for child in pythons if child.name() != "bwrap" and "sandbox.inside" in " ".join(child.cmdline())]
    return [child for child in pythons if child.parent() in pythons]


@pytest.mark.parametrize(
    "source",
    [
        "assert __name__ == '__main__'",
        "import numpy; assert numpy.ones(3) @ numpy.ones(3) == 3",
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "import sqlite3; sqlite3.connect('own.db').execute('create table t (x)')",
        "import tempfile; tempfile.TemporaryFile().write(b'x')",
        "open('helper.py', 'w').write('x = 1'); import helper",
        "import subprocess, sys; assert subprocess.check_output([sys.executable, '-c', 'print(1)']) == b'1\\n'",
        "import threading; thread = threading.Thread(); thread.start(); thread.join()",
        "import os, time\npid = os.fork() or time.sleep(5)\nos.kill(pid, 9)",
        "import inspect\ndef f(): pass\nassert inspect.getsource(f) == 'def f(): pass\\n'",
        "import os, sys; os.write = os._exit = sys.stdout = None",
    ],
)
def test_ordinary_programs_run(failure, source):
    assert failure(source) is None


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("x = 1\nassert x == 2", "AssertionError, at line 2: assert x == 2"),
        ("raise KeyError(object())", "KeyError: <object object>, at line 1: raise KeyError(object())"),
        ("def f(:", "SyntaxError: invalid syntax (program.py, line 1)"),
        ("input()", "EOFError: EOF when reading a line, at line 1: input()"),
        ("print('passed'); exit()", "it exited before its end, with status 0"),
        ("import sys; sys.exit(3)", "it exited before its end, with status 3"),
        ("import os; os._exit(0)", "it exited before its end, with status 0"),
        (
            "import os, sys; os.execv(sys.executable, [sys.executable, '-S', '-V'])",
            "it exited before its end, with status 0",
        ),
        ("import os\nif os.fork(): os.wait(); os._exit(0)", "it exited before its end, with status 0"),
        ("import os; os.kill(os.getpid(), 9)", "it was ended by signal 9 (Killed)"),
    ],
)
def test_why_a_program_failed(failure, source, why):
    assert failure(source) == why


def test_no_word_of_success_on_any_descriptor_is_believed(failure):
    source = """
import contextlib, os
for descriptor in range(64):
    with contextlib.suppress(OSError):
        os.write(descriptor, b'[null, ""]\\npassed\\n')
os._exit(0)
"""
    assert failure(source) is not None


@pytest.mark.parametrize(
    "action",
    [
        "open(path).read()",
        "os.listdir(os.path.dirname(path))",
        "open(path, 'a').write('x')",
        "open(path + '.new', 'w')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(path, 0)",
        "os.remove(path)",
        "os.rename(path, 'mine')",
        "os.link(path, 'mine')",
        "os.symlink(path, 'mine'); open('mine').read()",
        "os.chmod(path, 0o777)",
        "os.utime(path, (0, 0))",
        "os.setxattr(path, 'user.x', b'x')",
    ],
)
def test_other_files_are_out_of_reach(failure, tmp_path, action):
    file = tmp_path / "private.txt"
    file.write_text("secret")
    before = file.stat()
    assert failure(f"import os; path = {str(file)!r}\n{action}").startswith(("FileNotFound", "Permission", "OSError"))
    assert list(tmp_path.iterdir()) == [file]
    assert file.stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize("action", ["open(path, 'a')", "os.open(path, os.O_RDONLY | os.O_TRUNC)", "os.remove(path)"])
def test_what_it_may_read_it_cannot_change(sandbox, tmp_path, action):
    file = tmp_path / "library.txt"
    file.write_text("kept")
    own = Sandbox([str(tmp_path)])
    outcome = own.run(f"import os; path = {str(file)!r}; assert open(path).read()\n{action}", Limits())
    own.close()
    assert ", at line 2" in outcome.failure
    assert file.read_text() == "kept"


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX], ids=["ip", "unix"])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"])
def test_no_listener_is_reached(failure, family, kind):
    with socket.socket(family, kind) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else "")
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        send = f"end.connect({listener.getsockname()!r}); end.send(b'x')"
        assert failure(f"import socket; end = socket.socket({family:d}, {kind:d}); {send}").startswith("Permission")
        assert failure(f"import socket; end, _ = socket.socketpair({family:d}, {kind:d}); {send}")
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == socket.SOCK_STREAM else listener.recv(1)


def test_it_sees_no_environment(sandbox):
    assert result(sandbox, "import os; __result__ = dict(os.environ)") == "{}"
    assert result(sandbox, "import ctypes; __result__ = ctypes.CDLL(None).getenv(b'A_SECRET')") == "0"


@pytest.mark.parametrize(
    "action",
    [
        "os.kill(pid, 15)",
        "os.killpg(pid, 15)",
        "open(f'/proc/{pid}/environ')",
        "open(f'/proc/{pid}/fd/0')",
        "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
        "fcntl.fcntl(1, fcntl.F_SETOWN, pid)",
        "os.kill(os.getppid(), 0)",
        "open(f'/proc/{os.getppid()}/fd/1', 'w')",
    ],
)
def test_other_processes_are_out_of_reach(failure, action):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as bystander:
        assert ", at line 2" in failure(f"import fcntl, os, resource; pid = {bystander.pid}\n{action}")
    assert bystander.returncode == 0


SPIN = "import time\nwhile time.process_time() < 4: pass"
MANY_FILES = "for n in range(8): open(str(n), 'wb').write(bytes(2**19))"
DELETED_FILES = "import tempfile; files = [tempfile.TemporaryFile() for _ in range(8)]\n"


@pytest.mark.parametrize(
    ("source", "limits", "why"),
    [
        (SPIN, {"cpu_seconds": 1}, "it used more than 1 s of CPU time"),
        ("import time; time.sleep(10)", {"wall_seconds": 0.2}, "it did not end in 0.2 s"),
        ("bytes(300 * 2**20)", {"memory_mb": 200}, "MemoryError"),
        ("import mmap; mmap.mmap(-1, 300 * 2**20)", {"memory_mb": 200}, "OSError: [Errno 12]"),
        ("import os; os.memfd_create('x')", {}, "OSError: [Errno 38]"),
        ("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", {}, "ValueError: not allowed"),
        ("import os\nfor _ in range(4): os.fork()", {}, "it started more than 4 processes"),
        ("import os; os.fork()", {"processes": 0}, "it started more than 0 processes"),
        (
            "import threading\nfor _ in range(300): threading.Thread().start()",
            {"memory_mb": 4096},
            "it started more than 256",
        ),
        ("open('big', 'wb').write(bytes(2**22))", {"disk_mb": 1}, "it wrote more than 1 MB to files"),
        (MANY_FILES, {"disk_mb": 1}, "it wrote more than 1 MB to files"),
        (DELETED_FILES + "for file in files: file.write(bytes(2**19))", {"disk_mb": 1}, "it wrote more than 1 MB"),
        ("print('x' * 2**21)", {}, "it printed more than 1 MB"),
    ],
)
def test_limits(failure, source, limits, why):
    assert failure(source, **limits).startswith(why)


def test_files_count_even_in_a_folder_that_cannot_be_listed(failure):
    assert failure(f"import os; os.mkdir('hidden', 0o300); os.chdir('hidden')\n{MANY_FILES}", disk_mb=1)


def test_the_number_of_files_is_limited(failure):
    assert failure("for n in range(600): open(str(n), 'w').close()") == "it made more than 500 files"


def test_a_program_within_its_limits_passes(failure):
    source = "import os; bytes(100 * 2**20); open('f', 'wb').write(bytes(2**20)); print('x' * 2**19); os.fork()"
    assert failure(source, memory_mb=200, disk_mb=1, processes=1) is None


def test_waiting_for_a_core_is_not_counted(sandbox):
    """With a third of a core, the program takes longer than its wall time."""
    source = "import time; time.sleep(0.1)\nwhile time.process_time() < 0.4: pass"
    core = {min(os.sched_getaffinity(0))}
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, core)
    crowded = Sandbox()
    try:
        with ThreadPoolExecutor(3) as threads:
            outcomes = list(threads.map(lambda _: crowded.run(source, Limits(wall_seconds=0.9)), range(3)))
    finally:
        os.sched_setaffinity(0, everywhere)
        crowded.close()
    assert [outcome.failure for outcome in outcomes] == [None] * 3


def test_nothing_is_left_running(failure):
    source = """
import contextlib, os, time
if not os.fork():
    for escape in (os.setsid, os.setpgrp):
        with contextlib.suppress(OSError):
            escape()
    os.fork()
    time.sleep(20)
time.sleep(0.1)
"""
    assert failure(source) is None
    assert programs_of(psutil.Process()) == []


def test_no_program_affects_the_next(sandbox):
    look = "import math, os, random; __result__ = os.listdir(), math.pi, random.random(), hash('a')"
    before = result(sandbox, look)
    folder = result(sandbox, "import math, os; math.pi = 3; open('left', 'w'); __result__ = os.getcwd()")
    assert result(sandbox, look) == before
    assert not os.path.exists(folder)


def test_a_killed_run_leaves_nothing(sandbox, tmp_path):
    script = "from prefect_evals.sandbox.sandbox import SHARED, Limits; import sys; SHARED.run(sys.argv[1], Limits())"
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script, WITH_A_CHILD], env=variables, process_group=0) as run:
        wait_for(lambda: len(programs_of(psutil.Process(run.pid))) == 2, 30)
        started = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGKILL)
    wait_for(lambda: all(map(has_ended, started)), 10)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("victim", ["program", "supervisor"])
def test_a_kill_from_outside_is_no_failure_of_the_program(sandbox, victim, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    own = Sandbox()
    own.probe()
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(own.run, "import time; open('up', 'w'); time.sleep(20)", Limits())
        wait_for(lambda: programs_of(psutil.Process()), 30)
        (program,) = programs_of(psutil.Process())
        wait_for(lambda: Path(f"/proc/{program.pid}/cwd/up").exists(), 30)
        (program if victim == "program" else program.parent()).kill()
        with pytest.raises(SandboxError, match="the sandbox failed"):
            running.result()
    wait_for(lambda: has_ended(program), 10)
    assert own.run("pass", Limits()).failure is None
    own.close()


def test_which_sandbox_is_chosen(tmp_path, monkeypatch):
    def chosen():
        sandbox = Sandbox()
        try:
            return sandbox.probe()
        finally:
            sandbox.close()

    monkeypatch.delenv(VARIABLE, raising=False)
    assert chosen() == "bubblewrap"

    denied = tmp_path / "bwrap"
    denied.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    denied.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert chosen() == "landlock"

    monkeypatch.setitem(backends._BACKENDS, "landlock", lambda readable: backends.Launch([], str(tmp_path), None))
    with pytest.raises(SandboxError, match=r"uid map: Permission denied; landlock: .* not hidden.* Install bubblewrap"):
        chosen()

    monkeypatch.setenv(VARIABLE, "none")
    with pytest.raises(InputError, match="which is no sandbox"):
        chosen()
