"""Resolves the JSON pointers of KHR_animation_pointer to the attributes of scene objects."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.animatable import Animatable
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.material_extensions import FACTOR_PATHS, MAP_PATHS, get_factor_width
from grove3d.formats.gltf.schema import get_item

if TYPE_CHECKING:
    from grove3d.formats.gltf.reading.nodes import GltfNodeReader

_INDEX = r"(0|[1-9][0-9]{0,8})"
_POINTER = re.compile(rf"/(nodes|materials|cameras|extensions/{schema.LIGHTS}/lights)/{_INDEX}/(.+)")
_SINGLE_WEIGHT = re.compile(rf"weights/{_INDEX}")
_FACTOR_BY_PATH = {path: name for name, path in FACTOR_PATHS.items()}
_MAP_BY_PATH = {path: name for name, path in MAP_PATHS.items()}
_DEGREES_PER_RADIAN = math.degrees(1)


class ChannelBinding(NamedTuple):
    """The attribute that an animation channel drives, and how to convert the channel's values."""

    attribute: str
    width: int = 1
    """The number of components in each element of the output accessor."""
    multiplier: float = 1
    component: int | None = None
    """The first component of the attribute to drive, if the channel does not cover them all."""
    owners: Sequence[Animatable] = ()


_NODE_BINDINGS = {
    "translation": ChannelBinding("translation", 3),
    "rotation": ChannelBinding("orientation", 4),
    "scale": ChannelBinding("scale", 3),
    "weights": ChannelBinding("weights"),
    schema.VISIBLE_PATH: ChannelBinding("visible"),
}
_CAMERA_BINDINGS = {
    "perspective/yfov": ChannelBinding("fovy", multiplier=_DEGREES_PER_RADIAN),
    "perspective/znear": ChannelBinding("near"),
    "perspective/zfar": ChannelBinding("far"),
    "orthographic/ymag": ChannelBinding("height", multiplier=2),
    "orthographic/znear": ChannelBinding("near"),
    "orthographic/zfar": ChannelBinding("far"),
}
_LIGHT_BINDINGS = {
    "color": ChannelBinding("color", 3),
    "intensity": ChannelBinding("intensity"),
    "range": ChannelBinding("range"),
    "spot/innerConeAngle": ChannelBinding("inner_angle", multiplier=_DEGREES_PER_RADIAN),
    "spot/outerConeAngle": ChannelBinding("angle", multiplier=_DEGREES_PER_RADIAN),
}
_TEXTURE_TRANSFORM_BINDINGS = {
    "offset": ChannelBinding("translation", 2, component=0),
    "rotation": ChannelBinding("orientation", multiplier=-1),
    "scale": ChannelBinding("scale", 2, component=0),
}


def normalize_node_pointers(document: schema.Document) -> None:
    """Rewrite each channel target that points into a node as a `node` index and a `path` relative to that node."""
    for animation in document.animations:
        for channel in animation.channels:
            if (match := _POINTER.fullmatch(get_pointer(channel.target))) and match[1] == "nodes":
                channel.target.node, channel.target.path = int(match[2]), match[3]


def get_pointer(target: schema.ChannelTarget) -> str:
    """Return the JSON pointer of the property that `target` animates, or "" if it names none."""
    if target.path == "pointer" and target.extensions and target.extensions.pointer:
        return target.extensions.pointer.pointer
    return "" if target.node is None else f"/nodes/{target.node}/{target.path}"


def resolve_pointer(pointer: str, node_reader: "GltfNodeReader") -> ChannelBinding | None:
    """Return the binding of `pointer` to the objects that `node_reader` has built, or None if it is unsupported."""
    if (match := _POINTER.fullmatch(pointer)) is None:
        return None
    array_name, index, path = match[1], int(match[2]), match[3]
    if array_name == "nodes":
        return _resolve_node_path(node_reader, index, path)
    if array_name == "materials":
        return _resolve_material_path(node_reader, index, path)
    if array_name == "cameras":
        return _resolve_camera_path(node_reader, index, path)
    if (binding := _LIGHT_BINDINGS.get(path)) is None:
        return None
    lights = node_reader.lights.get(index, ())
    return binding._replace(owners=[light for light in lights if binding.attribute in light._attributes])


def _resolve_node_path(node_reader: "GltfNodeReader", index: int, path: str) -> ChannelBinding | None:
    match = _SINGLE_WEIGHT.fullmatch(path)
    if (binding := ChannelBinding("weights", component=int(match[1])) if match else _NODE_BINDINGS.get(path)) is None:
        return None
    return binding._replace(owners=node_reader.find_channel_targets(index, binding.attribute))


def _resolve_camera_path(node_reader: "GltfNodeReader", index: int, path: str) -> ChannelBinding | None:
    if not path.startswith(get_item(node_reader.document.cameras, index, "camera").type):
        return None
    if path in ("perspective/aspectRatio", "orthographic/xmag"):  # they have no effect: the aspect follows the frame
        node_reader.file.metadata.dropped_features["the animation of camera aspect ratios"] = None
        return ChannelBinding("aspect")
    binding = _CAMERA_BINDINGS.get(path)
    return binding._replace(owners=node_reader.cameras.get(index, ())) if binding else None


def _resolve_material_path(node_reader: "GltfNodeReader", index: int, path: str) -> ChannelBinding | None:
    gltf_material = get_item(node_reader.document.materials, index, "material")
    appearance = node_reader.mesh_reader.material_reader.read_appearance(index)
    material = appearance.material
    assert isinstance(material, PhysicalMaterial)
    if path.startswith("pbr") and gltf_material.extensions and gltf_material.extensions.specular_glossiness:
        return None  # it animates the fallback for readers without specular-glossiness
    if path == "alphaCutoff":
        return ChannelBinding("alpha_threshold", owners=[appearance] if gltf_material.alpha_mode == "MASK" else [])
    if name := _FACTOR_BY_PATH.get(path):
        multiplier = _DEGREES_PER_RADIAN if name == "anisotropy_rotation" else 1
        return ChannelBinding(name, get_factor_width(name), multiplier, owners=[material])
    map_path, _, member = path.partition(f"/{schema.TRANSFORM_PATH}/")
    if map_path not in _MAP_BY_PATH or member not in _TEXTURE_TRANSFORM_BINDINGS:
        return None
    if (unit := getattr(material, _MAP_BY_PATH[map_path])) is None:
        return _TEXTURE_TRANSFORM_BINDINGS[member]
    _set_transform_components(unit, schema.find_member(gltf_material, f"{map_path}/{schema.TRANSFORM_PATH}"))
    return _TEXTURE_TRANSFORM_BINDINGS[member]._replace(owners=[unit])


def _set_transform_components(unit: TextureUnit, transform: schema.TextureTransform | None) -> None:
    """Replace the `matrix` of `unit` with the translation, orientation and scale that tracks can drive."""
    if transform is not None:
        orientation = 0, 0, -math.sin(transform.rotation / 2), math.cos(transform.rotation / 2)
        unit.update(
            matrix=None, translation=(*transform.offset, 0), orientation=orientation, scale=(*transform.scale, 1)
        )
