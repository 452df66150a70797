"""A program's own process: it shuts itself in, runs the program, and reports how that ended."""

import contextlib
import io
import linecache
import os
import posix
import random
import re
import resource
import socket
import sys
import tempfile
import traceback
import types
from typing import NamedTuple, NoReturn

from prefect_evals.sandbox.inside import kernel
from prefect_evals.sandbox.inside.landlock import restrict_files
from prefect_evals.sandbox.inside.messages import MEGABYTE, Job, Setup
from prefect_evals.sandbox.inside.seccomp import Filter

_FILE_NAME = "program.py"
_REPORT = 3
_MOST_OPEN_FILES = 256
# The supervisor inherits only those that it is given, and holds a dozen between programs.
_PAST_OUR_DESCRIPTORS = 256
_LONGEST_TEXT = 200
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Channels(NamedTuple):
    """To the supervisor."""

    control: socket.socket
    output: int
    report: int


def run(job: Job, setup: Setup, calls: Filter, scratch: str, channels: Channels, proof: bytes) -> NoReturn:
    """Call it in a new process. `proof` is sent only after the program's last line."""
    try:
        _shut_in(job, setup, calls, scratch, channels)
    except BaseException as error:
        channels.control.send(str(error).encode())
    else:
        _execute(job.source, scratch, proof)
    finally:
        os._exit(1)


def _shut_in(job: Job, setup: Setup, calls: Filter, scratch: str, channels: Channels) -> None:
    os.setsid()
    os.chdir(scratch)
    kernel.drop_privileges()
    kernel.die_with_parent()
    handed_over = []
    with contextlib.suppress(FileNotFoundError):  # Some kernels keep no such statistics.
        handed_over.append(os.open("self/schedstat", os.O_RDONLY, dir_fd=setup.proc))
    os.close(setup.proc)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(channels.output, 1)
    os.dup2(channels.output, 2)
    if setup.landlock is not None:
        restrict_files(setup.landlock, scratch)
    _set_limit(resource.RLIMIT_AS, job.memory_mb * MEGABYTE)
    # One byte more, so that the supervisor sees the limit passed.
    _set_limit(resource.RLIMIT_FSIZE, job.disk_mb * MEGABYTE + 1)
    _set_limit(resource.RLIMIT_CORE, 0)
    _set_limit(resource.RLIMIT_NOFILE, _MOST_OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_CPU, (job.cpu_seconds, job.cpu_seconds + 1))
    socket.send_fds(channels.control, [b"ready"], [calls.install(), *handed_over])
    os.dup2(channels.report, _REPORT, inheritable=False)
    os.closerange(_REPORT + 1, _PAST_OUR_DESCRIPTORS)


def _set_limit(kind: int, value: int) -> None:
    resource.setrlimit(kind, (value, value))


def _execute(source: str, scratch: str, proof: bytes) -> None:
    # The program may replace whatever a module holds.
    write, leave, getpid, pid = os.write, os._exit, os.getpid, os.getpid()
    output = sys.stdout
    script = _as_a_fresh_script(source, scratch)
    try:
        exec(compile(source, _FILE_NAME, "exec", dont_inherit=True), vars(script))
        report, status = proof + str(vars(script).get("__result__", "")).encode(errors="replace"), 0
    except BaseException as error:
        report, status = _describe(error, scratch).encode(errors="replace"), 1
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
    with contextlib.suppress(OSError, ValueError):
        output.flush()
    # A process that the program forked comes here too.
    while report and getpid() == pid:
        report = report[write(_REPORT, report) :]
    leave(status)


def _as_a_fresh_script(source: str, scratch: str) -> types.ModuleType:
    # Native libraries still read the few settings that the sandbox was started with.
    posix.environ.clear()
    # Some tests draw their inputs.
    random.seed(0)
    tempfile.tempdir = scratch
    sys.argv = [_FILE_NAME]
    sys.path.append(scratch)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    lines = io.StringIO(source, newline=None).readlines()
    linecache.cache[_FILE_NAME] = (len(source), None, lines, _FILE_NAME)
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    script.__file__ = _FILE_NAME
    return script


def _describe(error: BaseException, scratch: str) -> str:
    """Without addresses and paths, so that the same failure always reads the same."""
    if isinstance(error, SystemExit):
        return f"it exited before its end, with status {str(error.code or 0)[:_LONGEST_TEXT]}"
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == _FILE_NAME]
    message = _ADDRESS.sub("", str(error)[: 10 * _LONGEST_TEXT]).replace(scratch, ".")[:_LONGEST_TEXT]
    cause = ": ".join(filter(None, [type(error).__name__, message]))
    if not (lines and lines[-1]):
        return cause
    return f"{cause}, at line {lines[-1]}: {linecache.getline(_FILE_NAME, lines[-1]).strip()[:_LONGEST_TEXT]}"
