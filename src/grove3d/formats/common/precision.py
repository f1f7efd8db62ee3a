"""Conversion of positions and colours to the narrower types that files store."""

from typing import Any

import numpy as np

from grove3d.core.attribute_types import NDArray


def can_use_float32(positions: NDArray, tolerance: float = 1e-6) -> bool:
    """Return whether rounding `positions` to float32 moves none by more than `tolerance` times the mesh's extent."""
    if positions.dtype == np.float32 or not len(positions):
        return True
    columns = np.ascontiguousarray(positions.T)
    if abs(columns).max() > np.finfo(np.float32).max:
        return False
    return bool(abs(columns.astype(np.float32) - columns).max() <= tolerance * np.ptp(columns, axis=1).max())


def narrow_positions(positions: NDArray) -> NDArray:
    """Return `positions` as float32 if that is precise enough, and unchanged otherwise."""
    return positions.astype(np.float32) if can_use_float32(positions) else positions


def cast_if_exact(values: NDArray, dtype: np.dtype[Any]) -> NDArray:
    """Return a copy of `values` as `dtype` if that changes none of them, and `values` otherwise."""
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(dtype)
        return converted if np.array_equal(converted, values, equal_nan=True) else values


def quantize_colors(colors: NDArray) -> NDArray:
    """Convert `colors` in [0, 1] to uint8."""
    return np.asarray(np.rint(colors.clip(0, 1) * 255), np.uint8)
