"""The Python that programs get: this one, with its installed packages and nothing else of the user's."""

import os
import sys
import sysconfig
from pathlib import Path

from prefect_evals.utils.json_text import digest

PACKAGE = Path(__file__).parents[1]
EXECUTABLE = os.path.realpath(sys.executable)
_OF_THE_SYSTEM = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/etc/ld.so.cache",
    "/usr/share/zoneinfo",
)


def _package_folders() -> list[str]:
    """The rest of `sys.path` may be the user's project."""
    folders = (entry for entry in sys.path if os.path.basename(entry) in ("site-packages", "dist-packages"))
    return [os.path.abspath(folder) for folder in folders if os.path.isdir(folder)]


def _library_folders() -> list[str]:
    """A cluster's Python often needs these to start."""
    folders = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [str(folder) for folder in folders if folder.is_absolute() and folder.name in ("lib", "lib64")]


def module_path() -> list[str]:
    native = [entry for entry in sys.path if os.path.basename(entry) == "lib-dynload"]
    return [sysconfig.get_path("stdlib"), *native, *_package_folders()]


def readable_paths() -> list[str]:
    own = [os.path.join(sys.base_prefix, name) for name in ("lib", sys.platlibdir)]
    own += [EXECUTABLE, os.path.join(sys.prefix, "pyvenv.cfg"), str(PACKAGE)]
    return [*_OF_THE_SYSTEM, *_library_folders(), *own, *module_path()]


def environment() -> dict[str, str]:
    """Nothing in it is secret. Sets keep one order, and memory does not grow with the host's cores."""
    return {
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_ARENA_MAX"), "1"),
        **dict.fromkeys(("PYTHONUTF8", "PYTHONDONTWRITEBYTECODE", "PYTHONNOUSERSITE", "PYTHONSAFEPATH"), "1"),
        "PYTHONHASHSEED": "0",
        "TZ": "UTC",
        "PYTHONPATH": os.pathsep.join(module_path()),
        "LD_LIBRARY_PATH": os.pathsep.join(_library_folders()),
    }


def python_digest() -> str:
    """It changes when a package is installed, which may change what a program does."""
    names = (name for folder in _package_folders() for name in os.listdir(folder))
    return digest(sys.version_info[:3], sorted(name for name in names if name.endswith((".dist-info", ".egg-info"))))
