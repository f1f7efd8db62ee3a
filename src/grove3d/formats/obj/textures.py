"""Conversion of MTL texture maps to texture units."""

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.formats.obj.mtl import (
    NORMAL_MAP_KEYWORDS,
    REFLECTANCE_MAP_KEYWORDS,
    FloatTuple,
    MtlMaterial,
    MtlTextureMap,
)

_WHITE = (1.0, 1.0, 1.0)


def get_emissive_tint(definition: MtlMaterial) -> FloatTuple:
    """Return the colour that multiplies `map_Ke`. A black `Ke` is an exporter default, and Blender's has no effect."""
    tint = definition.colors.get(b"ke", _WHITE)
    return tint if definition.is_literal or (any(tint) and not definition.is_from_blender) else _WHITE


def load_pbr_images(definition: MtlMaterial) -> dict[bytes, Image2D]:
    """Load the maps that need a PhysicalMaterial, by keyword."""
    library, maps = definition.library, definition.maps
    return {
        keyword: image
        for keyword in NORMAL_MAP_KEYWORDS + REFLECTANCE_MAP_KEYWORDS
        if library is not None and keyword in maps and (image := library.load_image(maps[keyword].file_name))
    }


class MtlTextureCache:
    """The textures of one OBJ file. Materials that use an image in the same way share its texture."""

    def __init__(self) -> None:
        self._textures: dict[tuple[object, ...], Texture2D] = {}

    def build_units(self, definition: MtlMaterial, is_physical: bool) -> dict[bytes, TextureUnit]:
        """Return the units for `map_Kd` (or else `map_Ka`), `map_d` and `map_Ke`, by keyword."""
        library, maps = definition.library, definition.maps
        if library is None or not maps:
            return {}
        from grove3d.formats.common.images import is_sgi_image  # lazy: imports Pillow

        base_map, opacity_map = maps.get(b"map_kd") or maps.get(b"map_ka"), maps.get(b"map_d")
        base_image, opacity_image, emissive_image = (
            library.load_image(texture_map.file_name) if texture_map else None
            for texture_map in (base_map, opacity_map, maps.get(b"map_ke"))
        )
        # Exporters name the base image, even one without alpha, to state that its alpha is opacity.
        uses_base_alpha = opacity_image is base_image and opacity_map is not None and _is_plain_alpha(opacity_map)
        units = {}
        if base_map and base_image:
            # Java 3D's SGI textures, and libraries from Grove3D's first release, have no map_d.
            has_alpha = uses_base_alpha or (opacity_map is None and is_sgi_image(base_image)) or definition.is_literal
            units[b"map_kd"] = base_map.create_unit(self._get_color_texture(base_image, base_map, has_alpha, _WHITE))
        if opacity_map and opacity_image and not uses_base_alpha:
            units[b"map_d"] = opacity_map.create_unit(self._get_opacity_texture(opacity_image, opacity_map))
        if emissive_image:
            tint = _WHITE if is_physical else get_emissive_tint(definition)
            texture = self._get_color_texture(emissive_image, maps[b"map_ke"], False, tint)
            units[b"map_ke"] = maps[b"map_ke"].create_unit(texture, "modulate" if is_physical else "add")
        return units

    def _get_color_texture(
        self, image: Image2D, texture_map: MtlTextureMap, has_alpha: bool, tint: FloatTuple
    ) -> Texture2D:
        from grove3d.formats.common.images import remove_alpha

        if (key := (image, texture_map.clamp, texture_map.base_and_gain, has_alpha, tint)) not in self._textures:
            image = image if has_alpha else remove_alpha(image)
            if (texture_map.base_and_gain, tint) != ((0, 1), _WHITE):
                rgba = image.rgba()
                rgba[..., :3] = np.rint(texture_map.remap_values(rgba[..., :3]) * np.array(tint, np.float32))
                image = Image2D(rgba[..., : 3 + image.translucent], name=image.name)
            self._textures[key] = texture_map.create_texture(image)
        return self._textures[key]

    def _get_opacity_texture(self, image: Image2D, texture_map: MtlTextureMap) -> Texture2D:
        if (key := (image, texture_map.clamp, texture_map.base_and_gain, texture_map.channel)) not in self._textures:
            opacities = texture_map.extract_scalars(image, b"m" if image.translucent else b"l")
            self._textures[key] = texture_map.create_texture(Image2D(opacities, format="alpha"))
        return self._textures[key]


def _is_plain_alpha(opacity_map: MtlTextureMap) -> bool:
    return opacity_map.channel in (b"", b"m") and opacity_map.base_and_gain == (0, 1)
