"""Point and line assembly: each primitive is expanded to a screen-space quad of two triangles, sized in pixels."""

from grove3d.jit import Ptr, f64, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Doubles,
    Floats,
    Ints,
    Mask,
    absolute,
    doubles,
    floats,
    lane_index,
    load,
    lookup,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from grove3d.rendering.backends.common.clip_space import (
    OUTLINE_DEPTH_BIAS,
    SUBPIXELS,
    ClipPosition,
    compute_homogeneous_depth_plane,
)
from grove3d.rendering.backends.common.records import GUARD_BAND, MESHLET_SIZE
from grove3d.rendering.backends.cpu.tile_records import Tile
from grove3d.rendering.backends.cpu.triangle_setup import (
    DepthPlane,
    ScreenPoint,
    compute_max_depth_slope,
    set_up_triangles,
    transform_vertices,
)


@inline
def _load_clip_position(tile: Tile, vertex: Ints) -> ClipPosition:
    x, y = lookup(tile.assembly.clip_positions, vertex), lookup(tile.assembly.clip_positions + MESHLET_SIZE, vertex)
    return ClipPosition(
        x,
        y,
        lookup(tile.assembly.clip_positions + 2 * MESHLET_SIZE, vertex),
        lookup(tile.assembly.clip_positions + 3 * MESHLET_SIZE, vertex),
    )


@inline
def _to_float64(point: ClipPosition) -> ClipPosition:
    return ClipPosition(doubles(point.x), doubles(point.y), doubles(point.z), doubles(point.w))


@inline
def _compute_plane_distance(plane: Ptr[f64], point: ClipPosition) -> Doubles:
    distance: Doubles = point.x * plane[0] + point.y * plane[1] + point.z * plane[2] + point.w * plane[3]
    return distance


@inline
def _interpolate_position(a: ClipPosition, b: ClipPosition, t: Doubles) -> ClipPosition:
    x, y = a.x + (b.x - a.x) * t, a.y + (b.y - a.y) * t
    return ClipPosition(floats(x), floats(y), floats(a.z + (b.z - a.z) * t), floats(a.w + (b.w - a.w) * t))


@inline
def _clip_lines(tile: Tile, tail: ClipPosition, head: ClipPosition) -> tuple[Mask, ClipPosition, ClipPosition]:
    """Clip lines to the six clip planes (Liang and Barsky 1984). Return which remain, and their new end points."""
    a, b = _to_float64(tail), _to_float64(head)
    t_enter, t_exit = doubles(0.0), doubles(1.0)
    for plane_index in range(6):
        plane = tile.viewport.clip_planes + 4 * plane_index
        distance_a, distance_b = _compute_plane_distance(plane, a), _compute_plane_distance(plane, b)
        t = distance_a / (distance_a - distance_b)
        t_enter = where(distance_a < 0.0, where(distance_b < 0.0, 2.0, maximum(t, t_enter)), t_enter)
        t_exit = where(distance_b < 0.0, minimum(t, t_exit), t_exit)
    return t_enter <= t_exit, _interpolate_position(a, b, t_enter), _interpolate_position(a, b, t_exit)


@inline
def _project_to_screen(point: ClipPosition) -> tuple[ScreenPoint, Floats]:
    """Return the screen position of `point`, clamped to the guard band, and its reversed depth."""
    scale = 1.0 / point.w
    x, y = maximum(point.x * scale, -GUARD_BAND), maximum(point.y * scale, -GUARD_BAND)
    return ScreenPoint(minimum(x, GUARD_BAND), minimum(y, GUARD_BAND)), point.z * scale


@inline
def _compute_outline_cull_and_bias(
    tile: Tile, a: ClipPosition, b: ClipPosition, c: ClipPosition
) -> tuple[Mask, Floats]:
    """Return which triangles pass face culling, and the depth bias that keeps their outlines in front of them."""
    area, ddx, ddy, _ = compute_homogeneous_depth_plane(_to_float64(a), _to_float64(b), _to_float64(c))
    depth_a, depth_b, depth_c = a.z / a.w, b.z / b.w, c.z / c.w
    far_depth, near_depth = minimum(depth_a, minimum(depth_b, depth_c)), maximum(depth_a, maximum(depth_b, depth_c))
    slope = compute_max_depth_slope(DepthPlane(depth_a, floats(ddx), floats(ddy), far_depth, near_depth))
    bias = slope * (tile.current.state.primitive_size * 0.5 + 1.0) + absolute(depth_a) * OUTLINE_DEPTH_BIAS
    is_visible = area * (tile.current.state.cull_sign * tile.current.object.winding) <= 0.0
    return is_visible, minimum(maximum(bias, 0.0), 1e30 * tile.current.state.has_outline_bias)


@inline
def _set_up_quads(tile: Tile, start: int, plane_count: int, vertices_per_primitive: int) -> None:
    """Set up the quads of 16 points or lines of the current meshlet, from primitive `start`."""
    packed_indices, primitives = load(tile.current.packed_indices, start), lane_index() + start
    active, bias = primitives < tile.current.primitive_count, floats(0.0)
    a = _load_clip_position(tile, packed_indices)
    b = _load_clip_position(tile, packed_indices >> 8) if vertices_per_primitive == 2 else a
    if tile.current.state.is_outline:
        passed, bias = _compute_outline_cull_and_bias(
            tile, a, _load_clip_position(tile, packed_indices >> 8), _load_clip_position(tile, packed_indices >> 16)
        )
        active &= passed
    if tile.draws[tile.current.draw_index].needs_clipping:
        passed, a, b = _clip_lines(tile, a, b)
        active &= passed
    (tail, tail_depth), (head, head_depth) = _project_to_screen(a), _project_to_screen(b)

    primitive_size = tile.current.state.primitive_size
    half_width = (primitive_size if plane_count > 1 else maximum(primitive_size, 1.0)) * 0.5
    x, y = head.x - tail.x, head.y - tail.y
    length_squared = x * x + y * y
    if vertices_per_primitive == 1:
        tie_offset = (plane_count == 1) / SUBPIXELS  # as in OpenGL, a point on a pixel boundary rounds right and up
        tail = ScreenPoint(tail.x + (tie_offset - half_width), tail.y - tie_offset)
        head = ScreenPoint(head.x + (tie_offset + half_width), head.y - tie_offset)
        side_offset, ddx, ddy = ScreenPoint(floats(0.0), floats(half_width)), floats(0.0), floats(0.0)
    else:
        ddx, ddy = (head_depth - tail_depth) * x / length_squared, (head_depth - tail_depth) * y / length_squared
        active &= length_squared > 0.0
        if plane_count > 1:
            side_offset = ScreenPoint(-y * half_width / sqrt(length_squared), x * half_width / sqrt(length_squared))
        else:  # OpenGL's rule for aliased lines: the width is measured along the minor axis
            side_offset = ScreenPoint(
                where(absolute(x) >= absolute(y), 0.0, half_width), where(absolute(x) >= absolute(y), half_width, 0.0)
            )
    start_depth = tail_depth + bias + ddx * (tile.x - tail.x) + ddy * (tile.y - tail.y)
    depth_plane = DepthPlane(
        start_depth, ddx, ddy, minimum(tail_depth, head_depth) + bias, maximum(tail_depth, head_depth) + bias
    )

    first = ScreenPoint(tail.x - side_offset.x, tail.y - side_offset.y)
    third = ScreenPoint(head.x + side_offset.x, head.y + side_offset.y)
    for triangle_index in range(2):
        second = (
            ScreenPoint(head.x - side_offset.x, head.y - side_offset.y)
            if triangle_index
            else ScreenPoint(tail.x + side_offset.x, tail.y + side_offset.y)
        )
        set_up_triangles(tile, active, primitives, (first, second, third), depth_plane, 0.0, plane_count)


@kernel
def assemble_points_or_lines(tile: Tile, plane_count: int, vertices_per_primitive: int) -> None:
    for start in range(0, tile.current.vertex_count, LANES):
        clip = transform_vertices(tile, start)
        for component in range(4):
            store(tile.assembly.clip_positions, component * MESHLET_SIZE + start, clip[component])
    for start in range(0, tile.current.primitive_count, LANES):
        _set_up_quads(tile, start, plane_count, vertices_per_primitive)
