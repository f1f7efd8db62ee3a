"""Vertex quantisation, delta encoding, greedy stripification, and partitioning of meshes for 16-bit indices."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.precision import quantize_colors
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.fields import FLOAT32_MIN_NORMAL, sanitize_floats
from grove3d.formats.m3g.schema import MAX_VERTEX_COUNT
from grove3d.formats.m3g.writing.morphs import MorphBounds, WeightSum, compute_morph_bounds

_INT16_MAX = 32_767
_MAX_BIAS_ERROR = 1 / 16
"""The largest rounding error of a bias, as a fraction of the extent, that the quantised values absorb."""
_PARTITION_WINDOW = 3 * MAX_VERTEX_COUNT
"""The number of triangles searched for the end of a partition. A closed surface has about two per vertex."""


class QuantizedArrays(NamedTuple):
    """Integer arrays with one `bias` and `scale`: the base array, then those of its morph targets."""

    arrays: list[NDArray]
    bias: tuple[float, ...] = (0, 0, 0)
    scale: float = 1


def _get_usable_range(bounds: MorphBounds) -> float:
    """Return the integer magnitude for the extremes of `bounds` that leaves room for the morphed rounding error."""
    return _INT16_MAX - min(bounds.error_steps, _INT16_MAX / 2)


def quantize_to_int16(
    arrays: Sequence[NDArray], weight_sums: Sequence[WeightSum], power_of_two_step: bool = False
) -> QuantizedArrays:
    """Quantise `arrays` to 16 bits over the longest extent of their morphs by `weight_sums`.

    `power_of_two_step` keeps 1/2, 1/4 and so on exact. Without it, the bias stays a float64 if rounding it would
    waste much of the range; `compensate_rounding` then restores the position.
    """
    bounds = compute_morph_bounds(arrays, weight_sums)
    low, high = np.ascontiguousarray(bounds.low.T).min(axis=1), np.ascontiguousarray(bounds.high.T).max(axis=1)
    center = (low + high) / 2
    bias = sanitize_floats(center).astype(float)
    if not power_of_two_step and abs(bias - center).max() > _MAX_BIAS_ERROR * (high - low).max() > 0:
        bias = center
    half_extent = np.maximum(high - bias, bias - low).max()
    scale = float(np.float32(max(half_extent / _get_usable_range(bounds), FLOAT32_MIN_NORMAL)))
    if power_of_two_step:
        scale = max(2.0 ** np.ceil(np.log2(scale * (1 + 2 / _INT16_MAX))), 2.0**-24)
        bias = np.rint(bias / scale) * scale
    integers = [np.rint((array - bias) / scale).clip(-_INT16_MAX - 1, _INT16_MAX).astype(np.int16) for array in arrays]
    return QuantizedArrays(integers, (*bias.tolist(), 0)[:3], scale)


def quantize_normals(arrays: Sequence[NDArray], weight_sums: Sequence[WeightSum]) -> QuantizedArrays:
    """Quantise normals to int16. Each vertex has one scale for all `arrays`, at which their morphs fit too."""
    bounds = compute_morph_bounds(arrays, weight_sums)
    max_lengths = np.linalg.norm(np.array(arrays, float), axis=2, keepdims=True).max(axis=0).clip(FLOAT32_MIN_NORMAL)
    if len(arrays) > 1:
        max_lengths = np.maximum(max_lengths, np.maximum(-bounds.low, bounds.high).max(axis=1, keepdims=True))
    scales = _get_usable_range(bounds) / max_lengths
    return QuantizedArrays([np.rint(array * scales - 0.5).astype(np.int16) for array in arrays])


def pack_colors(arrays: Sequence[NDArray]) -> QuantizedArrays:
    channel_count = 4 if any(array[:, 3].min() < 1 for array in arrays) else 3
    return QuantizedArrays([quantize_colors(array[:, :channel_count]).view(np.int8) for array in arrays])


def encode_vertex_array(integers: NDArray) -> schema.VertexArray:
    """Return `integers` as a delta-encoded vertex array, which compresses better."""
    count, width = integers.shape
    deltas = np.diff(integers, axis=0, prepend=np.zeros((1, width), integers.dtype))
    return schema.VertexArray(
        size=integers.itemsize, width=width, is_delta_encoded=True, count=count, components=deltas
    )


def encode_triangle_strips(triangles: NDArray) -> schema.TriangleStripArray:
    """Join consecutive `triangles` into strips, preserving their order and each one's provoking (last) vertex."""
    previous, following = triangles[:-1], triangles[1:]
    continues_odd = (following[:, 0] == previous[:, 2]) & (following[:, 1] == previous[:, 1])
    continues_even = (following[:, 0] == previous[:, 0]) & (following[:, 1] == previous[:, 2])
    is_strip_start, last_odd_index = np.ones(len(triangles), bool), -2
    candidates = np.flatnonzero(continues_odd | continues_even)
    for index, odd, even in zip(
        candidates.tolist(), continues_odd[candidates].tolist(), continues_even[candidates].tolist(), strict=True
    ):
        if index == last_odd_index:
            is_strip_start[index + 1] = not even
        elif odd:
            is_strip_start[index + 1], last_odd_index = False, index + 1
    indices = triangles[np.column_stack([is_strip_start, is_strip_start, np.ones_like(is_strip_start)])]
    lengths = np.diff(np.flatnonzero(is_strip_start), append=len(is_strip_start)) + 2
    return schema.TriangleStripArray(
        encoding=schema.EXPLICIT_INDICES + (1 if indices.max() < 256 else 2), indices=indices, lengths=lengths
    )


def partition_triangles(triangles: NDArray) -> Iterator[tuple[slice, NDArray, NDArray]]:
    """Yield (triangle range, vertex indices, reindexed triangles) for consecutive ranges that each fit one mesh."""
    start = 0
    while start < len(triangles):
        window = triangles[start : start + _PARTITION_WINDOW]
        first_occurrences = np.sort(np.unique(window, return_index=True)[1])
        triangle_count = (
            len(window) if len(first_occurrences) <= MAX_VERTEX_COUNT else int(first_occurrences[MAX_VERTEX_COUNT]) // 3
        )
        vertex_indices, local_indices = np.unique(window[:triangle_count], return_inverse=True)
        yield slice(start, start + triangle_count), vertex_indices, local_indices.reshape(-1, 3)
        start += triangle_count
