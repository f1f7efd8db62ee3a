"""Top-down median split: orders primitives so that every aligned range of 16, 256, 4096 ... is spatially compact.

Each range is split on the longest axis of its centroids, at a multiple of the next smaller subtree size. That costs
more than sorting along a space-filling curve, but sibling boxes overlap little, so a ray visits far fewer nodes.
"""

from typing import Annotated

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, Record, f32, f64, i32, inline, kernel
from grove3d.jit.simd import LANES, maximum, minimum


class PrimitiveCentroid(Record):
    position: Annotated[Ptr[f32], 3]
    """The sum of the primitive's vertices, relative to the first vertex of the mesh. Only the order matters."""
    primitive: i32


@inline
def _partition(
    centroids: Ptr[PrimitiveCentroid], start: int, end: int, axis: int, pivot: float, include_equal: bool
) -> int:
    """Move the centroids below `pivot` to the front (branchless Lomuto partition), and return the index after them."""
    boundary = start
    for index in range(start, end):
        a, b = centroids[index], centroids[boundary]
        is_below = a.position[axis] <= pivot if include_equal else a.position[axis] < pivot
        a.primitive, b.primitive = b.primitive, a.primitive
        for k in range(3):
            a.position[k], b.position[k] = b.position[k], a.position[k]
        boundary += is_below
    return boundary


@inline
def _select_nth(centroids: Ptr[PrimitiveCentroid], start: int, middle: int, end: int, axis: int) -> None:
    """Quickselect with a median-of-three pivot: on `axis`, all centroids before `middle` become <= those from it on."""
    random_state = middle
    while start < middle < end:
        random_state = (random_state * 48271 + 1) & 0x7FFFFFFF
        a, b = centroids[start + (random_state * (end - start) >> 31)].position[axis], centroids[middle].position[axis]
        c = centroids[end - 1 - (random_state * (end - start) >> 31)].position[axis]
        pivot = maximum(minimum(a, b), minimum(maximum(a, b), c))
        boundary = _partition(centroids, start, end, axis, pivot, False)
        if boundary == start:
            boundary = _partition(centroids, start, end, axis, pivot, True)
            if boundary >= middle or boundary == start:
                return
        start, end = (start, boundary) if boundary >= middle else (boundary, end)


@inline
def _find_longest_axis(centroids: Ptr[PrimitiveCentroid], start: int, end: int) -> int:
    axis, max_extent = 0, -1.0
    for k in range(3):
        low = high = centroids[start].position[k]
        for index in range(start, end, 1 + ((end - start) >> 7) | 1):  # a sample of about 128 is sufficient
            low, high = minimum(low, centroids[index].position[k]), maximum(high, centroids[index].position[k])
        if high - low > max_extent:
            axis, max_extent = k, high - low
    return axis


@kernel
def _split_ranges(
    positions: Ptr[f64],
    indices: Ptr[i32],
    primitive_count: int,
    vertices_per_primitive: int,
    centroids: Ptr[PrimitiveCentroid],
    end_stack: Ptr[i32],
) -> None:
    for primitive in range(primitive_count):
        centroids[primitive].primitive = primitive
        for axis in range(3):
            total = 0.0
            for corner in range(primitive * vertices_per_primitive, (primitive + 1) * vertices_per_primitive):
                total += positions[3 * indices[corner] + axis] - positions[3 * indices[0] + axis]
            centroids[primitive].position[axis] = total
    start, depth, end_stack[0] = 0, 0, primitive_count
    while depth >= 0:
        size = end_stack[depth] - start
        if size <= LANES:
            start, depth = end_stack[depth], depth - 1
            continue
        subtree_size = 1
        while subtree_size * LANES < size:
            subtree_size *= LANES
        middle = start + (size + subtree_size - 1) // subtree_size // 2 * subtree_size
        _select_nth(centroids, start, middle, end_stack[depth], _find_longest_axis(centroids, start, end_stack[depth]))
        depth += 1
        end_stack[depth] = middle


def sort_by_median_split(positions: NDArray, indices: NDArray) -> NDArray:
    """Return the primitives' centroids in BVH leaf order. `positions` must be float64, and `indices` valid int32."""
    centroids = np.empty(len(indices), PrimitiveCentroid.dtype)
    _split_ranges(positions, indices, *indices.shape, centroids, np.empty(64, np.int32))
    return centroids
