"""Finds the triangles of surfaces whose two sides have the same vertex positions but different triangulations.

A corner is *covered* if a triangle with the opposite normal has a corner at the same position that contains its
median. A flipped triangle in a flat mesh also touches triangles with the opposite normal, but does not overlap them.
Corner `c` is vertex `c % 3` of triangle `c // 3`.
"""

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.geometry.welding import find_unique_rows
from grove3d.jit import Ptr, f32, f64, i32, inline, kernel, u8
from grove3d.jit.simd import maximum, minimum, sqrt

_MAX_NORMAL_DOT_PRODUCT = -0.99
"""Normals are opposite within 8 degrees, which allows for rounded positions and slightly non-planar quads."""
_EDGE_TOLERANCE = 1e-9
"""The relative margin by which a median on an edge counts as inside the corner."""
_MAX_SEARCHED_CORNERS = 128
"""Keeps the time linear. The apex of a larger fan is undecided, so the triangle's other corners decide."""
_UNCOVERED, _COVERED, _UNDECIDED = range(3)

_Vector = tuple[float, float, float]


@inline
def _compute_edge(positions: Ptr[f64], vertex_indices: Ptr[i32], corner: int, step: int) -> _Vector:
    """Return the vector from `corner` to the corner `step` further in its triangle."""
    start = positions + 3 * vertex_indices[corner]
    end = positions + 3 * vertex_indices[corner - corner % 3 + (corner + step) % 3]
    return end[0] - start[0], end[1] - start[1], end[2] - start[2]


@inline
def _compute_dot_product(a: _Vector, b: _Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _compute_normals(positions: Ptr[f64], vertex_indices: Ptr[i32], triangle_count: int, normals: Ptr[f32]) -> None:
    """Store each triangle's unit normal, or zero if it is degenerate."""
    for triangle in range(triangle_count):
        a = _compute_edge(positions, vertex_indices, 3 * triangle, 1)
        b = _compute_edge(positions, vertex_indices, 3 * triangle, 2)
        normal = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
        length = sqrt(_compute_dot_product(normal, normal))
        scale = 1 / length if length > 0 else 0.0
        for axis in range(3):
            normals[3 * triangle + axis] = normal[axis] * scale


@inline
def _contains_median(positions: Ptr[f64], vertex_indices: Ptr[i32], corner: int, median_corner: int) -> bool:
    """Return whether the median from `median_corner` is a non-negative combination of the edges of `corner`."""
    a, b = _compute_edge(positions, vertex_indices, corner, 1), _compute_edge(positions, vertex_indices, corner, 2)
    median_dot_a = median_dot_b = 0.0
    for step in range(1, 3):
        edge = _compute_edge(positions, vertex_indices, median_corner, step)
        median_dot_a += _compute_dot_product(edge, a)
        median_dot_b += _compute_dot_product(edge, b)
    weight_a = _compute_dot_product(b, b) * median_dot_a - _compute_dot_product(a, b) * median_dot_b
    weight_b = _compute_dot_product(a, a) * median_dot_b - _compute_dot_product(a, b) * median_dot_a
    return minimum(weight_a, weight_b) > -_EDGE_TOLERANCE * maximum(weight_a, weight_b)


@inline
def _classify_corner(
    positions: Ptr[f64], vertex_indices: Ptr[i32], normals: Ptr[f32], next_corners: Ptr[i32], corner: int, other: int
) -> int:
    """Search the linked list that starts at the corner `other` for one that covers `corner`."""
    normal = normals + corner // 3 * 3
    for _ in range(_MAX_SEARCHED_CORNERS):
        if other < 0:
            return _UNCOVERED
        other_normal = normals + other // 3 * 3
        dot_product = normal[0] * other_normal[0] + normal[1] * other_normal[1] + normal[2] * other_normal[2]
        if dot_product < _MAX_NORMAL_DOT_PRODUCT and _contains_median(positions, vertex_indices, other, corner):
            return _COVERED
        other = next_corners[other]
    return _UNDECIDED


@kernel
def _mark_covered_triangles(
    positions: Ptr[f64],
    vertex_indices: Ptr[i32],
    triangle_count: int,
    normals: Ptr[f32],
    position_ids: Ptr[i32],
    first_corners: Ptr[i32],
    next_corners: Ptr[i32],
    is_covered: Ptr[u8],
) -> None:
    """`first_corners`, initially -1, and `next_corners` receive a linked list of the corners at each position."""
    for corner in range(3 * triangle_count):
        position_id = position_ids[vertex_indices[corner]]
        next_corners[corner] = first_corners[position_id]
        first_corners[position_id] = corner
    for triangle in range(triangle_count):
        covered_count = 0
        for corner in range(3 * triangle, 3 * triangle + 3):
            first_corner = first_corners[position_ids[vertex_indices[corner]]]
            state = _classify_corner(positions, vertex_indices, normals, next_corners, corner, first_corner)
            if state == _UNCOVERED:
                covered_count = 0
                break
            covered_count += state == _COVERED
        is_covered[triangle] = covered_count > 0


def find_covered_triangles(positions: NDArray, triangles: NDArray) -> NDArray:
    """Return a mask of the validated (N, 3) `triangles` whose corners are covered."""
    positions, triangles = np.ascontiguousarray(positions, np.float64), np.ascontiguousarray(triangles, np.int32)
    normals, is_covered = np.empty(triangles.shape, np.float32), np.empty(len(triangles), np.uint8)
    _compute_normals(positions, triangles, len(triangles), normals)
    position_ids = np.ascontiguousarray(find_unique_rows(positions).inverse, np.int32)
    first_corners, next_corners = np.full(len(positions), -1, np.int32), np.empty_like(triangles)
    _mark_covered_triangles(
        positions, triangles, len(triangles), normals, position_ids, first_corners, next_corners, is_covered
    )
    return is_covered.view(bool)
