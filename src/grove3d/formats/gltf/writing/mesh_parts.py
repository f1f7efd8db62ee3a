"""Decides which of the shapes that one glTF mesh was loaded as can be written as one mesh again."""

from collections.abc import Hashable

import numpy as np

from grove3d.formats.common.gltf_metadata import MESH_PART_ROLE
from grove3d.formats.gltf.writing.metadata import decode_metadata
from grove3d.formats.gltf.writing.node_table import GltfNodeTable
from grove3d.scene.deformable_mesh import MorphingMesh
from grove3d.scene.node import Group, Node
from grove3d.scene.shape import Shape3D
from grove3d.scene.world import World
from grove3d.spatial.transforms import IDENTITY

_NODE_ATTRIBUTES = "translation", "orientation", "scale", "matrix", "visible"


def can_share_parent_node(node: Node, parent: Node, node_table: GltfNodeTable) -> bool:
    """Return whether `node` is part of a loaded mesh, and has no state that requires a glTF node of its own."""
    if MESH_PART_ROLE not in node.gltf_metadata or not isinstance(node, Shape3D) or node.geometry is None:
        return False
    return (
        type(parent) in (Group, World)
        and node.name in ("", decode_metadata(node, "mesh").name or node.geometry.name)
        and node.visible
        and node.user_object is None
        and np.array_equal(node.transform, IDENTITY)
        and not node_table.is_animated((node, name) for name in _NODE_ATTRIBUTES)
    )


def compute_join_key(shape: Shape3D, node_table: GltfNodeTable) -> Hashable:
    """Return a key that is equal for parts of the same mesh that have the same morph targets, weights and tracks."""
    source = shape.gltf_metadata[MESH_PART_ROLE], shape.gltf_metadata.get("mesh")
    if not isinstance(shape, MorphingMesh):
        return source
    tracks = node_table.animation_baker.tracks_by_attribute.get((shape, "weights"), ())
    target_names = tuple(target.name for target in shape.targets)
    return source, target_names, tuple(shape.weights), tuple((track.sequence, track.controller) for track in tracks)
