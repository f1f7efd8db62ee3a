"""Automatic camera framing: fits a frustum to a point set by its support function.

Points are iterables of (3, N) arrays in world space.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.scene.camera import Camera
from grove3d.spatial import transforms

DEFAULT_FOVY = 30.0
DEFAULT_MARGIN = 0.05
"""The fraction of the frame's width or height that is left empty on each side of a framed model."""
_FLATNESS_RATIO = 0.05
"""A model whose thickness-to-length ratio is below this is viewed nearly face on."""
_SLICE_COUNT, _RING_SEGMENTS = 128, 48
"""The resolution of `compute_swept_bounds`: slices along the axis, and segments per ring."""


def compute_model_axes(up: ArrayLike) -> NDArray:
    """Return rows for a model's right, up and front axes. The front is +Z for +Y up, and -Y for +Z up."""
    unit_up = np.array(up, float)
    if not unit_up.any():
        raise InvalidValueError(f"up must be a non-zero vector, got {up!r}")
    unit_up /= math.hypot(*unit_up)
    front = transforms.cross(np.array([1.0, 0, 0]), unit_up) if unit_up[1:].any() else np.array([0, 0, 1.0])
    front /= math.hypot(*front)
    return np.array([transforms.cross(unit_up, front), unit_up, front])


def compute_view_direction(azimuth: float, elevation: float, up: ArrayLike = (0, 1, 0)) -> NDArray:
    """Return the unit vector from model to camera: `azimuth` degrees right of the front, `elevation` degrees up."""
    azimuth_radians, elevation_radians = math.radians(azimuth), math.radians(elevation)
    local_direction = np.array(
        [
            math.sin(azimuth_radians) * math.cos(elevation_radians),
            math.sin(elevation_radians),
            math.cos(azimuth_radians) * math.cos(elevation_radians),
        ]
    )
    direction: NDArray = local_direction @ compute_model_axes(up)
    return direction


def compute_support_distances(points: Iterable[NDArray], directions: NDArray) -> NDArray:
    """Return the maximum projection of `points` on each row of `directions`, or zeros if there are no points."""
    max_distances = None
    for chunk in points:
        distances = (directions @ chunk).max(axis=1)
        max_distances = distances if max_distances is None else np.maximum(max_distances, distances)
    return np.zeros(len(directions)) if max_distances is None else max_distances


def _compute_bounds(points: Iterable[NDArray], axes: NDArray) -> tuple[NDArray, NDArray]:
    high, low = compute_support_distances(points, np.concatenate([axes, -axes])).reshape(2, 3)
    return -low, high


def choose_view_direction(points: Iterable[NDArray], up: ArrayLike) -> NDArray:
    """Return a three-quarter view direction (front, right, above), or a nearly face-on one for a flat model."""
    low, high = _compute_bounds(points, compute_model_axes(up))
    thinnest_axis, sorted_extents = int((high - low).argmin()), np.sort(high - low)
    if sorted_extents[0] < _FLATNESS_RATIO * sorted_extents[2] < sorted_extents[1]:
        return compute_view_direction(*((75, 10), (15, 60), (15, 10))[thinnest_axis], up)
    return compute_view_direction(30, 20, up)


def _compute_camera_axes(direction: ArrayLike, up: ArrayLike) -> tuple[NDArray, NDArray]:
    """Return the orientation of a camera that is offset along `direction`, and rows for its right, up and back axes."""
    orientation = transforms.compute_look_rotation(-np.asarray(direction, float), up)
    return orientation, transforms.compose_trs((0, 0, 0), orientation, 1)[:3, :3].T


def fit_orthographic_camera(
    points: Iterable[NDArray], size: tuple[int, int], direction: ArrayLike, up: ArrayLike, margin: float
) -> Camera:
    """Return an orthographic camera, offset along `direction`, whose view volume contains `points` and `margin`."""
    orientation, axes = _compute_camera_axes(direction, up)
    low, high = _compute_bounds(points, axes)
    max_extent = (extent := high - low).max() or 1
    height = max(extent[1], extent[0] * size[1] / size[0]) or max_extent
    position = np.array([*(low + high)[:2] / 2, high[2] + max_extent]) @ axes
    return Camera.orthographic(height / (1 - 2 * margin), translation=position, orientation=orientation)


def fit_camera(
    points: Iterable[NDArray],
    size: tuple[int, int],
    direction: ArrayLike,
    fovy: float,
    up: ArrayLike,
    margin: float = DEFAULT_MARGIN,
) -> Camera:
    """Return a perspective camera, offset along `direction`, whose frustum contains `points` and `margin`."""
    orientation, (right, camera_up, back) = _compute_camera_axes(direction, up)

    # Move the four frustum side planes inwards until each touches the model. Opposite planes intersect at the camera.
    tan_half_y = math.tan(math.radians(fovy) / 2) * (1 - 2 * margin)
    tan_half_x = tan_half_y * size[0] / size[1]
    plane_normals = [
        right + tan_half_x * back,
        -right + tan_half_x * back,
        camera_up + tan_half_y * back,
        -camera_up + tan_half_y * back,
    ]
    support = compute_support_distances(points, np.array([*plane_normals, back, *np.eye(3), *-np.eye(3)]))
    right_support, left_support, top_support, bottom_support, front_support = support[:5]
    max_extent = (support[5:8] + support[8:]).max()
    distance = max(
        (right_support + left_support) / (2 * tan_half_x),
        (top_support + bottom_support) / (2 * tan_half_y),
        front_support + 0.1 * (max_extent or 1),
    )
    position = (
        right * (right_support - left_support) / 2 + camera_up * (top_support - bottom_support) / 2 + back * distance
    )
    return Camera.perspective(fovy, translation=position, orientation=orientation)


def compute_swept_bounds(
    points: Iterable[NDArray], points_again: Iterable[NDArray], up: ArrayLike
) -> tuple[NDArray, NDArray]:
    """Return the centre of `points`, and (3, N) ring vertices that bound them under any rotation about `up` through it.

    `points_again` yields the same points, for a second pass: they may be too many to hold in memory.
    """
    axes = compute_model_axes(up)
    low, high = _compute_bounds(points, axes)
    center, height, radii = (low + high) / 2, high[1] - low[1], np.full(_SLICE_COUNT, -1.0)
    for chunk in points_again:
        x, y, z = axes @ chunk - center[:, None]
        slice_indices = np.clip((y / (height or 1) + 0.5) * _SLICE_COUNT, 0, _SLICE_COUNT - 1).astype(int)
        np.maximum.at(radii, slice_indices, np.hypot(x, z))
    occupied_slices = np.flatnonzero(radii >= 0) if radii.max() >= 0 else np.arange(1)
    ring_heights = (np.concatenate([occupied_slices, occupied_slices + 1]) / _SLICE_COUNT - 0.5) * height
    ring_radii = np.tile(radii[occupied_slices].clip(0), 2) / math.cos(math.pi / _RING_SEGMENTS)
    angles = np.linspace(0, 2 * math.pi, _RING_SEGMENTS, endpoint=False)[:, None]
    rings = np.array(
        np.broadcast_arrays(ring_radii * np.cos(angles), ring_heights, ring_radii * np.sin(angles))
    ).reshape(3, -1)
    return center @ axes, axes.T @ (rings + center[:, None])
