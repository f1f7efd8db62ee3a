"""Screen-space overlap and relative depth tests for triangles, with a BVH as the broad phase.

Reversed depth is linear in screen space, so each triangle stores it as a plane equation.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, Record, f64, i32, inline, kernel, noinline, u8
from grove3d.jit.simd import maximum, minimum

_MIN_WIDTH = 1e-4
"""In pixels. Thinner triangles are dropped, and thinner overlaps count as touching only."""
EDGE_DILATION = 1e-7
"""The distance in pixels by which triangles are dilated, so that adjacent ones leave no crack."""
_RELATIVE_DEPTH_TOLERANCE, _PIXEL_TOLERANCE = 5e-7, 5e-4
"""The rounding error allowed for float32 vertices: relative to the depth, and in pixels on screen."""
_PAIRS_PER_CHUNK = 1 << 18
IN_FRONT, BEHIND, COPLANAR = 1, 2, 4
"""Bits for a triangle's depth relation to another within their overlap. Intersecting ones have the first two."""


class ScreenTriangle(Record):
    """A screen-space triangle, or a part split from one. Depths closer than `depth_tolerance` compare equal."""

    vertices: Annotated[Ptr[f64], 6]
    edge_equations: Annotated[Ptr[f64], 9]
    """For each edge, the coefficients of a x + b y + c, the signed distance that is positive inside."""
    depth_plane: Annotated[Ptr[f64], 3]
    depth_tolerance: f64
    area: f64
    face_index: i32
    group: i32


def build_screen_triangles(vertices: NDArray, perspective: bool) -> NDArray:
    """Return ScreenTriangle records for (N, 3, 3) `vertices`, each (x, y, reversed depth)."""
    triangles: NDArray = np.zeros(len(vertices), ScreenTriangle.dtype)
    triangles["face_index"] = np.arange(len(vertices))
    triangles = replace_vertices(triangles, vertices[..., :2])
    vertices = vertices[triangles["face_index"]]
    normals = np.cross(vertices[:, 1] - vertices[:, 0], vertices[:, 2] - vertices[:, 0])
    gradients = -normals[:, :2] / normals[:, 2:]
    triangles["depth_plane"] = np.column_stack(
        [gradients, vertices[:, 0, 2] - (gradients * vertices[:, 0, :2]).sum(axis=1)]
    )
    max_depths = abs(vertices[..., 2]).max(axis=1)
    scale = max_depths if perspective else max_depths.max(initial=0)
    triangles["depth_tolerance"] = scale * _RELATIVE_DEPTH_TOLERANCE + np.hypot(*gradients.T) * _PIXEL_TOLERANCE
    return triangles


def replace_vertices(triangles: NDArray, vertices: NDArray) -> NDArray:
    """Return `triangles` with new (N, 3, 2) `vertices` and a consistent winding, dropping slivers."""
    edges = np.roll(vertices, -1, axis=1) - vertices
    doubled_area = edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 0, 1] * edges[:, 1, 0]
    is_wide_enough = abs(doubled_area) > _MIN_WIDTH * np.hypot(edges[..., 0], edges[..., 1]).max(axis=1)
    triangles = triangles.compress(is_wide_enough)
    vertices = np.where(
        doubled_area[is_wide_enough, None, None] < 0, vertices[is_wide_enough, ::-1], vertices[is_wide_enough]
    )
    edges = np.roll(vertices, -1, axis=1) - vertices
    inward_normals = edges[..., ::-1] * (-1, 1) / np.hypot(edges[..., :1], edges[..., 1:])
    edge_offsets = -(inward_normals * vertices).sum(axis=2, keepdims=True)
    triangles["edge_equations"] = np.concatenate([inward_normals, edge_offsets], axis=2).reshape(-1, 9)
    triangles["vertices"], triangles["area"] = vertices.reshape(-1, 6), abs(doubled_area[is_wide_enough]) / 2
    return triangles


def get_screen_vertices(triangles: NDArray) -> NDArray:
    vertices: NDArray = triangles["vertices"].reshape(-1, 3, 2)
    return vertices


def evaluate_planes_at_vertices(triangles: NDArray, planes: NDArray) -> NDArray:
    depths: NDArray = (get_screen_vertices(triangles) * planes[:, None, :2]).sum(axis=2) + planes[:, 2:]
    return depths


@inline
def evaluate_linear(coefficients: Ptr[f64], point: Ptr[f64]) -> float:
    """Return a x + b y + c at `point`, for the `coefficients` (a, b, c) of an edge equation or a depth plane."""
    return coefficients[0] * point[0] + coefficients[1] * point[1] + coefficients[2]


class SegmentInterval(NamedTuple):
    """An interval of a segment's parameter, within [0, 1]. It is empty if `start` > `end`."""

    start: float
    end: float


@inline
def _clip_interval(interval: SegmentInterval, start_value: float, end_value: float) -> SegmentInterval:
    """Clip `interval` to where the linear function from `start_value` to `end_value` is >= 0 (Liang-Barsky)."""
    if start_value < 0 and end_value < 0:
        return SegmentInterval(1.0, -1.0)
    if start_value < 0:
        return SegmentInterval(maximum(interval.start, start_value / (start_value - end_value)), interval.end)
    if end_value < 0:
        return SegmentInterval(interval.start, minimum(interval.end, start_value / (start_value - end_value)))
    return interval


@noinline
def _clip_segment_to_triangle(triangle: ScreenTriangle, start: Ptr[f64], end: Ptr[f64]) -> SegmentInterval:
    interval = SegmentInterval(0.0, 1.0)
    for edge in range(3):
        line = triangle.edge_equations + 3 * edge
        interval = _clip_interval(
            interval, evaluate_linear(line, start) + EDGE_DILATION, evaluate_linear(line, end) + EDGE_DILATION
        )
    return interval


@noinline
def _has_separating_edge(triangle: ScreenTriangle, other: ScreenTriangle) -> bool:
    """Return whether an edge of `triangle` is a separating axis between it and `other`."""
    for edge in range(3):
        line = triangle.edge_equations + 3 * edge
        max_distance = maximum(
            evaluate_linear(line, other.vertices),
            maximum(evaluate_linear(line, other.vertices + 2), evaluate_linear(line, other.vertices + 4)),
        )
        if max_distance < _MIN_WIDTH:
            return True
    return False


@noinline
def _compare_depths_on_edges(
    triangle: ScreenTriangle, other: ScreenTriangle, in_front_bit: int, behind_bit: int
) -> int:
    """Return the relation bits of `triangle` to `other`, along the parts of its edges that lie inside `other`."""
    relation, tolerance = 0, triangle.depth_tolerance + other.depth_tolerance
    for vertex in range(3):
        start, end = triangle.vertices + 2 * vertex, triangle.vertices + 2 * ((vertex + 1) % 3)
        interval = _clip_segment_to_triangle(other, start, end)
        if interval.start <= interval.end:
            depth_difference = evaluate_linear(triangle.depth_plane, start) - evaluate_linear(other.depth_plane, start)
            difference_slope = (
                evaluate_linear(triangle.depth_plane, end) - evaluate_linear(other.depth_plane, end) - depth_difference
            )
            first = depth_difference + difference_slope * interval.start
            last = depth_difference + difference_slope * interval.end
            relation |= (in_front_bit if maximum(first, last) > tolerance else 0) | (
                behind_bit if minimum(first, last) < -tolerance else 0
            )
    return relation


@kernel
def classify_pairs(triangles: Ptr[ScreenTriangle], pairs: Ptr[i32], pair_count: int, relations: Ptr[u8]) -> None:
    """Write the depth relation of each pair's first triangle to its second, or 0 if they do not overlap.

    Testing the edges suffices, because every vertex of the overlap lies on an edge of one of the two.
    """
    for pair_index in range(pair_count):
        first, second = triangles[pairs[2 * pair_index]], triangles[pairs[2 * pair_index + 1]]
        relations[pair_index] = 0
        if not (_has_separating_edge(first, second) or _has_separating_edge(second, first)):
            relation = _compare_depths_on_edges(first, second, IN_FRONT, BEHIND) | _compare_depths_on_edges(
                second, first, BEHIND, IN_FRONT
            )
            relations[pair_index] = relation if relation else COPLANAR


@kernel
def compute_occluded_intervals(
    segments: Ptr[f64], triangles: Ptr[ScreenTriangle], pairs: Ptr[i32], pair_count: int, intervals: Ptr[f64]
) -> None:
    """For each (segment, triangle) pair, write the interval of the segment that the triangle occludes.

    A segment's two endpoints are (x, y, reversed depth).
    """
    for pair_index in range(pair_count):
        start, triangle = segments + 6 * pairs[2 * pair_index], triangles[pairs[2 * pair_index + 1]]
        end = start + 3
        depth_differences = (
            evaluate_linear(triangle.depth_plane, start) - start[2] - triangle.depth_tolerance,
            evaluate_linear(triangle.depth_plane, end) - end[2] - triangle.depth_tolerance,
        )
        interval = _clip_interval(
            _clip_segment_to_triangle(triangle, start, end), depth_differences[0], depth_differences[1]
        )
        intervals[2 * pair_index], intervals[2 * pair_index + 1] = interval.start, interval.end


@kernel
def _query_bvh(
    tree: Ptr[f64],
    leaf_count: int,
    boxes: Ptr[f64],
    first_query: int,
    query_count: int,
    pairs: Ptr[i32],
    pair_capacity: Ptr[i32],
) -> int:
    """List overlapping (query, leaf) pairs by stackless traversal, until there are at least `pair_capacity[0]`.

    Set `pair_capacity[0]` to the pair count, and return the index of the next query.
    """
    pair_count, query = 0, first_query
    while query < query_count and pair_count < pair_capacity[0]:
        box, node = boxes + 6 * query, 1
        while node:
            node_box, is_overlapping = tree + 6 * node, True
            for axis in range(3):
                is_overlapping &= (node_box[axis] <= box[3 + axis]) & (box[axis] <= node_box[3 + axis])
            if is_overlapping and node < leaf_count:
                node *= 2
                continue
            if is_overlapping:
                pairs[2 * pair_count], pairs[2 * pair_count + 1] = query, node - leaf_count
                pair_count += 1
            while node & 1:  # climb to the first ancestor that has a sibling to its right
                node >>= 1
            node += node > 0
        query += 1
    pair_capacity[0] = pair_count
    return query


def compute_bvh_order(triangles: NDArray) -> NDArray:
    """Return the order that gives `find_overlapping_boxes` a good BVH: by group, size class, then Morton code."""
    vertices = get_screen_vertices(triangles)
    cells = (vertices.mean(axis=1) * 4).clip(0, 0xFFFF).astype(np.int64)
    for shift, mask in ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
        cells = (cells | cells << shift) & mask
    size_classes = np.frexp(np.ptp(vertices, axis=1).max(axis=1))[1] // 3
    return np.lexsort((cells[:, 0] | cells[:, 1] << 1, size_classes, triangles["group"]))


def find_overlapping_boxes(
    vertices: NDArray, min_index: NDArray | int, max_index: NDArray | int, triangles: NDArray
) -> Iterator[NDArray]:
    """Yield chunks of (primitive, triangle) index pairs whose bounding boxes overlap.

    Only `triangles` from `min_index` to `max_index` inclusive are tested. All pairs of a primitive are in one chunk,
    and a chunk is valid only until the next is yielded.
    """

    def compute_boxes(points: NDArray, low: NDArray | int, high: NDArray | int) -> NDArray:
        result = np.empty((len(points), 2, 3))
        result[:, 0, :2], result[:, 1, :2] = points.min(axis=1) - EDGE_DILATION, points.max(axis=1) + EDGE_DILATION
        result[:, 0, 2], result[:, 1, 2] = low, high
        return result

    # An implicit BVH: a complete binary tree of boxes, whose third axis is the triangle index.
    indices, leaf_count = np.arange(len(triangles)), 1 << len(triangles).bit_length()
    tree = np.tile([[np.inf], [-np.inf]], (2 * leaf_count, 1, 3))
    tree[leaf_count : leaf_count + len(triangles)] = compute_boxes(get_screen_vertices(triangles), indices, indices)
    for level in reversed(range(len(triangles).bit_length())):
        parents, children = tree[1 << level : 2 << level], tree[2 << level : 4 << level]
        parents[:, 0] = np.minimum(children[::2, 0], children[1::2, 0])
        parents[:, 1] = np.maximum(children[::2, 1], children[1::2, 1])

    queries = compute_boxes(vertices[..., :2], min_index, max_index)
    pairs = np.empty((_PAIRS_PER_CHUNK + leaf_count, 2), np.int32)
    next_query = 0
    while next_query < len(queries):
        pair_capacity = np.array([_PAIRS_PER_CHUNK], np.int32)
        next_query = _query_bvh(tree, leaf_count, queries, next_query, len(queries), pairs, pair_capacity)
        yield pairs[: pair_capacity[0]]
