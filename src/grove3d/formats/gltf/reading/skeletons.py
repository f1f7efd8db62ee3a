"""Finds the skinned meshes that must be attached to their skeleton root to follow glTF's winding rule.

glTF ignores the transform of a skinned mesh's node, and takes the winding order from the determinant of the skeleton
root. A SkinnedMesh takes it from its own node. The two agree unless a mirrored or zero scale lies between the nodes.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np

from grove3d.formats.gltf import schema
from grove3d.formats.gltf.hierarchy import find_common_ancestor, iter_ancestry
from grove3d.formats.gltf.reading import accessors
from grove3d.formats.gltf.reading.file import GltfFile


def find_skeleton_attachments(file: GltfFile, parents: Mapping[int, int]) -> dict[int, int | None]:
    """Map each node whose skinned shapes need another parent to the skeleton root, or to None if there is no root."""
    nodes, skins = file.document.nodes, file.document.skins
    skin_by_node = {
        index: node.skin for index, node in enumerate(nodes) if node.skin is not None and node.skin < len(skins)
    }
    if not skin_by_node or not (flipping_indices := _find_flipping_nodes(file)):
        return {}

    @cache
    def find_root(skin_index: int) -> int | None:
        skin = skins[skin_index]
        has_skeleton = skin.skeleton is not None and 0 <= skin.skeleton < len(nodes)
        return skin.skeleton if has_skeleton else find_common_ancestor(skin.joints, parents)

    def list_flipping_ancestors(node_index: int | None) -> set[int]:
        return flipping_indices.intersection(iter_ancestry(node_index, parents))

    roots = {node_index: find_root(skin_index) for node_index, skin_index in skin_by_node.items()}
    return {
        node_index: root_index
        for node_index, root_index in roots.items()
        if list_flipping_ancestors(node_index) != list_flipping_ancestors(root_index)
    }


def _find_flipping_nodes(file: GltfFile) -> set[int]:
    """Return the indices of the nodes whose local determinant is <= 0, at rest or at a scale keyframe."""
    flipping_indices = {index for index, node in enumerate(file.document.nodes) if _compute_determinant(node) <= 0}
    for animation in file.document.animations:
        for channel in animation.channels:
            if channel.target.path == "scale" and channel.target.node is not None:
                sampler = schema.get_item(animation.samplers, channel.sampler, "sampler")
                scales = accessors.read_accessor(file, sampler.output, 3)
                if ((scales[1::3] if sampler.interpolation == "CUBICSPLINE" else scales) <= 0).any():
                    flipping_indices.add(channel.target.node)
    return flipping_indices


def _compute_determinant(node: schema.Node) -> float:
    scale_x, scale_y, scale_z = node.scale or (1, 1, 1)
    matrix_determinant = 1.0 if node.matrix is None else float(np.linalg.det(np.reshape(node.matrix, (4, 4))))
    return matrix_determinant * scale_x * scale_y * scale_z
