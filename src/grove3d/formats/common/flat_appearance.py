"""Reduces an appearance to what mesh formats hold: a base colour or colour array, and textures on one UV set."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.compositing import Blend
from grove3d.appearance.material import Material
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture import Origin, Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.attribute_types import NDArray
from grove3d.formats.baking import textures
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.common.images import remove_alpha
from grove3d.formats.common.mesh_builder import DEFAULT_POINT_SIZE, DEFAULT_SURFACE_COLOR, WHITE, is_implicit
from grove3d.geometry.geometry import Geometry
from grove3d.scene.shape import Drawable
from grove3d.shading.modes import ColorTarget, ImageFormat, TextureMode

_BAKED_ATTRIBUTES = (
    "color",
    "material",
    "textures",
    "vertex_colors",
    "winding",
    "mirror_flips_faces",
    "cull",
    "shading",
    "blend",
)
"""Appearance attributes that are baked into a FlatMesh, or that mesh viewers choose for themselves."""


class FormatFeatures(NamedTuple):
    """What a format represents beyond a base colour and a base texture."""

    attributes: Collection[str] = ()
    """Names of Appearance and Material attributes."""
    physical_attributes: Collection[str] = ()
    """Names of PhysicalMaterial attributes. They apply only to triangles without colour arrays."""
    classic_maps: Collection[str] = ()
    """"opacity_map" for an alpha texture in `Appearance.textures`, and "emissive_map" for an additive one."""
    names: Collection[str] = ()
    """"shape" and "material", if the format stores their names."""


class BakedTextures(NamedTuple):
    base_unit: TextureUnit | None
    texture: Texture2D | None
    maps: dict[str, Texture2D]
    texcoords: NDArray | None


def to_rgba(colors: NDArray) -> NDArray:
    return colors if colors.shape[1] == 4 else np.pad(colors, ((0, 0), (0, 1)), constant_values=1)


def is_alpha_ignored(appearance: Appearance) -> bool:
    """Return whether alpha has no effect, as in glTF's OPAQUE mode. A mesh file's reader would blend with it."""
    has_alpha_test = appearance.alpha_threshold or appearance.alpha_test != Appearance.alpha_test.default
    return appearance.blend == Blend.REPLACE and not (appearance.blend_factors or has_alpha_test)


def report_appearance(
    appearance: Appearance, keeps_physical: bool, features: FormatFeatures, export_warnings: ExportWarnings
) -> None:
    """Add the attributes of `appearance` and its material that affect rendering and are not exported."""
    exported = (*features.attributes, *_list_irrelevant_attributes(appearance))
    export_warnings.add_attributes(appearance, (*_BAKED_ATTRIBUTES, *exported))
    export_warnings.add_if({"Appearance.blend": appearance.blend not in ("auto", "replace", "alpha")})
    material = appearance.material
    if isinstance(material, PhysicalMaterial) and not material.unlit:
        export_warnings.add_if({"PhysicalMaterial shading": not keeps_physical})
        physical_attributes = features.physical_attributes if keeps_physical else ()
        export_warnings.add_attributes(material, ("base_color", "base_color_map", *physical_attributes))
    elif isinstance(material, Material) and not is_implicit(material):
        export_warnings.add_attributes(material, ("diffuse", "color_target", *exported))


def _list_irrelevant_attributes(appearance: Appearance) -> list[str]:
    """Return the attributes of `appearance` and its Material whose omission from a file changes nothing."""
    is_opaque = appearance.blend == Blend.REPLACE and not appearance.blend_factors
    conditions = {
        "point_size": appearance.point_size == DEFAULT_POINT_SIZE,
        "depth_sort": is_opaque,
        "depth_write": is_opaque and bool(appearance.depth_write),
    }
    if isinstance(material := appearance.material, Material):
        is_matte = not any(material.specular[:3])
        conditions |= dict.fromkeys(("specular", "shininess", "local_viewer"), is_matte)
        conditions["separate_specular"] = is_matte or not appearance.textures
        conditions["ambient"] = material.ambient is not None and material.ambient[:3] == material.diffuse[:3]
    return [name for name, is_irrelevant in conditions.items() if is_irrelevant]


def bake_colors(
    drawable: Drawable, alpha: float, features: FormatFeatures, export_warnings: ExportWarnings
) -> tuple[tuple[float, ...], NDArray | None, NDArray | None]:
    """Return the FlatMesh's `color`, `colors` and `face_colors`, multiplied by the appearance colour and `alpha`.

    They are still linear if the material is a PhysicalMaterial.
    """
    geometry, primitives, appearance = drawable
    assert appearance is not None
    material, tint = appearance.material, np.array((1, 1, 1, alpha)) * appearance.color
    is_per_face = primitives.face_colors is not None
    source_colors = (primitives.face_colors if is_per_face else geometry.colors) if appearance.vertex_colors else None
    export_warnings.add_if({"vertex colours together with face colours": is_per_face and geometry.colors is not None})
    base_color = WHITE
    if isinstance(material, PhysicalMaterial):
        tint *= material.base_color
    elif material is not None:
        is_omitted = is_implicit(material) and "specular" not in features.attributes
        base_color = DEFAULT_SURFACE_COLOR if is_omitted else material.diffuse
        if source_colors is not None and "diffuse" not in material.color_target:
            export_warnings.add_if({"Material.color_target": material.color_target != ColorTarget.NONE})
            source_colors = None
    baked_colors = tint * (np.array([base_color]) if source_colors is None else to_rgba(source_colors))
    if is_alpha_ignored(appearance):
        baked_colors[:, 3] = 1
    if source_colors is None:
        return tuple(baked_colors[0].tolist()), None, None
    colors = baked_colors.astype(np.float32)
    return (WHITE, None, colors) if is_per_face else (WHITE, colors, None)


def bake_textures(
    geometry: Geometry,
    appearance: Appearance,
    physical_material: PhysicalMaterial | None,
    features: FormatFeatures,
    export_warnings: ExportWarnings,
) -> BakedTextures:
    """Return the textures of the classic `appearance` and of `physical_material` that share static coordinates."""
    units = {} if physical_material is None else physical_material.get_assigned_maps()
    units = {name: unit for name, unit in units.items() if name in features.physical_attributes}
    base_units = []
    for unit in appearance.textures:
        if (name := _get_map_name(unit)) in features.classic_maps and name not in units:
            units[name] = unit
        else:
            base_units.append(unit)
    export_warnings.add_if({"textures after the first": base_units[1:]})
    if is_alpha_ignored(appearance):
        units.pop("opacity_map", None)

    maps: dict[str, Texture2D] = {}
    shared_texcoords = None
    for name, unit in [*(("base", unit) for unit in base_units[:1]), *units.items()]:
        if not isinstance(unit.texture, Texture2D) or (texcoords := _compute_texcoords(unit, geometry)) is None:
            export_warnings.add("textures without static 2D texture coordinates")
        elif shared_texcoords is None or np.allclose(texcoords, shared_texcoords):
            maps[name], shared_texcoords = unit.texture, texcoords
        else:
            export_warnings.add("textures whose coordinates differ from the first one's")
    texture = maps.pop("base", None)
    if texture is not None and is_alpha_ignored(appearance) and texture.image.translucent:
        texture = textures.copy_texture_with_image(texture, remove_alpha(texture.image))
    texcoords = geometry.texcoords if shared_texcoords is None else shared_texcoords
    return BakedTextures(None if texture is None else base_units[0], texture, maps, texcoords)


def _get_map_name(unit: TextureUnit) -> str:
    """Return the role of `unit` among `FormatFeatures.classic_maps`, or "" if it has none."""
    if unit.texture.format == ImageFormat.ALPHA:
        return "opacity_map" if unit.mode == TextureMode.MODULATE else ""
    return "emissive_map" if unit.mode == TextureMode.ADD and not unit.texture.first_image.translucent else ""


def _compute_texcoords(unit: TextureUnit, geometry: Geometry) -> NDArray | None:
    """Return the per-vertex texture coordinates of `unit`, or None if they are view-dependent or missing."""
    arrays = geometry.get_vertex_arrays()
    if textures.needs_transforms(unit) or not (
        textures.has_generated_texcoords(unit) or f"texcoord{unit.texcoord_set}" in arrays
    ):
        return None
    return textures.bake_texcoords(unit, arrays, Origin.BOTTOM_LEFT)
