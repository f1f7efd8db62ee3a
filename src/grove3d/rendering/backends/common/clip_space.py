"""Homogeneous clip-space geometry, and the sub-pixel and depth precision of rasterisation."""

from typing import Any, NamedTuple

from grove3d.jit import Ptr, f32, inline
from grove3d.jit.simd import Floats

SUBPIXEL_BITS = 8
SUBPIXELS = 1 << SUBPIXEL_BITS
POLYGON_OFFSET_UNIT = 2.0**-20
"""One unit of polygon offset, as a fraction of the reversed depth: a few float32 rounding errors."""
OUTLINE_DEPTH_BIAS = 2.0**-18
"""Constant bias of an outline over its triangle, as a fraction of the reversed depth. A slope bias is added."""


class ClipPosition(NamedTuple):
    """Clip-space coordinates, as scalars or lanes."""

    x: Any
    y: Any
    z: Any
    w: Any


@inline
def _compute_cross_xyw(a: ClipPosition, b: ClipPosition) -> tuple[Any, Any, Any]:
    return a.y * b.w - a.w * b.y, a.w * b.x - a.x * b.w, a.x * b.y - a.y * b.x


@inline
def compute_homogeneous_depth_plane(a: ClipPosition, b: ClipPosition, c: ClipPosition) -> tuple[Any, Any, Any, Any]:
    """Return the signed area of triangle `a`, `b`, `c`, its depth gradients in x and y, and its depth at (0, 0).

    Uses 2D homogeneous coordinates (Olano and Greer 1997). There is no division by w, so vertices may be behind the
    camera.
    """
    p, q, r = _compute_cross_xyw(b, c), _compute_cross_xyw(c, a), _compute_cross_xyw(a, b)
    area = a.w * p[2] + b.w * q[2] + c.w * r[2]
    ddx, ddy = a.z * p[0] + b.z * q[0] + c.z * r[0], a.z * p[1] + b.z * q[1] + c.z * r[1]
    return area, ddx / area, ddy / area, (a.z * p[2] + b.z * q[2] + c.z * r[2]) / area


@inline
def evaluate_matrix_row(row: Ptr[f32], x: Floats, y: Floats, depth: Floats) -> Floats:
    """Return the dot product of a 4-element matrix `row` with (`x`, `y`, `depth`, 1)."""
    return x * row[0] + y * row[1] + depth * row[2] + row[3]
