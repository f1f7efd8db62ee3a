"""Perspective and parallel projections with reversed Z, in the form that the renderers use."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.spatial.transforms import invert_matrix

_DEPTH_TOLERANCE = 1e-6


class CameraProjection(NamedTuple):
    """A projection for a viewport of `size` pixels. `clip_from_view` maps view space to (x w, y w, depth w, w).

    x and y are in pixels right of and below the viewport's centre. The depth is reversed, as in the depth buffers: 1 /
    distance in perspective and -distance in parallel projection. Both are linear in screen space and keep float32's
    relative precision at every distance, so the near and far planes only clip and cost no precision. Points are clipped
    to reversed depths from `far_depth` to `near_depth`, either of which may be infinite.
    """

    clip_from_view: NDArray
    size: tuple[int, int]
    near_depth: float
    far_depth: float

    @classmethod
    def from_rows(
        cls,
        x_row: Sequence[float],
        y_row: Sequence[float],
        perspective: bool,
        size: tuple[int, int],
        near: float | None,
        far: float | None,
    ) -> "CameraProjection":
        """Build from the first two rows of an OpenGL projection matrix, and the `near` and `far` distances."""
        x_scale, y_scale = size[0] / 2, -size[1] / 2
        rows = [[element * x_scale for element in x_row], [element * y_scale for element in y_row]]
        if perspective:
            matrix = np.array([*rows, [0, 0, 0, 1], [0, 0, -1, 0]], float)
            return cls(matrix, size, 1 / near if near else math.inf, 1 / far if far else 0.0)
        matrix = np.array([*rows, [0, 0, 1, 0], [0, 0, 0, 1]], float)
        return cls(matrix, size, -(near or 0.0), -math.inf if far is None else -far)

    @classmethod
    def from_matrix(
        cls, matrix: NDArray, size: tuple[int, int], near: float | None, far: float | None
    ) -> "CameraProjection":
        """Build from an OpenGL projection `matrix`. If it is in standard form, `near` and `far` override its own."""
        (zx, zy, zz, zw), (wx, wy, wz, ww) = matrix[2:].tolist()
        if not (zx or zy or wx or wy):
            if wz < 0 and not ww and zw <= 0 and zz + wz < 0:
                matrix_near_far = zw / (zz + wz), zw / (zz - wz) if zz < wz else None
                x_row, y_row = (matrix[:2] / -wz).tolist()
                return cls.from_rows(x_row, y_row, True, size, near or matrix_near_far[0], far or matrix_near_far[1])
            if ww > 0 and not wz and zz < 0:
                near = (zw + ww) / zz if near is None else near
                far = (zw - ww) / zz if far is None else far
                return cls.from_rows((matrix[0] / ww).tolist(), (matrix[1] / ww).tolist(), False, size, near, far)
        return cls(matrix * np.array([size[0] / 2, -size[1] / 2, -1, 1])[:, None], size, 1.0, -1.0)

    @property
    def is_perspective(self) -> bool:
        return any(self.clip_from_view[3, :3].tolist())

    def compute_clip_depths(self) -> tuple[float, float]:
        """Return `near_depth` and `far_depth`, widened so that float32 rounding keeps a face that lies on either."""
        near, far = self.near_depth, self.far_depth
        return near * (1 + math.copysign(_DEPTH_TOLERANCE, near)), far * (1 - math.copysign(_DEPTH_TOLERANCE, far))

    def compute_view_from_clip(self) -> NDArray:
        return invert_matrix(self.clip_from_view, "the projection")

    def project(self, points: NDArray) -> NDArray:
        """Map (..., 3) view-space `points` to (x, y, distance along the view axis), in pixels from the top left."""
        clip = points @ self.clip_from_view[:, :3].T + self.clip_from_view[:, 3]
        with np.errstate(divide="ignore", invalid="ignore"):
            pixels = clip[..., :2] / clip[..., 3:] + np.divide(self.size, 2)
        return np.concatenate([pixels, -points[..., 2:]], axis=-1)

    def unproject(self, pixels: NDArray) -> NDArray:
        """Invert `project`: map (..., 3) `pixels`, each (x, y, distance), to view space."""
        # A pixel's x and y each define a plane through the point. With z known, they form a 2x2 linear system.
        centered = pixels[..., :2] - np.divide(self.size, 2)
        planes = self.clip_from_view[:2] - centered[..., None] * self.clip_from_view[3]
        z = -pixels[..., 2:]
        try:
            xy = np.linalg.solve(planes[..., :2], -(planes[..., 2] * z + planes[..., 3])[..., None])[..., 0]
        except np.linalg.LinAlgError:
            raise InvalidValueError("the projection matrix is singular, so pixels cannot be unprojected") from None
        return np.concatenate([xy, z], axis=-1)
