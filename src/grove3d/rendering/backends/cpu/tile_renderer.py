"""The second pass of a frame: threads take tiles from an atomic counter and render each one entirely in cache.

Each meshlet in a tile's bin goes through the Hi-Z test, primitive assembly, setup and rasterisation. Opaque meshlets
fill a visibility buffer that is shaded at the end of their run. The result does not depend on the thread count.
"""

from grove3d.jit import inline, kernel
from grove3d.jit.simd import (
    LANES,
    call_indirect,
    fetch_and_increment,
    floats,
    ints,
    is_not_null,
    minimum,
    prefetch,
    store,
)
from grove3d.rendering.backends.common.pixels import count_color_planes
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, MESHLET_SIZE, TILE_SIZE
from grove3d.rendering.backends.cpu.binning import fill_tile_bin
from grove3d.rendering.backends.cpu.deferred_shading import clear_fragment_queue, select_draw, shade_pending_draws
from grove3d.rendering.backends.cpu.hierarchical_z import run_hiz_test, update_hiz
from grove3d.rendering.backends.cpu.resolve import prefetch_output, resolve_tile
from grove3d.rendering.backends.cpu.tile_records import (
    BLOCKS_PER_TILE,
    MAX_PENDING_DRAWS,
    MAX_VISIBLE_BLOCKS,
    NO_ID,
    Tile,
)
from grove3d.rendering.backends.cpu.triangle_setup import flush_triangles
from grove3d.rendering.drawlist.records import SORTED

NO_TILE = -1
_PREFETCH_DISTANCE = 16


@inline
def _set_tile_origin(tile: Tile) -> None:
    column_count = tile.frame.tile_column_count
    tile.left, tile.top = tile.tile_index % column_count * TILE_SIZE, tile.tile_index // column_count * TILE_SIZE
    tile.x, tile.y = tile.left + 0.5 - tile.viewport.center_x, tile.top + 0.5 - tile.viewport.center_y
    tile.last_x = minimum(tile.viewport.scissor[2] - tile.left, TILE_SIZE - 1)
    tile.last_y = minimum(tile.viewport.scissor[3] - tile.top, TILE_SIZE - 1)


@inline
def _clear_tile(tile: Tile, plane_count: int) -> None:
    for index in range(BLOCKS_PER_TILE * plane_count):
        tile.samples.depth[index], tile.samples.primitive_ids[index] = floats(EMPTY_DEPTH), ints(NO_ID)
    for index in range(BLOCKS_PER_TILE * count_color_planes(plane_count)):
        tile.samples.color[index] = ints(tile.viewport.background)
    for index in range(BLOCKS_PER_TILE * plane_count * tile.frame.uses_stencil):
        tile.samples.stencil[index] = ints(0)
    for block in range(BLOCKS_PER_TILE * tile.frame.needs_aov_depth):
        tile.samples.aov_depth[block] = floats(EMPTY_DEPTH)
    for block in range(0, BLOCKS_PER_TILE, LANES):
        store(tile.hiz.depth, block, floats(EMPTY_DEPTH))
        store(tile.deferred.last_visible_draw, block, ints(NO_ID))
    tile.deferred.pending_count = tile.deferred.visible_block_count = tile.hiz.updated_count = tile.queue.overflowed = 0
    tile.merger.is_active = 0
    clear_fragment_queue(tile)


@inline
def _draw_meshlet(tile: Tile, draw_index: int) -> None:
    """Rasterise draw `draw_index`, then shade its queued fragments or add it to the pending deferred draws."""
    kernels, initial_block_count = tile.frame.kernels, tile.deferred.visible_block_count
    select_draw(tile, draw_index)
    vertices_per_primitive = tile.current.state.vertices_per_primitive
    needs_clipping = tile.draws[draw_index].needs_clipping and vertices_per_primitive == 3
    call_indirect(kernels.assemble[0 if needs_clipping else vertices_per_primitive], tile)
    flush_triangles(tile)
    if tile.queue.segment_count > tile.queue.first_segment:
        is_sorted, float_kernels = tile.current.state.run_kind == SORTED, tile.frame.float_kernels
        if tile.merger.is_active:
            call_indirect(float_kernels.collect_oit if is_sorted else float_kernels.shade_forward, tile)
        else:
            call_indirect(kernels.collect_oit if is_sorted else kernels.shade_forward, tile)
    elif tile.frame.needs_shading and tile.deferred.visible_block_count > initial_block_count:
        pending = tile.deferred.pending_draws[tile.deferred.pending_count]
        pending.draw_index = draw_index
        pending.block_end = tile.deferred.visible_block_count
        tile.deferred.pending_count += 1
        prefetch(tile.current.object.view_from_object)
        for start in range(3 * MESHLET_SIZE, tile.current.object.batch.mesh.channel_count * MESHLET_SIZE, LANES):
            prefetch(tile.current.channels + start)


@inline
def _prefetch_draws(tile: Tile, index: int, draw_count: int) -> None:
    """Prefetch upcoming draws and their objects and meshlets, which are scattered in memory."""
    prefetch(tile.draws[tile.draw_bin[minimum(index + _PREFETCH_DISTANCE, draw_count - 1)]])
    draw = tile.draws[tile.draw_bin[minimum(index + 3, draw_count - 1)]]
    prefetch(tile.objects[draw.object_index].clip_from_object)
    prefetch(tile.objects[draw.object_index].tint)
    prefetch(draw.meshlet)
    for start in range(0, MESHLET_SIZE, LANES):
        prefetch(draw.meshlet.packed_indices + start)
        for axis in range(3):
            prefetch(draw.channels + (axis * MESHLET_SIZE + start))


@inline
def _draw_bin(tile: Tile, draw_count: int, plane_count: int) -> None:
    draws = tile.draws
    for index in range(draw_count):
        _prefetch_draws(tile, index, draw_count)
        draw = draws[tile.draw_bin[index]]
        if run_hiz_test(tile, draw):
            _draw_meshlet(tile, tile.draw_bin[index])
            if tile.queue.overflowed:
                return
        if index + 1 < draw_count:
            update_hiz(tile, plane_count)
        is_end_of_run = index + 1 == draw_count or draws[tile.draw_bin[index + 1]].run != draw.run
        if is_end_of_run and tile.queue.segment_count:
            frame = tile.frame
            call_indirect(frame.float_kernels.resolve_oit if tile.merger.is_active else frame.kernels.resolve_oit, tile)
        if (
            is_end_of_run
            or tile.deferred.pending_count == MAX_PENDING_DRAWS
            or tile.deferred.visible_block_count > MAX_VISIBLE_BLOCKS - BLOCKS_PER_TILE
        ):
            shade_pending_draws(tile, plane_count)


@kernel
def draw_tiles(tile: Tile, plane_count: int) -> bool:
    """Render tiles until none remain. Return False if the fragment queue overflowed; the next call redoes that tile."""
    frame = tile.frame
    while True:
        if tile.tile_index == NO_TILE:
            tile.tile_index = fetch_and_increment(frame.next_tile)
        if tile.tile_index >= frame.tile_count:
            return True
        _set_tile_origin(tile)
        draw_count = fill_tile_bin(tile)
        is_empty = not draw_count and not frame.process_empty_tiles
        if not is_empty:
            for index in range(minimum(draw_count, _PREFETCH_DISTANCE)):
                prefetch(tile.draws[tile.draw_bin[index]])
            _clear_tile(tile, plane_count)
            prefetch_output(tile)
            if is_not_null(frame.persistent_samples):
                call_indirect(frame.kernels.transfer_samples, tile, 0)
            if is_not_null(frame.float_kernels):
                call_indirect(frame.float_kernels.begin_tile, tile, draw_count)
            _draw_bin(tile, draw_count, plane_count)
            if tile.queue.overflowed:
                return False
            if tile.merger.is_active:
                call_indirect(frame.float_kernels.finish_tile, tile)
            if is_not_null(frame.persistent_samples):
                call_indirect(frame.kernels.transfer_samples, tile, 1)
            if is_not_null(frame.aovs):
                call_indirect(frame.kernels.write_aovs, tile)
        elif is_not_null(frame.linear_color):
            call_indirect(frame.float_kernels.write_background, tile)
        resolve_tile(tile, plane_count, is_empty)
        tile.tile_index = NO_TILE
