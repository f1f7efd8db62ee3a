"""Exports the node hierarchy: one glTF node per path, plus helper nodes for shear and animated visibility."""

from functools import partial

import numpy as np

from grove3d.animation.keyframes import Interpolation
from grove3d.appearance.appearance import Appearance
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.fork_safe_locks import cached_property
from grove3d.core.srgb import decode_srgb
from grove3d.formats.baking.animation import BakeChannel
from grove3d.formats.camera_lookup import get_file_index
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.writing import cameras_lights
from grove3d.formats.gltf.writing.mesh_parts import can_share_parent_node
from grove3d.formats.gltf.writing.meshes import GltfMeshWriter
from grove3d.formats.gltf.writing.metadata import decode_metadata, encode_user_object
from grove3d.formats.gltf.writing.node_table import GltfNodeTable
from grove3d.formats.gltf.writing.pointers import CAMERA_DEPENDENCIES, LIGHT_DEPENDENCIES, add_member_channels
from grove3d.formats.gltf.writing.shapes import ExportedNode, GltfShapeWriter
from grove3d.formats.gltf.writing.visibility import NodeVisibility
from grove3d.scene.billboard import Facing
from grove3d.scene.bounding_volumes import world_bounds
from grove3d.scene.camera import Camera
from grove3d.scene.lights import DirectionalLight, Light, PointLight
from grove3d.scene.node import Group, Node
from grove3d.scene.ordered_group import OrderedGroup
from grove3d.scene.shape import Shape3D
from grove3d.scene.shared_group import Link, count_paths
from grove3d.scene.sprite import ScreenImage
from grove3d.scene.switch import DistanceLOD, ViewSpecificGroup
from grove3d.scene.world import World
from grove3d.spatial import transforms, trs
from grove3d.spatial.bounds import BoundingBox
from grove3d.spatial.transforms import IDENTITY

_EXPORTED_ATTRIBUTES = (
    *("translation", "orientation", "scale", "matrix", "visible", "alpha_factor", "shared", "which"),
    *("geometry", "appearance", "submeshes", "instances", "targets", "weights", "skin", "joints", "skeleton"),
    *("inverse_bind_matrices", "image", "crop", "scaled", "smooth", "offset", "active_camera", "active_clip"),
    *cameras_lights.EXPORTED_ATTRIBUTES,
    *("auto_align", "copyright", "other_scenes"),
)
_EXPORTED_TYPES = Group | Link | Shape3D | ScreenImage | Camera | DirectionalLight | PointLight
_APPROXIMATED_TYPES = Facing | DistanceLOD | OrderedGroup | ViewSpecificGroup


class GltfNodeWriter:
    def __init__(self, node_table: GltfNodeTable, mesh_writer: GltfMeshWriter, node_visibility: bool) -> None:
        """With `node_visibility`, hidden nodes keep their contents and use KHR_node_visibility."""
        self.node_visibility = node_visibility
        self.node_table, self.builder = node_table, node_table.builder
        self.export_warnings = mesh_writer.export_warnings
        self.root = root = node_table.animation_baker.root
        limits.check("the number of nodes, with links expanded", count_paths(root, {}), limits.FILE_NODES)
        self.camera = root.active_camera if isinstance(root, World) else None
        self.mesh_writer = mesh_writer

    @cached_property
    def scene_corners(self) -> NDArray:
        return (world_bounds(self.root) or BoundingBox()).corners

    @cached_property
    def _lit_material_kinds(self) -> set[bool]:
        """Whether each lit material in the scene is physical, and so reads light colours as linear instead of sRGB."""
        materials = (appearance.material for appearance in self.root.find_all(Appearance))
        return {isinstance(material, PhysicalMaterial) for material in materials if material is not None}

    def write(self) -> None:
        exported_nodes = self._add_nodes()
        shape_writer = GltfShapeWriter(self.node_table, self.mesh_writer, self.camera, lambda: self.scene_corners)
        if self.camera is not None and not any(exported.node is self.camera for exported in exported_nodes):
            node_index = None
            for components in trs.decompose_trs(self.camera.world_transform):
                node_index = self.node_table.add_node(node_index, *components)
            exported_nodes.append(
                ExportedNode(self.camera, None, node_index or 0, self.camera.world_transform, 1, True, {})
            )
        cameras = [(exported, exported.node) for exported in exported_nodes if isinstance(exported.node, Camera)]
        cameras.sort(key=lambda pair: (pair[1] is not self.camera, get_file_index(pair[1])))  # viewers use camera 0
        for exported, camera in cameras:
            self._add_camera(exported, camera)
        for exported in exported_nodes:
            node = exported.node
            if not isinstance(node, Shape3D | ScreenImage | DirectionalLight | PointLight):
                continue
            if not exported.is_visible or (
                self.camera and not isinstance(node, Light) and not node.scope & self.camera.scope
            ):
                self.export_warnings.add("hidden nodes")
            elif isinstance(node, Shape3D):
                shape_writer.add_shape(exported, node)
            elif isinstance(node, ScreenImage):
                shape_writer.add_sprite(exported, node)
            else:
                self._add_light(exported, node)
        shape_writer.assign_meshes()

    def _add_nodes(self) -> list[ExportedNode]:
        """Add the glTF nodes of every path from the root, in depth-first order."""
        exported_nodes: list[ExportedNode] = []
        stack: list[tuple[Node, ExportedNode | None, int]] = [(self.root, None, 0)]
        while stack:
            exported_nodes.append(exported := self._add_node(*stack.pop()))
            children = list(enumerate(exported.node._get_child_nodes()))
            stack += [(child, exported, child_index) for child_index, child in reversed(children)]
        return exported_nodes

    def _add_node(self, node: Node, parent: ExportedNode | None, child_index: int) -> ExportedNode:
        """Add the glTF nodes for the transform of `node`, which is child `child_index` of `parent`."""
        role = "scene" if isinstance(node, World) else "node"
        extras = encode_user_object(node, role)
        if isinstance(node, _EXPORTED_TYPES) and not isinstance(node, _APPROXIMATED_TYPES):
            self.export_warnings.check_attributes(node, _EXPORTED_ATTRIBUTES + ("user_object",) * bool(len(extras)))
        elif node not in self.node_table.animation_baker.interpolators:
            self.export_warnings.add(type(node).__name__)
        if parent is not None and can_share_parent_node(node, parent.node, self.node_table):
            parent.node_indices[node] = parent.node_index
            return parent._replace(node=node, parent=parent, alpha=parent.alpha * node.alpha_factor)
        node_index, is_visible = (None, True) if parent is None else (parent.node_index, parent.is_visible)
        visibility = NodeVisibility(self.node_table, node, parent.node if parent else None, child_index)
        if not self.node_visibility and visibility.is_animated and not isinstance(node, Camera):
            node_index = visibility.add_scaling_node(node_index)
        elif not self.node_visibility:
            is_visible = is_visible and visibility.is_visible()
        getters = {
            path: partial(node._attributes[name].get_stored, node)
            for path, name in list(schema.ATTRIBUTE_BY_PATH.items())[:3]
        }
        dependencies = {path: [(node, schema.ATTRIBUTE_BY_PATH[path])] for path in getters}
        trs_chain = [tuple(getter() for getter in getters.values())]
        if node.matrix is not IDENTITY and not np.array_equal(node.matrix, IDENTITY):
            is_static = not any(map(self.node_table.is_animated, dependencies.values()))
            trs_chain = (
                list(trs.decompose_trs(node.transform)) if is_static else [*trs_chain, *trs.decompose_trs(node.matrix)]
            )
        node_index = self.node_table.add_node(node_index, *trs_chain[0])
        gltf_node = self.node_table.nodes[node_index]
        gltf_node.name = node.name
        if self.node_visibility:
            visibility.add_extension(node_index)
        if parent is not None or role == "node":  # a root World's metadata belongs to the glTF scene
            self.builder.metadata.apply(gltf_node, node, role)
            gltf_node.extras = extras
        for path, getter in getters.items():
            interpolation = Interpolation.SLERP if path == "rotation" else Interpolation.LINEAR
            self.node_table.add_channel(
                node_index, path, BakeChannel(getter, interpolation, dependencies[path], is_direct=True)
            )
        for components in trs_chain[1:]:
            node_index = self.node_table.add_node(node_index, *components)
        world_from_parent, alpha = (IDENTITY, 1.0) if parent is None else (parent.world_from_local, parent.alpha)
        node_indices = {} if parent is None or isinstance(parent.node, Link) else parent.node_indices
        node_indices[node] = node_index
        world_from_local, alpha = world_from_parent @ node.transform, alpha * node.alpha_factor
        return ExportedNode(node, parent, node_index, world_from_local, alpha, is_visible, node_indices)

    def _add_camera(self, exported: ExportedNode, camera: Camera) -> None:
        _, max_distance = cameras_lights.compute_box_distances(self.scene_corners, exported.world_from_local[:3, 3])
        scales = np.ones(3)
        if not camera.ignore_scale:  # glTF cameras do, so the scale is baked into the projection
            _, scales, is_orthogonal = trs.split_rotation_scale(exported.world_from_local)
            is_animated = self.node_table.is_animated((ancestor.node, "scale") for ancestor in exported.list_ancestry())
            is_unsupported = is_animated or scales.min() <= 0 or not is_orthogonal
            self.export_warnings.add_if({"cameras with a mirrored, sheared or animated scale": is_unsupported})
            scales = np.where(scales == 0, 1, abs(scales))
        aspect_ratio = decode_metadata(camera, "projection").aspect_ratio
        convert = partial(
            cameras_lights.convert_camera, camera, scales, aspect_ratio, max_distance, self.export_warnings
        )
        gltf_camera = convert()
        self.builder.metadata.apply(gltf_camera, camera, "camera")
        self.builder.metadata.apply(gltf_camera.perspective or gltf_camera.orthographic, camera, "projection")
        camera_index = schema.append_item(self.builder.document.cameras, gltf_camera)
        self.node_table.nodes[exported.node_index].camera = camera_index
        add_member_channels(self.node_table, f"/cameras/{camera_index}", camera, convert, CAMERA_DEPENDENCIES)

    def _add_light(self, exported: ExportedNode, light: DirectionalLight | PointLight) -> None:
        position = light.position if isinstance(light, PointLight) else np.zeros(3)
        direction = np.asarray(getattr(light, "direction", (0, 0, -1)))
        node_index = exported.node_index
        if position.any() or direction.tolist() != [0, 0, -1]:
            node_index = self.node_table.add_node(
                node_index, position, transforms.compute_look_rotation(direction, (0, 1, 0))
            )
        world_position = transforms.transform_points(exported.world_from_local, position)
        distance, _ = cameras_lights.compute_box_distances(self.scene_corners, world_position)
        extensions = self.builder.get_document_extensions()
        extensions.lights = extensions.lights or schema.Lights()
        convert = partial(self._convert_light, light, distance)
        gltf_light = convert()
        self.builder.metadata.apply(gltf_light, light, "light")
        if gltf_light.spot is not None:
            self.builder.metadata.apply(gltf_light.spot, light, "spot")
        gltf_node = self.node_table.nodes[node_index]
        gltf_node.extensions = gltf_node.extensions or schema.NodeExtensions()
        light_index = schema.append_item(extensions.lights.lights, gltf_light)
        gltf_node.extensions.light = schema.LightReference(light_index)
        self.builder.declare_extension(schema.LIGHTS)
        pointer = f"/extensions/{schema.LIGHTS}/lights/{light_index}"
        add_member_channels(self.node_table, pointer, light, convert, LIGHT_DEPENDENCIES)

    def _convert_light(self, light: DirectionalLight | PointLight, distance: float) -> schema.Light:
        gltf_light = cameras_lights.convert_light(light, distance, self.export_warnings)
        if light.exposure is None and self._lit_material_kinds != {True}:  # photometric lights are already linear
            red, green, blue = decode_srgb(np.clip(light.color[:3], 0, 1)).tolist()
            gltf_light.color = red, green, blue
            is_mixed = True in self._lit_material_kinds and not np.allclose(gltf_light.color, light.color[:3])
            self.export_warnings.add_if({"one light colour for both classic and physical materials": is_mixed})
        return gltf_light
