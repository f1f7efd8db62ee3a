"""Deformable meshes: morph targets (blend shapes) and linear blend skinning."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.core.attribute_types import MAX_MAGNITUDE, Matrix, NDArray, NonOwning, Nullable, Number, Ref, TupleOf
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.change_tracking import STATE
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.errors import InvalidValueError, SceneGraphError
from grove3d.core.fork_safe_locks import ForkSafeState
from grove3d.core.frozen_arrays import freeze_array
from grove3d.core.scene_lock import SCENE_LOCK
from grove3d.geometry import deformation_kernels
from grove3d.geometry.deformation import (
    MorphTarget,
    Skin,
    check_morph_shape,
    convert_to_attributes,
    get_morphable_arrays,
)
from grove3d.geometry.geometry import Geometry
from grove3d.scene.joint_transforms import JointTransforms
from grove3d.scene.node import Group, Node
from grove3d.scene.shape import DEFAULT_APPEARANCE, Shape3D
from grove3d.spatial import transforms

VertexArrays = dict[str | int, NDArray]

_FLOAT64_ARRAY = CacheKey[NDArray]()
_INVERSE_BIND_ARRAY = CacheKey[NDArray]()


_MAX_FLOAT32_DISTANCE = 128
"""The distance from the origin, in mesh extents, up to which float32 errs by less than 1e-5 of the extent."""
_EXTENT_SAMPLE_COUNT = 32


class _DeformationCache(ForkSafeState):
    """A mesh's deformed geometry, and the source objects from which it was last computed."""

    def __init__(self) -> None:
        self.geometry = Geometry(np.zeros((0, 3)))
        super().__init__(SCENE_LOCK)

    def _clear(self) -> None:
        self.sources: list[Any] = []
        self.joints: tuple[Node, ...] | None = None
        self.joint_transforms: JointTransforms | None = None


class MorphingMesh(Shape3D):
    """A shape whose vertices are those of `geometry` plus the offsets of `targets`, scaled by `weights`.

    `weights` has one number of any sign per target; missing ones are 0. `geometry` is never modified.
    """

    deforms: ClassVar[bool] = True

    targets = TupleOf(Ref(MorphTarget))
    weights = TupleOf(Number())

    def validate(self) -> None:
        super().validate()
        if len(self.weights) > len(self.targets):
            raise InvalidValueError(f"got {len(self.weights)} weights for only {len(self.targets)} morph targets")
        if self.geometry is not None and self.targets:
            base_arrays = get_morphable_arrays(self.geometry)
            for target in self.targets:
                for key, offsets in get_morphable_arrays(target).items():
                    check_morph_shape(key, offsets, base_arrays)

    @suspend_read_checks()
    def drawn_geometry(self) -> Geometry | None:
        """Return the deformed Geometry. It is always the same object; its arrays are replaced when the pose changes."""
        if (base := self.geometry) is None:
            return None
        cache: _DeformationCache = self.__dict__.get("_pose") or self.__dict__.setdefault("_pose", _DeformationCache())
        with cache.lock:
            base_values = list(map(base.__dict__.get, base._attributes))
            sources = [*base_values, *self._collect_sources(cache)]
            if len(sources) != len(cache.sources) or not all(map(operator.is_, sources, cache.sources)):
                base.validate()
                state = {
                    name: value for name, value in zip(base._attributes, base_values, strict=True) if value is not None
                }
                state |= convert_to_attributes(self._finalize_arrays(base, self._compute_deformed_arrays(base, cache)))
                for name in base._attributes.keys() - state.keys():
                    cache.geometry.__dict__.pop(name, None)
                cache.geometry.__dict__.update(state)
                cache.geometry._notify_change(STATE)
                cache.sources = sources
        return cache.geometry

    def _list_active_targets(self) -> list[tuple[MorphTarget, float]]:
        return [(target, weight) for target, weight in zip(self.targets, self.weights, strict=False) if weight]

    def _collect_sources(self, cache: _DeformationCache) -> list[Any]:
        """Return the inputs of the deformation other than the geometry. Any change replaces at least one of them."""
        arrays = [value for target, _ in self._list_active_targets() for value in target.__dict__.values()]
        return [self.targets, self.weights, *arrays]

    def _compute_deformed_arrays(self, base: Geometry, cache: _DeformationCache) -> VertexArrays:
        """Return the vertex arrays that differ from those of `base`, in float64."""
        base_arrays = get_morphable_arrays(base)
        terms: dict[str | int, list[tuple[NDArray, float]]] = {}
        for target, weight in self._list_active_targets():
            for key, offsets in get_morphable_arrays(target).items():
                check_morph_shape(key, offsets, base_arrays)
                terms.setdefault(key, []).append((offsets, weight))
        arrays = {
            key: deformation_kernels.apply_morph_targets(
                _get_float64_array(base, key, base_arrays[key]), weighted_offsets
            )
            for key, weighted_offsets in terms.items()
        }
        if "colors" in arrays:
            arrays["colors"] = arrays["colors"].clip(0, 1)
        return arrays

    def _finalize_arrays(self, base: Geometry, deformed: VertexArrays) -> VertexArrays:
        """Return the arrays of `base` overridden by `deformed`, range-checked and cast to the original dtypes.

        Positions stay float64 if they are far from the origin, as when the joints are far from the mesh's node.
        """
        arrays = get_morphable_arrays(base)
        for key, array in deformed.items():
            if not (magnitude := np.maximum(-array.min(initial=0), array.max(initial=0))) < MAX_MAGNITUDE:
                raise InvalidValueError(f"{self!r} is deformed past {MAX_MAGNITUDE:g}")
            is_far = (
                key == "positions" and magnitude > 0 and magnitude > _MAX_FLOAT32_DISTANCE * _estimate_extent(array)
            )
            arrays[key] = freeze_array(array if is_far else array.astype(arrays.get(key, array).dtype, copy=False))
        return arrays


def _estimate_extent(positions: NDArray) -> float:
    """Return a lower bound on the largest side of the bounding box of `positions`, from a sample of them."""
    return float(np.ptp(positions[:: len(positions) // _EXTENT_SAMPLE_COUNT + 1], axis=0).max())


def _get_float64_array(base: Geometry, key: str | int, array: NDArray) -> NDArray:
    return get_or_build(base, _FLOAT64_ARRAY, (array,), lambda: array.astype(np.float64, copy=False), variant=key)


class SkinnedMesh(MorphingMesh):
    """A shape deformed by linear blend skinning. Morph targets, if any, are applied first.

    - `skin`: the joint indices and weights of each vertex.
    - `joints`: nodes anywhere in the tree.
    - `inverse_bind_matrices`: one (4, 4) matrix per joint, from the geometry's space to the joint's local space in the
      rest pose. If omitted, the pose at construction is the rest pose.
    - `skeleton`: a group that becomes the mesh's only child, as in M3G.
    """

    skin = Nullable(Ref(Skin))
    joints = NonOwning(TupleOf(Ref(Node)), ())
    inverse_bind_matrices = TupleOf(Matrix(affine=True))
    skeleton = Nullable(Ref(Group), fixed=True)

    def __init__(
        self, geometry: Geometry | None = None, appearance: Appearance | None = DEFAULT_APPEARANCE, **attributes: Any
    ) -> None:
        joints = attributes["joints"] = SkinnedMesh.joints.convert_checked(self, attributes.get("joints", ()))
        needs_bind = attributes.get("inverse_bind_matrices") is None
        if needs_bind:
            attributes["inverse_bind_matrices"] = [transforms.IDENTITY] * len(joints)
        super().__init__(geometry, appearance, **attributes)
        if (skeleton := self.skeleton) is not None:
            if skeleton.parent is not None:
                raise SceneGraphError(f"the skeleton {skeleton!r} already has a parent")
            self._check_child(skeleton)
            self._attach_child(skeleton)
        if needs_bind and joints:
            self.bind()

    def _get_child_nodes(self) -> Sequence[Node]:
        return () if (skeleton := SkinnedMesh.skeleton.get_stored(self)) is None else (skeleton,)

    def bind(self, joints: Iterable[Node] | None = None) -> Self:
        """Make the current pose the rest pose, for the new `joints` or, if that is None, for the existing ones."""
        new_joints = SkinnedMesh.joints.convert_checked(self, self.joints if joints is None else joints)
        matrices = transforms.invert_matrix(JointTransforms(self, new_joints).mesh_from_joints, "a joint's transform")
        return self.update(joints=new_joints, inverse_bind_matrices=matrices)

    def validate(self) -> None:
        super().validate()
        self._check_joints()
        if self.skin is not None and self.geometry is not None:
            deformation_kernels.get_packed_skin(self.skin, len(self.geometry.positions), len(self.joints))

    def _check_joints(self) -> None:
        if (matrix_count := len(self.inverse_bind_matrices)) != len(self.joints):
            raise InvalidValueError(
                f"expected {len(self.joints)} inverse bind matrices, one per joint, got {matrix_count}"
            )

    def _collect_sources(self, cache: _DeformationCache) -> list[Any]:
        sources = super()._collect_sources(cache)
        if (skin := self.skin) is None:
            return sources
        if cache.joint_transforms is None or cache.joints is not self.joints or not cache.joint_transforms.refresh():
            cache.joint_transforms, cache.joints = JointTransforms(self, self.joints), self.joints
        return [
            *sources,
            skin.joints,
            skin.weights,
            self.inverse_bind_matrices,
            cache.joint_transforms.mesh_from_joints,
        ]

    def _compute_deformed_arrays(self, base: Geometry, cache: _DeformationCache) -> VertexArrays:
        arrays = super()._compute_deformed_arrays(base, cache)
        if self.skin is None or cache.joint_transforms is None:
            return arrays
        self._check_joints()
        inverse_binds = self.inverse_bind_matrices
        matrices = cache.joint_transforms.mesh_from_joints @ get_or_build(
            self, _INVERSE_BIND_ARRAY, (inverse_binds,), lambda: np.reshape(inverse_binds, (-1, 4, 4))
        )
        for key, array in (("positions", base.positions), ("normals", base.normals)):
            if array is not None and key not in arrays:
                arrays[key] = _get_float64_array(base, key, array)
        skinned_arrays = deformation_kernels.apply_skin(self.skin, matrices, arrays["positions"], arrays.get("normals"))
        if (
            tangents := arrays.get("tangents", base.tangents)
        ) is not None:  # skin position + tangent, then subtract the position
            (tangent_ends,) = deformation_kernels.apply_skin(
                self.skin, matrices, arrays["positions"] + tangents[:, :3], None
            )
            arrays["tangents"] = np.column_stack([tangent_ends - skinned_arrays[0], tangents[:, 3]])
        arrays.update(zip(("positions", "normals"), skinned_arrays, strict=False))
        return arrays
