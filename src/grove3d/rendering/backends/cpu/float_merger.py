"""Writes shaded fragments to a tile's float samples. The arithmetic is in the programs of `float_programs`."""

from grove3d.jit import Ptr, f32, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    Mask,
    call_indirect,
    expand,
    floats,
    from_bitmask,
    gather,
    load,
    store,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.float_samples import ENCODED_WEIGHT, NO_FRAGMENT, SAMPLE_FLOATS
from grove3d.rendering.backends.common.pixels import count_color_planes, unpack_channel
from grove3d.rendering.backends.common.records import NO_BLEND
from grove3d.rendering.backends.cpu.tile_records import FragmentSegment, Tile
from grove3d.shading.color import ColorSpace

SAMPLE_STRIDE = SAMPLE_FLOATS * LANES
"""Floats in one sample plane of a block. Its vectors are the components of a FloatSample."""
WEIGHT_COMPONENT, COLOR_COMPONENT, ALPHA_COMPONENT = 3, 4, 7
_DISPLAY, _RADIANCE = int(ColorSpace.DISPLAY), int(ColorSpace.RADIANCE)


@inline
def get_float_sample(tile: Tile, sample_index: int) -> Ptr[f32]:
    return tile.merger.samples + sample_index * SAMPLE_STRIDE


@inline
def decompress_block(tile: Tile, block: int, plane_count: int) -> None:
    """Make every sample of `block` valid, so that they can be written separately."""
    if tile.merger.is_compressed[block]:
        tile.merger.is_compressed[block] = 0
        first = get_float_sample(tile, block * count_color_planes(plane_count))
        for start in range(SAMPLE_STRIDE, count_color_planes(plane_count) * SAMPLE_STRIDE, LANES):
            store(first, start, load(first, start % SAMPLE_STRIDE))


@inline
def count_valid_planes(tile: Tile, block: int, plane_count: int) -> int:
    return 1 if tile.merger.is_compressed[block] else count_color_planes(plane_count)


@inline
def _get_channel(tile: Tile, channel_index: int) -> Ptr[f32]:
    return tile.queue.float_colors + channel_index * tile.queue.fragment_capacity


@inline
def load_fragments(tile: Tile, segment: FragmentSegment) -> None:
    """Load the float colours of `segment` into `tile.merger.color`."""
    for channel_index in range(4):
        values = expand(_get_channel(tile, channel_index), segment.start, from_bitmask(segment.pixel_bits))
        store(tile.merger.color, channel_index * LANES, values)


@inline
def gather_fragments(tile: Tile, queue_indices: Ints) -> None:
    """Load the float colours at `queue_indices` into `tile.merger.color`."""
    for channel_index in range(4):
        store(tile.merger.color, channel_index * LANES, gather(_get_channel(tile, channel_index), queue_indices))


@inline
def merge_fragments(tile: Tile, sample_index: int, states: Ints) -> None:
    """Merge the loaded fragments into sample `sample_index`, under each lane's merger state in `states`."""
    if to_bitmask(states != NO_FRAGMENT):
        tile.merger.sample = get_float_sample(tile, sample_index)
        store(tile.merger.states, 0, states)
        call_indirect(tile.frame.float_kernels.merge_program, tile)


@inline
def _store_component(sample: Ptr[f32], component: int, values: Floats, mask: Mask) -> None:
    store(sample, component * LANES, where(mask, values, load(sample, component * LANES)))


@inline
def _store_opaque_sample(tile: Tile, sample: Ptr[f32], mask: Mask, color_space: int) -> None:
    """Replace the `mask` lanes of `sample` with the loaded fragments, like `FloatSample.from_color`."""
    is_radiance = color_space == _RADIANCE
    for channel_index in range(3):
        values = load(tile.merger.color, channel_index * LANES)
        _store_component(sample, channel_index, values if is_radiance else floats(0.0), mask)
        _store_component(sample, COLOR_COMPONENT + channel_index, floats(0.0) if is_radiance else values, mask)
    weight = ENCODED_WEIGHT if color_space == _DISPLAY else 1.0 if is_radiance else 0.0
    _store_component(sample, WEIGHT_COMPONENT, floats(weight), mask)
    _store_component(sample, ALPHA_COMPONENT, floats(1.0), mask)


@kernel
def store_deferred_colors(tile: Tile, plane_count: int) -> None:
    """Write each shaded opaque fragment to all float samples of its pixel that have the same primitive id."""
    color_space = tile.current.shader.color_space
    for segment_index in range(tile.queue.segment_count):
        segment = tile.queue.segments[segment_index]
        mask, primitive_ids = from_bitmask(segment.pixel_bits), tile.samples.primitive_ids + segment.block * plane_count
        load_fragments(tile, segment)
        for plane in range(1, count_color_planes(plane_count)):
            if to_bitmask(mask & (primitive_ids[plane] != primitive_ids[0])):
                decompress_block(tile, segment.block, plane_count)
        for plane in range(count_valid_planes(tile, segment.block, plane_count)):
            plane_mask = mask & (primitive_ids[plane] == primitive_ids[segment.primitive_id])
            sample = get_float_sample(tile, segment.block * count_color_planes(plane_count) + plane)
            _store_opaque_sample(tile, sample, plane_mask, color_space)


@kernel
def unpack_display_colors(tile: Tile) -> None:
    """Fill the float colours of the fragments that a shader of display values has just written as RGBA8.

    A shader that blends has written the float alpha itself.
    """
    if tile.current.shader.color_space != _DISPLAY:
        return
    for start in range(tile.queue.start, tile.queue.end, LANES):
        colors = load(tile.queue.shaded_colors, start)
        for channel_index in range(4 if tile.current.state.blend == NO_BLEND else 3):
            store(_get_channel(tile, channel_index), start, unpack_channel(colors, channel_index) * (1 / 255))
