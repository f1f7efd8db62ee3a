"""Order-independent transparency (OIT), second step: sort and re-blend blocks whose fragments arrived out of order.

As in an A-buffer, each sample's fragments are sorted exactly by depth, then by submission order.
"""

from grove3d.jit import Ptr, inline, kernel
from grove3d.jit.simd import (
    Floats,
    Ints,
    Mask,
    clear_lowest_bit,
    count_trailing_zeros,
    extract_lane,
    float_bits_to_int,
    floats,
    from_bitmask,
    ints,
    lane_index,
    prefetch,
    reduce_max,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.blending import blend_pixels
from grove3d.rendering.backends.common.float_samples import NO_FRAGMENT
from grove3d.rendering.backends.common.pixels import count_color_planes
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, NO_BLEND
from grove3d.rendering.backends.cpu.deferred_shading import clear_fragment_queue
from grove3d.rendering.backends.cpu.float_merger import (
    count_valid_planes,
    decompress_block,
    gather_fragments,
    load_fragments,
    merge_fragments,
)
from grove3d.rendering.backends.cpu.forward_shading import load_shaded_colors
from grove3d.rendering.backends.cpu.tile_records import BLOCKS_PER_TILE, WORD_SIZE, FragmentSegment, OitLayer, Tile

_PRESORT_THRESHOLD = 16
"""A block with more segments than this is presorted before the per-sample insertion sort."""
_INDEX_MASK = 0xFFFFFFFF


@inline
def _list_segments(tile: Tile, block: int, plane_count: int) -> int:
    """Copy the linked list of `block` to `tile.oit.segment_order`, newest first, and return its length."""
    count, segment_index = 0, tile.oit.list_heads[block]
    while segment_index >= 0:
        prefetch(tile.queue.shaded_colors + tile.queue.segments[segment_index].start)
        for plane in range(plane_count):
            prefetch(tile.queue.segment_depths + (segment_index * plane_count + plane))
        tile.oit.segment_order[count] = segment_index
        count += 1
        segment_index = tile.queue.segments[segment_index].previous
    return count


@inline
def _presort_segments(tile: Tile, segment_count: int, plane_count: int) -> None:
    """Sort whole segments near to far (Shell 1959), so that the insertion sort moves few fragments."""
    segment_order = tile.oit.segment_order
    for index in range(segment_count):
        center_depths = tile.queue.segment_depths[segment_order[index] * plane_count + plane_count - 1]
        depth_bits = float_bits_to_int(-reduce_max(center_depths))
        segment_order[index] |= (depth_bits ^ depth_bits >> 31 & 0x7FFFFFFF) << 32
    gap = segment_count
    while gap > 1:
        gap = gap * 2 // 5 | 1
        for start in range(gap, segment_count):
            key, index = segment_order[start], start
            while index >= gap and segment_order[index - gap] > key:
                segment_order[index], index = segment_order[index - gap], index - gap
            segment_order[index] = key


@inline
def _is_in_front(depth: Floats, order: Ints, layer: OitLayer) -> Mask:
    return (depth > layer.depth) | (depth == layer.depth) & (order > layer.order)


@inline
def _insert_fragments(
    layers: Ptr[OitLayer], top: int, depth: Floats, order: Ints, color: Ints, blend_code: Ints
) -> None:
    """Run one insertion sort step from layer `top`, independently per lane. Layer 0 is a sentinel in front of all."""
    index, active = top, from_bitmask(-1)
    while to_bitmask(active):
        layer, previous = layers[index], layers[index - 1]
        should_shift = active & _is_in_front(depth, order, previous)
        layer.depth = where(should_shift, previous.depth, where(active, depth, layer.depth))
        layer.order = where(should_shift, previous.order, where(active, order, layer.order))
        layer.color = where(should_shift, previous.color, where(active, color, layer.color))
        layer.blend_code = where(should_shift, previous.blend_code, where(active, blend_code, layer.blend_code))
        index, active = index - 1, should_shift


@inline
def _compute_queue_indices(segment: FragmentSegment) -> Ints:
    """Return the queue index of each pixel's fragment in `segment`: its start plus the count of lower pixel bits."""
    bits = (ints(1) << lane_index()) - 1 & segment.pixel_bits
    bits = bits - (bits >> 1 & 0x5555)
    bits = (bits & 0x3333) + (bits >> 2 & 0x3333)
    bits = bits + (bits >> 4) & 0x0F0F
    return (bits + (bits >> 8) & 31) + segment.start


@inline
def _sort_layers(
    tile: Tile, block: int, segment_count: int, plane: int, plane_count: int, is_float: int
) -> tuple[int, bool]:
    """Sort the fragments of `block` in one sample `plane` into `tile.oit.layers`, front to back from index 1.

    Return the layer count, and whether their blend codes differ.
    """
    layers = tile.oit.layers
    layer_count, empty_code = 0, NO_FRAGMENT if is_float else NO_BLEND
    first_blend_code = tile.queue.segments[tile.oit.list_heads[block]].blend_code
    has_mixed_blends = False
    layers[0].depth, layers[0].order = floats(-EMPTY_DEPTH), ints(2**31 - 1)
    for rank in range(segment_count):
        segment_index = tile.oit.segment_order[rank] & _INDEX_MASK
        segment = tile.queue.segments[segment_index]
        depth = tile.queue.segment_depths[segment_index * plane_count + plane]
        coverage = depth > EMPTY_DEPTH
        color = _compute_queue_indices(segment) if is_float else load_shaded_colors(tile, segment)
        if to_bitmask(coverage):  # uncovered lanes get a placeholder fragment that the sort does not move
            depth = where(coverage, depth, layers[layer_count].depth)
            order = where(coverage, segment.order, layers[layer_count].order)
            layer_count, has_mixed_blends = layer_count + 1, has_mixed_blends | (segment.blend_code != first_blend_code)
            _insert_fragments(layers, layer_count, depth, order, color, where(coverage, segment.blend_code, empty_code))
    return layer_count, has_mixed_blends


@inline
def _sort_and_blend(tile: Tile, block: int, segment_count: int, plane: int, plane_count: int) -> None:
    """Sort the fragments of `block` in one sample `plane`, and blend them back to front over the base colour."""
    layers, first_blend_code = tile.oit.layers, tile.queue.segments[tile.oit.list_heads[block]].blend_code
    layer_count, has_mixed_blends = _sort_layers(tile, block, segment_count, plane, plane_count, 0)
    sample = block * count_color_planes(plane_count) + plane
    tile.samples.color[sample] = tile.oit.base_color[sample]
    if not has_mixed_blends:
        color = tile.samples.color[sample]
        for index in range(layer_count, 0, -1):
            color = blend_pixels(color, layers[index].color, layers[index].blend_code != NO_BLEND, first_blend_code)
        tile.samples.color[sample] = color
        return
    for index in range(layer_count, 0, -1):
        layer = layers[index]
        remaining_bits = to_bitmask(layer.blend_code != NO_BLEND)
        while remaining_bits:
            blend_code = extract_lane(layer.blend_code, count_trailing_zeros(remaining_bits))
            tile.samples.color[sample] = blend_pixels(
                tile.samples.color[sample], layer.color, layer.blend_code == blend_code, blend_code
            )
            remaining_bits &= ~to_bitmask(layer.blend_code == blend_code)


@kernel
def resolve_oit(tile: Tile, plane_count: int) -> None:
    """Finish an OIT run: re-blend each block in `tile.oit.unsorted_block_bits`, and clear the fragment queue."""
    for word in range(BLOCKS_PER_TILE // WORD_SIZE):
        block_bits = tile.oit.unsorted_block_bits[word]
        while block_bits:
            block = word * WORD_SIZE + count_trailing_zeros(block_bits)
            segment_count = _list_segments(tile, block, plane_count)
            if segment_count > _PRESORT_THRESHOLD:
                _presort_segments(tile, segment_count, plane_count)
            for plane in range(count_color_planes(plane_count)):
                _sort_and_blend(tile, block, segment_count, plane, plane_count)
            block_bits = clear_lowest_bit(block_bits)
    clear_fragment_queue(tile)


@inline
def _merge_in_arrival_order(tile: Tile, block: int, segment_count: int, plane_count: int) -> None:
    for rank in range(segment_count - 1, -1, -1):
        segment_index = tile.oit.segment_order[rank]
        segment, depths = tile.queue.segments[segment_index], tile.queue.segment_depths + segment_index * plane_count
        load_fragments(tile, segment)
        for plane in range(1, count_color_planes(plane_count)):
            if to_bitmask(depths[plane] > EMPTY_DEPTH) != to_bitmask(depths[0] > EMPTY_DEPTH):
                decompress_block(tile, block, plane_count)
        for plane in range(count_valid_planes(tile, block, plane_count)):
            states = where(depths[plane] > EMPTY_DEPTH, segment.blend_code, NO_FRAGMENT)
            merge_fragments(tile, block * count_color_planes(plane_count) + plane, states)


@inline
def _sort_and_merge(tile: Tile, block: int, segment_count: int, plane_count: int) -> None:
    decompress_block(tile, block, plane_count)
    if segment_count > _PRESORT_THRESHOLD:
        _presort_segments(tile, segment_count, plane_count)
    for plane in range(count_color_planes(plane_count)):
        layer_count, _ = _sort_layers(tile, block, segment_count, plane, plane_count, 1)
        for index in range(layer_count, 0, -1):
            gather_fragments(tile, tile.oit.layers[index].color)
            merge_fragments(tile, block * count_color_planes(plane_count) + plane, tile.oit.layers[index].blend_code)


@kernel
def resolve_float_oit(tile: Tile, plane_count: int) -> None:
    """Finish an OIT run in a tile with float samples: blend every block's fragments, and clear the fragment queue."""
    for block in range(BLOCKS_PER_TILE):
        segment_count = _list_segments(tile, block, plane_count)
        if tile.oit.unsorted_block_bits[block // WORD_SIZE] >> block % WORD_SIZE & 1:
            _sort_and_merge(tile, block, segment_count, plane_count)
        else:
            _merge_in_arrival_order(tile, block, segment_count, plane_count)
    clear_fragment_queue(tile)
