"""Conversion of a shape to M3G meshes: one for each instance and each partition of its geometry."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.core.attribute_types import NDArray
from grove3d.formats.baking.textures import needs_transforms
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.writing import morphs, skins
from grove3d.formats.m3g.writing.appearances import WHITE, AppearanceUsage, Rgba
from grove3d.formats.m3g.writing.buffers import MeshPartition, build_partitions
from grove3d.formats.m3g.writing.context import M3GExportContext
from grove3d.formats.m3g.writing.transforms import drop_identity
from grove3d.geometry.geometry import Primitives
from grove3d.scene.deformable_mesh import MorphingMesh, SkinnedMesh
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D
from grove3d.spatial.transforms import IDENTITY

SUPPORTED_ATTRIBUTES = (
    "geometry appearance submeshes instances allow_alternate targets weights skin joints inverse_bind_matrices skeleton"
)


def get_skin_binding(context: M3GExportContext, shape: Shape3D) -> skins.M3GSkinBinding | None:
    is_skinned = (
        isinstance(shape, SkinnedMesh) and shape.skin is not None and shape.joints and shape.geometry is not None
    )
    return context.build_cached(skins.compute_skin_binding, shape) if is_skinned else None


def _get_partitions(
    context: M3GExportContext, shape: Shape3D, tint: Rgba, is_faded: bool, world_matrix: NDArray
) -> list[MeshPartition]:
    skin_binding = get_skin_binding(context, shape)
    if (geometry := skin_binding.geometry if skin_binding else shape.geometry) is None:
        return []
    targets = shape.targets if isinstance(shape, MorphingMesh) and not skin_binding else ()
    submeshes: list[tuple[Primitives, Appearance | None]]
    submeshes = [(submesh, submesh.appearance) for submesh in shape.submeshes] or [(geometry, shape.appearance)]
    needs_world_matrix = any(
        needs_transforms(unit) for _, appearance in submeshes if appearance is not None for unit in appearance.textures
    )
    is_mirrored = bool(np.linalg.det(world_matrix) < 0)
    world_matrix_bytes = world_matrix.tobytes() if needs_world_matrix else b""
    create_usage = partial(
        AppearanceUsage,
        tint=tint,
        is_translucent=is_faded,
        is_mirrored=is_mirrored,
        world_matrix_bytes=world_matrix_bytes,
    )
    usages = [(primitives, appearance and create_usage(appearance)) for primitives, appearance in submeshes]
    return context.build_cached(build_partitions, geometry, targets, *usages)


def _build_mesh_record(context: M3GExportContext, shape: Shape3D, partition: MeshPartition) -> schema.Mesh:
    content = {"vertices": partition.vertices, "submeshes": partition.submeshes, "scope": shape.scope}
    if get_skin_binding(context, shape):
        return schema.SkinnedMesh(**content)
    if not (isinstance(shape, MorphingMesh) and partition.targets):
        return schema.Mesh(**content)
    targets = list(zip(partition.targets, (*shape.weights, *[0.0] * len(partition.targets)), strict=False))
    return schema.MorphingMesh(
        targets=targets, tracks=context.build_cached(morphs.convert_weight_tracks, shape), **content
    )


def _iter_instances(shape: Shape3D) -> Iterator[tuple[NDArray, Rgba]]:
    """Yield each instance's matrix and tint."""
    if (instances := shape.instances) is None:
        yield IDENTITY, WHITE
        return
    instances.validate()
    colors = [()] * len(instances) if instances.colors is None else instances.colors.tolist()
    for matrix, color in zip(instances.matrices(), colors, strict=True):
        yield matrix, (*color, *WHITE)[:4]


def convert_shape(
    context: M3GExportContext, shape: Shape3D, is_faded: bool, world_matrix: NDArray
) -> list[tuple[schema.Mesh, MeshPartition]]:
    """Return the (mesh record, partition) pairs of `shape`. Skinned meshes still need `attach_bones`."""
    shape.validate()
    meshes = []
    for matrix, tint in _iter_instances(shape):
        for partition in _get_partitions(context, shape, tint, is_faded, world_matrix @ matrix):
            meshes.append((_build_mesh_record(context, shape, partition), partition))
            meshes[-1][0].matrix = drop_identity(matrix)
    return meshes


def can_reuse_skeleton(shape: SkinnedMesh, skin_binding: skins.M3GSkinBinding) -> bool:
    """Return whether `shape.skeleton` is valid in M3G: it contains all joints, and needs no separate bind poses."""
    return (
        skin_binding.bind_poses is None
        and shape.skeleton is not None
        and set(shape.joints) <= set(shape.skeleton.walk())
    )


def attach_bones(
    context: M3GExportContext,
    shape: SkinnedMesh,
    mesh: schema.SkinnedMesh,
    partition: MeshPartition,
    bones: dict[Node, schema.Node] | None,
) -> None:
    """Set `mesh.bones`. `bones` maps the scene's joints to records; if it is None, build a private skeleton."""
    runs_by_joint = skins.compute_weight_runs(context, shape, partition.source_vertex_indices)
    if bones is None:
        mesh.skeleton, bones_by_joint = skins.build_private_skeleton(
            context, shape, context.build_cached(skins.compute_skin_binding, shape), list(runs_by_joint)
        )
    else:
        bones_by_joint = {joint_index: bones[shape.joints[joint_index]] for joint_index in runs_by_joint}
    mesh.bones = [
        (bones_by_joint[joint_index], *run) for joint_index, joint_runs in runs_by_joint.items() for run in joint_runs
    ]
