"""Tell running out of memory from other errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def as_memory_error() -> Iterator[None]:
    """Raise `MemoryError` in place of torch's own errors, for a GPU and for a CPU."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise MemoryError(str(error)) from None
        raise
