"""Compensation of float32 rounding in scenes that are far from the origin, by double-float (high + low) translations.

Records hold float64 values until they are encoded. Where rounding them would visibly move a node, this pass inserts a
parent group whose small translation cancels the error.
"""

import copy
import statistics

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.fields import sanitize_floats
from grove3d.spatial.transforms import IDENTITY, compose_trs, quaternion

_RELATIVE_TOLERANCE = 2**-14
"""The displacement that is not compensated, as a fraction of a mesh's extent: 4 quantisation steps."""
_STEP_COUNT = 2**16
_FLOAT32_EPSILON = 2**-23
_EXACT, _ROUNDED = 0, 1
"""The indices in a (2, 4, 4) pair of a matrix and its value after rounding to float32."""


def _round_to_float32(values: NDArray) -> NDArray:
    return values.astype(np.float32).astype(float)


def _compute_local_matrices(record: schema.Node) -> NDArray:
    """Return the (exact, rounded) transform of `record`."""
    matrices = np.array([IDENTITY, IDENTITY])
    if record.trs is not None:
        exact = np.hstack(record.trs)
        for index, values in enumerate((exact, sanitize_floats(exact).astype(float))):
            matrices[index] = compose_trs(values[:3], quaternion(values[6], values[7:]), values[3:6])
    return matrices if record.matrix is None else matrices @ [record.matrix, sanitize_floats(record.matrix)]


def _list_children(record: schema.Node) -> list[schema.Node]:
    return [record.skeleton] if isinstance(record, schema.SkinnedMesh) else list(getattr(record, "children", ()))


def _create_translation_group(child: schema.Node, translation: NDArray) -> schema.Group:
    return schema.Group(children=[child], trs=(translation.tolist(), (1, 1, 1), 0, (0, 0, 1)))


def _get_local_tolerance(mesh: schema.Mesh) -> float:
    _, _, step = mesh.vertices.positions
    return float(step * _STEP_COUNT * _RELATIVE_TOLERANCE)


def _measure_scene(world: schema.World) -> tuple[list[float], float]:
    """Estimate, in world space, the tolerance of each mesh and the largest sum of translations along a path."""
    tolerances, max_distance, stack = [], 0.0, [(child, 1.0, 0.0) for child in world.children]
    while stack:
        record, scale, distance = stack.pop()
        for track in record.tracks:
            if track.property == "TRANSLATION":
                max_distance = max(max_distance, distance + scale * abs(track.sequence.keys["value"]).max())
        if record.trs is not None:
            distance, scale = distance + scale * max(map(abs, record.trs[0])), scale * max(map(abs, record.trs[1]))
        if record.matrix is not None:
            *axis_magnitudes, offset = abs(record.matrix[:3]).max(axis=0).tolist()
            distance, scale = distance + scale * offset, scale * max(axis_magnitudes)
        max_distance = max(max_distance, distance)
        if isinstance(record, schema.Mesh):
            tolerances.append(scale * _get_local_tolerance(record))
            max_distance = max(max_distance, distance + scale * max(map(abs, record.vertices.positions[1])))
        stack += [(child, scale, distance) for child in _list_children(record)]
    return [tolerance for tolerance in tolerances if tolerance], max_distance


def _rebase_translation_tracks(record: schema.Node, tolerance: float, export_warnings: ExportWarnings) -> schema.Node:
    """If float32 keyframes would move `record` by more than `tolerance`, make them relative to a new parent group.

    Return that group, or else `record`.
    """
    tracks = [track for track in record.tracks if track.property == "TRANSLATION" and track.controller is not None]
    if not tracks:
        return record
    values = np.vstack([track.sequence.keys["value"] for track in tracks])
    origin = _round_to_float32((values.min(axis=0) + values.max(axis=0)) / 2)
    if abs(_round_to_float32(values) - values).max() <= tolerance or abs(origin).max() < np.ptp(values, axis=0).max():
        return record
    if [track.controller.weight for track in tracks if track.controller.weight] not in ([], [1]):
        export_warnings.add("the precision of blended translation tracks far from the origin")  # M3G sums the tracks
        return record
    rebased_tracks = {track: copy.copy(track) for track in tracks}  # other nodes may share the originals
    for track in rebased_tracks.values():
        track.sequence = copy.copy(track.sequence)
        track.sequence.keys = track.sequence.keys.copy()
        track.sequence.keys["value"] -= origin
    record.tracks = [rebased_tracks.get(track, track) for track in record.tracks]
    translation, *scale_and_rotation = record.trs or ((0, 0, 0), (1, 1, 1), 0, (0, 0, 1))
    record.trs = ((translation - origin).tolist(), *scale_and_rotation)
    return _create_translation_group(record, origin)


def _cancel_rounding_error(
    record: schema.Node, parent_matrices: NDArray, world_matrices: NDArray, scene_tolerance: float
) -> schema.Node:
    """Return `record`, or a new parent group that moves its centre to the exact position.

    The matrices are (exact, rounded) pairs. The rounded one of `world_matrices` is updated in place.
    """
    centers, tolerance = world_matrices[:, :3, 3], scene_tolerance
    if isinstance(record, schema.Mesh):
        bias = np.array(record.vertices.positions[1], float)
        centers = centers + np.einsum("nij,nj->ni", world_matrices[:, :3, :3], [bias, _round_to_float32(bias)])
        tolerance = _get_local_tolerance(record) * abs(world_matrices[_EXACT, :3, :3]).max()
    error = centers[_EXACT] - centers[_ROUNDED]
    if not abs(error).max() > tolerance > 0:
        return record
    parent_linear = parent_matrices[_ROUNDED, :3, :3]
    translation = _round_to_float32(np.linalg.pinv(parent_linear) @ error)
    world_matrices[_ROUNDED, :3, 3] += parent_linear @ translation
    group = _create_translation_group(record, translation)
    if user_parameters.get_parameter(record, user_parameters.BIND_POSE_ONLY) is not None:
        group.tracks, group.parameters = record.tracks, record.parameters  # it corrects only the bind pose
    return group


def compensate_rounding(world: schema.World, export_warnings: ExportWarnings) -> None:
    """Insert groups below `world` so that its meshes, bones and other leaf nodes keep their positions in float32."""
    mesh_tolerances, max_distance = _measure_scene(world)
    if not mesh_tolerances or max_distance * _FLOAT32_EPSILON <= min(mesh_tolerances):
        return
    tolerance = statistics.median(mesh_tolerances)  # for nodes that have no extent
    stack: list[tuple[schema.Node, NDArray, bool]] = [(world, np.array([IDENTITY, IDENTITY]), False)]
    while stack:
        parent, parent_matrices, is_in_skeleton = stack.pop()
        is_in_skeleton |= isinstance(parent, schema.SkinnedMesh)
        local_tolerance = tolerance / (abs(parent_matrices[_EXACT, :3, :3]).max() or 1)
        children = []
        for child in _list_children(parent):
            if child.tracks:
                child = _rebase_translation_tracks(child, local_tolerance, export_warnings)
            world_matrices = parent_matrices @ _compute_local_matrices(child)
            stack.append((child, world_matrices, is_in_skeleton))
            if is_in_skeleton or not isinstance(child, schema.Group):
                child = _cancel_rounding_error(child, parent_matrices, world_matrices, tolerance)
            children.append(child)
        if isinstance(parent, schema.SkinnedMesh):
            (parent.skeleton,) = children
        elif isinstance(parent, schema.Group):
            parent.children = children
