"""Conversion to and from OpenCV calibrations (K, R, t), and off-axis projection through a physical screen.

OpenCV's camera looks along +Z with +Y down, and its integer pixel coordinates are pixel centres.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.attribute_types import NDArray, to_float_array
from grove3d.core.errors import InvalidValueError, label_argument_errors
from grove3d.spatial import transforms
from grove3d.spatial.projection import CameraProjection

_OPENCV_FROM_VIEW = np.diag([1.0, -1.0, -1.0])
_ROTATION_TOLERANCE = 1e-3
"""The largest error in an element of a matrix that is still returned as a rotation. Calibration files round theirs."""


def convert_array(value: ArrayLike, name: str, *shapes: tuple[int, ...]) -> NDArray:
    """Convert `value` to a finite float64 array in one of `shapes`. A single row or column counts as a vector."""
    with label_argument_errors(name):
        array = to_float_array(value).astype(float).squeeze()
    if array.shape not in shapes:
        raise InvalidValueError(f"{name} needs the shape {' or '.join(map(str, shapes))}, got {np.shape(value)}")
    return array


def build_infinite_projection(ndc_from_view: NDArray) -> NDArray:
    """Return the 4x4 OpenGL projection with the near plane at the eye and no far plane.

    The rows of the (3, 3) `ndc_from_view` give clip-space x, y and w.
    """
    return np.column_stack([ndc_from_view[[0, 1, 2, 2]], np.zeros(4)])


def from_opencv(K: ArrayLike, R: ArrayLike, t: ArrayLike, size: tuple[int, int]) -> tuple[NDArray, NDArray]:
    """Return the OpenGL projection matrix and `view_from_world`. `R` is a 3x3 matrix or a Rodrigues vector."""
    intrinsics = convert_array(K, "K", (3, 3))
    rotation = convert_array(R, "R", (3, 3), (3,))
    translation = convert_array(t, "t", (3,))
    if intrinsics[2, :2].any() or intrinsics[2, 2] <= 0 or not np.linalg.det(intrinsics):
        raise InvalidValueError("K must be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]], with fx and fy other than 0")
    if rotation.ndim == 1:
        orientation = transforms.quaternion(math.degrees(math.hypot(*rotation)), rotation)
        rotation = transforms.compose_trs((0, 0, 0), orientation, 1)[:3, :3]
    width, height = size
    ndc_from_pixel = np.array([[2 / width, 0, 1 / width - 1], [0, -2 / height, 1 - 1 / height], [0, 0, 1]])
    view_from_world = np.eye(4)
    view_from_world[:3] = _OPENCV_FROM_VIEW @ np.column_stack([rotation, translation])
    return build_infinite_projection(ndc_from_pixel @ intrinsics @ _OPENCV_FROM_VIEW), view_from_world


def to_opencv(projection: CameraProjection, view_from_world: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return K, R and t. R is a proper rotation: K absorbs any scale, shear or reflection of the pose or projection."""
    width, height = projection.size
    pixel_from_clip = np.array([[1, 0, 0, (width - 1) / 2], [0, 1, 0, (height - 1) / 2], [0, 0, 0, 1]])
    pixel_from_world = pixel_from_clip @ projection.clip_from_view @ view_from_world
    camera_axes, linear = _OPENCV_FROM_VIEW @ view_from_world[:3, :3], pixel_from_world[:, :3].copy()
    if not projection.is_perspective:  # no row depends on depth, so use the direction of projection
        forward = np.cross(linear[0], linear[1])
        linear[2] = forward if forward @ camera_axes[2] > 0 else -forward
    if not np.linalg.det(linear):
        raise InvalidValueError("the projection is singular: it maps the image to a line, so it has no K")
    rotation = _compute_rq_rotation(linear, camera_axes)
    K = np.triu(linear @ np.linalg.inv(rotation))
    if projection.is_perspective:
        return K / K[2, 2], rotation, np.linalg.solve(K, pixel_from_world[:, 3])
    t = -rotation @ np.linalg.solve(view_from_world[:3, :3], -view_from_world[:3, 3])
    K[:, 2] = pixel_from_world[:, 3] - K[:, :2] @ t[:2]
    return K / K[2, 2], rotation, t


def _compute_rq_rotation(linear: NDArray, camera_axes: NDArray) -> NDArray:
    """Return R of the RQ decomposition `linear` = K R, with K upper triangular.

    Prefer `camera_axes` if they qualify.
    """
    forward = linear[2] / math.hypot(*linear[2])
    down = linear[1] - forward * (linear[1] @ forward)
    down /= math.copysign(math.hypot(*down), down @ camera_axes[1])
    axes = np.array([np.cross(down, forward), down, forward])
    K = linear @ np.linalg.inv(camera_axes)
    is_triangular = (abs(np.tril(K, -1)).max(axis=1) <= 1e-12 * abs(K).max(axis=1)).all()
    return camera_axes if is_triangular and np.allclose(axes, camera_axes, atol=_ROTATION_TOLERANCE) else axes


def compute_off_axis_projection(
    lower_left: ArrayLike, lower_right: ArrayLike, upper_left: ArrayLike, eye: ArrayLike
) -> tuple[NDArray, NDArray]:
    """Return the projection matrix and `world_from_view` of an `eye` that looks along the screen's normal.

    This is the generalised perspective projection. The screen's three corners and `eye` are in world space.
    """
    corner, position = convert_array(lower_left, "lower_left", (3,)), convert_array(eye, "eye", (3,))
    right = convert_array(lower_right, "lower_right", (3,)) - corner
    up = convert_array(upper_left, "upper_left", (3,)) - corner
    normal = np.cross(right, up)
    if not normal.any():
        raise InvalidValueError("lower_left, lower_right and upper_left must not lie on one line")
    if (position - corner) @ normal <= 0:
        raise InvalidValueError("eye must be in front of the screen, on the side from which lower_left is lower left")
    world_from_view = transforms.compose_trs(
        position, transforms.compute_look_rotation(-normal, np.cross(normal, right)), 1
    )
    # The ray through NDC (x, y) is x * right / 2 + y * up / 2 + (screen centre - eye).
    rays = world_from_view[:3, :3].T @ np.column_stack([right / 2, up / 2, corner + (right + up) / 2 - position])
    ndc_from_view = np.linalg.inv(rays / -rays[2, 2])
    ndc_from_view[2] = 0, 0, -1  # remove rounding error
    return build_infinite_projection(ndc_from_view), world_from_view
