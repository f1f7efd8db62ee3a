"""Finds coincident faces of opposite winding, with which SketchUp and ShapeNet give a surface two materials.

They must be drawn with back-face culling: if both are two-sided, one hides the other from either side. Faces are
compared by 64-bit hashes of their vertex positions, before triangulation, which may choose different diagonals.
`covered_triangles` finds the sides that the exporter has already triangulated differently.
"""

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.covered_triangles import find_covered_triangles
from grove3d.jit import Ptr, i32, i64, inline, kernel

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@inline
def _mix_bits(bits: int) -> int:
    return (bits ^ (bits >> 32 & 0xFFFFFFFF)) * _HASH_MULTIPLIER


@inline
def _hash_position(coordinate_bits: Ptr[i64]) -> int:
    position_hash = 0
    for axis in range(3):
        bits = coordinate_bits[axis]
        position_hash = _mix_bits(position_hash + bits * (bits << 1 != 0))  # -0.0 equals 0.0
    return position_hash


@kernel
def _hash_faces(
    position_bits: Ptr[i64],
    vertex_indices: Ptr[i32],
    vertex_counts: Ptr[i32],
    face_count: int,
    forward_hashes: Ptr[i64],
    reversed_hashes: Ptr[i64],
) -> None:
    """Sum the hashes of each face's directed edges, in both directions. No sum depends on the first vertex."""
    for face in range(face_count):
        forward_sum = reversed_sum = 0
        start = _hash_position(position_bits + 3 * vertex_indices[vertex_counts[face] - 1])
        for corner in range(vertex_counts[face]):
            end = _hash_position(position_bits + 3 * vertex_indices[corner])
            forward_sum += _mix_bits(_mix_bits(start) + end)
            reversed_sum += _mix_bits(_mix_bits(end) + start)
            start = end
        forward_hashes[face], reversed_hashes[face] = forward_sum, reversed_sum
        vertex_indices = vertex_indices + vertex_counts[face]


def find_opposed_triangles(
    positions: NDArray, vertex_indices: NDArray, vertex_counts: NDArray, triangles: NDArray
) -> NDArray | None:
    """Return a mask of the `triangles` that coincide with faces of opposite winding, or None if there are none.

    The faces have `vertex_counts` >= 3 validated `vertex_indices` each, and are split into 2 fewer `triangles`.
    """
    is_opposed = _find_reversed_faces(positions, vertex_indices, vertex_counts).repeat(vertex_counts - 2)
    if not is_opposed.all():
        is_opposed |= find_covered_triangles(positions, triangles)
    return is_opposed if is_opposed.any() else None


def _find_reversed_faces(positions: NDArray, vertex_indices: NDArray, vertex_counts: NDArray) -> NDArray:
    """Return a mask of the faces for which another face has the same positions in reverse order."""
    forward_hashes, reversed_hashes = np.empty((2, len(vertex_counts)), np.int64)
    _hash_faces(
        np.ascontiguousarray(positions, np.float64).view(np.int64),
        np.ascontiguousarray(vertex_indices, np.int32),
        np.ascontiguousarray(vertex_counts, np.int32),
        len(vertex_counts),
        forward_hashes,
        reversed_hashes,
    )
    sorted_hashes = forward_hashes + reversed_hashes  # equal for coincident faces of either winding
    sorted_hashes.sort()
    if not len(repeated_hashes := sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]):
        return np.zeros(len(vertex_counts), bool)
    is_opposed = np.isin(forward_hashes + reversed_hashes, repeated_hashes)
    is_opposed &= forward_hashes != reversed_hashes  # a degenerate face equals its own reverse
    is_opposed[is_opposed] = np.isin(reversed_hashes[is_opposed], forward_hashes[is_opposed])
    return is_opposed
