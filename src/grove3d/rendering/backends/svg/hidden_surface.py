"""Hidden-surface removal by convex polygon subtraction in screen space.

Fully occluded triangles are most of a scene with high depth complexity, and would only increase the file size.
"""

from typing import Annotated

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, Record, f64, i32, kernel, noinline, u8
from grove3d.rendering.backends.svg import overlap_tests
from grove3d.rendering.backends.svg.overlap_tests import EDGE_DILATION, ScreenTriangle, evaluate_linear

_MAX_VERTICES, _MAX_STACK_DEPTH, _MAX_SUBTRACTIONS = 12, 256, 4096
"""A triangle that exceeds one of these limits is conservatively treated as visible."""


class ResidualPolygon(Record):
    """A convex part of a triangle that may be visible, with `untested_count` occluders left to test."""

    vertices: Annotated[Ptr[f64], 2 * (_MAX_VERTICES + 4)]
    vertex_count: i32
    untested_count: i32


@noinline
def _has_vertex_inside(polygon: ResidualPolygon, line: Ptr[f64]) -> bool:
    for vertex in range(polygon.vertex_count):  # noqa: SIM110
        if evaluate_linear(line, polygon.vertices + 2 * vertex) > 0:
            return True
    return False


@noinline
def _append_vertex(polygon: ResidualPolygon, x: float, y: float) -> None:
    if polygon.vertex_count <= _MAX_VERTICES:
        polygon.vertices[2 * polygon.vertex_count], polygon.vertices[2 * polygon.vertex_count + 1] = x, y
        polygon.vertex_count += 1


@noinline
def _split_polygon(polygon: ResidualPolygon, line: Ptr[f64], inside: ResidualPolygon, outside: ResidualPolygon) -> None:
    inside.vertex_count = outside.vertex_count = 0
    for vertex in range(polygon.vertex_count):
        start, end = polygon.vertices + 2 * vertex, polygon.vertices + 2 * ((vertex + 1) % polygon.vertex_count)
        start_distance, end_distance = evaluate_linear(line, start), evaluate_linear(line, end)
        _append_vertex(inside if start_distance > 0 else outside, start[0], start[1])
        if (start_distance > 0) != (end_distance > 0):
            t = start_distance / (start_distance - end_distance)
            x, y = start[0] + (end[0] - start[0]) * t, start[1] + (end[1] - start[1]) * t
            _append_vertex(inside, x, y)
            _append_vertex(outside, x, y)


@noinline
def _can_occlude(occluder: ScreenTriangle, triangle: ScreenTriangle, polygon: ResidualPolygon, lines: Ptr[f64]) -> bool:
    """Return whether `polygon`, a part of `triangle`, reaches into all four half-planes where `occluder` hides it.

    The half-planes are written to `lines`: the one where `occluder` is nearer, then its three edges.
    """
    for component in range(3):
        lines[component] = occluder.depth_plane[component] - triangle.depth_plane[component]
    lines[2] -= occluder.depth_tolerance + triangle.depth_tolerance
    for component in range(9):
        lines[3 + component] = occluder.edge_equations[component] + (EDGE_DILATION if component % 3 == 2 else 0.0)
    line_index = 0
    while line_index < 4 and _has_vertex_inside(polygon, lines + 3 * line_index):
        line_index += 1
    return line_index == 4


@noinline
def _is_occluded(
    triangle: ScreenTriangle,
    occluders: Ptr[ScreenTriangle],
    pairs: Ptr[i32],
    pair_count: int,
    scratch: Ptr[ResidualPolygon],
    lines: Ptr[f64],
) -> bool:
    """Subtract the occluders, largest first, until nothing remains or a part is found that none of them occludes."""
    stack, stack_depth, subtraction_count = scratch + 2, 1, 0
    stack[0].vertex_count, stack[0].untested_count = 0, pair_count
    for vertex in range(3):
        _append_vertex(stack[0], triangle.vertices[2 * vertex], triangle.vertices[2 * vertex + 1])
    while stack_depth:
        stack_depth -= 1
        pair_index = stack[stack_depth].untested_count - 1
        while pair_index >= 0 and not _can_occlude(
            occluders[pairs[2 * pair_index + 1]], triangle, stack[stack_depth], lines
        ):
            pair_index -= 1
        subtraction_count += 1
        if pair_index < 0 or subtraction_count > _MAX_SUBTRACTIONS or stack_depth + 4 > _MAX_STACK_DEPTH:
            return False
        scratch[0].vertex_count = 0
        for vertex in range(stack[stack_depth].vertex_count):
            _append_vertex(
                scratch[0], stack[stack_depth].vertices[2 * vertex], stack[stack_depth].vertices[2 * vertex + 1]
            )
        for line_index in range(4):
            inside, outside = scratch[(line_index + 1) % 2], stack[stack_depth]
            _split_polygon(scratch[line_index % 2], lines + 3 * line_index, inside, outside)
            if inside.vertex_count > _MAX_VERTICES or outside.vertex_count > _MAX_VERTICES:
                return False
            outside.untested_count = pair_index
            stack_depth += outside.vertex_count > 0
    return True


@kernel
def _mark_occluded(
    triangles: Ptr[ScreenTriangle],
    occluders: Ptr[ScreenTriangle],
    pairs: Ptr[i32],
    pair_count: int,
    scratch: Ptr[ResidualPolygon],
    lines: Ptr[f64],
    is_occluded: Ptr[u8],
) -> None:
    start = 0
    for end in range(1, pair_count + 1):
        if end == pair_count or pairs[2 * end] != pairs[2 * start]:
            triangle_index = pairs[2 * start]
            is_occluded[triangle_index] = _is_occluded(
                triangles[triangle_index], occluders, pairs + 2 * start, end - start, scratch, lines
            )
            start = end


def remove_occluded(triangles: NDArray, is_opaque: NDArray) -> NDArray:
    """Return `triangles` without those that the ones flagged in `is_opaque` occlude completely."""
    order = overlap_tests.compute_bvh_order(triangles)
    triangles, occluders = triangles[order], triangles[order[is_opaque[order]]]
    is_occluded = np.zeros(len(triangles), np.uint8)
    scratch, lines = np.empty(2 + _MAX_STACK_DEPTH, ResidualPolygon.dtype), np.empty((4, 3))
    for pairs in overlap_tests.find_overlapping_boxes(
        overlap_tests.get_screen_vertices(triangles), 0, len(occluders), occluders
    ):
        _mark_occluded(triangles, occluders, pairs, len(pairs), scratch, lines, is_occluded)
    visible: NDArray = triangles[is_occluded == 0]
    return visible
