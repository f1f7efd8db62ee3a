"""Exports shapes and sprites as glTF nodes with meshes, skins and instances (EXT_mesh_gpu_instancing)."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from grove3d.animation.keyframes import Interpolation
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.core.attribute_types import NDArray
from grove3d.core.srgb import decode_srgb
from grove3d.formats.baking import sprites, textures
from grove3d.formats.baking.animation import BakeChannel
from grove3d.formats.common.precision import can_use_float32
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.hierarchy import find_common_ancestor, iter_ancestry
from grove3d.formats.gltf.writing.mesh_parts import compute_join_key
from grove3d.formats.gltf.writing.meshes import GltfMeshKey, GltfMeshWriter, compute_local_origin, list_texture_units
from grove3d.formats.gltf.writing.node_table import GltfNodeTable, loses_precision
from grove3d.geometry.instances import Instances
from grove3d.scene.camera import Camera
from grove3d.scene.deformable_mesh import MorphingMesh, SkinnedMesh
from grove3d.scene.node import Node, compose_node_transforms
from grove3d.scene.shape import Drawable, Shape3D, Submesh
from grove3d.scene.sprite import ScreenImage
from grove3d.spatial import transforms, trs

_MAX_INSTANCES_AS_NODES = 1024
"""Up to this many instances are written as ordinary nodes, which every importer supports."""
_MAX_JOINTS = 0xFFFF


class ExportedNode(NamedTuple):
    """One path from the root to `node`, and the index of the glTF node that its content is attached to."""

    node: Node
    parent: "ExportedNode | None"
    node_index: int
    world_from_local: NDArray
    alpha: float
    is_visible: bool
    node_indices: "dict[Node, int]"
    """The glTF node index of each scene node that is reached through the same Links."""

    def list_ancestry(self) -> "list[ExportedNode]":
        """Return this node and its ancestors, ending with the root."""
        ancestry = [self]
        while ancestry[-1].parent is not None:
            ancestry.append(ancestry[-1].parent)
        return ancestry


class GltfShapeWriter:
    """`get_scene_corners` returns the corners of the scene's bounding box. It is slow, so it is called lazily."""

    def __init__(
        self,
        node_table: GltfNodeTable,
        mesh_writer: GltfMeshWriter,
        camera: Camera | None,
        get_scene_corners: Callable[[], NDArray],
    ) -> None:
        self.node_table, self.mesh_writer = node_table, mesh_writer
        self.builder, self.export_warnings = mesh_writer.builder, mesh_writer.export_warnings
        self.camera, self.get_scene_corners = camera, get_scene_corners
        self._meshes_by_node: dict[int, list[schema.Mesh]] = {}
        self._joined_node_indices: dict[Hashable, int] = {}

    def assign_meshes(self) -> None:
        """Give each glTF node one mesh with the primitives of its shapes. Call it after all shapes are added."""
        for node_index, meshes in self._meshes_by_node.items():
            self.node_table.nodes[node_index].mesh = self.mesh_writer.add_mesh(meshes)

    def _get_camera_pose(self) -> NDArray:
        """Return the world transform of the scene's camera, or else of a camera that views the scene from +Z."""
        if self.camera is not None:
            return self.camera.world_transform
        return transforms.compose_trs(
            np.add(self.get_scene_corners().mean(axis=0), (0, 0, 2 * self._compute_scene_extent())), (0, 0, 0, 1), 1
        )

    def _compute_scene_extent(self) -> float:
        return float(np.ptp(self.get_scene_corners(), axis=0).max()) or 1.0

    def add_shape(self, exported: ExportedNode, shape: Shape3D) -> None:
        """Export `shape`. All nodes must already have indices, because skins refer to them."""
        if (geometry := shape.geometry) is None:
            return
        geometry.validate()
        shape.validate()
        joints = self._find_joint_indices(exported, shape)
        targets = shape.targets if isinstance(shape, MorphingMesh) else ()
        if isinstance(shape, SkinnedMesh) and shape.skin is not None and joints is None:
            self.export_warnings.add("skins with instances, or with joints in another shared group")
            geometry, targets = shape.drawn_geometry() or geometry, ()
        drawables = [Drawable(geometry, primitives, primitives.appearance) for primitives in shape.submeshes] or [
            Drawable(geometry, geometry, shape.appearance)
        ]
        self.export_warnings.add_if({"hidden nodes": any(drawable.appearance is None for drawable in drawables)})
        parts = tuple(
            (primitives, appearance)
            for _, primitives, appearance in drawables
            if appearance is not None and len(primitives.get_indices(geometry))
        )
        if not parts:
            return
        texgen_units = [
            unit
            for _, appearance in parts
            for unit in list_texture_units(appearance)
            if textures.has_generated_texcoords(unit)
        ]
        if texgen_units and (
            joints is not None
            or (any(map(textures.needs_transforms, texgen_units)) and self._is_transform_animated(exported))
        ):
            self.export_warnings.add("generated texture coordinates that change as a shape moves")
        variant_owners = [primitives if isinstance(primitives, Submesh) else shape for primitives, _ in parts]
        variants = tuple([tuple(owner.variants.items()) for owner in variant_owners])
        mesh_key = GltfMeshKey(geometry, parts, variants, targets, tint=(1, 1, 1, exported.alpha))
        origin = transforms.compose_trs(compute_local_origin(geometry), (0, 0, 0, 1), 1)
        if joints is not None:
            assert isinstance(shape, SkinnedMesh)
            skin_index = self._add_skin(exported, shape, joints, origin)
            node_index = self._select_mesh_node(exported, shape, np.zeros(3), skin_index)
            skeleton_root = find_common_ancestor(
                self.builder.document.skins[skin_index].joints, self.node_table.parents
            )
            skeleton_ancestry = set(iter_ancestry(skeleton_root, self.node_table.parents))
            mesh_ancestry = set(iter_ancestry(node_index, self.node_table.parents))
            is_hidden_alone = not self.node_table.visibility_indices.isdisjoint(mesh_ancestry - skeleton_ancestry)
            self.export_warnings.add_if({"the animated visibility of skinned meshes": is_hidden_alone})
            is_mirrored = self.node_table.is_mirrored(skeleton_ancestry)
            mesh_key = mesh_key._replace(skin=shape.skin, joint_count=len(joints), is_skeleton_mirrored=is_mirrored)
            self._attach_mesh(node_index, shape, mesh_key, exported.world_from_local)
        elif shape.instances is not None:
            self._add_instances(exported, shape, shape.instances, mesh_key, origin)
        else:
            node_index = self._select_mesh_node(exported, shape, origin[:3, 3])
            self._attach_mesh(node_index, shape, mesh_key, exported.world_from_local)

    def _select_mesh_node(
        self, exported: ExportedNode, shape: Shape3D, offset: NDArray, skin_index: int | None = None
    ) -> int:
        """Return the index of the glTF node for the mesh of `shape`, which parts of one loaded mesh share."""
        node_index, key = exported.node_index, None
        if exported.parent is not None and exported.parent.node_index == node_index and exported.node is shape:
            key = node_index, offset.tobytes(), skin_index, compute_join_key(shape, self.node_table)
            if key in self._joined_node_indices:
                return self._joined_node_indices[key]
        if skin_index is not None or offset.any() or node_index in self._meshes_by_node:
            node_index = self.node_table.add_node(node_index, offset)
            self.node_table.nodes[node_index].skin = skin_index
        if key is not None:
            self._joined_node_indices[key] = node_index
        return node_index

    def _is_transform_animated(self, exported: ExportedNode) -> bool:
        return self.node_table.is_animated(
            (ancestor.node, name) for ancestor in exported.list_ancestry() for name in schema.ATTRIBUTE_BY_PATH.values()
        )

    def _attach_mesh(self, node_index: int, shape: Shape3D, mesh_key: GltfMeshKey, world_from_local: NDArray) -> None:
        node, meshes = self.node_table.nodes[node_index], self._meshes_by_node.setdefault(node_index, [])
        meshes.append(self.mesh_writer.build_mesh(shape, mesh_key, world_from_local, self._get_camera_pose))
        if len(meshes) > 1:  # the first part's channel animates the weights of all
            self.node_table.exported_attributes.add((shape, "weights"))
        elif isinstance(shape, MorphingMesh) and (target_count := len(mesh_key.targets)):

            def get_weights() -> list[float]:
                return [*shape.weights, *[0.0] * target_count][:target_count]

            node.weights = get_weights()
            self.node_table.add_channel(
                node_index, "weights", BakeChannel(get_weights, Interpolation.LINEAR, [(shape, "weights")], True)
            )

    def _find_joint_indices(self, exported: ExportedNode, shape: Shape3D) -> list[int] | None:
        """Return the glTF node indices of the joints of `shape`, or None if it cannot be exported as skinned."""
        if not isinstance(shape, SkinnedMesh) or shape.skin is None or shape.instances is not None:
            return None
        scopes = list(
            {id(ancestor.node_indices): ancestor.node_indices for ancestor in exported.list_ancestry()}.values()
        )
        joint_indices = [next((scope[joint] for scope in scopes if joint in scope), -1) for joint in shape.joints]
        return None if -1 in joint_indices or len(joint_indices) >= _MAX_JOINTS else joint_indices

    def _add_skin(self, exported: ExportedNode, shape: SkinnedMesh, joints: list[int], origin: NDArray) -> int:
        assert shape.skin is not None
        matrices = list(shape.inverse_bind_matrices)
        if not shape.skin.weights.any(axis=1).all():
            joints = [*joints, self.node_table.add_node(exported.node_index)]
            matrices.append(transforms.IDENTITY)
        binds, unique_joints = np.array(matrices) @ origin, dict[int, None]()
        for joint, bind in zip(joints, binds, strict=True):
            if loses_precision(bind[None, :3, 3]):  # a node's translation is float64, but the matrices are float32
                joint = self.node_table.add_node(joint, bind[:3, 3])
                bind[:3, 3] = 0
            elif joint in unique_joints:  # glTF joints must be unique, so a repeated joint gets an identity child
                joint = self.node_table.add_node(joint)
            unique_joints[joint] = None
        skin = schema.Skin(list(unique_joints), self.builder.add_accessor(binds.mT.reshape(-1, 16), "binds"))
        self.builder.metadata.apply(skin, shape, "skin")
        skins = self.builder.document.skins
        return skins.index(skin) if skin in skins else schema.append_item(skins, skin)

    def _add_instances(
        self, exported: ExportedNode, shape: Shape3D, instances: Instances, mesh_key: GltfMeshKey, origin: NDArray
    ) -> None:
        instances.validate()
        instance_matrices = instances.matrices()
        matrices = instance_matrices @ origin
        rotations, scales, is_trs = trs.split_rotation_scale(matrices)
        is_gpu_instanced = is_trs & (scales[:, 0] > 0)  # importers do not flip the winding of mirrored instances
        is_gpu_instanced &= is_gpu_instanced.sum() > _MAX_INSTANCES_AS_NODES
        for instance_index in np.flatnonzero(~is_gpu_instanced).tolist():
            node_index = exported.node_index
            for components in trs.decompose_trs(matrices[instance_index]):
                node_index = self.node_table.add_node(node_index, *components)
            tint = np.array(mesh_key.tint, float)
            if instances.colors is not None:
                tint[: instances.colors.shape[1]] *= instances.colors[instance_index]
            world_from_instance = exported.world_from_local @ instance_matrices[instance_index]
            self._attach_mesh(node_index, shape, mesh_key._replace(tint=tuple(tint.tolist())), world_from_instance)
        if is_gpu_instanced.any():
            translations = matrices[is_gpu_instanced, :3, 3]
            center = translations.mean(axis=0) * (not can_use_float32(translations))
            arrays = {"TRANSLATION": translations - center}
            if instances.transforms.ndim == 3:
                arrays.update(
                    ROTATION=trs.convert_rotations_to_quaternions(rotations[is_gpu_instanced]),
                    SCALE=scales[is_gpu_instanced],
                )
            if instances.colors is not None:
                arrays["_COLOR_0"] = colors = instances.colors[is_gpu_instanced].clip(0, 1)
                if not isinstance(mesh_key.parts[0][1].material, PhysicalMaterial):
                    colors[:, :3] = decode_srgb(colors[:, :3])
            self.builder.declare_extension(schema.INSTANCING, required=True)
            accessors = {name: self.builder.add_accessor(array, "instances") for name, array in arrays.items()}
            node_index = self.node_table.add_node(exported.node_index, center)
            self._attach_mesh(node_index, shape, mesh_key, exported.world_from_local)
            self.node_table.nodes[node_index].extensions = schema.NodeExtensions(
                instancing=schema.Instancing(accessors)
            )

    def add_sprite(self, exported: ExportedNode, sprite: ScreenImage) -> None:
        """Export `sprite` as a quad, animated to face the scene's camera, or facing +Z if there is none."""
        self.export_warnings.add("the billboarding of sprites")
        axis_scales = trs.split_rotation_scale(exported.world_from_local)[1]
        if (quad := sprites.build_sprite_quad(sprite)) is None:
            return
        sprite_chain = [ancestor.node for ancestor in exported.list_ancestry()]
        camera_chain: Sequence[Node] = () if self.camera is None else (self.camera, *self.camera.ancestors())

        def compute_billboard_rotation() -> list[float]:
            sprite_rotation, camera_rotation = (
                trs.find_nearest_rotation(compose_node_transforms(nodes)) for nodes in (sprite_chain, camera_chain)
            )
            return list(transforms.convert_rotation_to_quaternion(sprite_rotation.T @ camera_rotation))

        axis_scales = np.where(axis_scales == 0, 1, axis_scales)
        size = sprites.compute_sprite_size(sprite, exported.world_from_local, self.camera, self._compute_scene_extent())
        # cancel the scale, which would shear the quad
        node_index = self.node_table.add_node(exported.node_index, scale=1 / axis_scales)
        node_index = self.node_table.add_node(
            node_index, orientation=compute_billboard_rotation(), scale=(*np.where(size == 0, 1, size), 1)
        )
        dependencies = [(node, "orientation") for node in (*sprite_chain, *camera_chain)]
        channel = BakeChannel(compute_billboard_rotation, Interpolation.SLERP, dependencies)
        self.node_table.add_channel(node_index, "rotation", channel, mark_exported=False)
        self.add_shape(exported._replace(node_index=node_index), quad)
