"""Spatial sorting of primitives along a 3D Hilbert curve, by Skilling's transform (2004)."""

from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, f32, i32, i64, inline, kernel
from grove3d.jit.simd import LANES, Ints, extract_lane, gather, ints, lane_index, maximum, minimum

_MAX_BITS_PER_AXIS = 16
"""The grid has at most 2 ** this many cells along the longest side of the bounding box."""


class HilbertKeys(NamedTuple):
    """Sorted int64 keys, each `hilbert_index << index_bits | primitive_index`."""

    keys: NDArray
    index_bits: int


@inline
def _expand_bits(value: int) -> int:
    """Insert two zero bits above each of the 16 low bits of `value`, for Morton interleaving."""
    value = (value | value << 16) & 0x0000FF0000FF
    value = (value | value << 8) & 0x00F00F00F00F
    value = (value | value << 4) & 0x0C30C30C30C3
    return (value | value << 2) & 0x249249249249


@inline
def _apply_skilling_step(first: Ints, other: Ints, bit: int) -> tuple[Ints, Ints]:
    """Run one step of Skilling's transform: below `bit`, invert `first` or exchange it with `other`."""
    low_bits, invert_mask = (1 << bit) - 1, -(other >> bit & 1)
    exchange_bits = (first ^ other) & low_bits & ~invert_mask
    return first ^ exchange_bits ^ (invert_mask & low_bits), other ^ exchange_bits


@inline
def _quantize_midpoints(coordinates: Ptr[f32], first: Ints, last: Ints, scale: float, bits_per_axis: int) -> Ints:
    """Return the grid coordinates of the midpoints of vertices `first` and `last`. `scale` includes the halving."""
    return ints(
        minimum(
            maximum((gather(coordinates, first) + gather(coordinates, last)) * scale, 0.0), (1 << bits_per_axis) - 1
        )
    )


@kernel
def _compute_keys(
    offsets: Ptr[f32],
    vertex_count: int,
    indices: Ptr[i32],
    primitive_count: int,
    vertices_per_primitive: int,
    scale: float,
    bits_per_axis: int,
    index_bits: int,
    keys: Ptr[i64],
) -> None:
    for start in range(0, primitive_count, LANES):
        chunk_indices = indices + start * vertices_per_primitive
        lane_offsets = minimum(lane_index(), primitive_count - 1 - start) * vertices_per_primitive
        first = gather(chunk_indices, lane_offsets)
        last = gather(chunk_indices + minimum(2, vertices_per_primitive - 1), lane_offsets)
        x = _quantize_midpoints(offsets, first, last, scale, bits_per_axis)
        y = _quantize_midpoints(offsets + vertex_count, first, last, scale, bits_per_axis)
        z = _quantize_midpoints(offsets + 2 * vertex_count, first, last, scale, bits_per_axis)
        for step in range(1, bits_per_axis):
            x, y = _apply_skilling_step(_apply_skilling_step(x, x, bits_per_axis - step)[0], y, bits_per_axis - step)
            x, z = _apply_skilling_step(x, z, bits_per_axis - step)
        for lane_offset in range(minimum(LANES, primitive_count - start)):
            hilbert_index = (
                _expand_bits(extract_lane(x, lane_offset)) << 2
                | _expand_bits(extract_lane(y, lane_offset)) << 1
                | _expand_bits(extract_lane(z, lane_offset))
            )
            for power in range(6):  # decode the Gray code by a prefix XOR
                hilbert_index ^= hilbert_index >> (1 << power)
            keys[start + lane_offset] = hilbert_index << index_bits | start + lane_offset


def sort_hilbert_keys(positions: NDArray, indices: NDArray) -> HilbertKeys:
    """Return the sorted keys of one or more primitives. `indices` must be valid int32 rows into (N, 3) `positions`."""
    columns = np.ascontiguousarray(positions.T)
    offsets = (columns - columns.min(axis=1, keepdims=True)).astype(np.float32, copy=False)
    index_bits, keys = len(indices).bit_length(), np.empty(len(indices), np.int64)
    bits_per_axis = min((63 - index_bits) // 3, _MAX_BITS_PER_AXIS)
    scale = (1 << bits_per_axis) / (2 * float(offsets.max()) or 1)
    _compute_keys(offsets, len(positions), indices, *indices.shape, scale, bits_per_axis, index_bits, keys)
    keys.sort()
    return HilbertKeys(keys, index_bits)
