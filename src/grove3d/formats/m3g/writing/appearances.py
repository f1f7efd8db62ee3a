"""Conversion of appearances (material, fog, compositing and polygon modes) and backgrounds to M3G records."""

from typing import NamedTuple

import numpy as np

from grove3d.appearance.appearance import Appearance, Winding
from grove3d.appearance.compositing import BLEND_FACTORS, Blend, BlendFactor
from grove3d.appearance.fog import FogSettings
from grove3d.appearance.material import Material
from grove3d.appearance.physical import MAP_NAMES, PhysicalMaterial
from grove3d.appearance.texture import Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.objects import SceneObject
from grove3d.core.srgb import encode_srgb
from grove3d.formats.common.mesh_builder import is_implicit
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.writing import textures
from grove3d.formats.m3g.writing.animation import (
    ALPHA,
    RGB,
    PropertyMapping,
    convert_tracks,
    get_default_mappings,
    is_alpha_animated,
)
from grove3d.formats.m3g.writing.context import M3GExportContext, get_attribute_values
from grove3d.scene.background import Background
from grove3d.shading.modes import Compare, ShadeModel, TextureMode

Rgba = tuple[float, ...]
WHITE: Rgba = (1, 1, 1, 1)
_MAX_LAYER = 63
_BLEND_BY_FACTORS = {factors: blend for blend, factors in BLEND_FACTORS.items()} | {
    (BlendFactor.ONE, BlendFactor.ZERO): Blend.REPLACE,
    (BlendFactor.ZERO, BlendFactor.SRC_COLOR): Blend.MODULATE,
}
_COMPOSITING_ATTRIBUTES = "color_write alpha_write polygon_offset_factor polygon_offset_units"
_SUPPORTED_ATTRIBUTES = f"""{_COMPOSITING_ATTRIBUTES} color material textures shading vertex_colors two_sided_lighting
    fog cull winding layer mirror_flips_faces blend blend_factors depth_sort alpha_test alpha_threshold depth_test
    depth_write point_size round_points line_width line_pattern line_pattern_scale"""


def encode_color_as_srgb(linear: NDArray) -> NDArray:
    """Return linear RGB or RGBA rows with their RGB encoded as sRGB, as classic materials expect."""
    encoded = np.array(linear, float)
    encoded[..., :3] = encode_srgb(encoded[..., :3])
    return encoded


class AppearanceUsage(NamedTuple):
    """An appearance with the state of the submesh or sprite that uses it.

    Together they determine the M3G appearance.
    """

    appearance: Appearance
    units: tuple[TextureUnit, ...] = ()
    tint: Rgba = WHITE
    """The factor for the material's ambient and diffuse colours."""
    is_lit: bool = False
    tracks_vertex_colors: bool = False
    is_translucent: bool = False
    """Whether the nodes, the vertex colours or the sprite's image contribute an alpha below 1."""
    is_mirrored: bool = False
    world_matrix_bytes: bytes = b""
    """The world matrix as hashable bytes, or empty if no generated texture coordinates depend on it."""


def to_classic_appearance(_: M3GExportContext, appearance: Appearance) -> Appearance:
    """Return the fixed-function approximation of `appearance`. An emissive map becomes an additive texture unit."""
    approximation, material = appearance.classic(), appearance.material
    if isinstance(material, PhysicalMaterial) and material.emissive_map is not None and not material.unlit:
        emissive_color = encode_color_as_srgb(np.multiply(material.emissive, material.emissive_strength))[:3]
        texture = material.emissive_map.texture
        if isinstance(texture, Texture2D) and emissive_color.any():
            image = np.rint(texture.image.rgba()[..., :3] * emissive_color.astype(np.float32)).astype(np.uint8)
            unit = material.emissive_map.duplicate().update(
                texture=texture.duplicate().update(image=image, mipmaps=()), mode="add"
            )
            approximation.textures = (*approximation.textures[: limits.TEXTURE_UNITS - 1], unit)
    return approximation


_CORE_PHYSICAL_ATTRIBUTES = (
    *SceneObject._attributes,
    "tracks",
    *MAP_NAMES,
    "base_color",
    "metallic",
    "roughness",
    "emissive",
    "emissive_strength",
    "normal_scale",
    "occlusion_strength",
    "unlit",
)
"""The attributes that are converted, reported separately, or covered by "physically based shading"."""


def _convert_material(
    context: M3GExportContext, source: Material | PhysicalMaterial, tint: Rgba, tracks_vertex_colors: bool
) -> schema.Material:
    material = source.to_classic_material() if isinstance(source, PhysicalMaterial) else source
    record = schema.Material(
        ambient=tuple(np.multiply(material.ambient or material.diffuse, tint)[:3]),
        diffuse=tuple(np.multiply(material.diffuse, tint)),
        emissive=material.emissive[:3],
        specular=material.specular[:3],
        shininess=material.shininess,
        tracks_vertex_colors=tracks_vertex_colors,
    )
    if isinstance(source, PhysicalMaterial):
        context.report_unsupported("physically based shading")
        for name in source.get_assigned_maps():
            context.export_warnings.add_if({f"PhysicalMaterial.{name}": name not in ("base_color_map", "emissive_map")})
        context.export_warnings.add_attributes(source, _CORE_PHYSICAL_ATTRIBUTES)
        diffuse_mapping = PropertyMapping("base_color", RGB, lambda values: encode_color_as_srgb(values) * tint[:3])
        mappings = {
            "EMISSIVE_COLOR": PropertyMapping(
                "emissive", RGB, lambda values: encode_color_as_srgb(values * source.emissive_strength)
            )
        }
    else:
        context.export_warnings.add_if({"shininess over 128": material.shininess > 128 and any(material.specular[:3])})
        diffuse_mapping = PropertyMapping("diffuse", RGB, lambda values: values * tint[:3])
        mappings = get_default_mappings(record, source)
    mappings["DIFFUSE_COLOR"] = diffuse_mapping
    mappings["AMBIENT_COLOR"] = (
        diffuse_mapping if material.ambient is None else diffuse_mapping._replace(attribute="ambient")
    )
    mappings["ALPHA"] = PropertyMapping(diffuse_mapping.attribute, ALPHA, lambda values: values * tint[3])
    convert_tracks(context, record, source, mappings)
    return context.assign_identity(record, source)


def _convert_fog(context: M3GExportContext, fog: FogSettings) -> schema.Fog:
    record = schema.Fog(color=fog.color[:3], **get_attribute_values(fog, "mode density near far"))
    convert_tracks(context, record, fog)
    return context.assign_identity(record, fog)


def _choose_blend_mode(context: M3GExportContext, usage: AppearanceUsage) -> Blend:
    appearance = context.build_cached(to_classic_appearance, usage.appearance)
    if appearance.blend_factors is not None:
        context.export_warnings.add_if({"Appearance.blend_factors": appearance.blend_factors not in _BLEND_BY_FACTORS})
        fallback = Blend.ALPHA_ADD if appearance.blend_factors[1] == "one" else Blend.ALPHA
        return _BLEND_BY_FACTORS.get(appearance.blend_factors, fallback)  # type: ignore[arg-type]
    if appearance.blend == Blend.SCREEN_DOOR:
        context.report_unsupported("screen-door transparency")
        return Blend.ALPHA
    if appearance.blend != Blend.AUTO:
        return appearance.blend
    is_translucent = usage.is_translucent or appearance.color[3] < 1 or is_alpha_animated(appearance, "color")
    is_translucent |= any(unit.mode != TextureMode.DECAL and unit.texture.translucent for unit in usage.units)
    if (material := usage.appearance.material) is not None:
        is_translucent |= is_alpha_animated(material, "diffuse", "base_color")
        if isinstance(material, PhysicalMaterial):
            is_translucent |= material.base_color[3] < 1
        elif usage.is_lit and not usage.tracks_vertex_colors:
            is_translucent |= material.diffuse[3] < 1
    return Blend.ALPHA if is_translucent else Blend.REPLACE


def _build_compositing_mode(context: M3GExportContext, appearance: Appearance, blend: Blend) -> schema.CompositingMode:
    threshold = {
        Compare.ALWAYS: 0,
        Compare.GREATER_OR_EQUAL: appearance.alpha_threshold,
        Compare.GREATER: (int(appearance.alpha_threshold * 255) + 1) / 255,
    }.get(appearance.alpha_test)
    has_depth_test = appearance.depth_test != Compare.ALWAYS
    context.export_warnings.add_if(
        {
            "Appearance.alpha_test": threshold is None,
            "Appearance.depth_test": has_depth_test
            and appearance.depth_test not in (Compare.LESS, Compare.LESS_OR_EQUAL),
            "the sorting of translucent surfaces": blend == Blend.ALPHA
            and appearance.depth_sort
            and not appearance.depth_write,
        }
    )
    return schema.CompositingMode(
        depth_test=has_depth_test,
        depth_write=blend == Blend.REPLACE if appearance.depth_write is None else appearance.depth_write,
        blend=blend,
        alpha_threshold=threshold or 0,
        **get_attribute_values(appearance, _COMPOSITING_ATTRIBUTES),
    )


def _build_polygon_mode(
    context: M3GExportContext, appearance: Appearance, usage: AppearanceUsage
) -> schema.PolygonMode:
    material = appearance.material if usage.is_lit and isinstance(appearance.material, Material) else None
    if material is not None and not is_implicit(material):  # a reader's default is not a feature of the source
        has_specular = any(material.specular[:3])
        is_per_pixel = appearance.shading in (ShadeModel.PER_PIXEL, ShadeModel.FACETED)
        context.export_warnings.add_if(
            {
                "lighting per pixel": is_per_pixel and (has_specular or context.has_point_lights),
                "separate specular colour on textured surfaces": has_specular
                and material is usage.appearance.material
                and material.separate_specular
                and usage.units,
            }
        )
    is_winding_flipped = usage.is_mirrored and not appearance.mirror_flips_faces
    return schema.PolygonMode(
        **get_attribute_values(appearance, "cull two_sided_lighting"),
        shading="flat" if appearance.shading == ShadeModel.FLAT else "gouraud",
        winding="ccw" if (appearance.winding == Winding.CCW) != is_winding_flipped else "cw",
        local_viewer=material is not None and material.local_viewer,
        perspective_correction=True,
    )


def convert_appearance(context: M3GExportContext, usage: AppearanceUsage) -> schema.Appearance:
    appearance, material = context.build_cached(to_classic_appearance, usage.appearance), usage.appearance.material
    fog, blend = appearance.fog or context.fog, _choose_blend_mode(context, usage)
    context.report_unsupported_attributes(usage.appearance, _SUPPORTED_ATTRIBUTES)
    context.export_warnings.add_if({f"layers beyond {_MAX_LAYER}": abs(appearance.layer) > _MAX_LAYER})
    record = schema.Appearance(
        layer=min(max(appearance.layer, -_MAX_LAYER), _MAX_LAYER),
        compositing=context.deduplicate_with_merged_id(
            _build_compositing_mode(context, appearance, blend), appearance, "CompositingMode"
        ),
        fog=None if fog is None else context.build_cached(_convert_fog, fog),
        polygon_mode=context.deduplicate_with_merged_id(
            _build_polygon_mode(context, appearance, usage), appearance, "PolygonMode"
        ),
        material=context.build_cached(_convert_material, material, usage.tint, usage.tracks_vertex_colors)
        if usage.is_lit
        else None,
        textures=[context.build_cached(textures.convert_texture_unit, unit) for unit in usage.units],
    )
    if blend != Blend.REPLACE and appearance.depth_sort and not appearance.depth_write:
        user_parameters.add_parameter(record, user_parameters.UNSET_ATTRIBUTES, "depth_write")
    if not (appearance.color_write and appearance.alpha_write):
        user_parameters.add_parameter(record, user_parameters.LITERAL)
    return context.assign_identity(record, usage.appearance)


def convert_background(context: M3GExportContext, background: Background) -> schema.Background:
    background.validate()
    fields = "color repeat_x repeat_y clear_color clear_depth"
    context.report_unsupported_attributes(background, f"{fields} image crop")
    record = schema.Background(**get_attribute_values(background, fields))
    if (image := background.image) is not None:
        if not image.actual_format.startswith("rgb"):
            image = textures.copy_with_pixels(
                image, image.rgba()[..., : 3 + image.actual_format.has_alpha], keep_format=False
            )
        record.image = context.build_cached(textures.convert_image, image)
        record.crop = background.crop or (0, 0, *image.size)
    if background.color[3] < 1:
        user_parameters.add_parameter(record, user_parameters.LITERAL)
    convert_tracks(context, record, background)
    return context.assign_identity(record, background)
