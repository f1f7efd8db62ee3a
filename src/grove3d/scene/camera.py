"""Camera: perspective, orthographic and generic projections, OpenCV calibration and stereo pairs."""

import math
from enum import StrEnum, auto
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.arguments import check_flag, check_number, to_number_array
from grove3d.core.attribute_types import Choice, Flag, Matrix, NDArray, Nullable, Number, make_read_only
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError
from grove3d.scene.node import Node
from grove3d.spatial import calibration, transforms, trs
from grove3d.spatial.projection import CameraProjection


@lru_cache(maxsize=64)
def _build_symmetric_projection(
    perspective: bool,
    extent: float,
    aspect: float | None,
    width: int,
    height: int,
    near: float | None,
    far: float | None,
) -> CameraProjection:
    y_scale = 1 / math.tan(math.radians(extent) / 2) if perspective else 2 / extent
    projection = CameraProjection.from_rows(
        (y_scale / (aspect or width / height), 0, 0, 0), (0, y_scale, 0, 0), perspective, (width, height), near, far
    )
    make_read_only(projection.clip_from_view)
    return projection


class Projection(StrEnum):
    PERSPECTIVE = auto()
    ORTHOGRAPHIC = auto()
    GENERIC = auto()


class Camera(Node):
    """A viewpoint that looks along its local -Z. It need not be in the scene; if it is, it inherits transforms.

    - `fovy`: the vertical field of view of a PERSPECTIVE camera, in degrees.
    - `height`: the vertical extent of an ORTHOGRAPHIC camera, in view-space units.
    - `aspect`: width / height, or None to use the frame's.
    - `near`, `far`: clip distances along the view axis. None clips nothing in front of the camera.
    - `projection_matrix`: (4, 4), from view space to clip space. A GENERIC camera uses it as OpenGL does, unless `near`
      or `far` is also set.
    - `ignore_scale`: remove scale from `world_transform`, as glTF does, so that view space is in world units. If false,
      scale applies to the view, as in Java 3D and M3G.
    """

    projection = Choice(Projection, Projection.PERSPECTIVE)
    fovy = Number(50, 1e-6, 180 - 1e-6)
    height = Number(2, 1e-30)
    aspect = Nullable(Number(low=1e-30))
    near = Nullable(Number())
    far = Nullable(Number())
    projection_matrix = Matrix(transforms.IDENTITY)
    ignore_scale = Flag(False)

    @property
    def world_transform(self) -> NDArray:
        """The (4, 4) matrix from view space to world space. With `ignore_scale`, it only rotates and translates."""
        matrix = super().world_transform
        return make_read_only(trs.remove_scale(matrix)) if Camera.ignore_scale.get_stored(self) else matrix

    @classmethod
    def perspective(cls, fovy: float = 50, **attributes: Any) -> Self:
        return cls(projection=Projection.PERSPECTIVE, fovy=fovy, **attributes)

    @classmethod
    def orthographic(cls, height: float = 2, **attributes: Any) -> Self:
        return cls(projection=Projection.ORTHOGRAPHIC, height=height, **attributes)

    @classmethod
    def generic(cls, projection_matrix: ArrayLike, **attributes: Any) -> Self:
        return cls(projection=Projection.GENERIC, projection_matrix=projection_matrix, **attributes)

    @classmethod
    def from_opencv(cls, K: ArrayLike, R: ArrayLike, t: ArrayLike, size: tuple[int, int], **attributes: Any) -> Self:
        """Return the camera that projects a world point X to the pixel `K (R X + t)`, as in OpenCV.

        `K` is the (3, 3) intrinsic matrix for an image of `size` (width, height), in pixels. `R` is a (3, 3) matrix or
        a (3,) rotation vector, as `solvePnP` returns, and `t` is (3,). Integer coordinates are pixel centres. A frame
        of another size shows the same view, scaled.
        """
        projection, view_from_world = calibration.from_opencv(K, R, t, _validate_size(size))
        return cls.generic(projection, **_decompose_pose(transforms.invert_matrix(view_from_world, "R")), **attributes)

    @classmethod
    def off_axis(
        cls, lower_left: ArrayLike, lower_right: ArrayLike, upper_left: ArrayLike, eye: ArrayLike, **attributes: Any
    ) -> Self:
        """Return the off-axis camera at `eye` whose frame is the screen with these corners, as for head tracking.

        All four arguments are (3,) points in world space.
        """
        projection, world_from_view = calibration.compute_off_axis_projection(lower_left, lower_right, upper_left, eye)
        return cls.generic(projection, **_decompose_pose(world_from_view), **attributes)

    @suspend_read_checks()
    def to_opencv(self, size: tuple[int, int]) -> tuple[NDArray, NDArray, NDArray]:
        """Return OpenCV's K (3, 3), R (3, 3) and t (3,) for an image of `size` (width, height), in pixels.

        A world point X projects to the pixel `K (R X + t)`. For a parallel projection, replace the z of `R X + t` with
        1; K's focal lengths are then in pixels per unit.
        """
        return calibration.to_opencv(self.compute_projection(_validate_size(size)), self._compute_view_matrix())

    @suspend_read_checks()
    def stereo_pair(
        self, size: tuple[int, int], separation: float = 0.066, convergence: float = math.inf
    ) -> "tuple[Camera, Camera]":
        """Return left and right cameras, `separation` apart along local X and centred on this camera's current pose.

        `size` is (width, height) in pixels. The view axes are parallel, so image rows correspond. Points at the
        view-space distance `convergence` have zero disparity.
        """
        check_number("separation", separation)
        check_number("convergence", convergence)
        projection = self.compute_projection(_validate_size(size))
        if not projection.is_perspective:
            raise InvalidValueError("stereo_pair needs a perspective projection, got a parallel one")
        if not (0 <= separation < math.inf and convergence > 0):
            raise InvalidValueError(
                f"separation must be finite and >= 0, and convergence > 0; got {separation} and {convergence}"
            )
        base_projection = self.projection_matrix
        if self.projection != Projection.GENERIC:
            base_projection = calibration.build_infinite_projection(
                projection.clip_from_view[[0, 1, 3], :3] / [[size[0] / 2], [-size[1] / 2], [1]]
            )

        def create_eye_camera(offset: float) -> Camera:
            eye_offset, shear = np.eye(4), np.eye(4)
            eye_offset[0, 3], shear[0, 2] = offset, -offset / convergence
            pose = _decompose_pose(self.world_transform @ eye_offset)
            return Camera.generic(base_projection @ shear, near=self.near, far=self.far, scope=self.scope, **pose)

        return create_eye_camera(-separation / 2), create_eye_camera(separation / 2)

    def validate(self) -> None:
        if self.near is not None and self.far is not None and self.near > self.far:
            raise InvalidValueError(f"near must be <= far, got near={self.near:g} and far={self.far:g}")
        if any(distance is not None and distance <= 0 for distance in (self.near, self.far)):
            generic = self.projection == Projection.GENERIC
            if self.projection_matrix[3, :3].any() if generic else self.projection == Projection.PERSPECTIVE:
                raise InvalidValueError(
                    f"a perspective camera's near and far must be above 0, or None; got {self.near} and {self.far}"
                )

    def compute_projection(self, size: tuple[int, int]) -> CameraProjection:
        """Internal. Return the projection onto a viewport of `size` (width, height)."""
        self.validate()
        if self.projection == Projection.GENERIC:
            return CameraProjection.from_matrix(self.projection_matrix, size, self.near, self.far)
        perspective = self.projection == Projection.PERSPECTIVE
        return _build_symmetric_projection(
            perspective, self.fovy if perspective else self.height, self.aspect, *size, self.near, self.far
        )

    def project(self, points: ArrayLike, size: tuple[int, int], *, corner_origin: bool = False) -> NDArray:
        """Project world-space `points` (..., 3) to (x, y, depth), for a frame of `size` (width, height).

        x and y are in pixels from the top left, and depth is the distance along the view axis. Integer coordinates are
        pixel centres; with `corner_origin` they are pixel corners, which adds 0.5.
        """
        check_flag("corner_origin", corner_origin)
        view_points = transforms.transform_points(self._compute_view_matrix(), _to_point_array(points, "points"))
        pixels = self.compute_projection(_validate_size(size)).project(view_points)
        return pixels if corner_origin else pixels - (0.5, 0.5, 0)

    def unproject(self, pixels: ArrayLike, size: tuple[int, int], *, corner_origin: bool = False) -> NDArray:
        """Return the world-space points (..., 3) for `pixels` (..., 3) of (x, y, depth). The inverse of `project`."""
        check_flag("corner_origin", corner_origin)
        corner_pixels = _to_point_array(pixels, "pixels (x, y, depth)") + (
            0 if corner_origin else np.array([0.5, 0.5, 0])
        )
        return transforms.transform_points(
            self.world_transform, self.compute_projection(_validate_size(size)).unproject(corner_pixels)
        )

    def _compute_view_matrix(self) -> NDArray:
        return transforms.invert_matrix(self.world_transform, "the camera's transform")


def _validate_size(size: tuple[int, int]) -> tuple[int, int]:
    if calibration.convert_array(size, "size", (2,)).min() <= 0:
        raise InvalidValueError(f"size must be a width and a height above 0, not {size}")
    return size


def _to_point_array(values: ArrayLike, name: str) -> NDArray:
    array = to_number_array(name, values).astype(float, copy=False)
    if array.shape[-1:] != (3,):
        raise InvalidValueError(f"{name} need the shape (..., 3), not {array.shape}")
    return array


def _decompose_pose(world_from_view: NDArray) -> dict[str, NDArray]:
    """Return `world_from_view` as node attributes: a translation and orientation, which `look_at` can edit.

    `matrix` holds the residual, so that even a rotation matrix with rounded entries is reproduced exactly.
    """
    translation, orientation = world_from_view[:3, 3], transforms.convert_rotation_to_quaternion(world_from_view)
    residual = np.eye(4)
    residual[:3, :3] = transforms.compose_trs(translation, orientation, 1)[:3, :3].T @ world_from_view[:3, :3]
    return {"translation": translation, "orientation": orientation, "matrix": residual}
