"""Vectorised clipping of points, segments and triangles against planes, one plane at a time (Sutherland-Hodgman)."""

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.shading.discard_tests import CLIP_PLANE_TOLERANCE


def clip_to_half_space(vertices: NDArray, distances: NDArray) -> tuple[NDArray, NDArray]:
    """Clip (N, vertices_per_primitive, channels) `vertices` to where the per-vertex signed `distances` are >= 0.

    Return the clipped primitives and the source row of each. A primitive that only touches the plane from the negative
    side is dropped.
    """
    is_inside = (distances >= 0).all(axis=1)
    rows = np.flatnonzero(~is_inside & (distances > 0).any(axis=1))
    parts = [(vertices[is_inside], np.flatnonzero(is_inside))]
    if len(rows):
        parts += (_clip_triangles if vertices.shape[1] == 3 else _clip_segments)(vertices[rows], distances[rows], rows)
    return np.concatenate([part for part, _ in parts]), np.concatenate([source_rows for _, source_rows in parts])


def _intersect_edge(vertices: NDArray, distances: NDArray, end_vertex: int) -> NDArray:
    """Return the point where the edge from vertex 0 to `end_vertex` intersects the plane."""
    t = distances[:, :1] / (distances[:, :1] - distances[:, end_vertex, None])
    points: NDArray = vertices[:, 0] + (vertices[:, end_vertex] - vertices[:, 0]) * t
    return points


def _clip_segments(endpoints: NDArray, distances: NDArray, rows: NDArray) -> list[tuple[NDArray, NDArray]]:
    return [(np.where(distances[..., None] < 0, _intersect_edge(endpoints, distances, 1)[:, None], endpoints), rows)]


def _clip_triangles(vertices: NDArray, distances: NDArray, rows: NDArray) -> list[tuple[NDArray, NDArray]]:
    # Rotate each triangle's vertices so that vertex 0 is the one that is alone on its side of the plane.
    is_inside = distances > 0
    has_one_inside = is_inside.sum(axis=1) == 1
    rotation = (
        np.arange(len(rows))[:, None],
        ((is_inside == has_one_inside[:, None]).argmax(axis=1)[:, None] + np.arange(3)) % 3,
    )
    vertices, distances = vertices[rotation], distances[rotation]
    first, second, third = vertices.swapaxes(0, 1)
    start, end = _intersect_edge(vertices, distances, 1), _intersect_edge(vertices, distances, 2)
    pieces = (
        (has_one_inside, first, start, end),
        (~has_one_inside, start, second, third),
        (~has_one_inside, start, third, end),
    )
    return [(np.stack(piece, axis=1)[mask], rows[mask]) for mask, *piece in pieces]


def clip_to_planes(vertices: NDArray, planes: NDArray) -> tuple[NDArray, NDArray]:
    """Clip primitives to the positive side of all `planes`. Return the result and the source row of each primitive.

    The first three channels of `vertices` are x, y and z; any others are interpolated. A primitive is kept whole
    if it lies in a plane to within the rounding error of its coordinates.
    """
    rows = np.arange(len(vertices))
    for plane in planes:
        distances = vertices[..., :3] @ plane[:3] + plane[3]
        if distances.min(initial=0) < 0:
            magnitudes = (abs(vertices[..., :3]) @ abs(plane[:3])).max(axis=1) + abs(plane[3])
            distances[abs(distances).max(axis=1) <= CLIP_PLANE_TOLERANCE * magnitudes] = 0
            vertices, source_rows = clip_to_half_space(vertices, distances)
            rows = rows[source_rows]
    order = rows.argsort(kind="stable")
    return vertices[order], rows[order]
