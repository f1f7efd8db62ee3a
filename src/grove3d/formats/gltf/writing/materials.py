"""Exports Appearances as glTF metallic-roughness materials, baking fixed-function texture stages and blending."""

from typing import Any, NamedTuple

import numpy as np

from grove3d.animation.keyframes import Interpolation
from grove3d.appearance.appearance import Appearance, Cull
from grove3d.appearance.compositing import BLEND_FACTORS, Blend, BlendFactor
from grove3d.appearance.material import Material, convert_shininess_to_roughness
from grove3d.appearance.physical import MAP_NAMES, PhysicalMaterial
from grove3d.appearance.texture import Origin, Texture, Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.objects import SceneObject
from grove3d.core.srgb import decode_srgb, encode_srgb
from grove3d.formats.baking import textures
from grove3d.formats.baking.animation import BakeChannel
from grove3d.formats.common.mesh_builder import DEFAULT_POINT_SIZE
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.material_extensions import (
    DIFFUSE_TRANSMISSION,
    DISPERSION,
    MAP_FACTORS,
    MATERIAL_EXTENSIONS,
    TRANSMISSION,
    VOLUME,
    export_factor,
)
from grove3d.formats.gltf.writing.document_builder import DocumentBuilder
from grove3d.formats.gltf.writing.export_warnings import GltfExportWarnings
from grove3d.formats.gltf.writing.textures import GltfTextureWriter, TexcoordSource, has_same_texcoords
from grove3d.shading.modes import ColorTarget, Compare, ImageFormat, TextureMode

_EXPORTED_ATTRIBUTES = (
    *("color", "material", "textures", "shading", "vertex_colors", "two_sided_lighting", "cull", "winding"),
    *("mirror_flips_faces", "polygon_mode", "blend", "blend_factors", "alpha_test", "alpha_threshold", "depth_sort"),
    *("casts_shadows", "receives_shadows", "depth_write"),
)
_SUPPORTED_ALPHA_TESTS = Compare.GREATER, Compare.GREATER_OR_EQUAL, Compare.ALWAYS, Compare.NEVER
_DEFAULT_MATERIAL = PhysicalMaterial()
_REPLACE_FACTORS = BlendFactor.ONE, BlendFactor.ZERO
_ADDITIVE_FACTORS = {BLEND_FACTORS[Blend.ALPHA_ADD], (BlendFactor.ONE, BlendFactor.ONE)}


class GltfMaterialKey(NamedTuple):
    """The cache key of a material: an appearance, its RGBA multiplier, and the vertex colours' properties."""

    appearance: Appearance
    tint: tuple[float, ...]
    has_vertex_colors: bool
    has_vertex_alpha: bool
    has_tangents: bool
    reserved_sources: tuple[TexcoordSource | None, ...] = ()
    """The TEXCOORD_n sets that other materials of the same primitive have already assigned."""


class ExportedMaterial(NamedTuple):
    """A material's index, and the texture coordinate sets and vertex colours that it requires of a mesh."""

    material_index: int
    texcoord_sources: tuple[TexcoordSource | None, ...]
    """The source of each TEXCOORD_n, or None for a set that the material does not sample."""
    uses_vertex_colors: bool
    has_linear_colors: bool
    base_color_channel: BakeChannel | None
    """Reads baseColorFactor from the posed scene. It is None if the colour is baked into a texture."""


class _BaseColor(NamedTuple):
    uses_vertex_colors: bool
    is_translucent: bool
    channel: BakeChannel | None


class GltfMaterialWriter:
    def __init__(self, builder: DocumentBuilder, export_warnings: GltfExportWarnings) -> None:
        self.builder, self.export_warnings = builder, export_warnings
        self.texture_writer = GltfTextureWriter(builder, export_warnings)
        self.materials: dict[GltfMaterialKey, ExportedMaterial] = {}

    def add_material(self, key: GltfMaterialKey) -> ExportedMaterial:
        if not _needs_tangent_space(key.appearance.material):
            key = key._replace(has_tangents=True)  # so that meshes with and without tangents share the material
        if key not in self.materials:
            self.materials[key] = self._build_material(key)
        return self.materials[key]

    def _build_material(self, key: GltfMaterialKey) -> ExportedMaterial:
        appearance, material = key.appearance, key.appearance.material
        reader_defaults = ("point_size",) if appearance.point_size == DEFAULT_POINT_SIZE else ()
        self.export_warnings.check_attributes(appearance, (*_EXPORTED_ATTRIBUTES, *reader_defaults))
        gltf_material = schema.Material(
            appearance.name or getattr(material, "name", ""), double_sided=appearance.cull == Cull.NONE
        )
        texcoord_sources: list[TexcoordSource | None] = list(key.reserved_sources)
        if isinstance(material, PhysicalMaterial):
            base_color = self._convert_physical(gltf_material, material, key, texcoord_sources)
        else:
            base_color = self._convert_classic(gltf_material, material, key, texcoord_sources)
        uses_vertex_colors, is_translucent, channel = base_color
        self._set_alpha_mode(gltf_material, appearance, is_translucent or (uses_vertex_colors and key.has_vertex_alpha))
        self.builder.metadata.apply(gltf_material, appearance, "material")
        self.builder.metadata.apply(gltf_material.pbr_metallic_roughness, appearance, "pbr")
        material_index = schema.append_item(self.builder.document.materials, gltf_material)
        return ExportedMaterial(
            material_index, tuple(texcoord_sources), uses_vertex_colors, isinstance(material, PhysicalMaterial), channel
        )

    def _add_extensions(self, gltf_material: schema.Material, unlit: bool, emissive_strength: float = 1) -> None:
        if unlit:
            self.builder.declare_extension(schema.UNLIT)
            gltf_material.extensions = schema.MaterialExtensions(unlit=schema.Property())
        elif emissive_strength > 1:
            self.builder.declare_extension(schema.EMISSIVE_STRENGTH)
            gltf_material.extensions = schema.MaterialExtensions(emissive=schema.EmissiveStrength(emissive_strength))

    def _convert_physical(
        self,
        gltf_material: schema.Material,
        material: PhysicalMaterial,
        key: GltfMaterialKey,
        texcoord_sources: list[TexcoordSource | None],
    ) -> _BaseColor:
        """Fill in `gltf_material`, and describe its base colour."""
        appearance, units = key.appearance, material.get_assigned_maps()
        extra_units = list(appearance.textures)
        if extra_units and "base_color_map" not in units and extra_units[0].mode == TextureMode.MODULATE:
            units = {"base_color_map": extra_units.pop(0), **units}
        self.export_warnings.add_if({"Appearance.textures combined with a PhysicalMaterial": extra_units})
        maps = {
            name: self.texture_writer.add_texture_info(unit, texcoord_sources)
            for name, unit in units.items()
            if self.texture_writer.check_supported(unit)
        }

        def read_color() -> schema.Float4:
            return _clamp_rgba(np.prod([material.base_color, appearance.color, key.tint], axis=0))

        color = read_color()
        gltf_material.pbr_metallic_roughness = schema.MetallicRoughness(
            color, maps.get("base_color_map"), material.metallic, material.roughness, maps.get("metallic_roughness_map")
        )
        gltf_material.normal_texture = maps.get("normal_map")
        gltf_material.occlusion_texture = maps.get("occlusion_map")
        for map_name in maps.keys() & MAP_FACTORS.keys():
            member, factor_name = MAP_FACTORS[map_name]
            setattr(maps[map_name], member, getattr(material, factor_name))
        if not key.has_tangents:  # glTF derives a missing tangent space only from the coordinates of a normal texture
            flat_texture = Texture2D(np.array([[(128, 128, 255)]], np.uint8), origin=Origin.TOP_LEFT)
            unit = material.anisotropy_map or material.clearcoat_normal_map or TextureUnit(flat_texture)
            gltf_material.normal_texture = self.texture_writer.add_texture_info(unit, texcoord_sources, flat_texture)
            gltf_material.normal_texture.scale = 0
        gltf_material.emissive_texture, is_emissive = maps.get("emissive_map"), any(material.emissive[:3])
        if is_emissive:
            emissive = np.multiply(material.emissive, min(material.emissive_strength, 1))
            gltf_material.emissive_factor = _clamp_rgba(emissive)[:3]
        self._add_extensions(gltf_material, material.unlit, material.emissive_strength * is_emissive)
        if not material.unlit:  # glTF forbids combining these extensions with KHR_materials_unlit
            self._add_extension_members(gltf_material, material, maps, appearance)
        base_color_unit = units.get("base_color_map")
        is_translucent = color[3] < 1 or bool(base_color_unit and base_color_unit.texture.translucent)
        channel = BakeChannel(read_color, Interpolation.LINEAR, [(material, "base_color"), (appearance, "color")])
        return _BaseColor(key.has_vertex_colors and appearance.vertex_colors, is_translucent, channel)

    def _add_extension_members(
        self,
        gltf_material: schema.Material,
        material: PhysicalMaterial,
        maps: dict[str, schema.TextureInfo],
        appearance: Appearance,
    ) -> None:
        """Write the `maps` and the non-default factors of `material` that belong to MATERIAL_EXTENSIONS."""
        for extension, members in MATERIAL_EXTENSIONS.items():
            for name in members.values():
                if name in maps:
                    setattr(self.require_extension(gltf_material, extension), name, maps[name])
                elif name not in MAP_NAMES and (value := getattr(material, name)) != getattr(_DEFAULT_MATERIAL, name):
                    setattr(self.require_extension(gltf_material, extension), name, export_factor(name, value))
            if extension in appearance.gltf_metadata:
                self.builder.metadata.apply(self.require_extension(gltf_material, extension), appearance, extension)

    def require_extension(self, gltf_material: schema.Material, extension: str) -> Any:
        """Return the struct of `extension` in `gltf_material`. Add it, and the extension it depends on, if absent."""
        extensions = gltf_material.extensions = gltf_material.extensions or schema.MaterialExtensions()
        if getattr(extensions, extension) is None:
            setattr(extensions, extension, schema.MATERIAL_EXTENSION_STRUCTS[extension]())
            self.builder.declare_extension(extension)
            if extension == DISPERSION:
                self.require_extension(gltf_material, VOLUME)
            elif extension == VOLUME and getattr(extensions, DIFFUSE_TRANSMISSION) is None:
                self.require_extension(gltf_material, TRANSMISSION)
        return getattr(extensions, extension)

    def _convert_classic(
        self,
        gltf_material: schema.Material,
        material: Material | None,
        key: GltfMaterialKey,
        texcoord_sources: list[TexcoordSource | None],
    ) -> _BaseColor:
        """Like `_convert_physical`, for a Blinn-Phong Material or, if `material` is None, an unlit colour."""
        appearance = key.appearance
        uses_vertex_colors = key.has_vertex_colors and appearance.vertex_colors
        color_sources: list[tuple[SceneObject, str]] = [(appearance, "color")]
        if material is not None:
            if uses_vertex_colors and "diffuse" not in material.color_target:
                uses_vertex_colors = False
                self.export_warnings.add_if({"Material.color_target": material.color_target != ColorTarget.NONE})
            color_sources += [] if uses_vertex_colors else [(material, "diffuse")]

        def read_color() -> Any:
            return np.prod([key.tint, *(getattr(owner, name) for owner, name in color_sources)], axis=0)

        supported_units = [unit for unit in appearance.textures if self.texture_writer.check_supported(unit)]
        units = [unit for unit in supported_units if has_same_texcoords(unit, supported_units[0])]
        self.export_warnings.add_if(
            {"additional textures with different texture coordinates": units != supported_units}
        )
        is_replaced = any(map(_is_replacing, units))
        rest_color = read_color()
        color, texture = _bake_texture_stages(units, rest_color, _get_blend_factors(appearance))
        base_color_texture = (
            None if texture is None else self.texture_writer.add_texture_info(units[0], texcoord_sources, texture)
        )
        gltf_material.pbr_metallic_roughness = pbr = schema.MetallicRoughness(
            _to_linear_rgba(color), base_color_texture, metallic_factor=0
        )
        if material is not None and not is_replaced:
            light_maps = [unit for unit in supported_units if unit not in units and unit.mode == TextureMode.MODULATE]
            if light_maps:
                gltf_material.occlusion_texture = self.texture_writer.add_texture_info(
                    light_maps[0], texcoord_sources, _convert_light_map(light_maps[0].texture)
                )
            if any(material.specular[:3]):
                pbr.roughness_factor = convert_shininess_to_roughness(material.shininess)
            if any(material.emissive[:3]):
                gltf_material.emissive_factor = _to_linear_rgba(material.emissive)[:3]
                gltf_material.emissive_texture = base_color_texture
        self._add_extensions(gltf_material, material is None or is_replaced)
        channel = BakeChannel(lambda: _to_linear_rgba(read_color()), Interpolation.LINEAR, color_sources)
        is_translucent = color[3] < 1 or bool(texture and texture.translucent)
        return _BaseColor(
            uses_vertex_colors and not is_replaced, is_translucent, channel if color is rest_color else None
        )

    def _set_alpha_mode(self, gltf_material: schema.Material, appearance: Appearance, is_translucent: bool) -> None:
        """Set alphaMode. glTF cannot both BLEND and MASK, so an alpha test overrides automatic blending."""
        factors, test, threshold = _get_blend_factors(appearance), appearance.alpha_test, appearance.alpha_threshold
        is_masked = test in (Compare.GREATER, Compare.GREATER_OR_EQUAL) and threshold > 0
        is_auto_blended = appearance.blend == Blend.AUTO and is_translucent and factors is None
        is_blended = appearance.blend == Blend.SCREEN_DOOR or factors not in (None, _REPLACE_FACTORS)
        is_supported_blend = factors in (None, _REPLACE_FACTORS, BLEND_FACTORS[Blend.ALPHA])
        # M3G exporters enable blending on opaque objects. BLEND disables depth writes, which would misorder them.
        if is_supported_blend and ((appearance.depth_write and not is_translucent) or (is_masked and threshold == 1)):
            is_blended = is_auto_blended = False
        if test == Compare.NEVER:
            gltf_material.alpha_mode, gltf_material.alpha_cutoff = "MASK", 2
        elif is_blended or (is_auto_blended and not is_masked):
            gltf_material.alpha_mode = "BLEND"
        elif is_masked or test == Compare.GREATER:
            gltf_material.alpha_mode, gltf_material.alpha_cutoff = "MASK", threshold + 1e-6 * (test == Compare.GREATER)
        self.export_warnings.add_if(
            {
                "Appearance.blend": not is_supported_blend,
                "Appearance.alpha_test": test not in _SUPPORTED_ALPHA_TESTS,
                "Appearance.depth_write": appearance.depth_write == (gltf_material.alpha_mode == "BLEND"),
                "blending together with an alpha threshold": is_masked and (is_blended or is_auto_blended),
            }
        )


def _needs_tangent_space(material: Material | PhysicalMaterial | None) -> bool:
    """Return whether `material` uses tangents, but has no normal map that would define them."""
    if not isinstance(material, PhysicalMaterial) or material.unlit or material.normal_map is not None:
        return False
    return bool(material.anisotropy_strength or material.anisotropy_map or material.clearcoat_normal_map)


def _get_blend_factors(appearance: Appearance) -> tuple[BlendFactor, ...] | None:
    return appearance.blend_factors or BLEND_FACTORS.get(appearance.blend)


def _is_replacing(unit: TextureUnit) -> bool:
    """Return whether `unit` replaces the incoming colour, and therefore the lighting."""
    replaces_color = unit.mode == TextureMode.REPLACE or (
        unit.mode == TextureMode.DECAL and not unit.texture.translucent
    )
    return replaces_color and unit.texture.format != ImageFormat.ALPHA


def _bake_texture_stages(units: list[TextureUnit], color: Any, factors: Any) -> tuple[Any, Any]:
    """Return a colour and a texture (or None) whose product matches `units` applied to `color` and blended."""
    needs_alpha_conversion = factors in _ADDITIVE_FACTORS or factors == BLEND_FACTORS[Blend.MODULATE]
    if not units:
        return _convert_to_alpha_blend(color, factors) if needs_alpha_conversion else color, None
    first_unit = units[0]
    if len(units) == 1 and not needs_alpha_conversion:
        if first_unit.mode == TextureMode.MODULATE:
            return color, first_unit.texture
        if _is_replacing(first_unit):
            uses_texture_alpha = first_unit.mode == TextureMode.REPLACE and first_unit.texture.format.has_alpha
            return (1, 1, 1, 1 if uses_texture_alpha else color[3]), first_unit.texture
    pixels = textures.bake_texture_units(units, color.tolist())
    if needs_alpha_conversion:
        pixels = _convert_to_alpha_blend(pixels / np.float32(255), factors)
    return (1, 1, 1, 1), textures.copy_texture_with_image(first_unit.texture, pixels)


def _convert_light_map(light_map: Texture) -> Texture:
    """Approximate `light_map` by an occlusion texture: one linear channel that attenuates indirect light."""
    return textures.copy_texture_with_image(
        light_map, decode_srgb(light_map.first_image.rgba()[..., :3].mean(axis=2) / 255)
    )


def _convert_to_alpha_blend(colors: Any, factors: Any) -> Any:
    """Return sRGB and alpha whose blending in linear light approximates additive or multiplicative `colors`.

    The result is exact for adding over black, and close for multiplying by grey.
    """
    rgb, alpha = colors[..., :3], colors[..., 3:]
    if factors in _ADDITIVE_FACTORS:
        premultiplied = decode_srgb(rgb * alpha if BlendFactor.SRC_ALPHA in factors else rgb)
        opacity = np.ceil(premultiplied.max(axis=-1, keepdims=True) * 255).clip(0, 255) / 255  # exact in 8 bits
    else:
        transmittance = decode_srgb(rgb)
        opacity = 1 - transmittance.min(axis=-1, keepdims=True)
        premultiplied = transmittance - (1 - opacity)
    return np.concatenate([encode_srgb((premultiplied / opacity.clip(1e-6)).clip(0, 1)), opacity], -1)


def _clamp_rgba(values: Any) -> schema.Float4:
    red, green, blue, alpha = np.clip(values, 0, 1).tolist()
    return red, green, blue, alpha


def _to_linear_rgba(color: Any) -> schema.Float4:
    return _clamp_rgba([*decode_srgb(color[:3]), color[3]])
