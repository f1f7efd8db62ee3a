"""Export of a geometry as quantised vertex buffers and triangle strips, partitioned to fit M3G's 16-bit indices."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.attribute_types import NDArray
from grove3d.core.objects import SceneObject
from grove3d.formats.baking.textures import TexGenTransforms, bake_texcoords
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.writing import appearances, morphs, packing
from grove3d.formats.m3g.writing.animation import ALPHA, RGB, PropertyMapping, add_tracks
from grove3d.formats.m3g.writing.appearances import WHITE, AppearanceUsage
from grove3d.formats.m3g.writing.context import M3GExportContext
from grove3d.formats.m3g.writing.packing import QuantizedArrays
from grove3d.formats.m3g.writing.vertex_requirements import (
    TexCoordMapping,
    VertexColoring,
    VertexRequirements,
    add_unused_arrays,
    compute_vertex_requirements,
    group_by_vertex_buffer,
    report_dropped_arrays,
)
from grove3d.geometry.deformation import MorphTarget, convert_to_attributes, get_morphable_arrays
from grove3d.geometry.geometry import Geometry, Primitives
from grove3d.geometry.normals import compute_face_normals
from grove3d.geometry.welding import find_unique_rows
from grove3d.spatial.transforms import IDENTITY, compose_trs, to_homogeneous

VertexArrays = dict[str | int, NDArray]
_EncodedArrays = dict[str | int, tuple[schema.VertexArray, Any, float]]
"""(vertex array, bias, scale) by attribute name or texture unit index."""


class MeshPartition(NamedTuple):
    """The content of one M3G mesh. `source_vertex_indices` maps each of its vertices to one of the geometry's."""

    vertices: schema.VertexBuffer
    targets: list[schema.VertexBuffer]
    submeshes: list[tuple[schema.TriangleStripArray, schema.Appearance | None]]
    source_vertex_indices: NDArray


def _generate_texcoords(
    context: M3GExportContext, unit: TextureUnit, world_matrix_bytes: bytes, arrays: VertexArrays
) -> NDArray:
    """Bake generated texture coordinates, without the unit's transform. View-dependent modes use the active camera."""
    camera = getattr(context.baker.root, "active_camera", None)
    world_from_object = np.frombuffer(world_matrix_bytes).reshape(4, 4) if world_matrix_bytes else IDENTITY
    distance = float(np.linalg.norm(world_from_object[:3, :3]) * np.ptp(arrays["positions"], axis=0).max()) * 100
    world_from_view = (
        compose_trs(world_from_object[:3, 3] + (0, 0, distance), (0, 0, 0, 1), 1)
        if camera is None
        else camera.world_transform
    )
    untransformed_unit = TextureUnit(unit.texture, generation=unit.generation, texcoord_set=unit.texcoord_set)
    vertex_arrays = Geometry(
        **convert_to_attributes({key: arrays[key] for key in arrays if key != "colors"})
    ).get_vertex_arrays()
    return bake_texcoords(
        untransformed_unit, vertex_arrays, unit.texture.origin, TexGenTransforms(world_from_object, world_from_view)
    )


def _compute_texcoords(context: M3GExportContext, mapping: TexCoordMapping, arrays: VertexArrays) -> NDArray:
    if isinstance(mapping.source, int):
        texcoords = arrays.get(
            mapping.source - 1 if mapping.source else "texcoords", np.zeros((len(arrays["positions"]), 2))
        )
    else:
        texcoords = _generate_texcoords(context, mapping.source, mapping.world_matrix_bytes, arrays)
    transformed = to_homogeneous(texcoords) @ mapping.adjustment.compute_matrix().T
    return np.asarray(
        transformed[:, : 2 + (texcoords.shape[1] > 2)] / np.where(transformed[:, 3:] == 0, 1, transformed[:, 3:])
    )


def _apply_tint(coloring: VertexColoring, colors: NDArray) -> NDArray:
    tinted = to_homogeneous(colors) * coloring.tint
    return appearances.encode_color_as_srgb(tinted) if coloring.is_linear else tinted


def _split_vertices_by_face(
    primitives: Primitives,
    triangles: NDArray,
    face_normal_sign: int,
    poses: list[VertexArrays],
    has_morph_targets: bool,
) -> tuple[list[VertexArrays], NDArray, NDArray]:
    """Duplicate vertices so that each can store its face's normal and colour.

    `poses` are the arrays of the base and of each morph target. Return the new poses, the source index of each new
    vertex, and the new triangles.
    """
    face_arrays_by_pose: list[VertexArrays] = [{} for _ in poses]
    for pose, face_arrays in zip(poses, face_arrays_by_pose, strict=True):
        if face_normal_sign:
            face_arrays["normals"] = compute_face_normals(pose["positions"], triangles, (0, 0, 1)) * face_normal_sign
        if primitives.face_colors is not None:
            face_arrays["colors"] = primitives.face_colors
    face_classes = (
        np.arange(len(triangles))
        if has_morph_targets
        else find_unique_rows(np.hstack(list(face_arrays_by_pose[0].values())).round(5)).inverse
    )
    indices = triangles.ravel()
    first_occurrences, new_indices = np.unique(
        indices * np.int64(len(face_classes)) + face_classes.repeat(3), True, True
    )[1:]
    source_vertex_indices = indices[first_occurrences]
    split_poses = [
        {key: array[source_vertex_indices] for key, array in pose.items()}
        | {key: array[first_occurrences // 3] for key, array in face_arrays.items()}
        for pose, face_arrays in zip(poses, face_arrays_by_pose, strict=True)
    ]
    return split_poses, source_vertex_indices, new_indices.reshape(-1, 3)


def _quantize_arrays(
    context: M3GExportContext,
    array_requirements: dict[str | int, Any],
    poses: list[VertexArrays],
    weight_sums: list[morphs.WeightSum],
) -> dict[str | int, QuantizedArrays]:
    """Quantise the arrays of one vertex buffer. Texture coordinates are keyed by texture unit index."""
    arrays: dict[str | int, QuantizedArrays] = {
        "positions": packing.quantize_to_int16([pose["positions"] for pose in poses], weight_sums)
    }
    if "normals" in poses[0]:
        arrays["normals"] = packing.quantize_normals([pose["normals"] for pose in poses], weight_sums)
    if (coloring := array_requirements.get("colors")) is not None and coloring.is_varying:
        arrays["colors"] = packing.pack_colors([_apply_tint(coloring, pose["colors"]) for pose in poses])
    for unit_index in sorted(key for key in array_requirements if isinstance(key, int)):
        arrays[unit_index] = packing.quantize_to_int16(
            [_compute_texcoords(context, array_requirements[unit_index], pose) for pose in poses],
            weight_sums,
            power_of_two_step=True,
        )
    return arrays


def _encode_arrays(
    context: M3GExportContext, arrays: dict[str | int, QuantizedArrays], pose_index: int, vertex_indices: NDArray
) -> _EncodedArrays:
    return {
        key: (
            context.deduplicate(packing.encode_vertex_array(quantized.arrays[pose_index][vertex_indices])),
            quantized.bias,
            quantized.scale,
        )
        for key, quantized in arrays.items()
    }


def _build_vertex_buffer(
    context: M3GExportContext, encoded_arrays: _EncodedArrays, owner: SceneObject
) -> schema.VertexBuffer:
    arrays = {
        key: (
            context.deduplicate_with_merged_id(array, owner, schema.get_array_role(key)) if owner.merged_ids else array,
            bias,
            scale,
        )
        for key, (array, bias, scale) in encoded_arrays.items()
    }
    record = schema.VertexBuffer(**{key: arrays[key][0] for key in ("normals", "colors") if key in arrays})
    record.positions, record.texcoords = arrays["positions"], [arrays[key] for key in arrays if isinstance(key, int)]
    return context.assign_identity(record, owner)


def _build_vertex_buffers(
    context: M3GExportContext, poses: list[_EncodedArrays], geometry: Geometry, targets: tuple[MorphTarget, ...]
) -> list[schema.VertexBuffer]:
    return [_build_vertex_buffer(context, pose, owner) for pose, owner in zip(poses, (geometry, *targets), strict=True)]


def _set_default_color(context: M3GExportContext, coloring: VertexColoring, buffers: list[schema.VertexBuffer]) -> None:
    """Set the default colour of a base buffer and its morph targets, and add its animation tracks."""
    for buffer in buffers:
        buffer.color = tuple(_apply_tint(coloring, np.array([WHITE]))[0].tolist())
    if (track_owner := coloring.track_owner) is not None:
        name, convert = (
            ("base_color", appearances.encode_color_as_srgb)
            if isinstance(track_owner, PhysicalMaterial)
            else ("color", None)
        )
        add_tracks(
            context,
            buffers[0],
            track_owner,
            {"COLOR": PropertyMapping(name, RGB, convert), "ALPHA": PropertyMapping(name, ALPHA)},
        )


def _select_morphed_arrays(arrays: dict[str | int, QuantizedArrays]) -> dict[str | int, QuantizedArrays]:
    """Return the arrays that morph targets must store.

    Texture coordinate sets are positional, so targets store all sets or none.
    """
    morphed_keys = {
        key
        for key, quantized in arrays.items()
        if any((array != quantized.arrays[0]).any() for array in quantized.arrays)
    }
    has_morphed_texcoords = any(isinstance(key, int) for key in morphed_keys)
    return {
        key: quantized
        for key, quantized in arrays.items()
        if key in (*morphed_keys, "positions") or (has_morphed_texcoords and isinstance(key, int))
    }


class _PackedPartition(NamedTuple):
    """A partition without appearances: the arrays of each pose, and (submesh index, strips) pairs."""

    poses: list[_EncodedArrays]
    uncolored_buffers: list[schema.VertexBuffer]
    strips: list[tuple[int, schema.TriangleStripArray]]
    source_vertex_indices: NDArray


def _pack_geometry(
    context: M3GExportContext,
    geometry: Geometry,
    targets: tuple[MorphTarget, ...],
    requirement_items: frozenset[tuple[str | int, Any]],
    primitive_sets: tuple[Primitives, ...],
    face_normal_sign: int,
) -> list[_PackedPartition]:
    base, array_requirements = get_morphable_arrays(geometry), dict(requirement_items)
    poses = [base]
    for offsets in map(get_morphable_arrays, targets):
        poses.append(base | {key: np.add(base[key], offsets[key], dtype=float) for key in offsets})
    indices = [primitives.get_indices(geometry) for primitives in primitive_sets]
    source_vertex_indices, triangles = np.arange(len(geometry.positions)), np.vstack(indices)
    if array_requirements["faces"] is not None:
        poses, source_vertex_indices, triangles = _split_vertices_by_face(
            primitive_sets[0], indices[0], face_normal_sign, poses, bool(targets)
        )
    # Quantising before partitioning avoids cracks at the seams.
    arrays = _quantize_arrays(
        context, array_requirements, poses, context.build_cached(morphs.list_weight_sums, targets)
    )
    morphed_arrays = _select_morphed_arrays(arrays) if targets else {}
    submesh_indices = np.repeat(np.arange(len(primitive_sets)), list(map(len, indices)))
    is_single_partition = (
        len(source_vertex_indices) <= schema.MAX_VERTEX_COUNT and len(source_vertex_indices) <= 2 * triangles.size
    )
    partitions = []
    whole_mesh = slice(None), np.arange(len(source_vertex_indices)), triangles
    ranges = [whole_mesh] if is_single_partition else packing.partition_triangles(triangles)
    for triangle_range, vertex_indices, local_triangles in ranges:
        encoded_poses = [
            _encode_arrays(context, morphed_arrays if pose else arrays, pose, vertex_indices)
            for pose in range(len(poses))
        ]
        strips = []
        used_submeshes, starts = np.unique(submesh_indices[triangle_range], return_index=True)
        for submesh_index, submesh_triangles in zip(
            used_submeshes.tolist(), np.split(local_triangles, starts[1:]), strict=True
        ):
            strip_array = packing.encode_triangle_strips(submesh_triangles)
            if primitive_sets[submesh_index] is not geometry:
                context.assign_identity(strip_array, primitive_sets[submesh_index])
            strips.append((submesh_index, context.deduplicate(strip_array)))
        partitions.append(
            _PackedPartition(
                encoded_poses,
                _build_vertex_buffers(context, encoded_poses, geometry, targets),
                strips,
                source_vertex_indices[vertex_indices],
            )
        )
    return partitions


def _iter_partitions(
    context: M3GExportContext,
    geometry: Geometry,
    targets: tuple[MorphTarget, ...],
    array_requirements: dict[str | int, Any],
    submesh_requirements: list[VertexRequirements],
) -> Iterator[MeshPartition]:
    """Yield the partitions of submeshes that share vertices.

    The packed arrays are cached, so shapes that differ only in appearance share them.
    """
    requirement_items = frozenset(
        pair for pair in array_requirements.items() if pair[0] != "colors" or pair[1].is_varying
    )
    primitives = tuple([requirements.primitives for requirements in submesh_requirements])
    for packed in context.build_cached(
        _pack_geometry, geometry, targets, requirement_items, primitives, submesh_requirements[0].face_normal_sign
    ):
        buffers = packed.uncolored_buffers
        if (coloring := array_requirements.get("colors")) is not None and not coloring.is_varying:
            buffers = _build_vertex_buffers(context, packed.poses, geometry, targets)
            _set_default_color(context, coloring, buffers)
        submeshes = []
        for submesh_index, strips in packed.strips:
            usage = submesh_requirements[submesh_index].usage
            submeshes.append((strips, usage and context.build_cached(appearances.convert_appearance, usage)))
        yield MeshPartition(buffers[0], buffers[1:], submeshes, packed.source_vertex_indices)


def build_partitions(
    context: M3GExportContext,
    geometry: Geometry,
    targets: tuple[MorphTarget, ...],
    *submeshes: tuple[Primitives, AppearanceUsage | None],
) -> list[MeshPartition]:
    geometry.validate()
    submesh_requirements = [
        requirements
        for primitives, usage in submeshes
        if (requirements := compute_vertex_requirements(context, geometry, primitives, usage)) is not None
    ]
    groups = group_by_vertex_buffer(submesh_requirements)
    for array_requirements, _ in groups:
        add_unused_arrays(array_requirements, geometry)
    if groups:
        report_dropped_arrays(context, geometry, [array_requirements for array_requirements, _ in groups])
    return [
        partition
        for array_requirements, members in groups
        for partition in _iter_partitions(context, geometry, targets, array_requirements, members)
    ]
