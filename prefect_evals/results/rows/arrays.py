"""Between Arrow and numpy. Arrow's own conversions import pandas, which takes longer than finding the rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def as_mask(column: pa.ChunkedArray) -> np.ndarray:
    """A null is false."""
    mask = np.zeros(len(column), bool)
    mask[np.from_dlpack(pc.indices_nonzero(column)).astype(int)] = True
    return mask


def as_floats(column: pa.ChunkedArray) -> np.ndarray:
    """A null is NaN."""
    values = np.full(len(column), np.nan)
    if column.null_count < len(column):
        values[as_mask(column.is_valid())] = np.from_dlpack(column.drop_null().combine_chunks())
    return values


def as_indices(numbers: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers.astype(np.int64))])
