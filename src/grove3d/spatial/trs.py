"""Conversion between affine matrices and TRS (translation, rotation, scale), for formats that store TRS."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.attribute_types import NDArray
from grove3d.spatial.transforms import compute_quaternion_candidates, convert_rotation_to_quaternion

_ORTHOGONALITY_TOLERANCE = 1e-6
"""The largest cosine between axes that count as perpendicular. It allows for float32 rounding."""


class TrsTransform(NamedTuple):
    translation: NDArray
    orientation: NDArray
    scale: NDArray


def compose_trs_matrices(translations: NDArray, orientations: ArrayLike, scales: ArrayLike) -> NDArray:
    """Return (N, 4, 4) matrices T R S. `orientations` are normalised first; a zero quaternion is the identity."""
    quaternions = np.atleast_2d(np.asarray(orientations, float))
    quaternions = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True).clip(1e-300)
    vector, scalar = quaternions[:, None, :3], quaternions[:, None, 3:]
    double_cross = 2 * np.cross(vector, np.eye(3))
    matrices = np.tile(np.eye(4), (len(translations), 1, 1))
    matrices[:, :3, :3] = (np.eye(3) + scalar * double_cross + np.cross(vector, double_cross)).mT * np.atleast_2d(
        scales
    )[:, None]
    matrices[:, :3, 3] = translations
    return matrices


def split_rotation_scale(matrices: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Split the linear parts of (..., 4, 4) `matrices` into normalised axes and scales.

    Return the axes, the scales, and whether the axes are orthonormal, and so a rotation. A reflection negates the X
    scale.
    """
    linear = matrices[..., :3, :3]
    scales = np.linalg.norm(linear, axis=-2)
    scales[..., 0] *= np.where(np.linalg.det(linear) < 0, -1, 1)
    rotations = linear / np.where(scales == 0, 1, scales)[..., None, :]
    return rotations, scales, abs(rotations.mT @ rotations - np.eye(3)).max(axis=(-2, -1)) < _ORTHOGONALITY_TOLERANCE


def find_nearest_rotation(matrix: NDArray) -> NDArray:
    """Return the 3x3 rotation nearest to the normalised axes of `matrix` (polar decomposition by SVD)."""
    u, _, v_transpose = np.linalg.svd(split_rotation_scale(matrix)[0])
    return np.asarray(u * (1, 1, np.sign(np.linalg.det(u @ v_transpose))) @ v_transpose)


def remove_scale(matrix: NDArray) -> NDArray:
    """Return the (4, 4) rigid transform with the translation of the affine `matrix` and its nearest rotation."""
    rigid = matrix.copy()
    rigid[:3, :3] = find_nearest_rotation(matrix)
    return rigid


def convert_rotations_to_quaternions(rotations: NDArray) -> NDArray:
    """Return the (N, 4) unit quaternions of (N, 3, 3) `rotations`."""
    rows = np.array(compute_quaternion_candidates(rotations.transpose(1, 2, 0))).transpose(2, 0, 1)
    best = rows[np.arange(len(rows)), rows.diagonal(axis1=1, axis2=2).argmax(axis=1)]
    return np.asarray(best / np.linalg.norm(best, axis=1, keepdims=True))


def decompose_trs(matrix: NDArray) -> list[TrsTransform]:
    """Return TRS transforms whose product is the affine `matrix`: one, or two (by SVD) if it is sheared or singular."""
    rotation, scale, is_orthogonal = split_rotation_scale(matrix)
    if is_orthogonal:
        return [TrsTransform(matrix[:3, 3], convert_rotation_to_quaternion(rotation), scale)]
    u, scale, v_transpose = np.linalg.svd(matrix[:3, :3])
    signs = np.sign(np.linalg.det([u, v_transpose]))
    return [
        TrsTransform(matrix[:3, 3], convert_rotation_to_quaternion(u * signs[0]), scale * signs.prod()),
        TrsTransform(np.zeros(3), convert_rotation_to_quaternion(v_transpose * signs[1]), np.ones(3)),
    ]
