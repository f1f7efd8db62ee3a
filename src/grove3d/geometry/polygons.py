"""Polygon triangulation that preserves winding: triangle fans where possible, and otherwise ear clipping (earcut)."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.arguments import to_tuple
from grove3d.core.attribute_types import IndexArray, NDArray, as_rows, to_float_array
from grove3d.core.errors import InvalidValueError, label_argument_errors
from grove3d.jit import Ptr, f64, i32, kernel, u8
from grove3d.spatial.vec3 import compute_edge_vector, cross, dot


@kernel
def _triangulate_fans(
    positions: Ptr[f64],
    vertices: Ptr[i32],
    sizes: Ptr[i32],
    polygon_count: int,
    triangle_corners: Ptr[i32],
    has_fold: Ptr[u8],
) -> None:
    """Triangulate each polygon as a fan from its first vertex or, if a triangle flips, its second.

    That handles any quad. `has_fold` is set for the polygons where both fans have a flipped triangle.
    """
    start = 0
    for polygon in range(polygon_count):
        size, ring = sizes[polygon], vertices + start
        apex = 0
        has_fold[polygon] = 1
        while has_fold[polygon] and apex < 2:
            has_fold[polygon] = 0
            normal_sum = 0.0, 0.0, 0.0
            for step in range(size - 2):
                second = apex + step + 1
                third = second + 1 if second + 1 < size else 0
                normal = cross(
                    compute_edge_vector(positions, ring[apex], ring[second]),
                    compute_edge_vector(positions, ring[apex], ring[third]),
                )
                has_fold[polygon] |= dot(normal, normal_sum) < 0
                normal_sum = normal_sum[0] + normal[0], normal_sum[1] + normal[1], normal_sum[2] + normal[2]
                triangle = triangle_corners + 3 * (start - 2 * polygon + step)
                triangle[0], triangle[1], triangle[2] = start + apex, start + second, start + third
            apex += 1
        start += size


def _clip_ears(points: NDArray, ends: Sequence[int]) -> NDArray:
    """Triangulate (N, 3) `points`: an outer ring and then its holes, each ending at one of `ends`.

    The points are projected along the dominant axis of the outer ring's Newell normal.
    """
    import mapbox_earcut

    points = points - points[0]
    outline = points[: ends[0]]
    products = outline.T @ np.concatenate([outline[1:], outline[:1]])
    normal = (products - products.T)[(1, 2, 0), (2, 0, 1)]
    axis = abs(normal).argmax()
    projected = points.take(((axis + 1) % 3, (axis + 2) % 3), axis=1)
    triangles = mapbox_earcut.triangulate_float64(projected, np.array(ends, np.uint32)).astype(np.int32).reshape(-1, 3)
    u, v = (projected[triangles[:, 1:]] - projected[triangles[:, :1]]).transpose(1, 2, 0)
    return triangles if (u[0] @ v[1] - u[1] @ v[0]) * normal[axis] >= 0 else triangles[:, ::-1]


def triangulate_polygons(positions: NDArray, vertices: NDArray, sizes: NDArray) -> NDArray:
    """Return `size - 2` triangles for each polygon, as indices into `vertices`.

    `vertices` and `sizes` must be int32 and already validated: every size is at least 3.
    """
    if len(vertices) == 3 * len(sizes):
        return np.arange(len(vertices), dtype=np.int32).reshape(-1, 3)
    positions = np.ascontiguousarray(positions, np.float64)
    triangle_corners, has_fold = np.empty((len(vertices) - 2 * len(sizes), 3), np.int32), np.empty(len(sizes), np.uint8)
    _triangulate_fans(positions, vertices, sizes, len(sizes), triangle_corners, has_fold)
    ends = sizes.cumsum()
    for polygon in np.flatnonzero(has_fold & (sizes > 4)).tolist():
        size = int(sizes[polygon])
        start = int(ends[polygon]) - size
        ears = _clip_ears(positions[vertices[start : start + size]], [size])[: size - 2]
        polygon_triangles = triangle_corners[start - 2 * polygon :][: size - 2]
        polygon_triangles[:] = start  # collinear vertices yield no ear, so the remaining triangles are degenerate
        polygon_triangles[: len(ears)] = start + ears
    return triangle_corners


def _convert_points(value: ArrayLike) -> NDArray:
    with label_argument_errors("a polygon's points"):
        points = as_rows(to_float_array(value), (3, 2)).astype(np.float64)
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1])))


def polygons(positions: ArrayLike, faces: Iterable[Sequence[int]]) -> NDArray:
    """Return the (M, 3) triangles of convex or concave `faces`, each a list of indices into (N, 2 or 3) `positions`.

    A face with K vertices gives K - 2 triangles.
    """
    points, rings = _convert_points(positions), to_tuple("faces", faces)
    with label_argument_errors("faces"):
        sizes = np.fromiter(map(len, rings), np.int32)
        vertices = IndexArray(1).convert(np.concatenate(rings) if rings else ()).ravel()
    if sizes.min(initial=3) < 3:
        raise InvalidValueError(f"face {sizes.argmin()} has {sizes.min()} vertices, expected at least 3")
    if sizes.sum() != len(vertices):
        raise InvalidValueError("each of faces must be a flat sequence of vertex indices")
    if vertices.max(initial=-1) >= len(points):
        raise InvalidValueError(f"a face uses vertex {vertices.max()}, but there are {len(points)} positions")
    return vertices.take(triangulate_polygons(points, vertices, sizes))


def triangulate(outline: ArrayLike, holes: Iterable[ArrayLike] = ()) -> NDArray:
    """Return the (M, 3) triangles of one planar polygon `outline` with `holes`, each (N, 2 or 3) in either winding.

    The indices refer to the points of `outline` followed by those of each hole.
    """
    rings = [_convert_points(ring) for ring in (outline, *to_tuple("holes", holes))]
    if min(map(len, rings)) < 3:
        raise InvalidValueError(f"outline and each hole need at least 3 points, got {min(map(len, rings))}")
    return _clip_ears(np.concatenate(rings), np.cumsum([len(ring) for ring in rings]).tolist())
