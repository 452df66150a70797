"""The engines, one folder each, and the `worker` process in which they run.

The names below are the interface for an engine that another package brings. `docs/contributing.md` builds one.
"""

# A worker imports this module under an interpreter that may lack pydantic, which the options need.
from typing import TYPE_CHECKING, Any

from prefect_evals.engines.worker.protocol import EngineDescription, LoadConfig, Request, Update
from prefect_evals.errors import EngineError

if TYPE_CHECKING:
    from prefect_evals.engines.base import Capabilities, EngineOptions

__all__ = ["Capabilities", "EngineDescription", "EngineError", "EngineOptions", "LoadConfig", "Request", "Update"]


def __getattr__(name: str) -> Any:
    if name in ("Capabilities", "EngineOptions"):
        from prefect_evals.engines import base

        return getattr(base, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
