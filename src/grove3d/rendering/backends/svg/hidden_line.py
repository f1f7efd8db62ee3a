"""Edge and vertex extraction, and analytic hidden-line removal. A point is treated as a zero-length segment."""

from collections.abc import Iterator

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.geometry.welding import find_unique_rows
from grove3d.rendering.backends.svg import overlap_tests
from grove3d.rendering.backends.svg.primitive_assembly import ShadedPrimitives, compute_unit_normals

_MIN_SEGMENT_LENGTH = 0.02
"""In pixels. Shorter subsegments are rounding artefacts."""


def extract_vertices(primitives: ShadedPrimitives) -> ShadedPrimitives:
    """Return the unique vertices of `primitives`, as points."""
    points = primitives.vertices.reshape(-1, 1, 3)
    first_indices = find_unique_rows(points.astype(np.float32)).first_indices
    return primitives.select_rows(first_indices // primitives.vertices.shape[1], points[first_indices])


def extract_edges(triangles: ShadedPrimitives, edge_angle: float | None, perspective: bool) -> ShadedPrimitives:
    """Return the unique edges of view-space `triangles`.

    With `edge_angle` (degrees), return only boundary edges, silhouette edges and creases sharper than that angle.
    """
    endpoints = triangles.vertices[:, [(0, 1), (1, 2), (2, 0)]].reshape(-1, 2, 3)
    vertex_ids = find_unique_rows(endpoints.reshape(-1, 3).astype(np.float32)).inverse.reshape(-1, 2)
    first_indices, edge_ids = find_unique_rows(np.sort(vertex_ids, axis=1))
    is_drawn = vertex_ids[first_indices, 0] != vertex_ids[first_indices, 1]
    if edge_angle is not None:
        last_indices = np.empty_like(first_indices)
        last_indices[edge_ids] = np.arange(len(edge_ids))
        normals = compute_unit_normals(triangles.vertices)
        # -1 if the windings are inconsistent
        winding_sign = np.where(vertex_ids[first_indices, 0] == vertex_ids[last_indices, 0], -1, 1)
        cosines = (normals[first_indices // 3] * normals[last_indices // 3]).sum(axis=1) * winding_sign
        facing = np.sign((normals * triangles.vertices[:, 0]).sum(axis=1) if perspective else normals[:, 2])
        is_silhouette = facing[first_indices // 3] * facing[last_indices // 3] != winding_sign
        is_drawn &= (np.bincount(edge_ids) != 2) | is_silhouette | (cosines < np.cos(np.radians(edge_angle)) - 1e-9)
    return triangles.select_rows(first_indices[is_drawn] // 3, endpoints[first_indices[is_drawn]])


def _find_occluded_intervals(segments: NDArray, triangles: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield chunks of occluded intervals and the index of the triangle that occludes each.

    All segments share one parameter axis, on which segment n is the interval [2 n, 2 n + 1].
    """
    order = overlap_tests.compute_bvh_order(triangles)
    triangles = triangles[order]
    for pairs in overlap_tests.find_overlapping_boxes(segments, 0, len(triangles), triangles):
        intervals = np.empty((len(pairs), 2))
        overlap_tests.compute_occluded_intervals(segments, triangles, pairs, len(pairs), intervals)
        is_occluded = intervals[:, 0] < intervals[:, 1]
        yield intervals[is_occluded] + 2 * pairs[is_occluded, :1], order[pairs[is_occluded, 1]]


def _complement_intervals(intervals: NDArray) -> NDArray:
    """Return the complement of the union of `intervals` on the parameter axis."""
    starts, ends = np.append(np.sort(intervals[:, 0]), np.inf), np.append(-np.inf, np.sort(intervals[:, 1]))
    gaps: NDArray = np.column_stack([ends, starts])[ends < starts]
    return gaps


def _extract_subsegments(segments: ShadedPrimitives, intervals: NDArray) -> tuple[ShadedPrimitives, NDArray]:
    """Return the subsegments for the `intervals` that are long enough to draw, and the mask of those intervals."""
    rows = (intervals[:, 0] // 2).astype(int)
    t = (intervals - 2 * rows[:, None])[..., None]
    starts = segments.vertices[rows, :1]
    ends = segments.vertices[rows, 1:]
    endpoints, fraction = starts * (1 - t) + ends * t, intervals[:, 1] - intervals[:, 0]
    is_long_enough = (intervals[:, 0] % 2 < 1) & (
        (fraction == 1) | (np.hypot(*(endpoints[:, 1] - endpoints[:, 0]).T[:2]) > _MIN_SEGMENT_LENGTH)
    )
    return segments.select_rows(rows[is_long_enough], endpoints[is_long_enough]), is_long_enough


def remove_hidden_lines(segments: ShadedPrimitives, triangles: NDArray) -> ShadedPrimitives:
    """Return the parts of screen-space `segments` that none of `triangles` occludes."""
    separators = 2.0 * np.arange(len(segments.vertices) + 1)[:, None] + (-1, 0)
    merged = [
        _complement_intervals(intervals).ravel()[1:-1].reshape(-1, 2)
        for intervals, _ in _find_occluded_intervals(segments.vertices, triangles)
    ]
    return _extract_subsegments(segments, _complement_intervals(np.concatenate([separators, *merged]))[1:-1])[0]


def split_at_translucent_faces(
    segments: ShadedPrimitives, triangles: NDArray, paint_indices: NDArray, default_paint_index: int
) -> tuple[ShadedPrimitives, NDArray]:
    """Split `segments` where translucent `triangles` cover them. Return the subsegments and their paint indices.

    A subsegment gets the lowest of its occluders' `paint_indices`, or `default_paint_index` if it has none. Everything
    behind it is also behind that occluder, so it can be painted immediately before the occluder.
    """
    occlusions = list(_find_occluded_intervals(segments.vertices, triangles))
    breakpoints = np.unique(
        np.concatenate([np.arange(2 * len(segments.vertices)), *(intervals.ravel() for intervals, _ in occlusions)])
    )
    min_paint_indices = np.full(max(len(breakpoints) - 1, 0), default_paint_index)
    for intervals, occluder_indices in occlusions:
        starts, ends = np.searchsorted(breakpoints, intervals).T
        counts = ends - starts
        subsegment_indices = np.arange(counts.sum()) + np.repeat(ends - counts.cumsum(), counts)
        np.minimum.at(min_paint_indices, subsegment_indices, paint_indices[occluder_indices].repeat(counts))
    subsegments, is_long_enough = _extract_subsegments(segments, np.column_stack([breakpoints[:-1], breakpoints[1:]]))
    return subsegments, min_paint_indices[is_long_enough]
