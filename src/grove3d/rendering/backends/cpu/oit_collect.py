"""Order-independent transparency (OIT), first step: blend fragments and store them in per-block linked lists.

Meshlets arrive roughly back to front, so fragments are blended on arrival. A block that receives one out of depth order
is flagged, and `oit_sort` sorts and blends it again. Float samples are blended only then, in sorted or arrival order.
"""

from grove3d.jit import Ptr, inline, kernel
from grove3d.jit.simd import LANES, Floats, Ints, floats, from_bitmask, ints, maximum, store, to_bitmask
from grove3d.rendering.backends.common.blending import blend_pixels
from grove3d.rendering.backends.common.pixels import count_color_planes
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, MESHLET_SIZE
from grove3d.rendering.backends.cpu.forward_shading import (
    load_shaded_colors,
    record_aov_fragments,
    shade_queued_fragments,
)
from grove3d.rendering.backends.cpu.tile_records import BLOCKS_PER_TILE, WORD_SHIFT, WORD_SIZE, Tile


@inline
def _begin_oit_run(tile: Tile, plane_count: int) -> None:
    for sample in range(BLOCKS_PER_TILE * count_color_planes(plane_count)):
        tile.oit.base_color[sample], tile.oit.near_depth[sample] = tile.samples.color[sample], floats(EMPTY_DEPTH)
    for block in range(0, BLOCKS_PER_TILE, LANES):
        store(tile.oit.list_heads, block, ints(-1))
    for word in range(BLOCKS_PER_TILE // WORD_SIZE):
        tile.oit.unsorted_block_bits[word] = 0


@inline
def _blend_in_arrival_order(
    tile: Tile, block: int, depths: Ptr[Floats], colors: Ints, blend_code: int, plane_count: int, is_float: int
) -> None:
    """Blend `colors` over `block`, and flag it as unsorted if any sample is not nearer than all before it."""
    out_of_order = from_bitmask(0)
    for plane in range(count_color_planes(plane_count)):
        sample, depth = block * count_color_planes(plane_count) + plane, depths[plane]
        out_of_order |= (depth > EMPTY_DEPTH) & (depth <= tile.oit.near_depth[sample])
        tile.oit.near_depth[sample] = maximum(depth, tile.oit.near_depth[sample])
        if not is_float:
            is_covered = depth > EMPTY_DEPTH
            tile.samples.color[sample] = blend_pixels(tile.samples.color[sample], colors, is_covered, blend_code)
    tile.oit.unsorted_block_bits[block >> WORD_SHIFT] |= (to_bitmask(out_of_order) != 0) << (block & WORD_SIZE - 1)


@kernel
def collect_oit_fragments(tile: Tile, plane_count: int, is_float: int) -> None:
    """Shade the current draw's queued fragments, blend them, and link their segments into the OIT lists."""
    if not tile.queue.first_segment:
        _begin_oit_run(tile, plane_count)
    shade_queued_fragments(tile, plane_count)
    blend_code = tile.current.shader.merger_state if is_float else tile.current.state.blend
    needs_aov_depth = tile.frame.needs_aov_depth and tile.current.state.writes_aov_depth
    first_order = tile.current.object.first_order
    source_primitives = tile.draws[tile.current.draw_index].meshlet.source_primitives
    for segment_index in range(tile.queue.first_segment, tile.queue.segment_count):
        segment, depths = tile.queue.segments[segment_index], tile.queue.segment_depths + segment_index * plane_count
        block, colors = segment.block, load_shaded_colors(tile, segment)
        segment.blend_code = blend_code
        segment.order = first_order + source_primitives[segment.primitive_id & MESHLET_SIZE - 1]
        segment.previous, tile.oit.list_heads[block] = tile.oit.list_heads[block], segment_index
        _blend_in_arrival_order(tile, block, depths, colors, blend_code, plane_count, is_float)
        if needs_aov_depth:
            record_aov_fragments(tile, segment, depths[plane_count - 1] > EMPTY_DEPTH, depths[plane_count - 1], colors)
    tile.queue.first_segment, tile.queue.start = tile.queue.segment_count, tile.queue.end
