"""Imports the glTF node hierarchy, with its cameras, lights, instances and skins."""

import math
from typing import Any

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import MAX_MAGNITUDE, NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.hierarchy import iter_ancestry
from grove3d.formats.gltf.reading import accessors
from grove3d.formats.gltf.reading.file import GltfFile, cache_by_index
from grove3d.formats.gltf.reading.meshes import GltfMeshReader, ShapeTemplate
from grove3d.formats.gltf.reading.metadata import to_attributes
from grove3d.formats.gltf.reading.pointers import normalize_node_pointers
from grove3d.formats.gltf.reading.skeletons import find_skeleton_attachments
from grove3d.formats.gltf.schema import get_item
from grove3d.geometry.instances import Instances
from grove3d.scene.camera import Camera
from grove3d.scene.deformable_mesh import MorphingMesh, SkinnedMesh
from grove3d.scene.lights import DirectionalLight, Light, PointLight, SpotLight
from grove3d.scene.node import Group, Node
from grove3d.scene.shape import Shape3D
from grove3d.spatial import transforms, trs

_IDENTITY = transforms.IDENTITY.tolist()
_INSTANCE_ATTRIBUTE_WIDTHS = {"TRANSLATION": (3,), "ROTATION": (4,), "SCALE": (3,), "_COLOR_0": (3, 4)}


class GltfNodeReader:
    """Builds scene nodes. A leaf with exactly one shape, camera or light becomes that object; others become Groups."""

    def __init__(self, file: GltfFile) -> None:
        self.file, self.input_file, self.document = file, file.input_file, file.document
        self.mesh_reader = GltfMeshReader(file)
        self.nodes: dict[int, Node] = {}
        self.shapes: dict[int, list[Shape3D]] = {}
        """`nodes` and `shapes` are those of the scene being built, by glTF node index."""
        self.cameras: dict[int, list[Camera]] = {}
        self.lights: dict[int, list[Light]] = {}
        """`cameras` and `lights` are those of all scenes, by glTF camera or light index."""
        self._channel_targets: dict[tuple[int, bool], list[Node]] = {}
        """The nodes of all scenes, by glTF node index and whether the channel animates morph weights."""
        self._detached_shapes: dict[int, list[Node]] = {}
        """The skinned shapes of all scenes that are not children of their own node, by its glTF index."""
        normalize_node_pointers(self.document)
        self._node_count = self._primitive_count = 0
        self._animated_indices = {
            channel.target.node for animation in self.document.animations for channel in animation.channels
        }
        self._parents: dict[int, int] = {}
        for node_index, node in enumerate(self.document.nodes):
            for child in node.children:
                if child >= len(self.document.nodes) or self._parents.setdefault(child, node_index) != node_index:
                    raise self.input_file.make_error(
                        f"node {node_index}", f"its child {child} is missing or has another parent"
                    )
        self.roots = [node_index for node_index in range(len(self.document.nodes)) if node_index not in self._parents]
        self._root_by_node = {
            node_index: root for root in self.roots for node_index in self._list_unbuilt_subtree(root)
        }
        for node_index in self._parents.keys() - self._root_by_node.keys():
            raise self.input_file.make_error(f"node {node_index}", "its ancestors form a cycle")
        self._attachments = find_skeleton_attachments(file, self._parents)
        self._skeleton_roots = set(self._attachments.values())

    def _list_unbuilt_subtree(self, root_index: int) -> list[int]:
        """Return `root_index` and its descendants that are not built yet, in breadth-first order."""
        order = [root_index]
        for node_index in order:
            order += [
                child for child in dict.fromkeys(self.document.nodes[node_index].children) if child not in self.nodes
            ]
        return order

    def build(self, roots: list[int]) -> list[Node]:
        """Build one scene from the subtrees of `roots`. The trees of joints outside them are added without contents."""
        self.nodes, self.shapes = {}, {}
        root_indices = list(dict.fromkeys(roots))
        for root_index in root_indices:
            self._build_subtree(root_index, with_contents=True)
        skins = {
            node_index: skin for node_index in self.shapes if (skin := self.document.nodes[node_index].skin) is not None
        }
        for skin in dict.fromkeys(skins.values()):
            for joint in get_item(self.document.skins, skin, "skin").joints:
                if joint not in self.nodes:
                    root_indices.append(self._root_by_node.get(joint, joint))
                    self._build_subtree(root_indices[-1], with_contents=False)
        top_nodes = [self.nodes[node_index] for node_index in root_indices if self.nodes[node_index].parent is None]
        for node_index, skin in skins.items():
            with self.input_file.locate_errors(f"node {node_index}"):
                top_nodes += self._bind_skin(node_index, skin)
        for node_index in filter(self._animated_indices.__contains__, self.nodes):
            morphing_shapes = [shape for shape in self.shapes.get(node_index, ()) if getattr(shape, "targets", None)]
            self._channel_targets.setdefault((node_index, False), []).append(self.nodes[node_index])
            self._channel_targets.setdefault((node_index, True), []).extend(morphing_shapes)
        return top_nodes

    def _bind_skin(self, node_index: int, skin_index: int) -> list[Node]:
        """Bind the skinned shapes of a node to their joints. Return those that must be children of the World."""
        skin, top_nodes = self.document.skins[skin_index], list[Node]()
        templates = self.mesh_reader.read_templates(self.document.nodes[node_index].mesh or 0)
        joints = [self.nodes[joint] for joint in skin.joints]
        metadata = self.file.metadata.read("skin", skin, name=skin.name)
        for shape, template in zip(self.shapes[node_index], templates, strict=True):
            if template.skin is None:
                continue
            shape.update(
                skin=template.skin,
                joints=joints,
                inverse_bind_matrices=self._read_inverse_bind_matrices(skin_index),
                **to_attributes({**shape.gltf_metadata, **metadata}),
            )
            if node_index in self._attachments:
                shape.visible = all(self.nodes[index].visible for index in self._list_built_ancestry(node_index))
                self._detached_shapes.setdefault(node_index, []).append(shape)
                root_index = self._attachments[node_index]
                if isinstance(skeleton_root := None if root_index is None else self.nodes.get(root_index), Group):
                    skeleton_root.add(shape)
                else:
                    top_nodes.append(shape)
        return top_nodes

    def _list_built_ancestry(self, node_index: int) -> list[int]:
        return [index for index in iter_ancestry(node_index, self._parents) if index in self.nodes]

    def _check_counts(self, node_indices: list[int], with_contents: bool) -> None:
        """Count `node_indices` and their primitives against the limits, over all scenes, before building them."""
        meshes, nodes = self.document.meshes, self.document.nodes
        mesh_indices = [nodes[node_index].mesh for node_index in node_indices] if with_contents else []
        self._node_count += len(node_indices)
        self._primitive_count += sum(
            len(meshes[index].primitives) for index in mesh_indices if index is not None and index < len(meshes)
        )
        limits.check("the number of nodes over all scenes", self._node_count, limits.FILE_NODES)
        limits.check("the number of primitives over all nodes", self._primitive_count, limits.FILE_NODES)

    def _build_subtree(self, root_index: int, with_contents: bool) -> None:
        get_item(self.document.nodes, root_index, "node")
        node_indices = [] if root_index in self.nodes else self._list_unbuilt_subtree(root_index)
        self._check_counts(node_indices, with_contents)
        for node_index in reversed(node_indices):
            with self.input_file.locate_errors(f"node {node_index}"):
                self.nodes[node_index] = self._build_node(node_index, with_contents)

    def _build_node(self, node_index: int, with_contents: bool) -> Node:
        gltf_node = self.document.nodes[node_index]
        contents = self._build_contents(node_index, gltf_node) if with_contents else []
        attributes = self._read_transform(gltf_node, node_index in self._animated_indices)
        attributes |= self.file.metadata.read_node_attributes("node", gltf_node)
        if gltf_node.extensions and gltf_node.extensions.visibility:
            attributes["visible"] = gltf_node.extensions.visibility.visible
        is_attached = node_index in self._attachments or node_index in self._skeleton_roots
        if len(contents) == 1 and not gltf_node.children and not is_attached:
            if "gltf_metadata" in attributes:
                attributes["gltf_metadata"] |= contents[0].gltf_metadata
            return contents[0].update(**attributes)
        return Group(*contents, *[self.nodes[child] for child in gltf_node.children], **attributes)

    def _read_transform(self, gltf_node: schema.Node, is_animated: bool) -> dict[str, Any]:
        rotation = gltf_node.rotation if any(gltf_node.rotation or ()) else None
        components: Any = gltf_node.translation, rotation, gltf_node.scale
        if gltf_node.matrix is not None and (matrix := np.reshape(gltf_node.matrix, (4, 4)).T).tolist() != _IDENTITY:
            if not is_animated:
                return {"matrix": matrix}
            # tracks animate TRS components
            components = trs.decompose_trs(Node.matrix.convert_checked(Node(), matrix))[0]
        names = "translation", "orientation", "scale"
        return {name: component for name, component in zip(names, components, strict=True) if component is not None}

    def _build_contents(self, node_index: int, gltf_node: schema.Node) -> list[Node]:
        contents: list[Node] = []
        extensions = gltf_node.extensions or schema.NodeExtensions()
        if gltf_node.mesh is not None:
            templates, mesh = self.mesh_reader.read_templates(gltf_node.mesh), self.document.meshes[gltf_node.mesh]
            common_attributes: dict[str, Any] = {"name": mesh.name}
            if extensions.instancing:
                common_attributes["instances"] = self._read_instances(extensions.instancing)
            self.shapes[node_index] = [
                _create_shape(template, gltf_node, gltf_node.weights or mesh.weights, common_attributes)
                for template in templates
            ]
            contents += self.shapes[node_index]
            if gltf_node.skin is None and any(template.skin is not None for template in templates):
                self.file.metadata.dropped_features["joint weights of meshes without a skin"] = None
        if gltf_node.camera is not None:
            contents.append(self._read_camera(gltf_node.camera, gltf_node.name))
        if extensions.light:
            contents.append(self._read_light(extensions.light.light, gltf_node.name))
        return contents

    def _read_camera(self, index: int, node_name: str) -> Camera:
        camera, read = get_item(self.document.cameras, index, "camera"), self.file.metadata.read
        aspect_ratio = camera.perspective.aspect_ratio if camera.perspective else None
        if camera.type == "orthographic" and camera.orthographic and camera.orthographic.ymag:
            aspect_ratio = abs(camera.orthographic.xmag / camera.orthographic.ymag)
        aspect_ratio = aspect_ratio if 0 < (aspect_ratio or 0) < MAX_MAGNITUDE else None
        metadata = read("camera", camera, index=index, name=_get_hidden_name(camera.name, node_name))
        metadata |= read("projection", getattr(camera, camera.type), aspect_ratio=aspect_ratio)
        self.cameras.setdefault(index, []).append(_create_camera(camera))
        return self.cameras[index][-1].update(ignore_scale=True, gltf_metadata=metadata)

    def _read_light(self, index: int, node_name: str) -> Light:
        lights = (self.document.extensions and self.document.extensions.lights) or schema.Lights()
        light, read = get_item(lights.lights, index, "light"), self.file.metadata.read
        metadata = read("light", light, name=_get_hidden_name(light.name, node_name)) | read("spot", light.spot)
        self.lights.setdefault(index, []).append(_create_light(light))
        return self.lights[index][-1].update(**to_attributes(metadata))

    def _read_instances(self, instancing: schema.Instancing) -> Instances | None:
        arrays = {
            name: accessors.read_accessor(self.file, instancing.attributes[name], *widths)
            for name, widths in _INSTANCE_ATTRIBUTE_WIDTHS.items()
            if name in instancing.attributes
        }
        for name in instancing.attributes.keys() - arrays.keys():
            self.file.metadata.dropped_features[f"the instance attribute {name[:80]}"] = None
        counts = {len(array) for array in arrays.values()}
        if len(counts) > 1:
            raise InvalidValueError(f"its instance attributes must have equal counts, got {sorted(counts)}")
        if not counts:
            return None
        self.file.add_implied_bytes(16 * 8 * max(counts))
        instance_transforms: NDArray = arrays.get("TRANSLATION", np.zeros((max(counts), 3)))
        if "ROTATION" in arrays or "SCALE" in arrays:
            instance_transforms = trs.compose_trs_matrices(
                instance_transforms, arrays.get("ROTATION", (0, 0, 0, 1)), arrays.get("SCALE", 1)
            )
        return Instances(instance_transforms, arrays["_COLOR_0"].clip(0, 1) if "_COLOR_0" in arrays else None)

    @cache_by_index("skin")
    def _read_inverse_bind_matrices(self, skin_index: int) -> Any:
        skin = self.document.skins[skin_index]
        matrices: Any = [transforms.IDENTITY] * len(skin.joints)
        if skin.inverse_bind_matrices is not None:
            columns = accessors.read_accessor(self.file, skin.inverse_bind_matrices, 16)
            matrices = columns.reshape(-1, 4, 4).mT.astype(float)
            matrices[:, 3] = 0, 0, 0, 1
        return matrices[: len(skin.joints)]

    def find_channel_targets(self, node_index: int, attribute: str) -> list[Node]:
        """Return the nodes whose `attribute` a channel on `node_index` animates, in all the scenes built so far."""
        get_item(self.document.nodes, node_index, "node")
        nodes = self._channel_targets.get((node_index, attribute == "weights"), [])
        return nodes + self._detached_shapes.get(node_index, []) if attribute == "visible" else nodes


def _get_hidden_name(name: str, node_name: str) -> str | None:
    """Return the `name` of a camera or light if `node_name` can replace it on the scene object, else None."""
    return name if node_name not in ("", name) else None


def _create_shape(
    template: ShapeTemplate, node: schema.Node, weights: list[float], common_attributes: dict[str, Any]
) -> Shape3D:
    attributes = template.shape_attributes | common_attributes
    if template.targets:
        attributes.update(targets=template.targets, weights=weights[: len(template.targets)])
    if node.skin is not None and template.skin is not None:
        return SkinnedMesh(**attributes)  # joints are bound after all nodes are built
    return (MorphingMesh if template.targets else Shape3D)(**attributes)


def _create_camera(camera: schema.Camera) -> Camera:
    """Convert `camera`. Its aspect follows the frame, because glTF recommends against stretching the image."""
    if camera.type == "perspective" and (perspective := camera.perspective):
        return Camera.perspective(
            math.degrees(perspective.yfov),
            near=perspective.znear or None,
            far=perspective.zfar or None,
            name=camera.name,
        )
    if camera.type == "orthographic" and (orthographic := camera.orthographic):
        return Camera.orthographic(
            2 * abs(orthographic.ymag), near=orthographic.znear, far=orthographic.zfar, name=camera.name
        )
    raise InvalidValueError(f"its camera lacks the {camera.type} member")


def _create_light(light: schema.Light) -> Light:
    attributes: dict[str, Any] = {"color": np.clip(light.color, 0, 1), "intensity": light.intensity, "name": light.name}
    if light.type == "directional":
        return DirectionalLight(**attributes)
    attributes.update(attenuation=(0, 0, 1), range=light.range or None)
    if light.type == "point":
        return PointLight(**attributes)
    cone = light.spot or schema.Spot()
    inner, outer = math.degrees(cone.inner_cone_angle), math.degrees(cone.outer_cone_angle)
    return SpotLight(angle=outer, inner_angle=inner, **attributes)
