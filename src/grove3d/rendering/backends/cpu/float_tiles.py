"""The first and last steps of a tile with float samples: clearing, persistent storage, tone mapping and output."""

from grove3d.jit import Ptr, f32, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    call_indirect,
    floats,
    from_bitmask,
    ints,
    is_not_null,
    load,
    minimum,
    store,
    where,
)
from grove3d.rendering.backends.common.float_samples import ENCODED_WEIGHT, SAMPLE_FLOATS
from grove3d.rendering.backends.common.pixels import count_color_planes, unpack_channel
from grove3d.rendering.backends.common.records import NO_BLEND, TILE_SIZE
from grove3d.rendering.backends.cpu.float_merger import (
    COLOR_COMPONENT,
    SAMPLE_STRIDE,
    WEIGHT_COMPONENT,
    count_valid_planes,
    decompress_block,
    get_float_sample,
)
from grove3d.rendering.backends.cpu.persistent_framebuffer import compute_scissor_mask
from grove3d.rendering.backends.cpu.tile_records import BLOCKS_PER_TILE, Tile


@inline
def _unpack_component(colors: Ints, component: int) -> Floats:
    """Return `component` of the float samples that equal the RGBA8 samples `colors`."""
    if component >= COLOR_COMPONENT:
        return unpack_channel(colors, component - COLOR_COMPONENT) * (1 / 255)
    return floats(ENCODED_WEIGHT if component == WEIGHT_COMPONENT else 0.0)


@inline
def _unpack_sample(sample: Ptr[f32], colors: Ints) -> None:
    for component in range(SAMPLE_FLOATS):
        store(sample, component * LANES, _unpack_component(colors, component))


@inline
def _clear_block(tile: Tile, block: int, plane_count: int) -> None:
    _unpack_sample(get_float_sample(tile, block * count_color_planes(plane_count)), ints(tile.viewport.background))
    tile.merger.is_compressed[block] = 1


@inline
def _needs_float_samples(tile: Tile, draw_count: int) -> bool:
    """Return whether the tile needs float samples. Opaque draws alone give the same bytes in RGBA8."""
    frame = tile.frame
    if is_not_null(frame.linear_color):
        return True
    if is_not_null(frame.persistent_samples):
        return bool(frame.persistent_samples.float_tiles[tile.tile_index] or (frame.draws_float_colors and draw_count))
    for index in range(draw_count):
        if tile.objects[tile.draws[tile.draw_bin[index]].object_index].batch.state.blend != NO_BLEND:
            return True
    return False


@inline
def _transfer_float_samples(tile: Tile, plane_count: int, is_store: int) -> None:
    """Do for the float samples what `transfer_samples` does for the RGBA8 samples."""
    persistent, color_plane_count = tile.frame.persistent_samples, count_color_planes(plane_count)
    for block in range(BLOCKS_PER_TILE):
        decompress_block(tile, block, plane_count)
        use_tile_color = compute_scissor_mask(tile, block) & from_bitmask(-(is_store | tile.frame.clear_color))
        for index in range(block * color_plane_count, (block + 1) * color_plane_count):
            frame_index = tile.tile_index * BLOCKS_PER_TILE * color_plane_count + index
            sample, stored = get_float_sample(tile, index), persistent.float_color + frame_index * SAMPLE_STRIDE
            if not persistent.float_tiles[tile.tile_index]:
                _unpack_sample(stored, persistent.color[frame_index])
            for start in range(0, SAMPLE_STRIDE, LANES):
                values = where(use_tile_color, load(sample, start), load(stored, start))
                store(stored if is_store else sample, start, values)
    persistent.float_tiles[tile.tile_index] = 1


@kernel
def begin_float_tile(tile: Tile, draw_count: int, plane_count: int) -> None:
    """Set `tile.merger.is_active`, and if so, clear the float samples or load the persistent ones."""
    tile.merger.is_active = _needs_float_samples(tile, draw_count)
    if tile.merger.is_active:
        for block in range(BLOCKS_PER_TILE):
            _clear_block(tile, block, plane_count)
        if is_not_null(tile.frame.persistent_samples):
            _transfer_float_samples(tile, plane_count, 0)


@inline
def _resolve_linear_block(tile: Tile, block: int, plane_count: int) -> None:
    tile.merger.sample = get_float_sample(tile, block * count_color_planes(plane_count))
    call_indirect(tile.frame.float_kernels.linear_programs[tile.merger.is_compressed[block]], tile)


@inline
def _write_linear_color(tile: Tile, plane_count: int, is_uniform: bool) -> None:
    """Write the tile to the linear colour output. If `is_uniform`, `tile.merger.color` holds every block's colour."""
    width, color = tile.viewport.width, tile.merger.color
    row_count, column_count = minimum(tile.viewport.height - tile.top, TILE_SIZE), minimum(width - tile.left, TILE_SIZE)
    for top in range(0, row_count, 4):
        for left in range(0, column_count, 4):
            if not is_uniform:
                _resolve_linear_block(tile, top * 4 + left // 4, plane_count)
            for row in range(minimum(row_count - top, 4)):
                pixels = tile.frame.linear_color + 4 * ((tile.top + top + row) * width + tile.left + left)
                for column in range(minimum(column_count - left, 4)):
                    for channel_index in range(4):
                        pixels[4 * column + channel_index] = color[channel_index * LANES + 4 * row + column]


@kernel
def finish_float_tile(tile: Tile, plane_count: int) -> None:
    """Store the float samples, and write them to the linear colour output or, tone mapped, to the RGBA8 samples."""
    if is_not_null(tile.frame.persistent_samples):
        _transfer_float_samples(tile, plane_count, 1)
    if is_not_null(tile.frame.linear_color):
        _write_linear_color(tile, plane_count, False)
    for block in range(BLOCKS_PER_TILE * is_not_null(tile.frame.color)):
        for plane in range(count_color_planes(plane_count)):
            index = block * count_color_planes(plane_count) + plane
            if plane < count_valid_planes(tile, block, plane_count):
                tile.merger.sample = get_float_sample(tile, index)
                call_indirect(tile.frame.float_kernels.display_program, tile)
            tile.samples.color[index] = load(tile.merger.display_color, 0)


@kernel
def write_linear_background(tile: Tile, plane_count: int) -> None:
    """Write the clear colour to the linear colour output, for a tile without draws."""
    _clear_block(tile, 0, plane_count)
    _resolve_linear_block(tile, 0, plane_count)
    _write_linear_color(tile, plane_count, True)
