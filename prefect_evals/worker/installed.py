"""What this interpreter has installed, found without importing it."""

import sys
from importlib.metadata import PackageNotFoundError, version

from prefect_evals.errors import EngineError


def versions(extra: str, *packages: str) -> dict[str, str]:
    try:
        return {package: version(package) for package in packages}
    except PackageNotFoundError as error:
        raise EngineError(
            f"{error.name} is not installed for {sys.executable}. Install prefect-evals with its [{extra}] extra, "
            "or name another interpreter in `engine.python`"
        ) from None
