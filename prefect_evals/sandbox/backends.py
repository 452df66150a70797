"""The two ways to hide the host's files from a program. Both have the same limits and filter of system calls."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from prefect_evals.errors import InputError, SandboxError, suggest
from prefect_evals.sandbox.inside.messages import DEVICES
from prefect_evals.sandbox.python import EXECUTABLE

VARIABLE = "PREFECT_EVALS_SANDBOX"
_SCRATCH = "/prefect-evals-scratch"


class Launch(NamedTuple):
    wrapper: list[str]
    """The words before Python's own command."""
    scratch_root: str
    landlock: list[str] | None


def _bubblewrap(readable: list[str]) -> Launch:
    if not (bwrap := shutil.which("bwrap")):
        raise SandboxError("bwrap is not on the PATH")
    # As the first process of its namespace, the supervisor takes every other with it.
    command = [os.path.abspath(bwrap), "--unshare-all", "--as-pid-1", "--new-session", "--cap-drop", "ALL"]
    command += ["--tmpfs", _SCRATCH]
    for path in readable:
        command += ["--ro-bind", path, path]
    for path in DEVICES:
        command += ["--dev-bind", path, path]
    # All that there is of /proc. The loader reads it to find libraries that lie beside Python.
    command += ["--symlink", EXECUTABLE, "/proc/self/exe"]
    return Launch([*command, "--remount-ro", "/", "--chdir", "/"], _SCRATCH, None)


def _landlock(readable: list[str]) -> Launch:
    return Launch([], tempfile.gettempdir(), readable)


_BACKENDS: dict[str, Callable[[list[str]], Launch]] = {"bubblewrap": _bubblewrap, "landlock": _landlock}


def backend_names() -> list[str]:
    """Those to try, in order."""
    chosen = os.environ.get(VARIABLE)
    if chosen and chosen not in _BACKENDS:
        raise InputError(f"{VARIABLE} is {chosen!r}, which is no sandbox. {suggest(chosen, _BACKENDS)}")
    return [chosen] if chosen else list(_BACKENDS)


def launch_for(backend: str, readable: Iterable[str]) -> Launch:
    """A path is given both as it is written and as its links resolve, and not again inside another."""
    paths = {Path(form) for path in readable if os.path.exists(path) for form in (path, os.path.realpath(path))}
    return _BACKENDS[backend](sorted(str(path) for path in paths if paths.isdisjoint(path.parents)))
