"""Frustum test and conservative screen bounds of 16 bounding boxes. Each lane has its own box, matrix and margin."""

from typing import NamedTuple

from grove3d.jit import Ptr, inline
from grove3d.jit.simd import Floats, Mask, absolute, floats, maximum, minimum, where
from grove3d.rendering.backends.common.records import GUARD_BAND, Viewport

_MAX_DEPTH_RATIO = 4.0
"""A meshlet whose near and far reversed depths differ by more than this factor takes the float64 clipping path."""
LARGE_FLOAT = 3e38


class ScreenBounds(NamedTuple):
    """Screen bounds of 16 boxes. Only `is_visible` and `needs_clipping` are valid for one that crosses w = 0."""

    is_visible: Mask
    needs_clipping: Mask
    left: Floats
    top: Floats
    right: Floats
    bottom: Floats
    far_depth: Floats
    near_depth: Floats


@inline
def _evaluate_at_center(row: Ptr[Floats], box: Ptr[Floats]) -> Floats:
    return box[0] * row[0] + box[1] * row[1] + box[2] * row[2] + row[3]


@inline
def _compute_projected_radius(row: Ptr[Floats], w_row: Ptr[Floats], plane_offset: Floats, box: Ptr[Floats]) -> Floats:
    """Return the maximum deviation of `row - plane_offset * w_row` over `box` from its value at the centre."""
    xy_radius = (
        absolute(row[0] - plane_offset * w_row[0]) * box[3] + absolute(row[1] - plane_offset * w_row[1]) * box[4]
    )
    return xy_radius + absolute(row[2] - plane_offset * w_row[2]) * box[5]


@inline
def _classify_against_plane(
    row: Ptr[Floats], w_row: Ptr[Floats], plane_offset: Floats, box: Ptr[Floats]
) -> tuple[Mask, Mask]:
    """Return whether `box` has points on or below, and on or above, the plane `row / w == plane_offset`."""
    distance = _evaluate_at_center(row, box) - _evaluate_at_center(w_row, box) * plane_offset
    radius = _compute_projected_radius(row, w_row, plane_offset, box)
    return distance <= radius, distance >= -radius


@inline
def compute_screen_bounds(viewport: Viewport, matrix: Ptr[Floats], box: Ptr[Floats], margin: Floats) -> ScreenBounds:
    """Project each `box` by its object-to-clip `matrix`, and expand the screen bounds by `margin` pixels."""
    x_row, y_row, z_row, w_row = matrix, matrix + 4, matrix + 8, matrix + 12
    inside_near, outside_near = _classify_against_plane(z_row, w_row, floats(viewport.near_depth), box)
    outside_far, inside_far = _classify_against_plane(z_row, w_row, floats(viewport.far_depth), box)
    is_visible = inside_near & inside_far
    is_visible &= (
        _classify_against_plane(x_row, w_row, viewport.half_width + margin, box)[0]
        & _classify_against_plane(x_row, w_row, -viewport.half_width - margin, box)[1]
    )
    is_visible &= (
        _classify_against_plane(y_row, w_row, viewport.half_height + margin, box)[0]
        & _classify_against_plane(y_row, w_row, -viewport.half_height - margin, box)[1]
    )

    # Measured from the ray through its centre, a box's projected size is largest at its minimum w.
    w, w_radius = _evaluate_at_center(w_row, box), _compute_projected_radius(w_row, w_row, floats(0.0), box)
    x = _evaluate_at_center(x_row, box) / w
    y = _evaluate_at_center(y_row, box) / w
    z = _evaluate_at_center(z_row, box) / w
    is_in_front, scale, z_radius = w > w_radius, 1.0 / (w - w_radius), _compute_projected_radius(z_row, w_row, z, box)
    half_width = _compute_projected_radius(x_row, w_row, x, box) * scale + margin
    half_height = _compute_projected_radius(y_row, w_row, y, box) * scale + margin
    far_depth, near_depth = z - z_radius / (w + w_radius), z + z_radius * scale

    is_unclipped = (
        is_in_front
        & ~outside_near
        & ~outside_far
        & (maximum(absolute(x) + half_width, absolute(y) + half_height) < GUARD_BAND)
    )
    is_unclipped &= near_depth - far_depth <= minimum(absolute(near_depth), absolute(far_depth)) * (
        _MAX_DEPTH_RATIO - 1
    )
    left, top = where(is_in_front, x - half_width, -LARGE_FLOAT), where(is_in_front, y - half_height, -LARGE_FLOAT)
    right, bottom = where(is_in_front, x + half_width, LARGE_FLOAT), where(is_in_front, y + half_height, LARGE_FLOAT)
    return ScreenBounds(
        is_visible, ~is_unclipped, left, top, right, bottom, far_depth, where(is_in_front, near_depth, LARGE_FLOAT)
    )
