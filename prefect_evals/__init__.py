"""Offline evaluation of language models with Prefect.

The public interface is the names below, the flows in `prefect_evals.flows` and the command line.
"""

# Engine processes and `--help` import this module, so it must need nothing but the standard library.
import importlib
from typing import TYPE_CHECKING, Any

from prefect_evals.errors import EvaluationFailed, InputError

if TYPE_CHECKING:
    from prefect_evals.notebook.functions import compare, report, rows, versions
    from prefect_evals.spec import Spec

__all__ = ["EvaluationFailed", "InputError", "Spec", "compare", "report", "rows", "versions"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        module = "prefect_evals.spec" if name == "Spec" else "prefect_evals.notebook.functions"
        return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """For a notebook's completion."""
    return sorted({*globals(), *__all__})
