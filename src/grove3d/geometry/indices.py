"""Conversion of strips, fans and quads to triangle and line lists.

`vertices` is an array of vertex indices, or a count that stands for 0, 1, 2 ... The provoking vertex, whose colour flat
shading uses in Java 3D and M3G, is last in every primitive.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.arguments import to_integer_array
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError, translate_memory_errors


def _convert_indices(vertices: ArrayLike) -> NDArray:
    array = to_integer_array("vertices", vertices)
    return np.arange(int(array)) if array.ndim == 0 else array.ravel()


def _locate_in_strips(
    vertices: NDArray, lengths: Sequence[int] | None, vertices_per_primitive: int
) -> tuple[NDArray, NDArray]:
    """Return each primitive's strip start, as an index into `vertices`, and its offset within that strip."""
    strip_lengths = to_integer_array("lengths", [len(vertices)] if lengths is None else lengths).astype(np.intp).ravel()
    if (strip_lengths < 0).any() or strip_lengths.sum() != len(vertices):
        raise InvalidValueError(
            f"the strip lengths add up to {strip_lengths.sum()}, but there are {len(vertices)} vertices"
        )
    primitive_counts = np.maximum(strip_lengths - vertices_per_primitive + 1, 0)
    return np.repeat(strip_lengths.cumsum() - strip_lengths, primitive_counts), np.arange(
        primitive_counts.sum()
    ) - np.repeat(primitive_counts.cumsum() - primitive_counts, primitive_counts)


@translate_memory_errors("list the triangles")
def triangle_strips(vertices: ArrayLike, lengths: Sequence[int] | None = None) -> NDArray:
    """Return the (M, 3) triangles of one strip, or of consecutive strips of `lengths` vertices.

    `vertices` holds indices, or is a count. Every triangle has the winding of the first in its strip.
    """
    indices = _convert_indices(vertices)
    strip_starts, offsets = _locate_in_strips(indices, lengths, 3)
    first, odd = strip_starts + offsets, offsets % 2
    return indices.take(np.column_stack([first + odd, first + 1 - odd, first + 2]))


@translate_memory_errors("list the triangles")
def triangle_fans(vertices: ArrayLike, lengths: Sequence[int] | None = None) -> NDArray:
    """Return the (M, 3) triangles of one fan, or of consecutive fans of `lengths` vertices."""
    indices = _convert_indices(vertices)
    strip_starts, offsets = _locate_in_strips(indices, lengths, 3)
    return indices.take(np.column_stack([strip_starts, strip_starts + offsets + 1, strip_starts + offsets + 2]))


@translate_memory_errors("list the lines")
def line_strips(vertices: ArrayLike, lengths: Sequence[int] | None = None) -> NDArray:
    """Return the (M, 2) lines of one strip, or of consecutive strips of `lengths` vertices."""
    indices = _convert_indices(vertices)
    strip_starts, offsets = _locate_in_strips(indices, lengths, 2)
    return indices.take(np.column_stack([strip_starts + offsets, strip_starts + offsets + 1]))


@translate_memory_errors("list the triangles")
def quads(vertices: ArrayLike) -> NDArray:
    """Return (M, 3) triangles, two for every four of `vertices`."""
    indices = _convert_indices(vertices)
    if len(indices) % 4:
        raise InvalidValueError(f"quads need a multiple of 4 vertices, not {len(indices)}")
    return indices.reshape(-1, 4)[:, [0, 1, 3, 1, 2, 3]].reshape(-1, 3)
