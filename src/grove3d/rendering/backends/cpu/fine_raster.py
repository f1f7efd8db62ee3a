"""Fine rasterisation: edge-function coverage and the reversed-Z depth test, one 4x4 block at a time.

Deferred draws write only depth and a primitive id (the visibility buffer). Other draws queue fragments for shading.
"""

from typing import NamedTuple

from grove3d.jit import inline, kernel, noinline
from grove3d.jit.simd import (
    Floats,
    Ints,
    Mask,
    clear_lowest_bit,
    compress,
    count_bits,
    count_trailing_zeros,
    extract_lane,
    floats,
    from_bitmask,
    ints,
    maximum,
    minimum,
    multiply_add,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.pixels import compute_block_coordinates, pack_fragments
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, MESHLET_BITS, MESHLET_SIZE
from grove3d.rendering.backends.cpu.coarse_raster import build_raster_list
from grove3d.rendering.backends.cpu.depth_peeling import run_peel_test
from grove3d.rendering.backends.cpu.tile_records import BLOCK_BITS, BLOCKS_PER_TILE, SETUP_SIZE, Tile


class QueueCounts(NamedTuple):
    """Segment and fragment counts of the queue. Loops pass them by value to keep them in registers."""

    segment_count: int
    fragment_count: int


@inline
def get_submission_order(tile: Tile, primitive_id: int) -> int:
    """Return a key that orders `primitive_id` by submission, regardless of how meshlets were built and sorted."""
    draw = tile.draws[primitive_id >> MESHLET_BITS]
    source_primitive = draw.meshlet.source_primitives[primitive_id & MESHLET_SIZE - 1]
    return draw.object_index << 32 | source_primitive


@noinline
def _resolve_depth_ties(tile: Tile, primitive_id: int, stored_ids: Ints, tie_bits: int) -> int:
    """Return those `tie_bits` whose lane of `stored_ids` is empty or was not submitted after `primitive_id`."""
    passed_bits = 0
    while tie_bits:
        lane_id = count_trailing_zeros(tie_bits)
        tie_bits = clear_lowest_bit(tie_bits)
        stored_id = extract_lane(stored_ids, lane_id)
        if stored_id < 0 or get_submission_order(tile, primitive_id) >= get_submission_order(tile, stored_id):
            passed_bits |= 1 << lane_id
    return passed_bits


@inline
def run_depth_test(tile: Tile, index: int, coverage: Mask, depth: Floats, primitive_id: int) -> Mask:
    """Return the `coverage` lanes where reversed `depth` >= that of sample `index`. Ties go to the later primitive."""
    stored_depth = tile.samples.depth[index]
    passed = coverage & (depth >= stored_depth)
    tie_bits = to_bitmask(passed & (depth == stored_depth))
    if tie_bits:
        passed_tie_bits = _resolve_depth_ties(tile, primitive_id, tile.samples.primitive_ids[index], tie_bits)
        return from_bitmask(to_bitmask(passed) ^ tie_bits | passed_tie_bits)
    return passed


@inline
def enqueue_fragments(
    tile: Tile, counts: QueueCounts, block: int, mask: Mask, primitives: Ints, primitive_id: int
) -> QueueCounts:
    """Append the fragments in `mask` as one segment, and return the new `counts`.

    An empty `mask` adds nothing, but the branchless stores still need capacity for one segment.
    """
    segment, pixel_bits = tile.queue.segments[counts.segment_count], to_bitmask(mask)
    segment.block = block
    segment.pixel_bits = pixel_bits
    segment.start = counts.fragment_count
    segment.primitive_id = primitive_id
    compress(tile.queue.fragments, counts.fragment_count, pack_fragments(block, primitives), mask)
    return QueueCounts(counts.segment_count + (pixel_bits != 0), counts.fragment_count + count_bits(pixel_bits))


@inline
def _rasterise_block(
    tile: Tile, triangle: int, block: int, segment_index: int, plane_count: int, is_deferred: int, is_peeled: int
) -> Mask:
    """Rasterise `triangle` in `block`, and return the pixels in which any sample passed."""
    setup, (x, y) = tile.setup, compute_block_coordinates(block)
    step_x, step_y, primitive_id = setup.step_x + triangle, setup.step_y + triangle, setup.primitive_id[triangle]
    edge_0 = x * step_x[0] + y * step_y[0]
    edge_1 = x * step_x[SETUP_SIZE] + y * step_y[SETUP_SIZE]
    edge_2 = x * step_x[2 * SETUP_SIZE] + y * step_y[2 * SETUP_SIZE]
    depth_delta = multiply_add(floats(x), setup.depth_ddx[triangle], floats(y) * setup.depth_ddy[triangle])
    passed = from_bitmask(0)
    unpeeled = run_peel_test(tile, triangle, block, depth_delta, plane_count) if is_peeled else from_bitmask(-1)
    for plane in range(plane_count):
        edge_start, index = setup.edge_start + (plane * 3 * SETUP_SIZE + triangle), block * plane_count + plane
        coverage = (edge_0 + edge_start[0] | edge_1 + edge_start[SETUP_SIZE] | edge_2 + edge_start[2 * SETUP_SIZE]) >= 0
        coverage &= unpeeled
        depth = depth_delta + setup.depth_start[plane * SETUP_SIZE + triangle]
        depth = minimum(maximum(depth, setup.far_depth[triangle]), setup.near_depth[triangle])
        if is_deferred:
            # The stored depth does not depend on the test's result, which shortens the dependency chain between
            # triangles in the same block.
            new_depth = maximum(where(coverage, depth, EMPTY_DEPTH), tile.samples.depth[index])
            coverage, tile.samples.depth[index] = run_depth_test(tile, index, coverage, depth, primitive_id), new_depth
            tile.samples.primitive_ids[index] = where(coverage, primitive_id, tile.samples.primitive_ids[index])
        else:
            if tile.current.state.early_depth:
                coverage &= depth >= tile.samples.depth[index]
            tile.queue.segment_depths[segment_index * plane_count + plane] = where(coverage, depth, EMPTY_DEPTH)
        passed |= coverage
    return passed


@kernel
def rasterise(tile: Tile, plane_count: int, is_deferred: int, is_peeled: int) -> None:
    """Rasterise `tile.setup` into the visibility buffer if `is_deferred`, otherwise into the fragment queue."""
    entry_count, counts = build_raster_list(tile), QueueCounts(tile.queue.segment_count, tile.queue.end)
    if not is_deferred and counts.segment_count + entry_count > tile.queue.segment_capacity:
        tile.queue.overflowed = 1
        return
    deferred = tile.deferred
    draw_index, visible_block_count = tile.current.draw_index, deferred.visible_block_count
    for entry_index in range(entry_count):
        triangle = tile.raster_list[entry_index] >> BLOCK_BITS
        block = tile.raster_list[entry_index] & BLOCKS_PER_TILE - 1
        passed = _rasterise_block(tile, triangle, block, counts.segment_count, plane_count, is_deferred, is_peeled)
        if is_deferred:
            is_new_block = (to_bitmask(passed) != 0) & (deferred.last_visible_draw[block] != draw_index)
            # Branchless: record the block only the first time that this draw passes in it.
            deferred.last_visible_draw[block] ^= (deferred.last_visible_draw[block] ^ draw_index) & -int(is_new_block)
            deferred.visible_blocks[visible_block_count] = block
            visible_block_count += is_new_block
        else:
            primitive_id = tile.setup.primitive_id[triangle]
            counts = enqueue_fragments(tile, counts, block, passed, ints(primitive_id & MESHLET_SIZE - 1), primitive_id)
    (tile.queue.segment_count, tile.queue.end), deferred.visible_block_count = counts, visible_block_count
