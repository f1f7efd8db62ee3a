"""Conversion of a render pass's environment lights to the records and textures that shaders read."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey
from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common.mipmaps import get_level_texels
from grove3d.rendering.backends.common.records import IblRecord, MipLayout, PackedTexture
from grove3d.rendering.backends.common.texel_encoding import encode_hdr_image
from grove3d.rendering.backends.common.texture_packing import allocate_texture
from grove3d.rendering.lighting.environment_lights import extract_rotation, iter_environment_lights
from grove3d.rendering.render_passes import RenderPass
from grove3d.scene.lights import StudioEnvironment

if TYPE_CHECKING:
    from grove3d.rendering.lighting.environment_maps import EnvironmentMap

_PACKED_LEVELS = CacheKey[PackedTexture]()


def describe_environments(render_pass: RenderPass) -> tuple[NDArray, list[tuple["EnvironmentMap", NDArray]]]:
    """Return one IblRecord per light set, without textures, and each map with the mask of the sets that use it."""
    lighting, world_from_view = render_pass.snapshot.lighting, render_pass.view.world_from_view[:3, :3]
    records, maps = np.zeros(len(lighting.light_sets), IblRecord.dtype), []
    records["is_built_in"], records["light_from_view"] = 1, extract_rotation(world_from_view).ravel()
    for index, light, mask in iter_environment_lights(lighting):
        light_from_world = extract_rotation(render_pass.light_transforms[index]).T
        records["light_from_view"][mask] = (light_from_world @ extract_rotation(world_from_view)).ravel()
        records["is_built_in"][mask] = isinstance(light, StudioEnvironment)
        records["color"][mask] = lighting.lights.values[index, 2, :3]
        if light.has_map:
            from grove3d.rendering.lighting.environment_maps import get_environment_map

            if environment_map := get_environment_map(light):
                records["has_map"][mask] = 1
                maps.append((environment_map, mask))
    return records, maps


def build_ibl_records(render_pass: RenderPass, retained_textures: list[PackedTexture]) -> NDArray:
    """Return one IblRecord per light set, and append the textures they point to to `retained_textures`."""
    records, maps = describe_environments(render_pass)
    retained_textures.append(_get_placeholder())
    records["prefiltered"] = retained_textures[-1].address
    for environment_map, mask in maps:
        retained_textures.append(_get_packed_levels(environment_map))
        records["prefiltered"][mask] = retained_textures[-1].address
    return records


@cache
def _get_placeholder() -> PackedTexture:
    """Return the texture of records without one: a shader's early phases sample before it branches."""
    return allocate_texture(1, 1)


def _get_packed_levels(environment_map: "EnvironmentMap") -> PackedTexture:
    return environment_map.cache.get_or_build(_PACKED_LEVELS, lambda: _pack_levels(environment_map.prefilter_levels()))


def _pack_levels(panoramas: Sequence[NDArray]) -> PackedTexture:
    """Return an HDR texture whose mip levels are `panoramas`, of any sizes, with gutters that continue the sphere."""
    level = np.minimum(np.arange(LANES), len(panoramas) - 1)  # entries past the last level repeat it
    heights, widths = np.array([panorama.shape[:2] for panorama in panoramas])[level].T
    texel_counts = (widths + 2) * (heights + 2)
    offsets = (texel_counts.cumsum() - texel_counts)[level]
    layout = MipLayout(
        level_count=len(panoramas),
        offset=offsets,
        row_stride=widths + 2,
        layer_stride=texel_counts,
        size=np.concatenate([widths, heights, np.ones(LANES)]),
    )
    padding = 2 * (widths.max() + 2)  # filtering at the far edge reads one row too far, with a weight of zero
    texels = np.zeros(offsets[-1] + texel_counts[-1] + padding, np.int32)
    texture = PackedTexture(texels=texels, levels=layout, anisotropy=1)
    for index, panorama in enumerate(panoramas):
        (layer,), (height, width) = get_level_texels(texture, index), panorama.shape[:2]
        encode_hdr_image(np.ascontiguousarray(panorama, np.float32), width, height, 3, layer, width + 3, width + 2)
        layer[[0, -1], 1:-1] = np.roll(layer[[1, -2], 1:-1], width // 2, axis=1)
        layer[:, [0, -1]] = layer[:, [-2, 1]]
    return texture
