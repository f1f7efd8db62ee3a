"""The orbit (turntable) camera controller: orbit around a pivot, pan, zoom, first-person rotation and flight."""

import math

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.attribute_types import NDArray
from grove3d.core.capabilities import suspend_read_checks
from grove3d.scene.camera import Camera, Projection
from grove3d.spatial import transforms

_MAX_ZOOM = 1e9
"""Bound on the accumulated zoom factor, in or out."""


def copy_to_world_space(source: Camera) -> Camera:
    """Return a parentless, unscaled camera with the view of `source` and no fixed aspect ratio."""
    pose = source.world_transform
    attribute_names = "projection", "fovy", "height", "near", "far", "projection_matrix", "scope"
    camera = Camera(**{name: getattr(source, name) for name in attribute_names}, translation=pose[:3, 3])
    world_scale = float(np.linalg.norm(pose[:3, 1]))  # converts lengths from the camera's local space to world units
    near, far = (distance and distance * world_scale for distance in (source.near, source.far))
    orientation = transforms.compute_look_rotation(-pose[:3, 2], pose[:3, 1])
    return camera.update(orientation=orientation, height=source.height * world_scale, near=near, far=far)


def _find_world_up(right: NDArray, up: NDArray) -> NDArray:
    """Return the signed world axis that is perpendicular to the camera's `right`, preferring Y, then Z.

    If there is none, because the camera is rolled, return the camera's `up`.
    """
    for axis in (1, 2, 0):
        if abs(right[axis]) < 1e-3 and abs(up[axis]) > 0.1:
            world_up: NDArray = np.eye(3)[axis] * np.sign(up[axis])
            return world_up
    return up


class Orbit:
    """Controls `camera`, a copy of `source`. The pivot is `distance` world units in front of it.

    `world_up` is the unit axis to orbit about. By default it is inferred from the orientation of `source`.
    """

    def __init__(self, source: Camera, distance: float, world_up: NDArray | None = None) -> None:
        self.camera = copy_to_world_space(source)
        if self.camera.projection == Projection.PERSPECTIVE:
            self.camera.update(near=None, far=None)  # fixed clip planes suit only the original viewpoint
        self.distance, self._total_zoom = distance, 1.0
        self._world_up = _find_world_up(*self._axes[:2]) if world_up is None else world_up

    @property
    def _axes(self) -> NDArray:
        """The camera's right, up and back unit vectors in world space, as rows."""
        return self.camera.transform[:3, :3].T

    @property
    def pivot(self) -> NDArray:
        point: NDArray = self.camera.translation - self._axes[2] * self.distance
        return point

    def _move_behind_pivot(self, pivot: NDArray) -> None:
        self.camera.translation = pivot + self._axes[2] * self.distance

    def turn(self, right: float, down: float) -> None:
        """Yaw `right` and pitch `down`, in degrees, about the camera's position. Pitch is clamped to ±90."""
        _, up, back = self._axes
        pitch_degrees = math.degrees(math.atan2(back @ self._world_up, up @ self._world_up))
        self.camera.rotate(pitch_degrees - min(max(pitch_degrees + down, -90), 90), (1, 0, 0), local=True).rotate(
            -right, self._world_up
        )

    def circle(self, right: float, down: float) -> None:
        """Orbit the pivot, so that the scene appears to rotate `right` and `down`, in degrees."""
        pivot = self.pivot
        self.turn(right, down)
        self._move_behind_pivot(pivot)

    def pan(self, pixels: tuple[float, float], size: tuple[int, int]) -> None:
        """Translate in the view plane, so that the pivot moves by `pixels` in a viewport of `size`."""
        start, end = self.camera.unproject([(0, 0, self.distance), (*pixels, self.distance)], size)
        self.camera.translate(start - end)

    def zoom(self, factor: float) -> None:
        """Magnify objects at the pivot by `factor`: dolly a perspective camera, and scale any other projection."""
        factor = min(max(self._total_zoom * factor, 1 / _MAX_ZOOM), _MAX_ZOOM) / self._total_zoom
        self._total_zoom *= factor
        if self.camera.compute_projection((1, 1)).is_perspective:
            pivot = self.pivot
            self.distance /= factor
            self._move_behind_pivot(pivot)
        elif self.camera.projection == Projection.GENERIC:
            self.camera.projection_matrix = np.diag([factor, factor, 1, 1]) @ self.camera.projection_matrix
        else:
            self.camera.height /= factor

    def fly(self, right: float, up: float, ahead: float) -> None:
        """Translate the camera and the pivot `right`, `up` and `ahead`, in multiples of `distance`."""
        right_axis, _, back_axis = self._axes
        self.camera.translate((right * right_axis + up * self._world_up - ahead * back_axis) * self.distance)

    def fit(self, center: ArrayLike, radius: float, size: tuple[int, int]) -> None:
        """Move the pivot to `center`, and zoom until a sphere of `radius` there fills a viewport of `size`."""
        self.distance = 2 * radius
        self._move_behind_pivot(pivot := np.asarray(center, float))
        center_pixel, edge_pixel = self.camera.project([pivot, pivot + self._axes[1] * radius], size)
        self.zoom(0.45 * min(size) / math.dist(center_pixel[:2], edge_pixel[:2]))
        self._total_zoom = 1.0


@suspend_read_checks()
def format_camera_code(camera: Camera) -> str:
    """Return a Python statement that constructs a camera with the same view as `camera`."""
    world_camera = copy_to_world_space(camera)
    lens_attributes = {
        Projection.PERSPECTIVE: "fovy",
        Projection.ORTHOGRAPHIC: "height",
        Projection.GENERIC: "projection_matrix",
    }
    values = {
        name: getattr(world_camera, name)
        for name in (lens_attributes[world_camera.projection], "near", "far", "translation", "orientation")
    }
    values["scope"] = None if world_camera.scope == -1 else world_camera.scope
    arguments = (f"{name}={np.asarray(value).tolist()!r}" for name, value in values.items() if value is not None)
    return f"camera = g3.Camera.{world_camera.projection}({', '.join(arguments)})"
