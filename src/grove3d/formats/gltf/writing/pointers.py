"""Exports the animation of materials, texture transforms, lights and cameras as KHR_animation_pointer channels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from grove3d.animation.keyframes import Interpolation, KeyframeSequence
from grove3d.appearance.appearance import Appearance
from grove3d.appearance.compositing import Blend
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture import Origin
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.objects import SceneObject
from grove3d.core.srgb import decode_srgb
from grove3d.formats.baking.animation import BakeChannel
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.material_extensions import FACTOR_PATHS, MAP_PATHS, export_factor
from grove3d.formats.gltf.writing.materials import ExportedMaterial, GltfMaterialWriter
from grove3d.formats.gltf.writing.node_table import GltfNodeTable
from grove3d.shading.modes import Compare

CAMERA_DEPENDENCIES: dict[str, tuple[str, ...]] = {
    "perspective/yfov": ("fovy",),
    "perspective/znear": ("near",),
    "perspective/zfar": ("far",),
    "orthographic/xmag": ("height",),
    "orthographic/ymag": ("height",),
    "orthographic/znear": ("near",),
    "orthographic/zfar": ("far",),
}
LIGHT_DEPENDENCIES = {
    "color": ("color",),
    "intensity": ("intensity",),
    "range": ("range",),
    "spot/innerConeAngle": ("inner_angle", "angle", "exponent"),
    "spot/outerConeAngle": ("angle", "exponent"),
}
"""The attributes from which each animatable member of a glTF light is computed."""


def add_member_channels(
    node_table: GltfNodeTable,
    pointer: str,
    owner: SceneObject,
    convert: Callable[[], schema.Property],
    dependencies_by_path: dict[str, tuple[str, ...]],
) -> None:
    """Animate the members of the glTF object at `pointer`, which `convert` computes from the posed `owner`."""

    def read_member(path: str, rest_value: Any) -> Any:
        value = schema.find_member(convert(), path)
        return np.atleast_1d(rest_value if value is None else value)

    for path, names in dependencies_by_path.items():
        dependencies = [(owner, name) for name in names]
        if node_table.is_animated(dependencies) and (rest_value := schema.find_member(convert(), path)) is not None:
            channel = BakeChannel(partial(read_member, path, rest_value), Interpolation.LINEAR, dependencies)
            node_table.add_pointer_channel(f"{pointer}/{path}", channel)


def add_material_channels(node_table: GltfNodeTable, material_writer: GltfMaterialWriter) -> None:
    """Animate the materials of `material_writer` whose sources are animated in the scene of `node_table`."""
    for key, exported in material_writer.materials.items() if node_table.animation_baker.tracks_by_attribute else ():
        _MaterialChannelWriter(node_table, material_writer, key.appearance, exported).write()


class _MaterialChannelWriter:
    """Adds the channels of one material, and the JSON objects that must enclose their targets."""

    def __init__(
        self,
        node_table: GltfNodeTable,
        material_writer: GltfMaterialWriter,
        appearance: Appearance,
        exported: ExportedMaterial,
    ) -> None:
        self.node_table, self.material_writer = node_table, material_writer
        self.appearance, self.exported = appearance, exported
        self.gltf_material = node_table.builder.document.materials[exported.material_index]
        self.pointer = f"/materials/{exported.material_index}"

    def write(self) -> None:
        appearance, material = self.appearance, self.appearance.material
        if (channel := self.exported.base_color_channel) is not None:
            pointer = f"{self.pointer}/{FACTOR_PATHS['base_color']}"
            self.node_table.add_pointer_channel(pointer, channel, on_baked=self._enable_automatic_blending)
        if self.gltf_material.alpha_mode == "MASK" and appearance.alpha_test != Compare.NEVER:
            self._add_channel("alphaCutoff", lambda: [appearance.alpha_threshold], [(appearance, "alpha_threshold")])
        is_lit = not (self.gltf_material.extensions and self.gltf_material.extensions.unlit)
        if is_lit and isinstance(material, PhysicalMaterial):
            self._add_physical_channels(material)
        elif is_lit and material is not None:
            path, dependencies = FACTOR_PATHS["emissive"], [(material, "emissive")]
            if self._add_channel(path, lambda: decode_srgb(material.emissive[:3]).tolist(), dependencies):
                self.gltf_material.emissive_texture = schema.find_member(
                    self.gltf_material, MAP_PATHS["base_color_map"]
                )
        for map_path in MAP_PATHS.values():
            texture_info = schema.find_member(self.gltf_material, map_path)
            if unit := self.material_writer.texture_writer.get_transformed_unit(texture_info):
                self._add_transform_channels(map_path, texture_info, unit)

    def _add_channel(
        self, path: str, read: Callable[[], Any], dependencies: Sequence[tuple[SceneObject, str]], **options: bool
    ) -> bool:
        """Add a channel for the material's member at `path` if `dependencies` are animated. Return whether they are."""
        channel = BakeChannel(read, Interpolation.LINEAR, dependencies, **options)
        return self.node_table.add_pointer_channel(f"{self.pointer}/{path}", channel)

    def _enable_automatic_blending(self, base_colors: KeyframeSequence) -> None:
        is_automatic = self.appearance.blend == Blend.AUTO and self.appearance.blend_factors is None
        if is_automatic and self.gltf_material.alpha_mode == "OPAQUE" and base_colors.values[:, 3].min() < 1:
            self.gltf_material.alpha_mode = "BLEND"

    def _add_physical_channels(self, material: PhysicalMaterial) -> None:
        def read_factor(name: str) -> Any:
            value = getattr(material, name)
            return np.atleast_1d(export_factor(name, value))

        if self.node_table.is_animated([(material, "emissive"), (material, "emissive_strength")]):
            # The rest values may have been merged into one factor, so they are written separately again.
            self.gltf_material.emissive_factor = material.emissive[:3]
            extensions = self.gltf_material.extensions = self.gltf_material.extensions or schema.MaterialExtensions()
            extensions.emissive = schema.EmissiveStrength(material.emissive_strength)
            self.node_table.builder.declare_extension(schema.EMISSIVE_STRENGTH)
        for name, path in FACTOR_PATHS.items():
            if name == "base_color" or not self.node_table.is_animated([(material, name)]):
                continue
            parent_path = path.rpartition("/")[0]
            is_map_missing = parent_path.endswith("Texture") and not schema.find_member(self.gltf_material, parent_path)
            if is_map_missing or (value := getattr(material, name)) is None:
                continue  # a pointer needs a defined target
            if parent_path.startswith("extensions/") and name != "emissive_strength":
                self.material_writer.require_extension(self.gltf_material, parent_path.split("/")[1])
            is_direct = np.isscalar(value) and name != "anisotropy_rotation"
            self._add_channel(path, partial(read_factor, name), [(material, name)], is_direct=is_direct)

    def _add_transform_channels(self, map_path: str, texture_info: schema.TextureInfo, unit: TextureUnit) -> None:
        dependencies = {name: (unit, name) for name in ("translation", "orientation", "scale")}
        if not self.node_table.is_animated(dependencies.values()):
            return
        if unit.matrix is not None and not np.array_equal(unit.matrix, np.eye(4)):
            return  # the product with the animated factors has shear in general
        flip_v = unit.texture.origin == Origin.BOTTOM_LEFT

        def read_member(member: str) -> Any:
            is_tilted = max(abs(unit.orientation[:2])) > 1e-6
            self.material_writer.export_warnings.add_if({"texture rotation out of the UV plane": is_tilted})
            return np.atleast_1d(getattr(_convert_transform_components(unit, flip_v), member))

        texture_info.extensions = schema.TextureInfoExtensions(_convert_transform_components(unit, flip_v))
        self.node_table.builder.declare_extension(schema.TEXTURE_TRANSFORM)
        dependencies_by_member = {
            "offset": list(dependencies.values()) if flip_v else [dependencies["translation"]],
            "rotation": [dependencies["orientation"]],
            "scale": [dependencies["scale"]],
        }
        for member, member_dependencies in dependencies_by_member.items():
            path = f"{map_path}/{schema.TRANSFORM_PATH}/{member}"
            self._add_channel(path, partial(read_member, member), member_dependencies, is_angle=member == "rotation")


def _convert_transform_components(unit: TextureUnit, flip_v: bool) -> schema.TextureTransform:
    """Return the translation, rotation about Z and scale of `unit`, for coordinates (u, 1 - v) if `flip_v`."""
    (u, v, _), (scale_u, scale_v, _) = unit.translation.tolist(), unit.scale.tolist()
    angle = math.remainder(2 * math.atan2(*unit.orientation[2:]), math.tau)
    if not flip_v:
        return schema.TextureTransform((u, v), -angle, (scale_u, scale_v))
    offset = u - scale_v * math.sin(angle), 1 - v - scale_v * math.cos(angle)
    return schema.TextureTransform(offset, angle, (scale_u, scale_v))
