"""Load a function that a spec names as `module:function`."""

import pkgutil
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def load_function(reference: str, folder: str | None = None, *, group: str = "") -> Callable[..., Any]:
    """`folder` is searched only while it loads. A bare name is an entry point of `group`."""
    module, _, name = reference.rpartition(":")
    if folder:
        sys.path.append(folder)
    try:
        if not module:
            from importlib.metadata import entry_points

            return entry_points(group=group)[name].load()
        file = Path(folder, *module.split(".")).with_suffix(".py") if folder else None
        if not (file and file.is_file()):
            return pkgutil.resolve_name(reference)
        # Not imported, so that a long-lived process sees an edit, and two specs' files stay apart.
        defined = runpy.run_path(str(file), run_name=f"{group}.{module}")
        if defined.get(name) is None:
            raise LookupError(f"{file.name} has no {name!r}")
        return defined[name]
    finally:
        if folder:
            sys.path.remove(folder)
