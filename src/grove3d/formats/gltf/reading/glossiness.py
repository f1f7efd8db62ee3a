"""Converts KHR_materials_pbrSpecularGlossiness materials to PhysicalMaterial attributes."""

from typing import Any

import numpy as np

from grove3d.appearance.texture_unit import TextureUnit
from grove3d.formats.baking.textures import copy_texture_with_image
from grove3d.formats.gltf import schema


def convert_specular_glossiness(
    extension: schema.SpecularGlossiness, diffuse_map: TextureUnit | None, specular_map: TextureUnit | None
) -> dict[str, Any]:
    """Return the attributes of the equivalent dielectric. With `ior` 0, its reflectance is exactly `specular_color`."""
    glossiness = min(max(extension.glossiness_factor, 0), 1)
    attributes = {
        "base_color": np.clip(extension.diffuse_factor, 0, 1),
        "base_color_map": diffuse_map,
        "ior": 0,
        "specular_color": np.clip(extension.specular_factor, 0, 1),
        "specular_color_map": specular_map,
        "roughness": 1 - glossiness,
    }
    if specular_map is not None and specular_map.texture.translucent:  # alpha multiplies the glossiness
        attributes.update(roughness=1, metallic_roughness_map=_create_roughness_map(specular_map, glossiness))
    return attributes


def _create_roughness_map(specular_map: TextureUnit, glossiness: float) -> TextureUnit:
    roughness_by_alpha = np.rint(255 - glossiness * np.arange(256)).astype(np.uint8)
    pixels = roughness_by_alpha[specular_map.texture.first_image.rgba()[..., 3]]
    return TextureUnit(
        copy_texture_with_image(specular_map.texture, pixels),
        texcoord_set=specular_map.texcoord_set,
        matrix=specular_map.matrix,
    )
