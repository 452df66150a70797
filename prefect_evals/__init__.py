"""Offline evaluation of language models with Prefect.

The public interface is the names below, the flows in `prefect_evals.flows` and the command line.
"""

# Engine processes and `--help` import this module, so it must need nothing but the standard library.
from typing import TYPE_CHECKING, Any

from prefect_evals.errors import EvaluationFailed, InputError

if TYPE_CHECKING:
    from prefect_evals.spec import Spec

__all__ = ["EvaluationFailed", "InputError", "Spec"]


def __getattr__(name: str) -> Any:
    if name == "Spec":
        from prefect_evals.spec import Spec

        return Spec
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
