"""Helpers for tables that are NumPy arrays: row indices in bulk, and rows with named fields."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from grove3d.core.attribute_types import NDArray

CHUNK_SIZE = 4096


def concatenate_ranges(starts: NDArray, lengths: NDArray) -> NDArray:
    """Return the concatenation of `arange(start, start + length)` over `starts` and `lengths`."""
    indices: NDArray = np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
    return indices


def iter_row_chunks(rows: NDArray | None, row_count: int) -> Iterator[NDArray]:
    """Yield `rows`, or `arange(row_count)` if it is None, in chunks small enough for temporaries to stay in cache."""
    for start in range(0, row_count if rows is None else len(rows), CHUNK_SIZE):
        yield np.arange(start, min(start + CHUNK_SIZE, row_count)) if rows is None else rows[start : start + CHUNK_SIZE]


def make_row(dtype: np.dtype[Any], **values: Any) -> tuple[Any, ...]:
    """Return `values`, which must have every field of the structured `dtype`, as a tuple in field order."""
    return tuple([values[name] for name in dtype.names or ()])
