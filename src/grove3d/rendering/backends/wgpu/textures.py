"""Texture upload: to texture array layers for hardware sampling, or to the storage buffer for software sampling."""

import weakref
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common.mipmaps import get_level_texels
from grove3d.rendering.backends.common.records import MipLayout, PackedTexture
from grove3d.rendering.backends.wgpu.buffer_allocator import BufferAllocation, BufferAllocator
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder
from grove3d.shading.features import SamplerState, TexelEncoding
from grove3d.shading.modes import Wrap

_ADDRESS_MODES = {Wrap.REPEAT: "repeat", Wrap.MIRROR: "mirror-repeat", Wrap.CLAMP: "clamp-to-edge"}
_LARGE_TEXEL_COUNT = 1 << 18
"""A texture with at least this many texels justifies a separate draw call."""
_MAX_ARRAY_TEXELS = 1 << 24


class TextureExtent(NamedTuple):
    """The size and format that the layers of one texture array share."""

    width: int
    height: int
    level_count: int
    encoding: TexelEncoding

    @classmethod
    def from_texture(cls, texels: PackedTexture, encoding: TexelEncoding) -> "TextureExtent":
        levels = texels.get_pointee("levels")
        return cls(int(levels.size[0]), int(levels.size[LANES]), levels.level_count, encoding)


def can_use_hardware_sampler(sampler_state: SamplerState, texels: PackedTexture) -> bool:
    """Return whether a hardware sampler is both accurate and efficient for this texture.

    Hardware samplers have no border colour, filter across cube faces, and have implementation-defined anisotropy. Small
    non-power-of-two textures are excluded too: each size needs its own array, and each array its own draw call. The
    device's shared-exponent format has another range than HDR texels.
    """
    if (
        sampler_state.is_cube_map
        or sampler_state.encoding == TexelEncoding.HDR
        or sampler_state.dimension_count != 2
        or sampler_state.anisotropic
        or {*sampler_state.wrap[:2]} - _ADDRESS_MODES.keys()
    ):
        return False
    width, height, *_ = TextureExtent.from_texture(texels, sampler_state.encoding)
    fits = max(width, height) <= get_device().limits["max-texture-dimension-2d"]
    return fits and ((width * height).bit_count() == 1 or width * height >= _LARGE_TEXEL_COUNT)


@cache
def create_sampler(sampler_state: SamplerState) -> Any:
    return get_device().handle.create_sampler(
        address_mode_u=_ADDRESS_MODES[sampler_state.wrap[0]],
        address_mode_v=_ADDRESS_MODES[sampler_state.wrap[1]],
        mag_filter=str(sampler_state.mag_filter),
        min_filter=str(sampler_state.min_filter),
        mipmap_filter=str(sampler_state.mipmap_filter or "nearest"),
    )


def upload_to_buffer(allocator: BufferAllocator, texels: PackedTexture) -> BufferAllocation:
    """Upload a texture record to the storage buffer, with the texels and mip table that it points to."""

    def upload_levels(levels: MipLayout) -> BufferAllocation:
        return allocator.upload(np.frombuffer(bytes(levels), np.uint32))

    def upload_record(_: PackedTexture) -> BufferAllocation:
        allocations = (
            allocator.upload_cached(texels.get_pointee("texels")),
            allocator.upload_cached(texels.get_pointee("levels"), upload_levels),
        )
        allocation = allocator.upload(
            np.array([(allocations[0].address, allocations[1].address, texels.anisotropy)], PackedTexture.dtype)
        )
        allocation.keep_alive += allocations
        return allocation

    return allocator.upload_cached(texels, upload_record)


class TextureArrayLayer:
    """One texture's layer in a TextureArray, freed when this object is collected."""

    __slots__ = ("__weakref__", "index", "texels", "texture_array")

    def __init__(self, texture_array: "TextureArray", index: int, texels: PackedTexture) -> None:
        self.texture_array, self.index, self.texels = texture_array, index, texels

    def __del__(self) -> None:
        self.texture_array.free_layers.append(self.index)

    def get_mip_level(self, mip_level: int) -> NDArray:
        """Return the texels of `mip_level`, without the gutter."""
        return get_level_texels(self.texels, mip_level)[0, 1:-1, 1:-1]


class TextureArray:
    """A 2D texture array of one extent. Its layers keep it alive, and `view` is replaced when it grows."""

    def __init__(self, extent: TextureExtent) -> None:
        self.extent, self.layer_count, self.free_layers = extent, 0, list[int]()
        self.max_layer_count = min(
            get_device().limits["max-texture-array-layers"], _MAX_ARRAY_TEXELS // (extent.width * extent.height)
        )
        self.view: Any = None

    def allocate_layer(self) -> int:
        if self.free_layers:
            return self.free_layers.pop()
        self.layer_count += 1
        return self.layer_count - 1

    def upload_layers(self, layers: list[TextureArrayLayer]) -> None:
        self._grow()
        layers = sorted(layers, key=lambda layer: layer.index)
        for _, pairs in groupby(enumerate(layers), lambda pair: pair[1].index - pair[0]):
            consecutive_layers = [layer for _, layer in pairs]
            for level in range(self.extent.level_count):
                texels = np.stack([layer.get_mip_level(level) for layer in consecutive_layers])
                destination = {
                    "texture": self.view.texture,
                    "mip_level": level,
                    "origin": (0, 0, consecutive_layers[0].index),
                }
                get_device().queue.write_texture(
                    destination, texels, {"bytes_per_row": texels.strides[1]}, texels.shape[::-1]
                )

    def _grow(self) -> None:
        old_texture, (width, height, level_count, encoding) = self.view and self.view.texture, self.extent
        capacity = old_texture.size[2] if old_texture else 0
        if capacity >= self.layer_count:
            return
        new_texture = get_device().handle.create_texture(
            size=(width, height, max(self.layer_count, min(2 * capacity, self.max_layer_count))),
            mip_level_count=level_count,
            format="rgba8unorm-srgb" if encoding == TexelEncoding.SRGB else "rgba8unorm",
            usage="TEXTURE_BINDING|COPY_SRC|COPY_DST",
        )
        self.view = new_texture.create_view(dimension="2d-array")
        if old_texture:
            with CommandEncoder() as encoder:
                encoder.copy_texture(old_texture, new_texture)


class TextureArrayPool:
    """A scene's texture arrays, grouped by extent."""

    def __init__(self) -> None:
        self._arrays_by_extent: dict[TextureExtent, weakref.WeakSet[TextureArray]] = {}
        self._layers: weakref.WeakValueDictionary[int, TextureArrayLayer] = weakref.WeakValueDictionary()
        self._pending_layers: dict[TextureArray, list[TextureArrayLayer]] = {}

    def get_layer(self, texels: PackedTexture, encoding: TexelEncoding) -> TextureArrayLayer:
        if (layer := self._layers.get(id(texels))) is None:
            texture_arrays = self._arrays_by_extent.setdefault(
                extent := TextureExtent.from_texture(texels, encoding), weakref.WeakSet()
            )
            available = (
                array for array in texture_arrays if array.free_layers or array.layer_count < array.max_layer_count
            )
            texture_array = next(available, None) or TextureArray(extent)
            texture_arrays.add(texture_array)
            layer = self._layers[id(texels)] = TextureArrayLayer(texture_array, texture_array.allocate_layer(), texels)
            self._pending_layers.setdefault(texture_array, []).append(layer)
        return layer

    def flush(self) -> None:
        while self._pending_layers:
            TextureArray.upload_layers(*self._pending_layers.popitem())
