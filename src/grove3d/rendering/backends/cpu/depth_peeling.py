"""Depth peeling in the rasteriser, so that peeled passes keep deferred shading. See DepthPeel."""

from grove3d.jit import inline
from grove3d.jit.simd import Floats, Mask, absolute, floats, from_bitmask, gather, is_not_null, maximum, minimum
from grove3d.rendering.backends.common.pixels import compute_block_coordinates, count_color_planes
from grove3d.rendering.backends.cpu.tile_records import SETUP_SIZE, Tile
from grove3d.rendering.outputs import DEPTH_CLEAR_VALUE


@inline
def _compute_center_depth(tile: Tile, triangle: int, depth_delta: Floats, plane_count: int) -> Floats:
    """Return the reversed depth of `triangle` at the pixel centres, each of which is the mean of its samples."""
    setup, total = tile.setup, 0.0
    for plane in range(count_color_planes(plane_count)):
        total += setup.depth_start[plane * SETUP_SIZE + triangle]
    depth = depth_delta + total / count_color_planes(plane_count)
    return minimum(maximum(depth, setup.far_depth[triangle]), setup.near_depth[triangle])


@inline
def _convert_to_reversed_depth(tile: Tile, x: Floats, y: Floats, distance: Floats) -> Floats:
    """Solve z = -`distance` for the reversed depth, where z is the ratio of rows 2 and 3 of `view_from_clip`."""
    z_row, w_row = tile.viewport.view_from_clip + 8, tile.viewport.view_from_clip + 12
    offset = (
        (distance * w_row[0] + z_row[0]) * x + (distance * w_row[1] + z_row[1]) * y + distance * w_row[3] + z_row[3]
    )
    return -offset / (distance * w_row[2] + z_row[2])


@inline
def run_peel_test(tile: Tile, triangle: int, block: int, depth_delta: Floats, plane_count: int) -> Mask:
    """Return the pixels of `block` in which `triangle` is not peeled. `depth_delta` is its depth from `depth_start`."""
    peel, viewport = tile.current.object.view.peel, tile.viewport
    if not is_not_null(peel):
        return from_bitmask(-1)
    column, row = compute_block_coordinates(block)
    x, y = minimum(column + tile.left, viewport.width - 1), minimum(row + tile.top, viewport.height - 1)
    distance: Floats = gather(peel.distances, y * viewport.width + x)
    limit = distance + absolute(distance) * peel.bias
    depth_limit = _convert_to_reversed_depth(tile, floats(column) + tile.x, floats(row) + tile.y, limit)
    return (distance == DEPTH_CLEAR_VALUE) | (
        _compute_center_depth(tile, triangle, depth_delta, plane_count) < depth_limit
    )
