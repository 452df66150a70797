"""What this interpreter has installed and can see, found without slow imports."""

import ctypes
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


def gpu_count() -> int:
    # Without a driver there is no GPU, and importing torch to ask would take seconds.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    import torch

    return int(torch.cuda.device_count())
