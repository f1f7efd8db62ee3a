"""Deformation data that any number of meshes may share: morph targets (blend shapes) and skin weights."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.arguments import check_finite, check_instance, check_integer, to_tuple
from grove3d.core.attribute_types import (
    IndexArray,
    NDArray,
    Nullable,
    RowArray,
    TupleOf,
    as_columns,
    make_read_only,
    to_float_array,
)
from grove3d.core.attributes import Attribute
from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject
from grove3d.geometry.geometry import Geometry


class _OffsetRows(RowArray):
    def convert(self, value: Any) -> NDArray:
        return make_read_only(super().convert(value).astype(np.float32, copy=False))


class MorphTarget(SceneObject):
    """Per-vertex offsets from a geometry's arrays, each in the shape of its base array.

    Arrays that are None do not morph.
    """

    positions = Nullable(_OffsetRows(3))
    normals = Nullable(_OffsetRows(3))
    tangents = Nullable(_OffsetRows(4))
    colors = Nullable(_OffsetRows(3, 4))
    texcoords = Nullable(_OffsetRows(2, 1, 3, 4))
    extra_texcoords = TupleOf(Nullable(_OffsetRows(2, 1, 3, 4)))

    def __init__(self, positions: ArrayLike | None = None, **attributes: Any) -> None:
        super().__init__(positions=positions, **attributes)

    @classmethod
    def between(cls, base: Geometry, target: Geometry, **attributes: Any) -> Self:
        """Return the offsets from the geometry `base` to the geometry `target`, for each array that `target` has."""
        check_instance("base", base, Geometry)
        check_instance("target", target, Geometry)
        base_arrays, offsets = get_morphable_arrays(base), {}
        for key, array in get_morphable_arrays(target).items():
            if key == "tangents" and key not in base_arrays:
                continue
            check_morph_shape(key, array, base_arrays)
            offsets[key] = array - base_arrays[key]
        return cls(**convert_to_attributes(offsets), **attributes)


def get_morphable_arrays(source: Geometry | MorphTarget) -> dict[str | int, NDArray]:
    """Return the arrays that can morph, keyed by attribute name, or by index for `extra_texcoords`."""
    arrays: dict[str | int, NDArray | None] = dict(enumerate(source.extra_texcoords))
    arrays.update(positions=source.positions, normals=source.normals, colors=source.colors, texcoords=source.texcoords)
    arrays["tangents"] = source.tangents
    return {key: array for key, array in arrays.items() if array is not None}


def convert_to_attributes(arrays: dict[str | int, NDArray]) -> dict[str, Any]:
    """Convert the result of `get_morphable_arrays` back to keyword arguments."""
    extra = tuple(array for key, array in arrays.items() if isinstance(key, int))
    return {key: array for key, array in arrays.items() if isinstance(key, str)} | {"extra_texcoords": extra}


def check_morph_shape(key: str | int, array: NDArray, base_arrays: dict[str | int, NDArray]) -> None:
    """Raise InvalidValueError unless `array` has the shape of `base_arrays[key]`."""
    if key not in base_arrays or array.shape != base_arrays[key].shape:
        name = key if isinstance(key, str) else f"extra_texcoords[{key}]"
        base_shape = base_arrays[key].shape if key in base_arrays else "none"
        raise InvalidValueError(f"a morph target has {name} of shape {array.shape}, but its geometry has {base_shape}")


class _JointIndices(Attribute[NDArray]):
    def convert(self, value: Any) -> NDArray:
        indices = as_columns(np.asarray(value))
        return IndexArray(indices.shape[1]).convert(indices)


class _JointWeights(Attribute[NDArray]):
    def convert(self, value: Any) -> NDArray:
        weights = as_columns(to_float_array(value))
        if (weights < 0).any():
            raise ValueError("cannot be negative")
        return make_read_only(weights)


class Skin(SceneObject):
    """Skinning weights for N vertices with any number K of influences each.

    `joints` holds (N, K) indices into a mesh's `joints`, and `weights` the (N, K) weights. Each vertex's weights are
    normalised by their sum. A vertex whose weights are all 0 does not move.
    """

    joints = _JointIndices()
    weights = _JointWeights()

    def __init__(self, joints: ArrayLike, weights: ArrayLike, **attributes: Any) -> None:
        super().__init__(joints=joints, weights=weights, **attributes)

    @classmethod
    def from_ranges(cls, vertex_count: int, ranges: Iterable[tuple[int, float, int, int]], **attributes: Any) -> Self:
        """Build from M3G-style `ranges`, each (joint, weight, first vertex, vertex count).

        Where ranges of one joint overlap, their weights are added.
        """
        check_integer("vertex_count", vertex_count)
        if vertex_count < 0:
            raise InvalidValueError(f"vertex_count must be >= 0, got {vertex_count}")
        ranges_by_joint: dict[int, list[tuple[float, slice]]] = {}
        for vertex_range in to_tuple("ranges", ranges):
            joint, weight, first, count = to_tuple("a range", vertex_range, length=4)
            check_finite("a range's weight", weight)
            for value in (joint, first, count):
                check_integer("a range's joint, first vertex and count", value)
            if not (weight >= 0 and 0 <= first <= first + count <= vertex_count):
                raise InvalidValueError(
                    f"a range needs weight >= 0 and vertices within vertex_count={vertex_count}, "
                    f"got weight {weight} on {count} vertices from {first}"
                )
            ranges_by_joint.setdefault(joint, []).append((weight, slice(first, first + count)))
        joints, weights = np.zeros((vertex_count, 1), int), np.zeros((vertex_count, 1))
        influence_counts = np.zeros(vertex_count, int)
        for joint, joint_ranges in ranges_by_joint.items():
            joint_weights = np.zeros(vertex_count)
            for weight, span in joint_ranges:
                joint_weights[span] += weight
            vertices = np.flatnonzero(joint_weights)
            if influence_counts[vertices].max(initial=0) == joints.shape[1]:
                joints, weights = (np.hstack([table, np.zeros_like(table)]) for table in (joints, weights))
            joints[vertices, influence_counts[vertices]] = joint
            weights[vertices, influence_counts[vertices]] = joint_weights[vertices]
            influence_counts[vertices] += 1
        max_influences = influence_counts.max(initial=1)
        return cls(joints[:, :max_influences], weights[:, :max_influences], **attributes)

    def validate(self) -> None:
        if self.joints.shape != self.weights.shape:
            raise InvalidValueError(f"Skin has joints of shape {self.joints.shape} but weights of {self.weights.shape}")
