"""Texture packing: converts textures and arrays to mipmap chains of 32-bit texels."""

from collections.abc import Sequence

import numpy as np

from grove3d.appearance.hdr_image import HdrImage
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Origin, Texture, Texture3D
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.srgb import decode_srgb
from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common.mipmaps import (
    compute_mip_layout,
    dilate_colors,
    fill_gutters,
    generate_mipmaps,
    get_level_texels,
)
from grove3d.rendering.backends.common.pixels import pack_color
from grove3d.rendering.backends.common.records import PackedTexture
from grove3d.rendering.backends.common.texel_encoding import encode_hdr_image
from grove3d.rendering.materials.alpha_usage import NO_COVERAGE, AlphaUsage
from grove3d.rendering.memory.array_pool import allocate_pooled_array
from grove3d.shading.features import SamplerState, TexelEncoding

_PACKED_TEXTURE = CacheKey[PackedTexture]()
MAX_LEVEL_COUNT = LANES


def pack_texture(texture: Texture, sampler_state: SamplerState, alpha_usage: AlphaUsage = NO_COVERAGE) -> PackedTexture:
    """Return `texture` packed for `sampler_state` and `alpha_usage`, cached until its images or settings change."""
    supplied_levels = texture.get_mip_levels()[: None if sampler_state.mipmap_filter else 1]
    settings = sampler_state.mipmap_filter, texture.wrap, texture.border_color, texture.origin, texture.anisotropy
    sources = [value for images in supplied_levels for image in images for value in image.sources]
    return get_or_build(
        texture,
        _PACKED_TEXTURE,
        (*settings, alpha_usage.threshold, *sources),
        lambda: _build_packed_texture(texture, supplied_levels, sampler_state, alpha_usage),
        variant=(
            sampler_state.premultiplied,
            sampler_state.encoding,
            alpha_usage.is_coverage,
            alpha_usage.threshold > 0,
        ),
    )


def _build_packed_texture(
    texture: Texture, supplied_levels: list[tuple[Image2D, ...]], sampler_state: SamplerState, alpha_usage: AlphaUsage
) -> PackedTexture:
    base_image, is_volume = supplied_levels[0][0], isinstance(texture, Texture3D)
    max_level_count = MAX_LEVEL_COUNT if sampler_state.mipmap_filter else 1
    levels, texel_count = compute_mip_layout(*base_image.size, len(supplied_levels[0]), is_volume, max_level_count)
    record = PackedTexture(texels=np.zeros(texel_count, np.int32), levels=levels, anisotropy=texture.anisotropy)
    row_step = 1 if texture.origin == Origin.TOP_LEFT else -1
    for level, images in enumerate(supplied_levels):
        for image, layer in zip(images, get_level_texels(record, level), strict=True):
            if sampler_state.encoding == TexelEncoding.HDR:
                assert isinstance(image, HdrImage)
                _write_layer(image.get_radiance()[::row_step], layer, TexelEncoding.HDR)
            else:
                _copy_image(image, layer[1:-1, 1:-1][::row_step], sampler_state.premultiplied)
    generate_mipmaps(record, len(supplied_levels), sampler_state.encoding, alpha_usage.is_coverage)
    border_texel = _encode_border_color(texture, sampler_state)
    fill_gutters(record, texture.wrap, border_texel)
    if alpha_usage.is_coverage and len(supplied_levels) == 1:
        dilate_colors(record)
        if alpha_usage.threshold:
            from grove3d.rendering.backends.common.alpha_coverage import preserve_alpha_coverage

            preserve_alpha_coverage(record, alpha_usage.threshold, texture.wrap)
        fill_gutters(record, texture.wrap, border_texel)
    return record


def _encode_border_color(texture: Texture, sampler_state: SamplerState) -> int:
    if sampler_state.encoding != TexelEncoding.HDR:
        return pack_color(texture.border_color if sampler_state.format.has_alpha else (*texture.border_color[:3], 1))
    texel = np.zeros((1, 1), np.int32)
    _write_layer(decode_srgb([[texture.border_color[:3]]]), texel, TexelEncoding.HDR)
    return int(texel[0, 0])


def _copy_image(image: Image2D, rows: NDArray, premultiplied: bool) -> None:
    """Copy `image` into `rows`. Unless `premultiplied`, the image then uses `rows` as its pixel storage."""
    sources, rgba = image.sources, image.rgba()
    if premultiplied:
        rgba[..., :3] = (rgba[..., :3] * rgba[..., 3:].astype(np.uint16) + 127) // 255
    rows[:] = rgba.view(np.int32)[..., 0]
    if not premultiplied:
        image.share_storage(sources, rows[..., None].view(np.uint8))


def _write_layer(pixels: NDArray, layer: NDArray, encoding: TexelEncoding) -> None:
    """Write `pixels` to the contiguous 2D `layer`, inside its gutter unless they have its size."""
    height, width = pixels.shape[:2]
    margin = int(layer.shape != (height, width))
    assert layer.shape == (height + 2 * margin, width + 2 * margin)
    target = layer[margin : margin + height, margin : margin + width]
    if encoding == TexelEncoding.HDR:
        assert pixels.shape[2] >= 3
        pixels, row_stride = np.ascontiguousarray(pixels, np.float32), layer.shape[1]
        encode_hdr_image(pixels, width, height, pixels.shape[2], layer, margin * (row_stride + 1), row_stride)
    else:
        assert pixels.dtype == np.uint8
        target[...] = pixels if pixels.ndim == 2 else np.ascontiguousarray(pixels).view(np.int32)[..., 0]


def allocate_texture(
    width: int, height: int, layer_count: int = 1, max_level_count: int = 1, pool_name: str = ""
) -> PackedTexture:
    """Return a 2D or cube texture with undefined texels. Give a `pool_name` for one that is replaced every frame."""
    levels, texel_count = compute_mip_layout(width, height, layer_count, False, max_level_count)
    texels = (
        allocate_pooled_array(pool_name, (texel_count,), np.int32) if pool_name else np.zeros(texel_count, np.int32)
    )
    return PackedTexture(texels=texels, levels=levels, anisotropy=1)


def pack_arrays(
    supplied_levels: Sequence[NDArray],
    sampler_state: SamplerState,
    *,
    max_level_count: int = MAX_LEVEL_COUNT,
    has_gutters: bool = False,
    pool_name: str = "",
) -> PackedTexture:
    """Pack mip levels, largest first, and generate the others up to `max_level_count` if `sampler_state` has mipmaps.

    A level is (height, width, channels) with t = 0 in the first row, or six of those for a cube map. HDR takes 3 or
    more float channels. Other encodings take 4 uint8 channels, or a (height, width) array for red alone. With
    `has_gutters`, all levels are supplied, each with its own one-texel border, as for a seamless cube map.
    """
    layered = [level if sampler_state.is_cube_map else level[None] for level in supplied_levels]
    layer_count, height, width = layered[0].shape[:3]
    assert layer_count == (6 if sampler_state.is_cube_map else 1)
    if has_gutters:
        width, height, max_level_count = width - 2, height - 2, len(layered)
    texture = allocate_texture(
        width, height, layer_count, max_level_count if sampler_state.mipmap_filter else 1, pool_name
    )
    assert len(layered) <= texture.get_pointee("levels").level_count
    for level, images in enumerate(layered):
        for pixels, layer in zip(images, get_level_texels(texture, level), strict=True):
            _write_layer(pixels, layer, sampler_state.encoding)
    if not has_gutters:
        generate_mipmaps(texture, len(layered), sampler_state.encoding)
        fill_gutters(texture, sampler_state.wrap)
    return texture


def pack_depth_image(depths: NDArray) -> PackedTexture:
    """Pack the float32 image `depths` as a single-level texture whose texels are the floats' bits."""
    texture = allocate_texture(depths.shape[1], depths.shape[0])
    get_level_texels(texture, 0)[0] = np.pad(depths, 1, mode="edge").view(np.int32)
    return texture
