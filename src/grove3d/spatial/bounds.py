"""Immutable bounding volumes: spheres, axis-aligned boxes and convex polytopes."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.attribute_types import Matrix, NDArray, Number, to_floats
from grove3d.core.errors import InvalidValueError, check_type, label_argument_errors
from grove3d.spatial.transforms import invert_matrix, transform_points

Point = tuple[float, ...]


_RELATIVE_TOLERANCE = 1e-12
"""Volumes intersect if their separation is less than this fraction of their coordinates."""


class Bounds(ABC):
    """A closed bounding volume, in the local space of the node that holds it."""

    def distance(self, point: ArrayLike) -> float:
        """Return the distance from `point` (x, y, z) to the volume: 0 inside it, and infinite if the volume is
        empty.
        """
        with label_argument_errors("a point"):
            checked = to_floats(point, 3)
        return self._compute_distance(checked)

    def contains(self, point: ArrayLike) -> bool:
        """Return whether `point` (x, y, z) is inside the volume or on its surface."""
        return self.distance(point) == 0

    def intersects(self, other: "Bounds") -> bool:
        """Return whether this volume and `other`, in the same space, share a point."""
        for first, second in (self, other), (other, self):
            if isinstance(first, BoundingSphere) and isinstance(second, Bounds):
                return second.distance(first.center) <= first.radius
        if not (isinstance(self, _POLYHEDRAL_TYPES) and isinstance(other, _POLYHEDRAL_TYPES)):
            raise InvalidValueError(f"other must be a sphere, a box or a polytope, got {type(other).__name__}")
        return _compute_polytope_distance([*self.planes, *other.planes], (0, 0, 0)) < math.inf

    def transformed(self, matrix: ArrayLike) -> "Bounds":
        """Return the smallest volume of the same class that contains this one after the affine (4, 4) `matrix`."""
        with label_argument_errors("a transform"):
            checked = Matrix(affine=True).convert(matrix)
        return self._transform(checked)

    @abstractmethod
    def _compute_distance(self, point: Point) -> float: ...

    @abstractmethod
    def _transform(self, matrix: NDArray) -> "Bounds": ...

    @abstractmethod
    def intersect_boxes(self, world_from_local: NDArray, lows: NDArray, highs: NDArray) -> NDArray:
        """Internal. Return a mask of the world-space boxes, with (N, 3) corners, that may overlap the transformed
        volume.
        """

    @abstractmethod
    def is_within_distance(self, world_from_local: NDArray, point: NDArray, distance: float) -> bool:
        """Internal. Return whether the transformed volume is within `distance` of the world-space `point`."""


@dataclass(frozen=True)
class BoundingSphere(Bounds):
    """The points within `radius` of `center` (x, y, z)."""

    center: Point = (0.0, 0.0, 0.0)
    radius: float = 1.0

    def __post_init__(self) -> None:
        with label_argument_errors("a sphere's centre"):
            object.__setattr__(self, "center", to_floats(self.center, 3))
        with label_argument_errors("a sphere's radius"):
            object.__setattr__(self, "radius", Number(low=0, high=math.inf).convert(self.radius))

    def combined(self, other: "BoundingSphere") -> "BoundingSphere":
        """Return the smallest sphere that contains this sphere and `other`."""
        check_type(other, BoundingSphere, "another sphere")
        center_distance = math.dist(self.center, other.center)
        if center_distance <= abs(self.radius - other.radius) or math.inf in (self.radius, other.radius):
            return max(self, other, key=lambda sphere: sphere.radius)
        radius = (center_distance + self.radius + other.radius) / 2
        offset = np.subtract(other.center, self.center) * (radius - self.radius) / center_distance
        return BoundingSphere(tuple(self.center + offset), radius)

    def _compute_distance(self, point: Point) -> float:
        return max(math.dist(point, self.center) - self.radius, 0.0)

    def _transform(self, matrix: NDArray) -> "BoundingSphere":
        max_scale = float(np.linalg.norm(matrix[:3, :3], 2))
        return BoundingSphere(tuple(transform_points(matrix, self.center)), max_scale and self.radius * max_scale)

    def intersect_boxes(self, world_from_local: NDArray, lows: NDArray, highs: NDArray) -> NDArray:
        world_sphere = self._transform(world_from_local)
        overlaps: NDArray = (
            np.linalg.norm(np.clip(world_sphere.center, lows, highs) - world_sphere.center, axis=1)
            <= world_sphere.radius
        )
        return overlaps

    def is_within_distance(self, world_from_local: NDArray, point: NDArray, distance: float) -> bool:
        gap = math.dist(transform_points(world_from_local, self.center), point) - distance
        axis_scales = np.hypot.reduce(world_from_local[:3, :3]).tolist()
        if gap <= self.radius * max(axis_scales) or gap > self.radius * math.hypot(
            *axis_scales
        ):  # decided for any shear
            return bool(gap <= self.radius * max(axis_scales))
        return self._transform(world_from_local)._compute_distance(tuple(point)) <= distance


@dataclass(frozen=True)
class BoundingBox(Bounds):
    """The axis-aligned box between the corners `low` and `high`, each (x, y, z)."""

    low: Point = (-1.0, -1.0, -1.0)
    high: Point = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        with label_argument_errors("a box's corner"):
            object.__setattr__(self, "low", to_floats(self.low, 3))
            object.__setattr__(self, "high", to_floats(self.high, 3))
        if any(low > high for low, high in zip(self.low, self.high, strict=True)):
            raise InvalidValueError(f"low must be <= high on every axis, got low={self.low} and high={self.high}")

    @property
    def center(self) -> NDArray:
        """The midpoint, of shape (3,)."""
        midpoint: NDArray = np.add(self.low, self.high) / 2
        return midpoint

    @property
    def size(self) -> NDArray:
        """The side lengths, of shape (3,)."""
        sides: NDArray = np.subtract(self.high, self.low)
        return sides

    @property
    def planes(self) -> NDArray:
        """The (6, 4) planes of the faces +X, +Y, +Z, -X, -Y, -Z, in BoundingPolytope's convention."""
        return np.column_stack([np.vstack([np.eye(3), -np.eye(3)]), [*np.negative(self.high), *self.low]])

    @property
    def corners(self) -> NDArray:
        """The (8, 3) corner positions."""
        return np.array(list(itertools.product(*zip(self.low, self.high, strict=True))))

    def combined(self, other: "BoundingBox") -> "BoundingBox":
        """Return the smallest box that contains this box and `other`."""
        check_type(other, BoundingBox, "another box")
        return BoundingBox(tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high)))

    def _compute_distance(self, point: Point) -> float:
        return math.dist(point, np.clip(point, self.low, self.high))

    def _transform(self, matrix: NDArray) -> "BoundingBox":
        return BoundingBox(*map(tuple, transform_boxes(matrix, np.array(self.low), np.array(self.high))))

    def intersect_boxes(self, world_from_local: NDArray, lows: NDArray, highs: NDArray) -> NDArray:
        low, high = transform_boxes(world_from_local, np.array(self.low), np.array(self.high))
        overlap = np.asarray(((lows <= high) & (highs >= low)).all(axis=1))
        return overlap & _test_boxes_against_planes(self.planes, world_from_local, lows, highs)

    def is_within_distance(self, world_from_local: NDArray, point: NDArray, distance: float) -> bool:
        linear = world_from_local[:3, :3]
        local_point = np.linalg.lstsq(linear, point - world_from_local[:3, 3])[0]
        return math.hypot(*linear @ (local_point - local_point.clip(self.low, self.high))) <= distance


@dataclass(frozen=True)
class BoundingPolytope(Bounds):
    """The convex set of points where `ax + by + cz + d <= 0` for every (a, b, c, d) in `planes`."""

    planes: tuple[Point, ...]

    def __post_init__(self) -> None:
        with label_argument_errors("a polytope's planes"):
            object.__setattr__(self, "planes", tuple(to_floats(plane, 4) for plane in self.planes))
            if not all(any(plane[:3]) for plane in self.planes):
                raise ValueError("a, b and c cannot all be zero")

    def _compute_distance(self, point: Point) -> float:
        return _compute_polytope_distance(self.planes, point)

    def _transform(self, matrix: NDArray) -> "BoundingPolytope":
        planes = np.reshape(self.planes, (-1, 4)) @ invert_matrix(matrix, "a polytope's transform")
        return BoundingPolytope(tuple(planes.tolist()))

    def intersect_boxes(self, world_from_local: NDArray, lows: NDArray, highs: NDArray) -> NDArray:
        return _test_boxes_against_planes(np.reshape(self.planes, (-1, 4)), world_from_local, lows, highs)

    def is_within_distance(self, world_from_local: NDArray, point: NDArray, distance: float) -> bool:
        world_planes = np.reshape(self.planes, (-1, 4)) @ np.linalg.pinv(world_from_local, rtol=0)
        return _compute_polytope_distance(world_planes[world_planes[:, :3].any(axis=1)], tuple(point)) <= distance


_POLYHEDRAL_TYPES = BoundingBox, BoundingPolytope


def _compute_polytope_distance(planes: ArrayLike, point: Point) -> float:
    """Return the distance from `point` to the intersection of the half-spaces `planes`, or infinity if it is empty.

    This is a dual active-set method. At most three planes constrain the nearest point. Each iteration adds the most
    violated plane and keeps the best three of the four, so the distance increases until no plane is violated.
    """
    unit_planes = np.reshape(planes, (-1, 4)).astype(float)
    unit_planes /= np.linalg.norm(unit_planes[:, :3], axis=1, keepdims=True)
    normals, signed_distances = unit_planes[:, :3], unit_planes @ (*point, 1)
    tolerances = _RELATIVE_TOLERANCE * (abs(unit_planes[:, 3]) + math.hypot(*point))
    active_set: list[int] = []
    offset = np.zeros(3)
    while True:
        violations = normals @ offset + signed_distances - tolerances - _RELATIVE_TOLERANCE * math.hypot(*offset)
        if violations.max(initial=0) <= 0:
            return math.hypot(*offset)
        working_set, candidates = [*active_set, int(violations.argmax())], []
        for subset in (combination for size in range(3) for combination in itertools.combinations(active_set, size)):
            trial_set = [*subset, working_set[-1]]
            solution = np.linalg.lstsq(normals[trial_set], -signed_distances[trial_set])[0]
            if (
                normals[working_set] @ solution + signed_distances[working_set]
                <= tolerances[working_set] + _RELATIVE_TOLERANCE * math.hypot(*solution)
            ).all():
                candidates.append((math.hypot(*solution), trial_set, solution))
        if not candidates:
            return math.inf
        distance, active_set, next_offset = min(candidates, key=lambda candidate: candidate[0])
        if distance <= math.hypot(*offset):  # no progress: the remaining violation is rounding error
            return distance
        offset = next_offset


def _test_boxes_against_planes(planes: NDArray, world_from_local: NDArray, lows: NDArray, highs: NDArray) -> NDArray:
    """Return a mask of the world-space boxes that are not entirely outside any one of the local-space `planes`."""
    world_planes = planes @ np.linalg.pinv(world_from_local, rtol=0)
    normals = world_planes[:, :3].T
    overlaps: NDArray = ((lows + highs) / 2 @ normals + world_planes[:, 3] <= (highs - lows) / 2 @ abs(normals)).all(
        axis=1
    )
    return overlaps


def transform_boxes(matrices: NDArray, lows: NDArray, highs: NDArray) -> tuple[NDArray, NDArray]:
    """Return the AABBs of transformed AABBs (Arvo's method). (..., 4, 4) `matrices` broadcast against
    (..., 3) corners.
    """
    linear = matrices[..., :3, :3]
    centers = np.einsum("...ij,...j", linear, (lows + highs) / 2) + matrices[..., :3, 3]
    extents = np.einsum("...ij,...j", abs(linear), (highs - lows) / 2)
    return centers - extents, centers + extents
