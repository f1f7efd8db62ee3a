"""The backdrop: an image of what lies behind a layer of glass, packed and blurred for refraction."""

from functools import partial
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.thread_pool import map_parallel
from grove3d.jit import Ptr, f32, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    absolute,
    floats,
    floor,
    gather,
    ints,
    is_not_null,
    lane_index,
    load,
    maximum,
    minimum,
    store_masked,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.mipmaps import fill_gutters, get_level_origin, get_level_size
from grove3d.rendering.backends.common.pixels import pack_channel, unpack_channel
from grove3d.rendering.backends.common.records import PackedTexture
from grove3d.rendering.backends.common.texel_encoding import decode_texels, encode_hdr_texels
from grove3d.rendering.backends.common.texture_packing import MAX_LEVEL_COUNT, allocate_texture
from grove3d.rendering.outputs import DEPTH_CLEAR_VALUE
from grove3d.rendering.render_passes import PassTexture
from grove3d.shading.features import TexelEncoding
from grove3d.shading.shader_inputs import PassTextureSlot
from grove3d.shading.transmission import COLOR_SAMPLER_STATE
from grove3d.spatial.projection import CameraProjection

_HDR = int(TexelEncoding.HDR)
_ROWS_PER_TASK = 64
_MAX_TENT_RADIUS = 4
"""The radius of the downsampling filter, in source texels. With a narrower one, magnified levels show their texels.

The first two levels are hardly magnified and have most of the texels, so they use 1 and 2.
"""


@kernel
def _encode_rows(
    color: PackedTexture,
    coverage: PackedTexture,
    previous_color: PackedTexture,
    previous_coverage: PackedTexture,
    pixels: Ptr[f32],
    distances: Ptr[f32],
    first_row: int,
) -> None:
    """Encode straight-alpha `pixels` into level 0. Where `distances` is given and empty, copy the previous texel."""
    width, height = get_level_size(color.levels, 0, 0), get_level_size(color.levels, 1, 0)
    for y in range(first_row, minimum(first_row + _ROWS_PER_TASK, height)):
        for x in range(0, width, LANES):
            index, start = minimum(lane_index() + x, width - 1) + y * width, y * color.levels.row_stride[0] + x
            is_new = lane_index() >= 0
            if is_not_null(distances):
                is_new = gather(distances, index) != DEPTH_CLEAR_VALUE
            color_bits = load(get_level_origin(previous_color, 0), start)
            coverage_bits = load(get_level_origin(previous_coverage, 0), start)
            if to_bitmask(is_new):
                row, offset = pixels + y * width * 4, (index - y * width) * 4
                alpha = gather(row + 3, offset)
                red, green, blue = gather(row, offset), gather(row + 1, offset), gather(row + 2, offset)
                color_bits = where(is_new, encode_hdr_texels(red * alpha, green * alpha, blue * alpha), color_bits)
                coverage_bits = where(is_new, pack_channel(alpha * 255.0, 0), coverage_bits)
            store_masked(get_level_origin(color, 0), start, color_bits, lane_index() < width - x)
            store_masked(get_level_origin(coverage, 0), start, coverage_bits, lane_index() < width - x)


@inline
def _compute_tent_weight(texel: Floats, center: Floats, radius: int) -> Floats:
    return (radius - absolute(texel + 0.5 - center)) * (1 / (radius * radius))


@inline
def _clamp_index(texel: Floats, size: int) -> Ints:
    return minimum(maximum(ints(texel), 0), size - 1)


@kernel
def _blur_rows(color: PackedTexture, coverage: PackedTexture, level: int, first_row: int) -> None:
    """Compute rows of mip `level` of both textures from the previous level."""
    levels, radius = color.levels, minimum(1 << level - 1, _MAX_TENT_RADIUS)
    width, height = get_level_size(levels, 0, level), get_level_size(levels, 1, level)
    source_width, source_height = get_level_size(levels, 0, level - 1), get_level_size(levels, 1, level - 1)
    for y in range(first_row, minimum(first_row + _ROWS_PER_TASK, height)):
        center_y = floats((y + 0.5) * source_height / height)
        for x in range(0, width, LANES):
            center_x = (floats(lane_index() + x) + 0.5) * (source_width / width)
            red = green = blue = alpha = floats(0.0)
            for tap_y in range(-radius, radius):
                row = floor(center_y + 0.5) + tap_y
                row_start = _clamp_index(row, source_height) * levels.row_stride[level - 1]
                row_weight = _compute_tent_weight(row, center_y, radius)
                for tap_x in range(-radius, radius):
                    column = floor(center_x + 0.5) + tap_x
                    index = row_start + _clamp_index(column, source_width)
                    weight = row_weight * _compute_tent_weight(column, center_x, radius)
                    texel = decode_texels(gather(get_level_origin(color, level - 1), index), _HDR)
                    red, green, blue = (
                        red + texel.red * weight,
                        green + texel.green * weight,
                        blue + texel.blue * weight,
                    )
                    alpha += unpack_channel(gather(get_level_origin(coverage, level - 1), index), 0) * weight
            start, is_inside = y * levels.row_stride[level] + x, lane_index() < width - x
            store_masked(get_level_origin(color, level), start, encode_hdr_texels(red, green, blue), is_inside)
            store_masked(get_level_origin(coverage, level), start, pack_channel(alpha, 0), is_inside)


class Backdrop(NamedTuple):
    """Premultiplied HDR `color`, and its alpha in the red channel of `coverage`."""

    color: PackedTexture
    coverage: PackedTexture

    def build_pass_textures(self, projection: CameraProjection) -> dict[PassTextureSlot, PassTexture]:
        x_row, y_row, _, w_row = projection.clip_from_view
        width, height = projection.size
        texture_from_view = np.concatenate([x_row / width + w_row / 2, y_row / height + w_row / 2, w_row])
        return {
            PassTextureSlot.TRANSMISSION_COLOR: PassTexture(self.color, texture_from_view.tolist()),
            PassTextureSlot.TRANSMISSION_COVERAGE: PassTexture(self.coverage),
        }


def build_backdrop(
    pixels: NDArray,
    is_blurred: bool,
    worker_count: int,
    previous: Backdrop | None = None,
    distances: NDArray | None = None,
) -> Backdrop:
    """Pack the `linear_color` output `pixels`, with mipmaps if `is_blurred`.

    Pixels that are empty in the depth output `distances` come from `previous` instead.
    """
    height, width = pixels.shape[:2]
    max_level_count = MAX_LEVEL_COUNT if is_blurred else 1
    backdrop = Backdrop(
        *(allocate_texture(width, height, 1, max_level_count, f"backdrop {name}") for name in Backdrop._fields)
    )
    map_parallel(
        lambda first_row: _encode_rows(*backdrop, *(previous or backdrop), pixels, distances, first_row),
        range(0, height, _ROWS_PER_TASK),
        worker_count,
    )
    for level in range(1, backdrop.color.get_pointee("levels").level_count):
        first_rows = range(0, max(height >> level, 1), _ROWS_PER_TASK)
        map_parallel(partial(_blur_rows, *backdrop, level), first_rows, worker_count)
    for texture in backdrop:
        fill_gutters(texture, COLOR_SAMPLER_STATE.wrap)
    return backdrop
