"""Conversion of M3G nodes.

A file lists children before their parents, so one pass builds the tree without recursion.
"""

import math
from typing import Any

from grove3d.core.errors import InvalidValueError
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.reading import appearances, meshes
from grove3d.formats.m3g.reading.animation import attach_tracks
from grove3d.formats.m3g.reading.builder import (
    M3GSceneBuilder,
    get_non_default_values,
    get_trs_attributes,
    get_unset_attributes,
)
from grove3d.scene.camera import Camera
from grove3d.scene.lights import AmbientLight, DirectionalLight, Light, PointLight, SpotLight
from grove3d.scene.node import Group, Node
from grove3d.scene.sprite import Sprite3D
from grove3d.scene.world import World

_LIGHT_CLASSES_AND_FIELDS: dict[str, tuple[type[Light], str]] = {
    "ambient": (AmbientLight, ""),
    "directional": (DirectionalLight, ""),
    "omni": (PointLight, "attenuation"),
    "spot": (SpotLight, "attenuation angle exponent"),
}


def _build_camera(record: schema.Camera, attributes: dict[str, Any]) -> Camera:
    if record.projection == "generic":
        return Camera.generic(record.projection_matrix, **attributes)
    fovy_or_height, aspect, near, far = record.lens
    is_perspective = record.projection == "perspective"
    if is_perspective and (fovy_or_height >= 180 or min(near, far) <= 0):
        raise InvalidValueError(
            "expected a field of view below 180 degrees and positive near and far, "
            f"got {fovy_or_height:g}, {near:g} and {far:g}"
        )
    if near > far:  # M3G then reverses the depth order, which needs a generic projection matrix
        y_scale = 1 / math.tan(math.radians(fovy_or_height) / 2) if is_perspective else 2 / fovy_or_height
        depth_range = near - far
        depth_terms = (
            ((near + far) / depth_range, 2 * near * far / depth_range)
            if is_perspective
            else (2 / depth_range, (near + far) / depth_range)
        )
        rows = (
            (y_scale / aspect, 0, 0, 0),
            (0, y_scale, 0, 0),
            (0, 0, *depth_terms),
            (0, 0, -is_perspective, not is_perspective),
        )
        return Camera.generic(rows, **attributes)
    lens_attributes: dict[str, Any] = {"aspect": aspect, "near": near, "far": far}
    create_camera = Camera.perspective if is_perspective else Camera.orthographic
    return create_camera(
        fovy_or_height, **(lens_attributes | get_unset_attributes(record, lens_attributes)), **attributes
    )


def _require_parentless_node(builder: M3GSceneBuilder, record: schema.Node) -> Node:
    node: Node = builder.nodes[record]
    if node.parent is not None or isinstance(node, World):
        raise InvalidValueError(f"{record.location} cannot be its child: it is a World, or already has a parent")
    return node


def _build_group(builder: M3GSceneBuilder, record: schema.Group, attributes: dict[str, Any]) -> Group:
    group: Group
    if isinstance(record, schema.World):
        camera = builder.nodes.get(record.active_camera)
        background = builder.build_optional(appearances.build_background, record.background)
        group = World(active_camera=camera, background=background, **attributes)
    else:
        group = Group(**attributes)
    return group.add(*[_require_parentless_node(builder, child) for child in record.children])


def _build_node_by_type(builder: M3GSceneBuilder, record: schema.Node, attributes: dict[str, Any]) -> Node:
    match record:
        case schema.Group():
            return _build_group(builder, record, attributes)
        case schema.Mesh():
            if isinstance(record, schema.SkinnedMesh):
                _require_parentless_node(builder, record.skeleton)
            return meshes.build_mesh(builder, record, attributes)
        case schema.Camera():
            return _build_camera(record, attributes)
        case schema.Light():
            if not any(record.attenuation):
                raise InvalidValueError("its attenuation is all zeros, expected a positive coefficient")
            light_class, extra_fields = _LIGHT_CLASSES_AND_FIELDS[record.mode]
            return light_class(**record.get_values(f"color intensity {extra_fields}"), **attributes)
    assert isinstance(record, schema.Sprite3D)
    image = builder.build_cached(appearances.build_image, record.image)
    appearance = builder.build_optional(appearances.build_appearance, record.appearance, None)
    return Sprite3D(
        image or [[0]], None if image is None else appearance, **record.get_values("scaled crop"), **attributes
    )


def build_node(builder: M3GSceneBuilder, record: schema.Node) -> Node:
    attributes = get_non_default_values(record, "visible pickable alpha_factor scope")
    attributes |= builder.get_identity_attributes(record)
    if record.alignment is not None:
        z_target, y_target, z_reference, y_reference = record.alignment
        attributes.update(z_target=z_target, y_target=y_target)
        attributes.update(z_reference=builder.nodes.get(z_reference), y_reference=builder.nodes.get(y_reference))
    if not isinstance(record, schema.World):  # M3G ignores a World's transform
        attributes |= get_trs_attributes(record) | ({} if record.matrix is None else {"matrix": record.matrix})
    return attach_tracks(builder, record, _build_node_by_type(builder, record, attributes))


def build_nodes(builder: M3GSceneBuilder) -> None:
    """Fill `builder.nodes`, then reset the transforms that served only as bind poses."""
    for record in builder.file_set.files_by_record:
        if isinstance(record, schema.Node):
            builder.nodes[record] = builder.build_cached(build_node, record)
    for node_record, node in builder.nodes.items():
        if (
            isinstance(node_record, schema.Group)
            and user_parameters.get_parameter(node_record, user_parameters.BIND_POSE_ONLY) is not None
        ):
            node.update(translation=(0, 0, 0), orientation=(0, 0, 0, 1), scale=1, tracks=())
