"""Bounds of morphed vertex arrays over all the weights that a scene's tracks reach.

M3G morphs the quantised integers, and a sum outside the int16 range wraps around. The quantisation grid must therefore
cover the morphed values as well as the stored ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grove3d.animation.controllers import AnimationClip
from grove3d.core.attribute_types import NDArray
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.writing.animation import PropertyMapping, add_tracks, get_track_bindings
from grove3d.formats.m3g.writing.context import M3GExportContext
from grove3d.geometry.deformation import MorphTarget
from grove3d.scene.deformable_mesh import MorphingMesh

_WEIGHT_ROUNDING = 1 / 512
"""The maximum error of a weight in Nokia's engine, which rounds weights to 8 fractional bits."""
_BLOCK_ELEMENTS = 1 << 22
"""The maximum size of the temporary array of morphed values."""

WeightSum = tuple[NDArray, ...]
"""The (point count, target count) control points of tracks that can play together. The weights are in the Minkowski sum
of their convex hulls."""


class MorphBounds(NamedTuple):
    """The range of each component of a vertex array, and the morphed quantisation error in steps."""

    low: NDArray
    high: NDArray
    error_steps: float


def convert_weight_tracks(context: M3GExportContext, mesh: MorphingMesh) -> list[schema.AnimationTrack]:
    temporary_record = schema.MorphingMesh()
    add_tracks(context, temporary_record, mesh, {"MORPH_WEIGHTS": PropertyMapping("weights")})
    return list(temporary_record.tracks)


def _compute_control_points(sequence: schema.KeyframeSequence) -> NDArray:
    """Return points whose convex hull contains every value of `sequence`."""
    first, last = sequence.valid_range
    values: NDArray = np.roll(sequence.keys["value"], -first, axis=0)[: (last - first) % sequence.count + 1]
    if sequence.interpolation != "spline":
        return values
    # A Bezier control point is a third of the tangent from its key, and a tangent is a fraction of this chord.
    chords = np.roll(values, -1, axis=0) - np.roll(values, 1, axis=0)
    return np.vstack([values - chords / 3, values + chords / 3])


def _list_mesh_weight_sums(context: M3GExportContext, mesh: MorphingMesh) -> list[WeightSum]:
    """Return a sum for the rest weights of `mesh`, and one for each of its clips with the tracks that always play."""
    tracks = [track for track, binding in get_track_bindings(mesh).items() if binding.layout.name == "weights"]
    points_by_clip: dict[str | None, list[NDArray]] = {}
    for track, record in zip(tracks, context.build_cached(convert_weight_tracks, mesh), strict=True):
        if (controller := track.controller) is not None:
            is_clip = isinstance(controller, AnimationClip)
            points = _compute_control_points(record.sequence) * (1 if is_clip else controller.weight)
            points_by_clip.setdefault(controller.name if is_clip else None, []).append(np.unique(points, axis=0))
    common_points = points_by_clip.pop(None, [])
    rest_weights = np.array([(*mesh.weights, *[0.0] * len(mesh.targets))[: len(mesh.targets)]])
    return [(rest_weights,), *[(*common_points, *points) for points in points_by_clip.values() or [[]]]]


def _group_meshes_by_targets(context: M3GExportContext) -> dict[tuple[MorphTarget, ...], list[MorphingMesh]]:
    meshes_by_targets: dict[tuple[MorphTarget, ...], list[MorphingMesh]] = {}
    for mesh in context.baker.root.find_all(MorphingMesh):
        meshes_by_targets.setdefault(mesh.targets, []).append(mesh)
    return meshes_by_targets


def list_weight_sums(context: M3GExportContext, targets: tuple[MorphTarget, ...]) -> list[WeightSum]:
    """Return the distinct weight sums of all meshes that have `targets`, so that those meshes can share buffers."""
    weight_sums = {
        tuple([points.tobytes() for points in weight_sum]): weight_sum
        for mesh in (context.build_cached(_group_meshes_by_targets)[targets] if targets else ())
        for weight_sum in _list_mesh_weight_sums(context, mesh)
    }
    return list(weight_sums.values())


def _compute_offset_range(points: NDArray, offsets: NDArray) -> NDArray:
    """Return the column minima and maxima of `points @ offsets`, widened to include 0 for an inactive track."""
    offset_range = np.zeros((2, offsets.shape[1]))
    block_size = max(_BLOCK_ELEMENTS // offsets.shape[1], 1)
    for start in range(0, len(points), block_size):
        block = points[start : start + block_size] @ offsets
        offset_range[0] = np.minimum(offset_range[0], block.min(axis=0))
        offset_range[1] = np.maximum(offset_range[1], block.max(axis=0))
    return offset_range


def compute_morph_bounds(arrays: Sequence[NDArray], weight_sums: Sequence[WeightSum]) -> MorphBounds:
    """Return the bounds of `arrays`, the base array and those of its targets, and of their blends by `weight_sums`."""
    base = np.asarray(arrays[0], float)
    if len(arrays) == 1:
        return MorphBounds(base, base, 0)
    offsets = (np.array(arrays[1:], float) - base).reshape(len(arrays) - 1, -1)
    low, high, max_total_weight = offsets.min(axis=0, initial=0), offsets.max(axis=0, initial=0), 0.0
    for weight_sum in filter(None, weight_sums):
        sum_low, sum_high = sum(_compute_offset_range(points, offsets) for points in weight_sum)  # type: ignore[misc]
        low, high = np.minimum(low, sum_low), np.maximum(high, sum_high)
        max_total_weight = max(max_total_weight, sum(abs(points).sum(axis=1).max() for points in weight_sum))
    margin = abs(offsets).sum(axis=0) * _WEIGHT_ROUNDING
    # Each stored array is rounded by half a step, and the base has the weight 1 - sum(weights). The engine truncates.
    error_steps = max_total_weight + len(offsets) * _WEIGHT_ROUNDING + 2
    return MorphBounds(
        base + (low - margin).reshape(base.shape), base + (high + margin).reshape(base.shape), error_steps
    )
