"""Angle-weighted vertex normals (Thürmer and Wüthrich, 1998), with creases and smoothing groups.

Each face is weighted by its angle at the vertex, so the result does not depend on how polygons were triangulated. A
*corner* is one vertex of one triangle, with index `3 * face + k`.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.arguments import check_instance, check_number
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError, translate_memory_errors
from grove3d.core.scene_lock import SCENE_LOCK
from grove3d.core.snapshots import take_snapshot
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.welding import find_unique_rows, split_vertices
from grove3d.jit import Ptr, f32, f64, i32, inline, kernel
from grove3d.jit.simd import absolute, sqrt
from grove3d.spatial.vec3 import compute_edge_vector, cross, dot

CREASE_ANGLE = 44.0
"""Java 3D's default, in degrees: an octagonal prism keeps its hard edges."""

_MIN_SMOOTH_COSINE = -0.999
"""Faces whose normals have a smaller dot product are back to back, and their normals would cancel."""

_MAX_EDGE_SEARCH = 256
"""The most edges at a vertex that are searched for a matching edge. Only many duplicate faces exceed it."""

_EPSILON = 1e-300
_DEFAULT_NORMAL = (0, 0, 1)

# A corner's *label* is `2 * normal_index`, plus 1 if its face has the opposite winding to that normal.


@inline
def _estimate_angle(sine: float, cosine: float) -> float:
    """Approximate atan2 for `sine` >= 0, to 1e-4 radians, by an odd polynomial about the nearest diagonal."""
    t = (sine - absolute(cosine)) / (sine + absolute(cosine) + _EPSILON)
    acute = 0.7853982 + t * (0.9992150 + t * t * (-0.3211819 + t * t * (0.1462766 - 0.0389115 * t * t)))
    return acute if cosine > 0 else 3.1415927 - acute


@kernel
def _accumulate_face_normals(
    positions: Ptr[f64], triangles: Ptr[i32], labels: Ptr[i32], face_count: int, sums: Ptr[f64]
) -> None:
    for face in range(face_count):
        a, b, c = triangles[3 * face], triangles[3 * face + 1], triangles[3 * face + 2]
        outgoing_edge = compute_edge_vector(positions, a, b)
        opposite_edge = compute_edge_vector(positions, b, c)
        incoming_edge = compute_edge_vector(positions, c, a)
        normal = cross(outgoing_edge, opposite_edge)
        double_area = sqrt(dot(normal, normal))
        scale = 1 / (double_area + _EPSILON)
        for corner in range(3 * face, 3 * face + 3):
            weight = (
                _estimate_angle(double_area, -dot(incoming_edge, outgoing_edge))
                * scale
                * (1 - 2 * (labels[corner] & 1))
            )
            total = sums + 3 * (labels[corner] >> 1)
            total[0] += weight * normal[0]
            total[1] += weight * normal[1]
            total[2] += weight * normal[2]
            outgoing_edge, opposite_edge, incoming_edge = opposite_edge, incoming_edge, outgoing_edge


@kernel
def _compute_cosines(
    positions: Ptr[f64],
    triangles: Ptr[i32],
    normals: Ptr[f32],
    normal_indices: Ptr[i32],
    face_count: int,
    cosines: Ptr[f32],
) -> None:
    for face in range(face_count):
        vertex_indices = triangles + 3 * face
        x, y, z = cross(
            compute_edge_vector(positions, vertex_indices[0], vertex_indices[1]),
            compute_edge_vector(positions, vertex_indices[0], vertex_indices[2]),
        )
        scale = 1 / sqrt(x * x + y * y + z * z)
        for corner in range(3 * face, 3 * face + 3):
            normal = normals + 3 * normal_indices[corner]
            cosines[corner] = (x * normal[0] + y * normal[1] + z * normal[2]) * scale


@inline
def _find_root(parents: Ptr[i32], label: int) -> int:
    """Return the union-find root of `label`, with path halving. The low bit carries the winding parity."""
    while parents[label >> 1] >> 1 != label >> 1:
        parent = parents[label >> 1]
        parents[label >> 1] = parents[parent >> 1] ^ (parent & 1)
        label = parents[label >> 1] ^ (label & 1)
    return label


@inline
def _merge_sets(parents: Ptr[i32], corner: int, other: int, flipped: int) -> None:
    first, second = _find_root(parents, 2 * corner), _find_root(parents, 2 * other + flipped)
    if first >> 1 != second >> 1:
        parents[first >> 1] = second ^ (first & 1)


@inline
def _get_next_corner(corner: int) -> int:
    return corner - 2 if corner % 3 == 2 else corner + 1


@kernel
def _merge_smooth_corners(
    vertices: Ptr[i32],
    corner_count: int,
    face_normals: Ptr[f64],
    groups: Ptr[i32],
    min_cosine: float,
    valence: Ptr[i32],
    list_heads: Ptr[i32],
    next_edges: Ptr[i32],
    parents: Ptr[i32],
) -> None:
    """Merge the labels of the corners at each end of every smooth edge, by union-find in `parents`.

    A half-edge is identified by its start corner. It is stored in a linked list (`list_heads`, `next_edges`) at its
    endpoint of lower `valence`, so the centre of a large fan is never searched.
    """
    for edge in range(corner_count):
        start, end, face = vertices[edge], vertices[_get_next_corner(edge)], edge // 3
        list_vertex = start if (valence[start] << 32) + start < (valence[end] << 32) + end else end
        other_edge = next_edges[edge] = list_heads[list_vertex]
        list_heads[list_vertex] = edge
        search_count = 0
        while other_edge >= 0 and search_count < _MAX_EDGE_SEARCH:
            if (
                vertices[other_edge] + vertices[_get_next_corner(other_edge)] == start + end
                and groups[other_edge // 3] == groups[face]
            ):
                flipped = 1 if vertices[other_edge] == start else 0
                a, b = face_normals + 3 * face, face_normals + 3 * (other_edge // 3)
                cosine = (a[0] * b[0] + a[1] * b[1] + a[2] * b[2]) * (1 - 2 * flipped)
                if cosine >= min_cosine:
                    _merge_sets(parents, edge, other_edge if flipped else _get_next_corner(other_edge), flipped)
                    _merge_sets(
                        parents,
                        _get_next_corner(edge),
                        _get_next_corner(other_edge) if flipped else other_edge,
                        flipped,
                    )
            other_edge = next_edges[other_edge]
            search_count += 1
    for corner in range(corner_count):
        parents[corner] = _find_root(parents, 2 * corner)


def _compute_mean_normals(
    positions: NDArray, triangles: NDArray, labels: NDArray, normal_count: int, fallback: ArrayLike
) -> NDArray:
    """Return `normal_count` unit normals. One without a contributing face of non-zero area is `fallback`."""
    sums = np.zeros((normal_count, 3))
    _accumulate_face_normals(positions, triangles, labels, len(triangles), sums)
    lengths = np.sqrt(np.einsum("ij,ij->i", sums, sums))
    unused = np.flatnonzero(lengths == 0)
    sums[unused], lengths[unused] = fallback, 1
    sums /= lengths[:, None]
    return sums


def compute_face_normals(positions: NDArray, triangles: NDArray, fallback: ArrayLike = 0) -> NDArray:
    """Return a float64 unit normal for each of the int32 `triangles`, or `fallback` for a degenerate one."""
    is_in_range = triangles.min(initial=0) >= 0 and triangles.max(initial=-1) < len(positions)
    if not (is_in_range and positions.shape[1:] == triangles.shape[1:] == (3,)):
        raise InvalidValueError(f"triangles of shape {triangles.shape} do not index positions of {positions.shape}")
    labels = np.arange(0, 2 * len(triangles), 2, dtype=np.int32).repeat(3)
    return _compute_mean_normals(
        np.ascontiguousarray(positions, np.float64), triangles, labels, len(triangles), fallback
    )


def compute_corner_cosines(
    positions: NDArray, triangles: NDArray, normals: NDArray, normal_indices: NDArray
) -> NDArray:
    """Return, per corner, the cosine between its face normal and the float32 unit vector `normals[normal_indices]`.

    It is NaN for a degenerate face.
    """
    cosines = np.empty(triangles.shape, np.float32)
    _compute_cosines(
        np.ascontiguousarray(positions, np.float64), triangles, normals, normal_indices, len(triangles), cosines
    )
    return cosines


def _compute_creased_normals(
    positions: NDArray, triangles: NDArray, angle: float, groups: NDArray
) -> tuple[NDArray, NDArray]:
    """The general case of `compute_corner_normals`: one normal per fan of smoothly joined faces at a vertex.

    `angle` is the crease angle in radians.
    """
    corner_count = triangles.size
    labels = np.arange(0, 2 * corner_count, 2, dtype=np.int32)
    _merge_smooth_corners(
        triangles,
        corner_count,
        compute_face_normals(positions, triangles, np.nan),
        groups,
        max(math.cos(angle) - 1e-9, _MIN_SMOOTH_COSINE),
        np.bincount(triangles.ravel(), minlength=len(positions)).astype(np.int32),
        np.full(len(positions), -1, np.int32),
        np.empty(corner_count, np.int32),
        labels,
    )
    roots, flipped = labels >> 1, labels & 1
    used = np.zeros(corner_count, bool)
    used[roots] = True
    normal_indices, normal_count = (used.cumsum(dtype=np.int32) - 1).take(roots), int(np.count_nonzero(used))
    normals = _compute_mean_normals(
        positions, triangles, 2 * normal_indices + flipped, normal_count, _DEFAULT_NORMAL
    ).astype(np.float32)
    if flipped.any():
        return np.concatenate([normals, -normals]), normal_indices + flipped * np.int32(normal_count)
    return normals, normal_indices


def check_crease_angle(degrees: float) -> None:
    check_number("crease_angle", degrees)
    if not 0 <= degrees <= 180:
        raise InvalidValueError(f"crease_angle must be from 0 to 180 degrees, got {degrees}")


def compute_corner_normals(
    positions: NDArray, triangles: NDArray, crease_angle: float, groups: NDArray | None = None
) -> tuple[NDArray, NDArray]:
    """Return normals, and an index into them for each corner of the valid int32 `triangles`.

    Two faces are smoothed across an edge if they share both its vertex indices, have the same smoothing group in
    `groups`, and meet within `crease_angle` degrees, whatever their winding. Groups -1, -2 ... are flat, with one
    normal each.
    """
    check_crease_angle(crease_angle)
    positions, angle = np.ascontiguousarray(positions, np.float64), math.radians(crease_angle)
    if groups is not None and (is_flat := groups < 0).any():
        normal_indices = (-1 - groups).repeat(3).reshape(-1, 3)
        normals = _compute_mean_normals(
            positions, triangles[is_flat], 2 * normal_indices[is_flat], -groups.min(), _DEFAULT_NORMAL
        ).astype(np.float32)
        if not is_flat.all():
            other_normals, subset_indices = compute_corner_normals(
                positions, triangles[~is_flat], crease_angle, groups[~is_flat]
            )
            normal_indices[~is_flat] = len(normals) + subset_indices.reshape(-1, 3)
            normals = np.concatenate([normals, other_normals])
        return normals, normal_indices.ravel()
    smooth_normals = _compute_mean_normals(positions, triangles, 2 * triangles, len(positions), _DEFAULT_NORMAL).astype(
        np.float32
    )

    # Fast path: no crease ends at a vertex whose face normals are all within half the angle of their mean.
    may_crease = compute_corner_cosines(positions, triangles, smooth_normals, triangles) < max(
        math.cos(angle / 2) + 1e-6, 0.5
    )
    if groups is not None:
        vertex_groups = np.empty(len(positions), np.int32)
        vertex_groups[triangles] = groups[:, None]
        may_crease |= vertex_groups.take(triangles) != groups[:, None]
    if not may_crease.any():
        return smooth_normals, triangles.ravel()
    is_crease_vertex = np.zeros(len(positions), bool)
    is_crease_vertex[triangles[may_crease]] = True
    is_crease_corner = is_crease_vertex.take(triangles)
    crease_faces = np.flatnonzero(is_crease_corner[:, 0] | is_crease_corner[:, 1] | is_crease_corner[:, 2])
    crease_triangles = triangles.take(crease_faces, axis=0)
    creased_normals, subset_indices = _compute_creased_normals(
        positions,
        crease_triangles,
        angle,
        np.zeros(len(crease_faces), np.int32) if groups is None else groups.take(crease_faces),
    )
    normal_indices = triangles.copy()
    normal_indices[crease_faces] = np.where(
        is_crease_corner.take(crease_faces, axis=0),
        len(smooth_normals) + subset_indices.reshape(-1, 3),
        crease_triangles,
    )
    return np.concatenate([smooth_normals, creased_normals]), normal_indices.ravel()


def _require_triangles(geometry: Geometry) -> NDArray:
    geometry.validate()
    if geometry.triangles is None or not len(geometry.triangles):
        raise InvalidValueError("geometry must have triangles for normals to be computed, got none")
    return geometry.triangles


@translate_memory_errors("compute the normals")
def with_normals(geometry: Geometry, crease_angle: float = CREASE_ANGLE) -> Geometry:
    """Return a copy of `geometry` with normals that are smooth except where faces meet at over `crease_angle` degrees.

    Vertices with equal positions are smoothed together, so texture seams do not show. Triangles and vertices keep their
    indices; the duplicate vertices that hard edges need are appended.
    """
    check_instance("geometry", geometry, Geometry)
    with SCENE_LOCK:
        geometry = take_snapshot(geometry)
    triangles = _require_triangles(geometry)
    unique_positions = find_unique_rows(geometry.positions)
    normals, normal_indices = compute_corner_normals(
        geometry.positions.take(unique_positions.first_indices, axis=0),
        unique_positions.inverse.take(triangles),
        crease_angle,
    )
    vertex_count = len(geometry.positions)
    split = split_vertices(vertex_count, triangles.ravel(), normal_indices)
    source_vertices = np.concatenate([np.arange(vertex_count), triangles.take(split.first_indices[vertex_count:])])
    optional = {"colors": geometry.colors, "texcoords": geometry.texcoords, "tangents": geometry.tangents}
    return Geometry(
        geometry.positions.take(source_vertices, axis=0),
        split.inverse,
        normals=normals.take(normal_indices.take(split.first_indices), axis=0),
        extra_texcoords=[array.take(source_vertices, axis=0) for array in geometry.extra_texcoords],
        attributes={name: array.take(source_vertices, axis=0) for name, array in geometry.attributes.items()},
        **{name: array.take(source_vertices, axis=0) for name, array in optional.items() if array is not None},
        **{name: getattr(geometry, name) for name in ("face_colors", "name", "user_id", "merged_ids", "user_object")},
    )


class NormalGenerator:
    """Recomputes the normals of `geometry` when its vertices move and its triangles stay the same.

    Vertices that initially have the same position and normal keep sharing a normal, so seams stay hidden and hard edges
    stay hard: `mesh.update(positions=moved, normals=generator(moved))`.
    """

    def __init__(self, geometry: Geometry) -> None:
        check_instance("geometry", geometry, Geometry)
        with SCENE_LOCK:
            geometry = take_snapshot(geometry)
        self._triangles = _require_triangles(geometry)
        self._unique_vertices = find_unique_rows(
            *(array for array in (geometry.positions, geometry.normals) if array is not None)
        )
        self._labels = 2 * self._unique_vertices.inverse.take(self._triangles)

    def __call__(self, positions: ArrayLike) -> NDArray:
        """Return (N, 3) float32 unit normals for the (N, 3) `positions`."""
        first_indices, normal_indices = self._unique_vertices
        new_positions = np.ascontiguousarray(positions, np.float64)
        if new_positions.shape != (len(normal_indices), 3):
            raise InvalidValueError(
                f"expected positions of shape {(len(normal_indices), 3)}, not {new_positions.shape}"
            )
        normals = _compute_mean_normals(
            new_positions, self._triangles, self._labels, len(first_indices), _DEFAULT_NORMAL
        )
        return normals.astype(np.float32).take(normal_indices, axis=0)
