"""AOV (arbitrary output variable) pass: ids, positions, barycentrics, normals and UVs from the visibility buffer.

All are taken at the pixel centre and never antialiased, so they can serve as ground truth.
"""

from grove3d.jit import Ptr, f32, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    call_indirect,
    clear_lowest_bit,
    count_trailing_zeros,
    extract_lane,
    is_not_null,
    store,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.pixels import pack_fragments
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, MESHLET_BITS, MESHLET_SIZE
from grove3d.rendering.backends.cpu.deferred_shading import clear_fragment_queue, select_draw
from grove3d.rendering.backends.cpu.frame_records import AovRecord
from grove3d.rendering.backends.cpu.resolve import unproject_block
from grove3d.rendering.backends.cpu.tile_records import BLOCKS_PER_TILE, NO_ID, Tile
from grove3d.rendering.outputs import INTERPOLATED_OUTPUTS

_BARYCENTRICS_RANGE = INTERPOLATED_OUTPUTS["barycentrics"]
_NORMAL_RANGE = INTERPOLATED_OUTPUTS["normal"]
_TEXCOORDS_RANGE = INTERPOLATED_OUTPUTS["texcoords"]


@inline
def _compute_pixel_index(tile: Tile, block: int, lane_id: int) -> int:
    """Return the index in the output arrays of lane `lane_id` of `block`, or -1 if it is outside the frame."""
    x, y = tile.left + (block & 15) * 4 + (lane_id & 3), tile.top + (block >> 4) * 4 + (lane_id >> 2)
    return y * tile.viewport.width + x if x < tile.viewport.width and y < tile.viewport.height else -1


@inline
def _copy_shader_output(
    tile: Tile, image: Ptr[f32], pixel_index: int, lane_id: int, packed_range: tuple[int, int], rotation: int
) -> None:
    """Copy the AOV shader outputs in `packed_range` (offset, count) of lane `lane_id`, rotated by `rotation`."""
    offset, count = packed_range
    if is_not_null(image):
        for component in range(count):
            value = tile.queue.shader_outputs[(offset + component) * LANES + lane_id]
            image[pixel_index * count + (component + rotation) % count] = value


@inline
def _write_pixel(tile: Tile, aovs: AovRecord, pixel_index: int, lane_id: int, primitive: int) -> None:
    obj = tile.current.object
    source_primitive = tile.draws[tile.current.draw_index].meshlet.source_primitives[primitive]
    is_outline = tile.current.state.is_outline  # an outline has three primitives per triangle
    rotation = source_primitive % 3 if is_outline else 0
    for output_index in range(aovs.id_output_count):
        aovs.id_outputs[output_index].image[pixel_index] = aovs.id_outputs[output_index].id_by_item[obj.item_index]
    if is_not_null(aovs.instance_id):
        aovs.instance_id[pixel_index] = obj.instance_index
    if is_not_null(aovs.triangle_id):
        aovs.triangle_id[pixel_index] = source_primitive // 3 if is_outline else source_primitive
    _copy_shader_output(tile, aovs.barycentrics, pixel_index, lane_id, _BARYCENTRICS_RANGE, rotation)
    _copy_shader_output(tile, aovs.normal, pixel_index, lane_id, _NORMAL_RANGE, 0)
    _copy_shader_output(tile, aovs.texcoords, pixel_index, lane_id, _TEXCOORDS_RANGE, 0)


@inline
def _run_aov_shader(tile: Tile, aovs: AovRecord, block: int, primitive_ids: Ints) -> None:
    """Run the current draw's AOV shader on `block`. Results go to `tile.queue.shader_outputs`, as [component][lane]."""
    obj, meshlet_index = tile.current.object, tile.draws[tile.current.draw_index].meshlet_index
    batch = aovs.aov_batches[obj.batch_index].batch
    tile.current.channels = batch.mesh.channels + meshlet_index * batch.mesh.channel_count * MESHLET_SIZE
    tile.current.shader, tile.queue.end = batch.program, LANES
    store(tile.queue.fragments, 0, pack_fragments(block, primitive_ids & MESHLET_SIZE - 1))
    call_indirect(tile.current.shader.code_address, tile)
    clear_fragment_queue(tile)


@inline
def _write_positions(tile: Tile, aovs: AovRecord, block: int, depth: Floats, lane_bits: int) -> None:
    x, y, z = unproject_block(tile, block, depth)
    while lane_bits:
        lane_id = count_trailing_zeros(lane_bits)
        lane_bits = clear_lowest_bit(lane_bits)
        pixel_index = _compute_pixel_index(tile, block, lane_id)
        for axis in range(3 * (pixel_index >= 0)):
            row = aovs.world_from_view + 4 * axis
            aovs.position[3 * pixel_index + axis] = (
                row[0] * extract_lane(x, lane_id)
                + row[1] * extract_lane(y, lane_id)
                + row[2] * extract_lane(z, lane_id)
                + row[3]
            )


@kernel
def write_aovs(tile: Tile, plane_count: int) -> None:
    """Write the AOVs of `tile`. Pixels without a primitive keep their clear values."""
    aovs = tile.frame.aovs
    for block in range(BLOCKS_PER_TILE):
        center_index = block * plane_count + plane_count - 1
        depth, primitive_ids = tile.samples.depth[center_index], tile.samples.primitive_ids[center_index]
        if tile.frame.needs_aov_depth:
            is_nearer = (tile.samples.aov_depth[block] >= depth) & (tile.samples.aov_depth[block] > EMPTY_DEPTH)
            depth = where(is_nearer, tile.samples.aov_depth[block], depth)
            primitive_ids = where(is_nearer, tile.samples.aov_ids[block], primitive_ids)
        remaining_bits = to_bitmask(primitive_ids != NO_ID)
        if remaining_bits and is_not_null(aovs.position):
            _write_positions(tile, aovs, block, depth, remaining_bits)
        while remaining_bits:
            select_draw(tile, extract_lane(primitive_ids, count_trailing_zeros(remaining_bits)) >> MESHLET_BITS)
            draw_bits = to_bitmask(primitive_ids >> MESHLET_BITS == tile.current.draw_index)
            remaining_bits ^= draw_bits
            if is_not_null(aovs.aov_batches):
                _run_aov_shader(tile, aovs, block, primitive_ids)
            while draw_bits:
                lane_id = count_trailing_zeros(draw_bits)
                draw_bits = clear_lowest_bit(draw_bits)
                pixel_index = _compute_pixel_index(tile, block, lane_id)
                if pixel_index >= 0:
                    primitive = extract_lane(primitive_ids, lane_id) & MESHLET_SIZE - 1
                    _write_pixel(tile, aovs, pixel_index, lane_id, primitive)
