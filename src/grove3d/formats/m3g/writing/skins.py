"""Export of linear blend skinning.

In M3G, bones are descendants of their mesh, and the stored pose is the bind pose.
"""

from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.writing.animation import PropertyMapping, add_tracks, is_animated
from grove3d.formats.m3g.writing.context import M3GExportContext
from grove3d.formats.m3g.writing.keyframes import M3GKeyframes
from grove3d.formats.m3g.writing.transforms import TRS_ATTRIBUTES, copy_transform, drop_identity, encode_trs
from grove3d.geometry import deformation_kernels
from grove3d.geometry.deformation import Skin, convert_to_attributes, get_morphable_arrays
from grove3d.geometry.geometry import Geometry
from grove3d.scene.deformable_mesh import SkinnedMesh
from grove3d.scene.node import Node, compose_node_transforms
from grove3d.spatial.transforms import IDENTITY
from grove3d.spatial.trs import decompose_trs

_WEIGHT_SUM = 128
"""The sum of a vertex's quantised weights. Nokia's engine truncates weights to multiples of 1/128, so any other sum
pulls vertices towards the origin."""
_SINGULAR_JOINTS = "skins whose joints have a scale of zero"
_TRS_MAPPINGS = {name.upper(): PropertyMapping(name) for name in TRS_ATTRIBUTES}
_IDENTITY_TRS = {"TRANSLATION": (0, 0, 0), "ORIENTATION": (0, 0, 0, 1), "SCALE": (1, 1, 1)}


class M3GSkinBinding(NamedTuple):
    """The geometry and transforms with which a SkinnedMesh is exported."""

    geometry: Geometry
    common_ancestor: Node | None
    """The lowest node whose subtree contains the mesh and all its joints."""
    ancestor_from_mesh: NDArray | None
    """None if this transform is animated or singular. The mesh is then reparented to `common_ancestor`."""
    bind_poses: NDArray | None
    """Each joint's bind pose relative to its current pose, or None if `geometry` is in the current pose."""


def _get_path_to_ancestor(node: Node, ancestor: Node | None) -> list[Node]:
    """Return the nodes from `node` up to, but excluding, `ancestor`."""
    path = [node, *node.ancestors()]
    return path[: path.index(ancestor)] if ancestor in path else path


def _apply_skin(geometry: Geometry, skin: Skin, matrices: NDArray) -> Geometry:
    normals = None if geometry.normals is None else geometry.normals.astype(float)
    skinned_arrays = deformation_kernels.apply_skin(skin, matrices, geometry.positions.astype(float), normals)
    return geometry.duplicate().update(**dict(zip(("positions", "normals"), skinned_arrays, strict=False)))


def _apply_morph_targets(context: M3GExportContext, mesh: SkinnedMesh, geometry: Geometry) -> Geometry:
    if not mesh.targets:
        return geometry
    context.report_unsupported("morph targets on skinned meshes")
    arrays = get_morphable_arrays(geometry)
    for target, weight in zip(mesh.targets, mesh.weights, strict=False):
        arrays |= {key: arrays[key] + weight * offsets for key, offsets in get_morphable_arrays(target).items()}
    if "colors" in arrays:
        arrays["colors"] = arrays["colors"].clip(0, 1)
    return geometry.duplicate().update(**convert_to_attributes(arrays))


def compute_skin_binding(context: M3GExportContext, mesh: SkinnedMesh) -> M3GSkinBinding:
    assert mesh.geometry is not None and mesh.skin is not None
    geometry, skin = _apply_morph_targets(context, mesh, mesh.geometry), mesh.skin
    joint_paths = [set(_get_path_to_ancestor(joint, None)) for joint in mesh.joints]
    common_ancestor = next(
        (node for node in _get_path_to_ancestor(mesh, None) if all(node in path for path in joint_paths)), None
    )
    mesh_path = _get_path_to_ancestor(mesh, common_ancestor)
    ancestor_from_mesh = compose_node_transforms(mesh_path)
    is_mesh_static = not any(is_animated(node, *TRS_ATTRIBUTES) for node in mesh_path) and _is_invertible(
        ancestor_from_mesh
    )
    joint_matrices = np.array(
        [compose_node_transforms(_get_path_to_ancestor(joint, common_ancestor)) for joint in mesh.joints]
    )
    joint_matrices = np.linalg.inv(ancestor_from_mesh) @ joint_matrices if is_mesh_static else joint_matrices
    skin_matrices = joint_matrices @ np.array(mesh.inverse_bind_matrices)

    # The current pose can be baked into the vertices if all joints have the same skin matrix.
    used_joints = np.unique(skin.joints[skin.weights > 0])
    max_coordinates = np.append(abs(geometry.positions).max(axis=0, initial=0), 1)
    used_matrices = skin_matrices[used_joints, :3]
    extent = np.ptp(geometry.positions, axis=0).max() if len(used_joints) else 0
    is_rigid = not len(used_joints) or (
        abs(used_matrices - used_matrices[0]) @ max_coordinates
    ).max() <= 1e-4 * extent * np.linalg.norm(used_matrices[0, :, :3], 2)
    if is_rigid or not (_is_invertible(joint_matrices) and _is_invertible(skin_matrices)):
        context.export_warnings.add_if({_SINGULAR_JOINTS: not _is_invertible(joint_matrices)})
        is_identity = np.allclose(skin_matrices[used_joints], IDENTITY, rtol=0, atol=1e-9)
        return M3GSkinBinding(
            geometry if is_identity else _apply_skin(geometry, skin, skin_matrices),
            common_ancestor,
            ancestor_from_mesh if is_mesh_static else None,
            None,
        )
    bind_poses = np.linalg.inv(joint_matrices) @ np.linalg.inv(np.array(mesh.inverse_bind_matrices))
    return M3GSkinBinding(geometry, common_ancestor, ancestor_from_mesh if is_mesh_static else None, bind_poses)


def _is_invertible(matrices: NDArray) -> bool:
    """Return whether all `matrices` are still invertible after rounding to float32."""
    singular_values = np.linalg.svd(matrices[..., :3, :3], compute_uv=False)
    return bool((singular_values[..., 2] > np.maximum(1e-7 * singular_values[..., 0], 1e-25)).all())


def _build_identity_track(context: M3GExportContext, property_name: str) -> schema.AnimationTrack:
    keyframes = M3GKeyframes(np.zeros(1), np.array([_IDENTITY_TRS[property_name]], float), "step", False, 0)
    controller = context.deduplicate(schema.AnimationController())
    return schema.AnimationTrack(sequence=keyframes.to_record(), controller=controller, property=property_name)


def _add_bind_pose_bone(context: M3GExportContext, joint: schema.Group, offset: NDArray) -> schema.Group:
    """Add and return a child bone of `joint` with the stored transform `offset`, which its tracks reset to identity."""
    for trs in decompose_trs(offset):  # tracks cannot animate a general matrix
        bone = schema.Group(trs=encode_trs(*trs))
        bone.tracks = [context.build_cached(_build_identity_track, name) for name in _IDENTITY_TRS]
        user_parameters.add_parameter(bone, user_parameters.BIND_POSE_ONLY)
        joint.children, joint = [*joint.children, bone], bone
    return joint


def _convert_trs_tracks(context: M3GExportContext, node: Node) -> list[schema.AnimationTrack]:
    temporary_record = schema.Group()
    add_tracks(context, temporary_record, node, _TRS_MAPPINGS)
    return list(temporary_record.tracks)


def build_private_skeleton(
    context: M3GExportContext, mesh: SkinnedMesh, skin_binding: M3GSkinBinding, joint_indices: list[int]
) -> tuple[schema.Group, dict[int, schema.Node]]:
    """Copy the animated nodes on the paths to `joint_indices`.

    Return the skeleton root and the bones by joint index.
    """
    skeleton = schema.Group()
    if skin_binding.ancestor_from_mesh is not None:
        skeleton.matrix = drop_identity(np.linalg.inv(skin_binding.ancestor_from_mesh).round(15))
    copies: dict[Node, schema.Group] = {}
    bones: dict[int, schema.Node] = {}
    for joint_index in joint_indices:
        parent = skeleton
        for node in reversed(_get_path_to_ancestor(mesh.joints[joint_index], skin_binding.common_ancestor)):
            if node not in copies:
                copies[node] = schema.Group(tracks=context.build_cached(_convert_trs_tracks, node))
                copy_transform(copies[node], node, node.matrix)
                parent.children = [*parent.children, copies[node]]
            parent = copies[node]
        bones[joint_index] = (
            parent
            if skin_binding.bind_poses is None
            else _add_bind_pose_bone(context, parent, skin_binding.bind_poses[joint_index])
        )
    return skeleton, bones


def _quantize_weights(weights: NDArray) -> NDArray:
    """Return integer `weights` whose non-zero rows each sum to `_WEIGHT_SUM`, by the largest remainder method."""
    totals = weights.sum(axis=1, keepdims=True)
    remainders, integers = np.modf(weights / np.where(totals > 0, totals, 1) * _WEIGHT_SUM)
    deficits = _WEIGHT_SUM * (totals > 0) - integers.sum(axis=1, keepdims=True)
    ranks = np.argsort(-remainders, axis=1, kind="stable").argsort(axis=1)
    return np.asarray(integers + (ranks < deficits), int)


def compute_weight_runs(
    context: M3GExportContext, mesh: SkinnedMesh, source_vertex_indices: NDArray
) -> dict[int, list[tuple[int, int, int]]]:
    """Return, by joint index, the run-length encoded weights as (first vertex, vertex count, weight)."""
    assert mesh.skin is not None
    joints, weights = mesh.skin.joints[source_vertex_indices], mesh.skin.weights[source_vertex_indices].astype(float)
    singular_joints = [
        joint
        for joint in np.unique(joints[weights > 0]).tolist()
        if not _is_invertible(compose_node_transforms(_get_path_to_ancestor(mesh.joints[joint], None)))
    ]
    context.export_warnings.add_if({_SINGULAR_JOINTS: singular_joints})
    weights = _quantize_weights(np.where(np.isin(joints, singular_joints), 0, weights))
    runs = {}
    for joint in np.unique(joints[weights > 0]).tolist():
        joint_weights = np.where(joints == joint, weights, 0).sum(axis=1)
        run_starts = np.flatnonzero(np.diff(joint_weights, prepend=-1))
        table = np.column_stack([run_starts, np.diff(run_starts, append=len(joint_weights)), joint_weights[run_starts]])
        runs[joint] = list(map(tuple, table[table[:, 2] > 0].tolist()))
    return runs
