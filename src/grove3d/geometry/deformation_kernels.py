"""SIMD kernels for morphing and linear blend skinning, and the validation of their inputs."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.errors import InvalidValueError
from grove3d.core.snapshots import take_snapshot
from grove3d.geometry.deformation import Skin
from grove3d.jit import Ptr, Record, allocate_aligned, f32, f64, get_address, i32, inline, kernel
from grove3d.jit.simd import LANES, Doubles, Floats, doubles, extract_lane, floats, load, sqrt, store

_PACKED_SKIN = CacheKey["PackedSkin"]()


class _MorphTerm(Record):
    deltas: Ptr[f32]
    weight: f64


@kernel
def _accumulate_offsets(
    base: Ptr[f64], terms: Ptr[_MorphTerm], term_count: int, value_count: int, out: Ptr[f64]
) -> None:
    simd_end = value_count - value_count % LANES
    for index in range(0, simd_end, LANES):
        lanes = load(base, index)
        for term_index in range(term_count):
            lanes += doubles(load(terms[term_index].deltas, index)) * terms[term_index].weight
        store(out, index, lanes)
    for index in range(simd_end, value_count):
        value = base[index]
        for term_index in range(term_count):
            value += terms[term_index].deltas[index] * terms[term_index].weight
        out[index] = value


def apply_morph_targets(base: NDArray, terms: Sequence[tuple[NDArray, float]]) -> NDArray:
    """Return the float64 `base` plus the sum of `terms`, each (float32 offsets of the same shape, weight)."""
    if any(offsets.shape != base.shape or offsets.dtype != np.float32 for offsets, _ in terms):
        raise InvalidValueError(f"morph offsets must be float32 arrays of shape {base.shape}")
    out = np.empty_like(base)
    term_records = np.array([(get_address(offsets), weight) for offsets, weight in terms], _MorphTerm.dtype)
    _accumulate_offsets(base, term_records, len(term_records), base.size, out)
    return out


class JointWeight(Record):
    joint: i32
    weight: f64


class _JointMatrices(Record):
    """A joint's row-major 4x4 matrices for positions and for normals."""

    position_matrix: Annotated[Ptr[f64], 16]
    normal_matrix: Annotated[Ptr[f32], 16]


class PackedSkin(Record):
    """A skin in compressed sparse row form: vertex i has `influences[starts[i] : starts[i + 1]]`.

    Joint indices start at 1. Joint 0 is the identity, for vertices without weights.
    """

    vertex_count: i32
    joint_count: i32
    starts: Ptr[i32]
    influences: Ptr[JointWeight]


def get_packed_skin(skin: Skin, vertex_count: int, joint_count: int) -> PackedSkin:
    """Return the cached PackedSkin of `skin`, after checking it against the mesh's `vertex_count` and `joint_count`."""
    packed_skin = get_or_build(skin, _PACKED_SKIN, (skin.joints, skin.weights), lambda: _pack_skin(take_snapshot(skin)))
    if packed_skin.vertex_count != vertex_count:
        raise InvalidValueError(
            f"the skin has {packed_skin.vertex_count} vertices, but the geometry has {vertex_count}"
        )
    if packed_skin.joint_count > joint_count:
        raise InvalidValueError(
            f"the skin uses joint {packed_skin.joint_count - 1}, but the mesh has {joint_count} joints"
        )
    return packed_skin


def _pack_skin(skin: Skin) -> PackedSkin:
    skin.validate()
    joints, weights = skin.joints + np.int64(1), skin.weights.astype(float)
    is_unweighted = ~weights.any(axis=1)
    joints[is_unweighted, 0], weights[is_unweighted, 0] = 0, 1
    used = weights > 0
    influences = np.zeros(np.count_nonzero(used), JointWeight.dtype)
    influences["joint"], influences["weight"] = joints[used], (weights / weights.sum(axis=1, keepdims=True))[used]
    starts = np.append(0, used.sum(axis=1).cumsum()).astype(np.int32)
    max_joint = min(int(joints[used].max(initial=0)), 2**31 - 1)
    return PackedSkin(vertex_count=len(joints), joint_count=max_joint, starts=starts, influences=influences)


@inline
def _compute_normal_matrix(joint: _JointMatrices) -> None:
    """Set the normal matrix to the inverse transpose, by cofactors. If singular, it is the cofactor matrix."""
    m, determinant = joint.position_matrix, 0.0
    for row in range(3):
        row_1, row_2 = 4 * ((row + 1) % 3), 4 * ((row + 2) % 3)
        for column in range(3):
            column_1, column_2 = (column + 1) % 3, (column + 2) % 3
            cofactor = m[row_1 + column_1] * m[row_2 + column_2] - m[row_1 + column_2] * m[row_2 + column_1]
            joint.normal_matrix[4 * row + column] = cofactor
            determinant += cofactor * m[4 * row + column] / 3.0
    if determinant > 1e-30 or determinant < -1e-30:
        store(joint.normal_matrix, 0, load(joint.normal_matrix, 0) * (1.0 / determinant))


@inline
def _multiply_row(matrix: Doubles | Floats, row: int, vector: Ptr[f64]) -> float:
    """Return the dot product of `vector` with the first three elements of `row` of `matrix`."""
    x, y, z = extract_lane(matrix, 4 * row), extract_lane(matrix, 4 * row + 1), extract_lane(matrix, 4 * row + 2)  # type: ignore[type-var]
    total: float = x * vector[0] + y * vector[1] + z * vector[2]
    return total


@kernel
def _skin_vertices(
    skin: PackedSkin,
    joints: Ptr[_JointMatrices],
    positions: Ptr[f64],
    normals: Ptr[f64],
    has_normals: int,
    out: Ptr[f64],
) -> None:
    """Write the skinned positions to `out`, followed by the normals if `has_normals` is 1."""
    for joint in range((skin.joint_count + 1) * has_normals):
        _compute_normal_matrix(joints[joint])
    for vertex in range(skin.vertex_count):
        position_matrix, normal_matrix = doubles(0.0), floats(0.0)
        for index in range(skin.starts[vertex], skin.starts[vertex + 1]):
            influence = skin.influences[index]
            position_matrix += load(joints[influence.joint].position_matrix, 0) * influence.weight
            normal_matrix += load(joints[influence.joint].normal_matrix, 0) * influence.weight
        source, destination = positions + 3 * vertex, out + 3 * vertex
        x = _multiply_row(position_matrix, 0, source)
        y = _multiply_row(position_matrix, 1, source)
        z = _multiply_row(position_matrix, 2, source)
        destination[0] = x + extract_lane(position_matrix, 3)
        destination[1] = y + extract_lane(position_matrix, 7)
        destination[2] = z + extract_lane(position_matrix, 11)
        if has_normals:
            source, destination = normals + 3 * vertex, out + 3 * (skin.vertex_count + vertex)
            x = _multiply_row(normal_matrix, 0, source)
            y = _multiply_row(normal_matrix, 1, source)
            z = _multiply_row(normal_matrix, 2, source)
            inverse_length = 1.0 / sqrt(x * x + y * y + z * z + 1e-300)
            destination[0], destination[1], destination[2] = x * inverse_length, y * inverse_length, z * inverse_length


def apply_skin(skin: Skin, matrices: NDArray, positions: NDArray, normals: NDArray | None) -> NDArray:
    """Skin float64 `positions` and `normals` with one 4x4 matrix per joint. Return a (1 or 2, N, 3) array."""
    packed_skin = get_packed_skin(skin, len(positions), len(matrices))
    if positions.shape[1:] != (3,) or (normals is not None and normals.shape != positions.shape):
        raise InvalidValueError(f"skinned positions and normals must have shape {(len(positions), 3)}")
    joints = allocate_aligned(len(matrices) + 1, _JointMatrices.dtype)
    position_matrices = joints["position_matrix"]
    position_matrices[0, ::5], position_matrices[1:] = 1, matrices.reshape(-1, 16)
    out = np.empty((1 if normals is None else 2, len(positions), 3))
    _skin_vertices(packed_skin, joints, positions, normals, len(out) - 1, out)
    return out
