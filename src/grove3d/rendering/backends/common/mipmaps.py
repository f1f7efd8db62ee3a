"""Mipmap chains: their memory layout, box-filtered levels, and the one-texel gutter round each level.

The gutter holds what the wrap mode would return, so the sampler loads a pair of adjacent texels without wrapping.
"""

from functools import lru_cache

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, i32, inline, kernel
from grove3d.jit.simd import LANES, Floats, floats, gather, lane_index, load, minimum, store_masked, to_bitmask, where
from grove3d.rendering.backends.common.pixels import ALPHA_MASK
from grove3d.rendering.backends.common.records import MipLayout, PackedTexture
from grove3d.rendering.backends.common.texel_encoding import Texels, decode_texels, encode_texels
from grove3d.shading.features import TexelEncoding
from grove3d.shading.modes import Wrap

_GUTTER_CLAMP, _GUTTER_REPEAT, _GUTTER_BORDER = range(3)
_GUTTER_MODES = {Wrap.REPEAT: _GUTTER_REPEAT, Wrap.BORDER: _GUTTER_BORDER, Wrap.HALF_BORDER: _GUTTER_BORDER}
_UNORM = int(TexelEncoding.UNORM)
_MIN_ALPHA_WEIGHT = 2.0**-10
"""Added to each alpha that weights a colour, so that texels that are all transparent have their plain mean."""


@lru_cache(maxsize=256)
def compute_mip_layout(
    width: int, height: int, layer_count: int, is_volume: bool, max_level_count: int
) -> tuple[MipLayout, int]:
    """Return the mipmap layout of a texture, and the number of texels to allocate."""
    level_count = min(max(width, height, layer_count * is_volume).bit_length(), max_level_count)
    level = np.minimum(np.arange(LANES), level_count - 1)  # entries past the last level repeat it
    size = np.maximum([width >> level, height >> level, layer_count >> level * is_volume], 1)
    row_stride = size[0] + 2
    layer_stride = row_stride * (size[1] + 2)
    texel_counts = layer_stride * (size[2] + 2 * is_volume)
    offset = (texel_counts.cumsum() - texel_counts)[level]
    record = MipLayout(
        level_count=level_count,
        is_volume=is_volume,
        offset=offset,
        row_stride=row_stride,
        layer_stride=layer_stride,
        size=size.ravel(),
    )
    # Filtering at the far edge reads one texel, row or slice too far, with a weight of zero. Kernels load 16 texels.
    padding = (layer_stride[0] if is_volume else row_stride[0]) + row_stride[0] + LANES
    return record, int(texel_counts[:level_count].sum() + padding)


def get_level_texels(texture: PackedTexture, level: int) -> NDArray:
    """Return a (layers, rows, columns) view of mip `level`, with the gutter of its rows and columns."""
    levels = texture.get_pointee("levels")
    layer_count, layer_stride = int(levels.size[2 * LANES + level]), levels.layer_stride[level]
    start = levels.offset[level] + levels.is_volume * layer_stride
    texels: NDArray = texture.get_pointee("texels")[start : start + layer_count * layer_stride]
    return texels.reshape(layer_count, -1, levels.row_stride[level])


@inline
def get_level_size(levels: MipLayout, axis: int, level: int) -> int:
    return int(levels.size[axis * LANES + level])


@inline
def get_level_origin(texture: PackedTexture, level: int) -> Ptr[i32]:
    """Return a pointer to texel (0, 0, 0) of `level`, past the gutter."""
    levels = texture.levels
    return texture.texels + (
        levels.offset[level] + levels.is_volume * levels.layer_stride[level] + levels.row_stride[level] + 1
    )


@inline
def _count_taps(size: int) -> int:
    """Return how many of `size` source texels along an axis contribute to one texel of the next mip level."""
    return 1 if size == 1 else 2 + size % 2


@inline
def _compute_tap_weight(size: int, index: Floats, tap: int) -> Floats:
    """Return the box-filter weight of source texel `2 * index + tap` in texel `index` of the next mip level."""
    if _count_taps(size) < 3:
        return floats(1 / _count_taps(size))
    return (floats(size // 2) if tap == 1 else index + 1 if tap else size // 2 - index) / size


@inline
def _downsample_row(
    texture: PackedTexture, level: int, y: int, layer: int, encoding: int, weights_by_alpha: int
) -> None:
    levels, source = texture.levels, get_level_origin(texture, level - 1)
    target = get_level_origin(texture, level) + (layer * levels.layer_stride[level] + y * levels.row_stride[level])
    width, height = get_level_size(levels, 0, level - 1), get_level_size(levels, 1, level - 1)
    slice_count = get_level_size(levels, 2, level - 1) if levels.is_volume else 1
    last_x = get_level_size(levels, 0, level) - 1
    for start in range(0, last_x + 1, LANES):
        x = minimum(lane_index() + start, last_x)
        red = green = blue = alpha = floats(0.0)
        for tap_z in range(_count_taps(slice_count)):
            for tap_y in range(_count_taps(height)):
                source_layer, source_y = (layer << levels.is_volume) + tap_z, 2 * y + tap_y
                row = source_layer * levels.layer_stride[level - 1] + source_y * levels.row_stride[level - 1]
                slice_weight = _compute_tap_weight(slice_count, floats(layer), tap_z)
                row_weight = slice_weight * _compute_tap_weight(height, floats(y), tap_y)
                for tap_x in range(_count_taps(width)):
                    texel = decode_texels(gather(source + row, x * 2 + tap_x), encoding)
                    weight = row_weight * _compute_tap_weight(width, floats(x), tap_x)
                    alpha += texel.alpha * weight
                    if weights_by_alpha:
                        weight *= texel.alpha + _MIN_ALPHA_WEIGHT
                    red, green, blue = (
                        red + texel.red * weight,
                        green + texel.green * weight,
                        blue + texel.blue * weight,
                    )
        scale = 1.0 / (alpha + _MIN_ALPHA_WEIGHT) if weights_by_alpha else floats(1.0)
        bits = encode_texels(Texels(red * scale, green * scale, blue * scale, alpha), encoding)
        store_masked(target, start, bits, lane_index() <= last_x - start)


@kernel
def _downsample_levels(texture: PackedTexture, first_level: int, encoding: int, weights_by_alpha: int) -> None:
    levels = texture.levels
    for level in range(first_level, levels.level_count):
        for layer in range(get_level_size(levels, 2, level)):
            for y in range(get_level_size(levels, 1, level)):
                _downsample_row(texture, level, y, layer, encoding, weights_by_alpha)


def generate_mipmaps(
    texture: PackedTexture, first_level: int, encoding: TexelEncoding, weights_by_alpha: bool = False
) -> None:
    """Generate the mip levels from `first_level` on. With `weights_by_alpha`, each colour counts by its alpha."""
    if first_level < texture.get_pointee("levels").level_count:
        kernel = _downsample_levels.specialize(encoding=int(encoding), weights_by_alpha=int(weights_by_alpha))
        kernel(texture, first_level)


@inline
def _fill_gutter(block: Ptr[i32], count: int, stride: int, mode: int, border_color: int) -> None:
    """Fill the first and last of `count + 2` spans of `stride` texels in `block`, according to `mode`."""
    low, high = (count, 1) if mode == _GUTTER_REPEAT else (1, count)
    for index in range(stride):
        block[index] = border_color if mode == _GUTTER_BORDER else block[low * stride + index]
        block[(count + 1) * stride + index] = border_color if mode == _GUTTER_BORDER else block[high * stride + index]


@kernel
def _fill_gutters(texture: PackedTexture, modes: Ptr[i32], border_color: int) -> None:
    levels = texture.levels
    for level in range(levels.level_count):
        block, row = texture.texels + levels.offset[level], levels.row_stride[level]
        height, layer_count = get_level_size(levels, 1, level), get_level_size(levels, 2, level)
        for layer in range(layer_count):
            rows = block + (layer + levels.is_volume) * levels.layer_stride[level]
            for y in range(height):
                _fill_gutter(rows + (y + 1) * row, get_level_size(levels, 0, level), 1, modes[0], border_color)
            _fill_gutter(rows, height, row, modes[1], border_color)
        if levels.is_volume:
            _fill_gutter(block, layer_count, levels.layer_stride[level], modes[2], border_color)


def fill_gutters(texture: PackedTexture, wrap: tuple[Wrap, ...], border_texel: int = 0) -> None:
    """Fill the gutters of all levels. `wrap` has one mode for each axis of the texture."""
    modes = np.array([_GUTTER_MODES.get(mode, _GUTTER_CLAMP) for mode in wrap], np.int32)
    _fill_gutters(texture, modes, border_texel)


@inline
def _dilate_row(texture: PackedTexture, level: int, y: int, layer: int) -> None:
    levels, width = texture.levels, get_level_size(texture.levels, 0, level)
    row_stride, parent_level = levels.row_stride[level], level + 1
    row = get_level_origin(texture, level) + (layer * levels.layer_stride[level] + y * row_stride)
    parent_y = minimum(y >> 1, get_level_size(levels, 1, parent_level) - 1)
    parent_layer = minimum(layer >> levels.is_volume, get_level_size(levels, 2, parent_level) - 1)
    parent_row = get_level_origin(texture, parent_level) + (
        parent_layer * levels.layer_stride[parent_level] + parent_y * levels.row_stride[parent_level]
    )
    for start in range(0, width, LANES):
        is_transparent = (load(row, start) & ALPHA_MASK == 0) & (lane_index() < width - start)
        if not to_bitmask(is_transparent):
            continue
        red = green = blue = alpha = floats(0.0)
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                neighbors = load(row, start + dy * row_stride + dx)
                if to_bitmask(neighbors & ALPHA_MASK != 0):
                    texel = decode_texels(neighbors, _UNORM)
                    red, green = red + texel.red * texel.alpha, green + texel.green * texel.alpha
                    blue, alpha = blue + texel.blue * texel.alpha, alpha + texel.alpha
        scale = where(alpha > 0.0, 1.0 / alpha, 0.0)
        mean = encode_texels(Texels(red * scale, green * scale, blue * scale, floats(0.0)), _UNORM)
        parent = gather(parent_row, minimum(lane_index() + start >> 1, get_level_size(levels, 0, parent_level) - 1))
        store_masked(row, start, where(alpha > 0.0, mean, parent & ~ALPHA_MASK), is_transparent)


@kernel
def dilate_colors(texture: PackedTexture) -> None:
    """Give each RGBA8 texel of alpha 0 the colour of its visible neighbours, or else of the next coarser level.

    Filtering of straight alpha mixes in those colours. Level 0 is the image itself, and is left unchanged. The gutters
    must be filled before, and again afterwards.
    """
    levels = texture.levels
    for level in range(levels.level_count - 2, 0, -1):
        for layer in range(get_level_size(levels, 2, level)):
            for y in range(get_level_size(levels, 1, level)):
                _dilate_row(texture, level, y, layer)
