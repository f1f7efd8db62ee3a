"""Hierarchical Z (Hi-Z) occlusion culling: each 4x4 block's farthest depth rejects meshlets that lie behind it."""

from grove3d.jit import inline
from grove3d.jit.simd import (
    LANES,
    absolute,
    ints,
    lane_index,
    load,
    maximum,
    minimum,
    reduce_min,
    store,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.records import TILE_SIZE, MeshletDraw
from grove3d.rendering.backends.cpu.tile_records import Tile

_DEPTH_TOLERANCE = 1e-5
"""Relative depth by which rounding can put a vertex in front of its meshlet's bounding box."""
_LARGE_FLOAT = 3e38


@inline
def update_hiz_block(tile: Tile, block: int, plane_count: int) -> None:
    """Store the minimum reversed depth of `block`, which is its farthest, in `tile.hiz.depth`."""
    depth = tile.samples.depth[block * plane_count]
    for plane in range(1, plane_count):
        depth = minimum(depth, tile.samples.depth[block * plane_count + plane])
    tile.hiz.depth[(block & LANES - 1) * LANES + (block >> 4)] = reduce_min(depth)


@inline
def update_hiz(tile: Tile, plane_count: int) -> None:
    """Update Hi-Z for the blocks that deferred draws have written since the last call."""
    for index in range(tile.hiz.updated_count, tile.deferred.visible_block_count):
        update_hiz_block(tile, tile.deferred.visible_blocks[index], plane_count)
    tile.hiz.updated_count = tile.deferred.visible_block_count


@inline
def run_hiz_test(tile: Tile, draw: MeshletDraw) -> bool:
    """Set `tile.hiz.row_masks` to the blocks in the bounds of `draw` that do not occlude it. Return whether any."""
    near_depth = draw.near_depth * tile.viewport.depth_scale + tile.viewport.depth_bias
    near_depth = near_depth + absolute(near_depth) * _DEPTH_TOLERANCE if tile.viewport.depth_scale > 0 else _LARGE_FLOAT
    row_masks = ints(0)
    for column in range(LANES):
        row_masks = where(load(tile.hiz.depth, column * LANES) > near_depth, row_masks, row_masks | 1 << column)
    left, right = maximum(draw.left - tile.left, 0) >> 2, minimum(draw.right - tile.left, TILE_SIZE - 1) >> 2
    in_box = (lane_index() >= draw.top - tile.top >> 2) & (lane_index() <= draw.bottom - tile.top >> 2)
    row_masks = where(in_box, row_masks & (2 << right) - (1 << left), 0)
    store(tile.hiz.row_masks, 0, row_masks)
    return to_bitmask(row_masks != 0) != 0
