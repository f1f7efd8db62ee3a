"""Deferred shading from the visibility buffer: each visible triangle is shaded once per pixel, even with MSAA."""

from grove3d.jit import inline, noinline
from grove3d.jit.simd import call_indirect, expand, from_bitmask, to_bitmask, where
from grove3d.rendering.backends.common.pixels import count_color_planes
from grove3d.rendering.backends.common.records import MESHLET_BITS, MESHLET_SIZE
from grove3d.rendering.backends.cpu.fine_raster import QueueCounts, enqueue_fragments
from grove3d.rendering.backends.cpu.tile_records import Tile


@inline
def select_draw(tile: Tile, draw_index: int) -> None:
    """Make `draw_index` the tile's current draw."""
    draw = tile.draws[draw_index]
    obj = tile.objects[draw.object_index]
    tile.current.draw_index = draw_index
    tile.current.object = obj
    tile.current.shader = obj.batch.program
    tile.current.state = obj.batch.state
    tile.current.channels = draw.channels
    meshlet = draw.meshlet
    tile.current.packed_indices = meshlet.packed_indices
    tile.current.vertex_count = meshlet.vertex_count
    tile.current.primitive_count = meshlet.primitive_count


@inline
def clear_fragment_queue(tile: Tile) -> None:
    tile.queue.segment_count = tile.queue.first_segment = tile.queue.start = tile.queue.end = 0


@inline
def run_color_shader(tile: Tile) -> None:
    """Shade the current draw's queued fragments."""
    call_indirect(tile.current.shader.code_address, tile)
    if tile.merger.is_active:
        call_indirect(tile.frame.float_kernels.unpack_colors, tile)


@inline
def _enqueue_block(tile: Tile, counts: QueueCounts, block: int, draw_index: int, plane_count: int) -> QueueCounts:
    """Queue one fragment per pixel of `block` and visible primitive of `draw_index`, at its first sample."""
    primitive_ids = tile.samples.primitive_ids + block * plane_count
    for plane in range(count_color_planes(plane_count)):
        mask = primitive_ids[plane] >> MESHLET_BITS == draw_index
        for earlier_plane in range(plane):
            mask &= primitive_ids[plane] != primitive_ids[earlier_plane]
        if not plane or to_bitmask(mask):
            counts = enqueue_fragments(tile, counts, block, mask, primitive_ids[plane] & MESHLET_SIZE - 1, plane)
    return counts


@inline
def _store_colors(tile: Tile, plane_count: int) -> None:
    """Write each shaded fragment to all samples of its pixel that have the same primitive id."""
    for segment_index in range(tile.queue.segment_count):
        segment = tile.queue.segments[segment_index]
        mask, primitive_ids = from_bitmask(segment.pixel_bits), tile.samples.primitive_ids + segment.block * plane_count
        shaded = expand(tile.queue.shaded_colors, segment.start, mask)
        colors = tile.samples.color + segment.block * count_color_planes(plane_count)
        for plane in range(count_color_planes(plane_count)):
            colors[plane] = where(
                mask if plane_count == 1 else mask & (primitive_ids[plane] == primitive_ids[segment.primitive_id]),
                shaded,
                colors[plane],
            )


@noinline
def shade_pending_draws(tile: Tile, plane_count: int) -> None:
    """Shade the samples of the pending draws that are still visible, and clear the pending list."""
    first = 0
    for pending_index in range(tile.deferred.pending_count):
        pending, counts = tile.deferred.pending_draws[pending_index], QueueCounts(0, 0)
        for index in range(first, pending.block_end):
            counts = _enqueue_block(tile, counts, tile.deferred.visible_blocks[index], pending.draw_index, plane_count)
        first = pending.block_end
        if counts.segment_count:
            tile.queue.segment_count, tile.queue.end = counts
            select_draw(tile, pending.draw_index)
            run_color_shader(tile)
            if tile.merger.is_active:
                call_indirect(tile.frame.float_kernels.store_deferred, tile)
            else:
                _store_colors(tile, plane_count)
            clear_fragment_queue(tile)
    tile.deferred.pending_count = tile.deferred.visible_block_count = tile.hiz.updated_count = 0
