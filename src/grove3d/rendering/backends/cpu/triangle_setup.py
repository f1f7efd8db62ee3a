"""Triangle setup: exact integer edge functions and depth planes from screen positions, 16 triangles at a time.

Vertices snap to 1/256 pixel. Coverage follows OpenGL's bottom-left fill rule, so rasterisation is watertight: a sample
on a shared edge belongs to exactly one triangle. Depth is interpolated from the unsnapped vertices.
"""

from typing import NamedTuple

from grove3d.jit import inline
from grove3d.jit.simd import (
    LANES,
    Doubles,
    Floats,
    Ints,
    Mask,
    absolute,
    call_indirect,
    doubles,
    floats,
    floor,
    from_bitmask,
    ints,
    load,
    maximum,
    minimum,
    multiply_add,
    round_to_ints,
    store,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.clip_space import POLYGON_OFFSET_UNIT, SUBPIXEL_BITS, SUBPIXELS, ClipPosition
from grove3d.rendering.backends.common.pixels import MAX_SAMPLE_OFFSET, get_sample_offset
from grove3d.rendering.backends.common.records import MESHLET_BITS, MESHLET_SIZE, TILE_SIZE
from grove3d.rendering.backends.cpu.tile_records import SETUP_SIZE, Tile, TriangleSetup

_MAX_INT32_DISTANCE = 48 * SUBPIXELS
"""Cross products of positions within this many subpixels of the tile fit in 32 bits."""
_MAX_SUBPIXEL_DISTANCE = 2**23
"""Upper bound on the subpixel distance from a tile to a position in the guard band. Snapped NaN exceeds it."""
_MAX_EDGE_VALUE = 2.0**30
"""An edge function of this magnitude at the tile's origin cannot change sign within the tile."""


class ScreenPoint(NamedTuple):
    x: Floats
    y: Floats


class DepthPlane(NamedTuple):
    """Reversed depth at the tile's first pixel, its gradients per pixel, and the range to clamp it to."""

    start: Floats
    ddx: Floats
    ddy: Floats
    far_depth: Floats
    near_depth: Floats


@inline
def _transform_component(tile: Tile, row: int, x: Floats, y: Floats, z: Floats) -> Floats:
    m = tile.current.object.clip_from_object + 4 * row
    return multiply_add(x, m[0], multiply_add(y, m[1], multiply_add(z, m[2], m[3])))


@inline
def transform_vertices(tile: Tile, start: int) -> ClipPosition:
    """Return the clip-space positions of 16 vertices of the current meshlet, from vertex `start`."""
    x = load(tile.current.channels, start)
    y = load(tile.current.channels, MESHLET_SIZE + start)
    z = load(tile.current.channels, 2 * MESHLET_SIZE + start)
    return ClipPosition(
        _transform_component(tile, 0, x, y, z),
        _transform_component(tile, 1, x, y, z),
        _transform_component(tile, 2, x, y, z),
        _transform_component(tile, 3, x, y, z),
    )


@inline
def project_vertices(tile: Tile, start: int, clip: ClipPosition) -> None:
    """Store the screen position and reversed depth of 16 vertices in `tile.assembly.screen_positions`."""
    scale = 1.0 / clip.w
    store(tile.assembly.screen_positions, start, clip.x * scale)
    store(tile.assembly.screen_positions, MESHLET_SIZE + start, clip.y * scale)
    store(tile.assembly.screen_positions, 2 * MESHLET_SIZE + start, clip.z * scale)


@inline
def compute_max_depth_slope(plane: DepthPlane) -> Floats:
    """Return the maximum change of depth per pixel, limited to the depth range of `plane`."""
    return minimum(maximum(absolute(plane.ddx), absolute(plane.ddy)), plane.near_depth - plane.far_depth)


class _FixedPoint(NamedTuple):
    """A position in subpixels, relative to the centre of the tile's first pixel."""

    x: Ints
    y: Ints


class _WideProduct(NamedTuple):
    """The value `quotient * SUBPIXELS + remainder`, which may exceed 32 bits."""

    quotient: Ints
    remainder: Ints


@inline
def _snap_to_subpixels(tile: Tile, point: ScreenPoint) -> _FixedPoint:
    x, y = round_to_ints(point.x * SUBPIXELS), round_to_ints(point.y * SUBPIXELS)
    return _FixedPoint(x - int(tile.x * SUBPIXELS), y - int(tile.y * SUBPIXELS))


@inline
def _compute_min_max(a: Ints, b: Ints, c: Ints) -> tuple[Ints, Ints]:
    return minimum(a, minimum(b, c)), maximum(a, maximum(b, c))


@inline
def _contains_sample(box_min: _FixedPoint, box_max: _FixedPoint, plane_count: int) -> Mask:
    """Return which boxes contain a sample position. Most triangles of a dense mesh fall between samples."""
    has_sample = from_bitmask(0)
    for plane in range(plane_count):
        x, y = get_sample_offset(plane_count, plane)
        x, y = x * (SUBPIXELS // 8), y * (SUBPIXELS // 8)
        has_sample |= (x - box_min.x & SUBPIXELS - 1 <= box_max.x - box_min.x) & (
            y - box_min.y & SUBPIXELS - 1 <= box_max.y - box_min.y
        )
    return has_sample


@inline
def _compute_cross_int32(tail: _FixedPoint, head: _FixedPoint) -> Ints:
    return tail.x * head.y - tail.y * head.x


@inline
def _compute_cross_float64(tail: _FixedPoint, head: _FixedPoint) -> tuple[Doubles, _WideProduct]:
    value = doubles(tail.x) * doubles(head.y) - doubles(tail.y) * doubles(head.x)
    quotient = floor(value * (1 / SUBPIXELS))
    return value, _WideProduct(
        ints(minimum(maximum(quotient, -_MAX_EDGE_VALUE), _MAX_EDGE_VALUE)), ints(value - quotient * SUBPIXELS)
    )


@inline
def _compute_edge_functions(
    a: _FixedPoint, b: _FixedPoint, c: _FixedPoint, fits_int32: bool
) -> tuple[Ints, _WideProduct, _WideProduct, _WideProduct]:
    """Return a value with the sign of the area, and the three edge functions at the tile's first pixel."""
    if fits_int32:
        ab, bc, ca, zero = _compute_cross_int32(a, b), _compute_cross_int32(b, c), _compute_cross_int32(c, a), ints(0)
        return ab + bc + ca, _WideProduct(zero, ab), _WideProduct(zero, bc), _WideProduct(zero, ca)
    first, second, third = _compute_cross_float64(a, b), _compute_cross_float64(b, c), _compute_cross_float64(c, a)
    area = first[0] + second[0] + third[0]
    return where(area > 0.0, 1, where(area < 0.0, -1, 0)), first[1], second[1], third[1]


@inline
def _store_edge(
    setup: TriangleSetup,
    edge: int,
    tail: _FixedPoint,
    head: _FixedPoint,
    value: _WideProduct,
    area_sign: Ints,
    plane_count: int,
) -> None:
    step_x = (tail.y - head.y) * area_sign
    step_y = (head.x - tail.x) * area_sign
    index = edge * SETUP_SIZE + setup.count
    # Fill rule: only left and bottom edges include the samples that lie exactly on them.
    biased_remainder = value.remainder * area_sign + (step_x - 1 - (step_y >> 31) >> 31)
    start = value.quotient * area_sign + (biased_remainder >> SUBPIXEL_BITS)
    remainder = biased_remainder & SUBPIXELS - 1
    store(setup.step_x, index, step_x)
    store(setup.step_y, index, step_y)
    for plane in range(plane_count):
        x, y = get_sample_offset(plane_count, plane)
        sample_delta = (remainder >> SUBPIXEL_BITS - 3) + step_x * x + step_y * y >> 3  # the offset is in 1/8 pixel
        store(setup.edge_start, plane * 3 * SETUP_SIZE + index, start + sample_delta if x else start)


@inline
def _store_depth_plane(tile: Tile, setup: TriangleSetup, depth: DepthPlane, plane_count: int) -> None:
    """Apply polygon offset and the depth range to `depth`, and store it for each sample plane."""
    state, units = tile.current.state, POLYGON_OFFSET_UNIT * tile.current.state.offset_units
    # In perspective, offset units scale with each pixel's own depth. A constant offset taken from the near end of a
    # large triangle would be far too large at its far end.
    is_perspective = depth.far_depth > 0.0
    offset = compute_max_depth_slope(depth) * state.offset_factor + where(
        is_perspective, 0.0, absolute(depth.near_depth) * units
    )
    bias = tile.viewport.depth_bias - offset * tile.viewport.depth_scale
    scale = where(is_perspective, floats(1 - units), 1.0) * tile.viewport.depth_scale
    ddx, ddy, start = depth.ddx * scale, depth.ddy * scale, multiply_add(depth.start, scale, bias)
    store(setup.depth_ddx, setup.count, ddx)
    store(setup.depth_ddy, setup.count, ddy)
    mapped_far, mapped_near = multiply_add(depth.far_depth, scale, bias), multiply_add(depth.near_depth, scale, bias)
    store(setup.far_depth, setup.count, minimum(mapped_far, mapped_near))
    store(setup.near_depth, setup.count, maximum(mapped_far, mapped_near))
    for plane in range(plane_count):
        x, y = get_sample_offset(plane_count, plane)
        sample_depth = multiply_add(ddx, x / 8, multiply_add(ddy, y / 8, start))
        store(setup.depth_start, plane * SETUP_SIZE + setup.count, sample_depth if x else start)


@inline
def flush_triangles(tile: Tile) -> None:
    """Rasterise the triangles in `tile.setup`, and clear it."""
    setup = tile.setup
    if setup.count:
        call_indirect(tile.frame.kernels.rasterise[tile.current.state.is_deferred], tile)
        setup.count = setup.active_bits = 0


@inline
def set_up_triangles(
    tile: Tile,
    active: Mask,
    primitives: Ints,
    points: tuple[ScreenPoint, ScreenPoint, ScreenPoint],
    depth: DepthPlane,
    cull_sign: float,
    plane_count: int,
) -> None:
    """Append the `active` triangles to `tile.setup`, and flush it when it is full.

    `cull_sign` is 1 to cull clockwise triangles, -1 to cull counter-clockwise ones, or 0.
    """
    a = _snap_to_subpixels(tile, points[0])
    b = _snap_to_subpixels(tile, points[1])
    c = _snap_to_subpixels(tile, points[2])
    (min_x, max_x), (min_y, max_y) = _compute_min_max(a.x, b.x, c.x), _compute_min_max(a.y, b.y, c.y)
    sample_margin = int(MAX_SAMPLE_OFFSET * SUBPIXELS) * (plane_count > 1)
    left = maximum(min_x + (SUBPIXELS - 1 - sample_margin) >> SUBPIXEL_BITS, 0)
    top = maximum(min_y + (SUBPIXELS - 1 - sample_margin) >> SUBPIXEL_BITS, 0)
    right = minimum(max_x + sample_margin >> SUBPIXEL_BITS, tile.last_x)
    bottom = minimum(max_y + sample_margin >> SUBPIXEL_BITS, tile.last_y)
    active &= (
        (left <= right)
        & (top <= bottom)
        & (minimum(min_x, min_y) >= -_MAX_SUBPIXEL_DISTANCE)
        & (maximum(max_x, max_y) <= _MAX_SUBPIXEL_DISTANCE)
    )
    if plane_count > 1:
        active &= _contains_sample(_FixedPoint(min_x, min_y), _FixedPoint(max_x, max_y), plane_count)

    exceeds_int32 = (minimum(min_x, min_y) < -_MAX_INT32_DISTANCE) | (
        maximum(max_x, max_y) > TILE_SIZE * SUBPIXELS + _MAX_INT32_DISTANCE
    )
    area, ab, bc, ca = _compute_edge_functions(a, b, c, not to_bitmask(active & exceeds_int32))
    area_sign = area >> 31 | 1
    active &= (area != 0) & (area_sign != int(cull_sign))
    if not to_bitmask(active):
        return
    setup = tile.setup
    _store_edge(setup, 0, a, b, ab, area_sign, plane_count)
    _store_edge(setup, 1, b, c, bc, area_sign, plane_count)
    _store_edge(setup, 2, c, a, ca, area_sign, plane_count)
    _store_depth_plane(tile, setup, depth, plane_count)
    store(setup.left, setup.count, left >> 2)
    store(setup.right, setup.count, right >> 2)
    store(setup.top, setup.count, top >> 2)
    store(setup.bottom, setup.count, bottom >> 2)
    store(setup.primitive_id, setup.count, primitives | tile.current.draw_index << MESHLET_BITS)
    setup.active_bits, setup.count = setup.active_bits | to_bitmask(active) << setup.count, setup.count + LANES
    if setup.count == SETUP_SIZE:
        flush_triangles(tile)
