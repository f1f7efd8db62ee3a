"""Triangle assembly with Sutherland-Hodgman clipping, one triangle at a time and in float64.

This is the slow path, for meshlets that cross a clip plane or span a wide depth range. Clipping only determines
coverage: depth and shading use the unclipped triangle, so attributes are never clipped.
"""

from grove3d.jit import Ptr, f64, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    clear_lowest_bit,
    count_trailing_zeros,
    floats,
    ints,
    lane_index,
    load,
    lookup,
    maximum,
    minimum,
    store,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.clip_space import ClipPosition, compute_homogeneous_depth_plane
from grove3d.rendering.backends.common.records import GUARD_BAND, MESHLET_SIZE, TILE_SIZE
from grove3d.rendering.backends.cpu.tile_records import ClipVertex, Tile
from grove3d.rendering.backends.cpu.triangle_setup import (
    DepthPlane,
    ScreenPoint,
    project_vertices,
    set_up_triangles,
    transform_vertices,
)


@inline
def _compute_outcodes(tile: Tile, clip: ClipPosition) -> Ints:
    """Return Cohen-Sutherland outcodes: one bit for each side of the tile that a vertex is beyond, with a margin."""
    x, y, low, high = clip.x - clip.w * tile.x, clip.y - clip.w * tile.y, clip.w * -2.0, clip.w * (TILE_SIZE + 1)
    return where(x < low, 1, 0) | where(x > high, 2, 0) | where(y < low, 4, 0) | where(y > high, 8, 0)


@inline
def _load_clip_vertex(tile: Tile, vertex_index: int, vertex: ClipVertex) -> ClipPosition:
    position = tile.current.channels + vertex_index
    for row in range(4):
        m = tile.current.object.clip_from_object_f64 + 4 * row
        vertex.clip[row] = m[0] * position[0] + m[1] * position[MESHLET_SIZE] + m[2] * position[2 * MESHLET_SIZE] + m[3]
    # bit-identical to unclipped neighbours
    vertex.x = tile.assembly.screen_positions[vertex_index]
    vertex.y = tile.assembly.screen_positions[MESHLET_SIZE + vertex_index]
    return ClipPosition(vertex.clip[0], vertex.clip[1], vertex.clip[2], vertex.clip[3])


@inline
def _compute_plane_distance(plane: Ptr[f64], vertex: ClipVertex) -> float:
    return plane[0] * vertex.clip[0] + plane[1] * vertex.clip[1] + plane[2] * vertex.clip[2] + plane[3] * vertex.clip[3]


@inline
def _clip_polygon(source: Ptr[ClipVertex], count: int, plane: Ptr[f64], target: Ptr[ClipVertex]) -> int:
    """Clip `source` against `plane` into `target` (Sutherland and Hodgman 1974). Return the new vertex count."""
    output_count = 0
    for index in range(count):
        inner, outer = source[index], source[index + 1 if index + 1 < count else 0]
        inner_distance, outer_distance = _compute_plane_distance(plane, inner), _compute_plane_distance(plane, outer)
        if inner_distance >= 0:
            for component in range(4):
                target[output_count].clip[component] = inner.clip[component]
            target[output_count].x, target[output_count].y = inner.x, inner.y
            output_count = minimum(output_count + 1, LANES - 1)
        if (inner_distance >= 0) != (outer_distance >= 0):
            if (
                outer_distance >= 0
            ):  # interpolate from the inner vertex, so triangles sharing the edge get the same point
                inner, outer, inner_distance, outer_distance = outer, inner, outer_distance, inner_distance
            intersection, t = target[output_count], inner_distance / (inner_distance - outer_distance)
            for component in range(4):
                intersection.clip[component] = (
                    inner.clip[component] + (outer.clip[component] - inner.clip[component]) * t
                )
            intersection.x = intersection.clip[0] / intersection.clip[3]
            intersection.y = intersection.clip[1] / intersection.clip[3]
            output_count = minimum(output_count + 1, LANES - 1)
    return output_count


@inline
def _clamp_to_guard_band(values: Floats) -> Floats:
    return minimum(maximum(values, -GUARD_BAND), GUARD_BAND)


@inline
def _clip_and_set_up(tile: Tile, primitive: int, plane_count: int) -> None:
    packed_indices = tile.current.packed_indices[primitive]
    polygon = tile.assembly.clip_polygons
    scratch = tile.assembly.clip_polygons + LANES
    a = _load_clip_vertex(tile, packed_indices & 255, polygon[0])
    b = _load_clip_vertex(tile, packed_indices >> 8 & 255, polygon[1])
    _, ddx, ddy, center_depth = compute_homogeneous_depth_plane(
        a, b, _load_clip_vertex(tile, packed_indices >> 16 & 255, polygon[2])
    )
    count = 3
    for plane_index in range(6):
        plane, inside = tile.viewport.clip_planes + 4 * plane_index, True
        for index in range(count):
            inside &= _compute_plane_distance(plane, polygon[index]) >= 0
        if not inside:
            count, polygon, scratch = _clip_polygon(polygon, count, plane, scratch), scratch, polygon

    # Triangulate the polygon as a fan about its first vertex, one triangle per lane.
    first = ScreenPoint(_clamp_to_guard_band(floats(polygon[0].x)), _clamp_to_guard_band(floats(polygon[0].y)))
    x = y = next_x = next_y = floats(0.0)
    # `+ 0.0` promotes the float32 fields to float64, the type of `vertex_depth`.
    far_depth, near_depth = tile.viewport.near_depth + 0.0, tile.viewport.far_depth + 0.0
    for index in range(count):
        vertex, is_current, is_previous = polygon[index], lane_index() == index, lane_index() == index - 1
        x, y = where(is_current, vertex.x, x), where(is_current, vertex.y, y)
        next_x, next_y = where(is_previous, vertex.x, next_x), where(is_previous, vertex.y, next_y)
        vertex_depth = vertex.clip[2] / vertex.clip[3]
        far_depth, near_depth = minimum(vertex_depth, far_depth), maximum(vertex_depth, near_depth)
    start_depth = center_depth + ddx * tile.x + ddy * tile.y
    depth_plane = DepthPlane(floats(start_depth), floats(ddx), floats(ddy), floats(far_depth), floats(near_depth))
    second = ScreenPoint(_clamp_to_guard_band(x), _clamp_to_guard_band(y))
    third = ScreenPoint(_clamp_to_guard_band(next_x), _clamp_to_guard_band(next_y))
    cull_sign = tile.current.state.cull_sign * tile.current.object.winding
    set_up_triangles(
        tile, lane_index() < count - 1, ints(primitive), (first, second, third), depth_plane, cull_sign, plane_count
    )


@kernel
def assemble_clipped_triangles(tile: Tile, plane_count: int) -> None:
    """Clip and set up the current meshlet's triangles, skipping those that are trivially outside the tile."""
    for start in range(0, tile.current.vertex_count, LANES):
        clip = transform_vertices(tile, start)
        project_vertices(tile, start, clip)
        store(tile.assembly.outcodes, start, _compute_outcodes(tile, clip))
    for start in range(0, tile.current.primitive_count, LANES):
        packed_indices = load(tile.current.packed_indices, start)
        shared_outcodes = (
            lookup(tile.assembly.outcodes, packed_indices)
            & lookup(tile.assembly.outcodes, packed_indices >> 8)
            & lookup(tile.assembly.outcodes, packed_indices >> 16)
        )
        remaining_bits = to_bitmask((shared_outcodes == 0) & (lane_index() < tile.current.primitive_count - start))
        while remaining_bits:
            _clip_and_set_up(tile, start + count_trailing_zeros(remaining_bits), plane_count)
            remaining_bits = clear_lowest_bit(remaining_bits)
