"""What this interpreter has installed and can see, found without slow imports."""

import ctypes
import os
import sys
from importlib.metadata import PackageNotFoundError, version

from prefect_evals.engines.worker.protocol import DeviceSlot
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


def gpu_names() -> list[str]:
    import torch

    return [torch.cuda.get_device_name(index) for index in range(gpu_count())]


def gpu_slots(names: list[str], *, per_lane: int = 1, only: int | None = None) -> list[DeviceSlot]:
    """Groups of `per_lane` GPUs of the first one's kind, since the kind is in the keys. Or else the GPU `only`."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = [part.strip() for part in listed.split(",")] if listed else list(map(str, range(len(names))))
    if only is not None:
        return [DeviceSlot([f"cuda:{ids[only]}"], {}, {})]
    alike = [ids[index] for index, name in enumerate(names) if name == names[0]]
    starts = range(0, len(alike) - per_lane + 1, per_lane)
    groups = [alike[start : start + per_lane] for start in starts] or [ids[:per_lane]]
    return [
        DeviceSlot([f"cuda:{gpu}" for gpu in group], {"CUDA_VISIBLE_DEVICES": ",".join(group)}, {}) for group in groups
    ]
