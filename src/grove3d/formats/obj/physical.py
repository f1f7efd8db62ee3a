"""Conversion of MTL materials with bump, normal, specular, roughness or metallic maps to PBR metallic-roughness
materials.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.appearance.material import Material, convert_shininess_to_roughness
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.srgb import decode_srgb
from grove3d.formats.common.images import compute_common_size, resize_pixels
from grove3d.formats.obj.mtl import NORMAL_MAP_KEYWORDS, REFLECTANCE_MAP_KEYWORDS, MtlMaterial, MtlTextureMap

_IS_NORMAL_MAP, _NORMAL_MAP, _METALLIC_ROUGHNESS = CacheKey[bool](), CacheKey[Image2D](), CacheKey[Image2D]()

_BUMP_HEIGHT = 1 / 128
"""The height of white above black in a bump map, as a fraction of the image width. MTL does not specify it."""


def build_physical_material(
    classic_material: Material, definition: MtlMaterial, images: Mapping[bytes, Image2D]
) -> PhysicalMaterial:
    """Return `classic_material` as a PhysicalMaterial, with the normal and reflectance maps in `images` (by MTL
    keyword).
    """
    maps, scalars = definition.maps, definition.scalars
    has_specular = any(classic_material.specular[:3]) or b"map_ks" in images
    roughness = convert_shininess_to_roughness(classic_material.shininess) if has_specular else 1
    if definition.is_from_blender:  # it writes Ns = 1000 * (1 - roughness) ** 2
        roughness = 1 - math.sqrt(max(scalars.get(b"ns", 250), 0) / 1000)
    material = PhysicalMaterial(
        base_color=(*decode_srgb(classic_material.diffuse[:3]), classic_material.diffuse[3]),
        emissive=decode_srgb(classic_material.emissive[:3]),
        roughness=np.clip(scalars.get(b"pr", roughness), 0, 1),
        metallic=np.clip(scalars.get(b"pm", 0), 0, 1),
    )
    if keyword := next(filter(images.__contains__, NORMAL_MAP_KEYWORDS), None):
        image = images[keyword]
        is_height_map = keyword == b"bump" and not get_or_build(
            image, _IS_NORMAL_MAP, (), lambda: _is_normal_map(image)
        )
        if is_height_map:
            bump_map = maps[keyword]
            convert = partial(_convert_height_to_normal_map, image, bump_map)
            image = get_or_build(image, _NORMAL_MAP, (), convert, variant=(bump_map.channel, bump_map.base_and_gain))
        material.update(
            normal_map=maps[keyword].create_unit(maps[keyword].create_texture(image)),
            normal_scale=maps[keyword].bump_multiplier,
        )
    if reflectance_images := {keyword: images[keyword] for keyword in REFLECTANCE_MAP_KEYWORDS if keyword in images}:
        (keyword, first_image), *other_images = reflectance_images.items()
        # materials often share their maps
        options = [(keyword, maps[keyword]) for keyword in reflectance_images]
        key = (*options, *other_images, material.roughness, material.metallic, classic_material.shininess)
        image = get_or_build(
            first_image,
            _METALLIC_ROUGHNESS,
            (),
            lambda: _pack_metallic_roughness(material, classic_material.shininess, maps, reflectance_images),
            variant=key,
        )
        material.update(
            metallic_roughness_map=maps[keyword].create_unit(maps[keyword].create_texture(image)),
            roughness=1,
            metallic=1,
        )
    return material


def _is_normal_map(bump: Image2D) -> bool:
    """Return whether the mean colour is near (0.5, 0.5, 1).

    Many exporters store a normal map as MTL's `bump` height map.
    """
    red, green, blue = bump.rgba()[::4, ::4, :3].mean(axis=(0, 1)) / 255
    return bool(max(abs(red - 0.5), abs(green - 0.5)) < 0.15 and blue > 0.75)


def _convert_height_to_normal_map(bump: Image2D, bump_map: MtlTextureMap) -> Image2D:
    """Return the tangent-space normal map of the height map `bump`, from central differences."""
    heights = bump_map.extract_scalars(bump) * np.float32(_BUMP_HEIGHT * bump.width / 255)
    ddy, ddx = ((np.roll(heights, -1, axis) - np.roll(heights, 1, axis)) / 2 for axis in (0, 1))
    half_inverse_length = 0.5 / np.sqrt(ddx**2 + ddy**2 + 1)
    return Image2D(np.dstack([0.5 + component * half_inverse_length for component in (-ddx, ddy, 1)]), name=bump.name)


def _pack_metallic_roughness(
    material: PhysicalMaterial, shininess: float, maps: Mapping[bytes, MtlTextureMap], images: Mapping[bytes, Image2D]
) -> Image2D:
    """Return an image with roughness in green and metalness in blue. Black in a specular map gives roughness 1."""
    size = compute_common_size(images.values())
    values = {
        keyword: resize_pixels(maps[keyword].extract_scalars(image)[..., None], size)[..., 0] / np.float32(255)
        for keyword, image in images.items()
    }
    roughness = (
        convert_shininess_to_roughness(shininess * values[b"map_ns"]) if b"map_ns" in values else material.roughness
    )
    roughness = values.get(b"map_pr", 1 + (roughness - 1) * values.get(b"map_ks", 1))
    return Image2D(np.dstack(np.broadcast_arrays(np.float32(1), roughness, values.get(b"map_pm", material.metallic))))
