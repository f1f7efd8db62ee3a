"""Quaternions (x, y, z, w) and 4x4 matrices for column vectors. Angles are in degrees."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.attribute_types import NDArray, convert_vector_argument
from grove3d.core.errors import InvalidValueError
from grove3d.core.frozen_arrays import copy_frozen

IDENTITY = copy_frozen(np.eye(4))


def quaternion(angle: float, axis: ArrayLike) -> NDArray:
    """Return the unit quaternion (x, y, z, w) of a rotation by `angle` degrees about `axis`, a 3-vector.

    The rotation is counter-clockwise when the axis points at the viewer.
    """
    direction, (angle,) = np.array(convert_vector_argument("axis", axis)), convert_vector_argument("angle", [angle], 1)
    length = math.hypot(*direction)
    if not length and angle:
        raise InvalidValueError(f"axis must be non-zero for a rotation by {angle:g} degrees")
    half_angle = math.radians(angle) / 2
    return np.array([*(direction * (math.sin(half_angle) / (length or 1))), math.cos(half_angle)])


def multiply_quaternions(second: ArrayLike, first: ArrayLike) -> NDArray:
    """Return the Hamilton product `second * first`: the rotation `first` followed by `second`."""
    (x, y, z, w), other = np.asarray(second, float), np.asarray(first, float)
    product: NDArray = np.array([[w, -z, y, x], [z, w, -x, y], [-y, x, w, z], [-x, -y, -z, w]]) @ other
    return product


def compose_trs(translation: ArrayLike, orientation: ArrayLike, scale: ArrayLike) -> NDArray:
    """Return the 4x4 matrix T R S. `orientation` must be a unit quaternion."""
    x, y, z, w = np.asarray(orientation, float).tolist()
    tx, ty, tz = np.asarray(translation, float).tolist()
    matrix = np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), tx],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), ty],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), tz],
            [0, 0, 0, 1],
        ]
    )
    matrix[:3, :3] *= scale
    return matrix


def compute_quaternion_candidates(rotation: Any) -> list[list[Any]]:
    """Return the symmetric 4x4 matrix 4 q q^T for the quaternion q of the 3x3 `rotation` (Shepperd's method).

    Every row is a multiple of q. The row with the largest diagonal element is the best conditioned.
    """
    (a, b, c), (d, e, f), (g, h, i) = rotation
    return [
        [1 + a - e - i, b + d, c + g, h - f],
        [b + d, 1 - a + e - i, f + h, c - g],
        [c + g, f + h, 1 - a - e + i, d - b],
        [h - f, c - g, d - b, 1 + a + e + i],
    ]


def convert_rotation_to_quaternion(rotation: ArrayLike) -> NDArray:
    """Return the unit quaternion of a 3x3 rotation matrix."""
    rows = np.array(compute_quaternion_candidates(np.asarray(rotation, float)[:3, :3].tolist()))
    best: NDArray = rows[rows.diagonal().argmax()]
    return best / math.hypot(*best)


def compute_look_rotation(direction: ArrayLike, up: ArrayLike) -> NDArray:
    """Return the quaternion that rotates -Z to `direction`, and +Y as close to `up` as possible."""
    back = -np.asarray(direction, float)
    if not back.any():
        raise InvalidValueError("cannot look at the node's own position: the view direction is zero")
    back /= math.hypot(*back)
    for up_candidate in (np.asarray(up, float), np.array([0.0, 0.0, -1.0]), np.array([0.0, 1.0, 0.0])):
        right = cross(up_candidate, back)
        if math.hypot(*right) > 1e-9 * math.hypot(*up_candidate):
            break
    right /= math.hypot(*right)
    return convert_rotation_to_quaternion(np.array([right, cross(back, right), back]).T)


def cross(a: NDArray, b: NDArray) -> NDArray:
    """Return the cross product of two (3,) arrays, about ten times faster than `np.cross`."""
    (ax, ay, az), (bx, by, bz) = a.tolist(), b.tolist()
    return np.array([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])


def _invert_affine(*rows: list[float]) -> NDArray | None:
    """Invert a 4x4 matrix by cofactors, several times faster than LAPACK.

    Return None unless it is affine, its determinant is from 1e-30 to 1e30, and it has little shear.
    """
    (a, b, c, x), (d, e, f, y), (g, h, i, z), last_row = rows
    determinant = a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)
    hadamard_bound = math.hypot(a, d, g) * math.hypot(b, e, h) * math.hypot(c, f, i)
    if last_row != [0, 0, 0, 1] or not 1e-30 < hadamard_bound / 2 < abs(determinant) < 1e30:
        return None
    cofactors = (
        (e * i - f * h, c * h - b * i, b * f - c * e),
        (f * g - d * i, a * i - c * g, c * d - a * f),
        (d * h - e * g, b * g - a * h, a * e - b * d),
    )
    s = 1 / determinant
    return np.array([*[(u * s, v * s, w * s, -(u * x + v * y + w * z) * s) for u, v, w in cofactors], last_row])


def invert_matrix(matrix: NDArray, description: str) -> NDArray:
    """Return the inverse of `matrix`. If it is singular, raise InvalidValueError that names it by `description`."""
    if matrix.shape == (4, 4) and (affine_inverse := _invert_affine(*matrix.tolist())) is not None:
        return affine_inverse
    try:
        return np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        raise InvalidValueError(f"{description} cannot be inverted: a scale is zero") from None


def transform_points(matrix: NDArray, points: ArrayLike) -> NDArray:
    """Apply an affine matrix to points of shape (..., 3)."""
    transformed: NDArray = np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]
    return transformed


def to_homogeneous(rows: NDArray) -> NDArray:
    """Pad (N, 1 to 4) `rows` to (N, 4) with the defaults (0, 0, 0, 1): points, texture coordinates or colours."""
    return np.column_stack([rows, np.tile((0, 0, 0, 1)[rows.shape[1] :], (len(rows), 1))])
