"""Pick shapes (probes): rays, segments, cylinders, cones, pixels and points, all in world space."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.arguments import check_finite, check_flag, check_number
from grove3d.core.attribute_types import NDArray, convert_vector_argument
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError, check_type
from grove3d.picking.volume_intersection import PickVolume
from grove3d.scene.camera import Camera
from grove3d.spatial import transforms
from grove3d.spatial.bounds import BoundingBox, BoundingPolytope, BoundingSphere, Bounds


def _convert_vector(name: str, value: Any, count: int = 3) -> NDArray:
    return np.array(convert_vector_argument(name, value, count))


def _check_length(name: str, value: float) -> float:
    check_number(name, value)
    if not value >= 0:
        raise InvalidValueError(f"{name} must be >= 0, got {value}")
    return float(value)


class PickRay:
    """A ray from `origin` along `direction`, both world-space (x, y, z), up to `length`.

    `length` and hit distances are in multiples of `direction`.
    """

    near = radius = slope = 0.0

    def __init__(self, origin: ArrayLike, direction: ArrayLike, length: float = math.inf) -> None:
        self.origin, self.direction = _convert_vector("origin", origin), _convert_vector("direction", direction)
        self.far = _check_length("length", length)
        if not math.hypot(*self.direction) > 1e-30:
            raise InvalidValueError(f"direction must be non-zero, got {self.direction.tolist()}")

    def _normalize_direction(self) -> None:
        self.direction = self.direction / math.hypot(*self.direction)

    def build_volume(self) -> PickVolume | None:
        """Internal. Return the cylinder or cone about the ray, or None if the ray has no width."""
        if not (self.radius or self.slope):
            return None
        axis = self.direction
        rotation = transforms.compute_look_rotation(axis, (0, 1, 0))
        right, up, _ = transforms.compose_trs((0, 0, 0), rotation, (1, 1, 1))[:3, :3].T
        normals = np.array([*[side - self.slope * axis for side in (right, -right, up, -up)], -axis, axis])
        offsets = np.array([*[self.radius] * 4, -self.near, min(self.far, 1e100)])
        planes = np.column_stack([normals, -offsets - normals @ self.origin])
        return _create_volume(self.origin, self.radius, planes, axis=axis.tolist(), axial_weight=1 + self.slope**2)


class PickSegment(PickRay):
    """The segment from `start` to `end`, both world-space (x, y, z). Hit distances are in world units from `start`."""

    def __init__(self, start: ArrayLike, end: ArrayLike) -> None:
        span = _convert_vector("end", end) - _convert_vector("start", start)
        super().__init__(start, span, math.hypot(*span))
        self._normalize_direction()


class PickCylinder(PickRay):
    """The points within `radius` of a world-space ray. `radius`, `length` and hit distances are in world units.

    Distances are measured along the ray.
    """

    def __init__(self, origin: ArrayLike, direction: ArrayLike, radius: float, length: float = math.inf) -> None:
        super().__init__(origin, direction, length)
        self.radius = _check_length("radius", _convert_vector("radius", [radius], 1)[0])
        self._normalize_direction()


class PickCone(PickRay):
    """The points within `angle` degrees of a world-space ray.

    `length` and hit distances are in world units along it.
    """

    def __init__(self, origin: ArrayLike, direction: ArrayLike, angle: float, length: float = math.inf) -> None:
        check_number("angle", angle)
        super().__init__(origin, direction, length)
        if not 0 <= angle < 90:
            raise InvalidValueError(f"angle must be >= 0 and < 90 degrees, got {angle}")
        self.slope = math.tan(math.radians(angle))
        self._normalize_direction()


class PickPixel(PickRay):
    """The ray of `camera` through pixel (x, y) of an image of `size` (width, height), widened by `tolerance` pixels.

    Integer coordinates are pixel centres, or pixel corners with `corner_origin`. Hit distances are in world units from
    the camera.
    """

    @suspend_read_checks()
    def __init__(
        self,
        camera: Camera,
        x: float,
        y: float,
        size: tuple[int, int],
        *,
        tolerance: float = 0,
        corner_origin: bool = False,
    ) -> None:
        check_finite("tolerance", tolerance)
        check_flag("corner_origin", corner_origin)
        check_type(camera, Camera, "a Camera")
        if _convert_vector("size", size, 2).min() <= 0:
            raise InvalidValueError(f"size must have a positive width and height, got {size}")
        self.camera = camera
        self.projection = camera.compute_projection(size)
        self.world_from_camera = camera.world_transform
        self.pixel = x, y = _convert_vector("x and y", (x, y), 2) + (0 if corner_origin else 0.5)
        offset_y = y + _check_length("tolerance", tolerance)
        view_points = self.projection.unproject(np.array([[x, y, 0], [x, y, 1], [x, offset_y, 1]]))
        start, end, offset_end = transforms.transform_points(self.world_from_camera, view_points)
        clip = self.projection.clip_from_view[2:]
        z, w = (clip[:, :3] @ view_points[0] + clip[:, 3]).tolist()
        dz, dw = (clip[:, :3] @ (view_points[1] - view_points[0])).tolist()
        forward = -1 if dz * w - z * dw > 0 else 1  # reversed depth must decrease along the ray
        super().__init__(start, (end - start) * forward)
        direction_length = math.hypot(*self.direction)
        self._normalize_direction()
        self.near = -1e100
        constraints = [(w, dw)]  # each requires `value + distance * rate >= 0`
        for sign, bound in ((1, self.projection.far_depth), (-1, self.projection.near_depth)):
            if math.isfinite(bound):
                constraints.append((sign * (z - bound * w), sign * (dz - bound * dw)))
        for value, rate in constraints:
            if rate * forward > 0:
                self.near = max(self.near, -value / rate * forward * direction_length)
            elif rate:
                self.far = min(self.far, -value / rate * forward * direction_length)
        if tolerance and self.projection.is_perspective:
            self.slope = math.dist(offset_end, end) / direction_length
        elif tolerance:
            self.radius = math.dist(offset_end, end)


class PickPoint:
    """Picks the shapes whose oriented bounding box contains the world-space `point` (x, y, z).

    To find the surfaces near a point, pick with a BoundingSphere.
    """

    def __init__(self, point: ArrayLike) -> None:
        self.point = _convert_vector("point", point)


def _create_volume(origin: ArrayLike, radius: float, planes: NDArray, **fields: Any) -> PickVolume:
    planes = np.ascontiguousarray(planes, float).reshape(-1, 4)
    return PickVolume(
        origin=np.asarray(origin).tolist(), radius=radius, planes=planes, plane_count=len(planes), **fields
    )


def convert_bounds_to_volume(bounds: Bounds) -> PickVolume:
    """Convert `bounds` to a PickVolume.

    Its origin is the centre: for a polytope, the least-squares fit to its planes.
    """
    if isinstance(bounds, BoundingSphere):
        center, half_extent = np.array(bounds.center), min(bounds.radius, 1e29)
        return _create_volume(
            center, bounds.radius, BoundingBox(tuple(center - half_extent), tuple(center + half_extent)).planes
        )
    if not isinstance(bounds, BoundingBox | BoundingPolytope):
        raise InvalidValueError(f"probe must be a PickRay, a PickPoint or Bounds, got {type(bounds).__name__}")
    planes = np.reshape(bounds.planes, (-1, 4))
    return _create_volume(np.linalg.lstsq(planes[:, :3], -planes[:, 3])[0], math.inf, planes)
