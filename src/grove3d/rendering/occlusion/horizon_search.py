"""Horizon-based occlusion (GTAO, Jimenez et al. 2016) with a visibility bitmask (Therrien et al. 2023).

Each slice's half circle of directions is a mask of sectors. A sample sets the sectors between its front and back faces,
so light passes behind an occluder, and a silhouette has no halo. Heights are measured from the receiver's tangent
plane, so a plane never occludes itself, even where rounding to texels moves a sample out of its slice.
"""

from typing import NamedTuple

from grove3d.jit import Ptr, f32, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    absolute,
    floats,
    ints,
    lane_index,
    maximum,
    minimum,
    sqrt,
    store,
    to_bitmask,
    where,
)
from grove3d.rendering.occlusion.depth_field import (
    MAX_DEPTH,
    DepthField,
    Receivers,
    Vectors,
    add_scaled,
    compute_moment_index,
    dot,
    estimate_slope,
    load_receivers,
    load_relative_depth,
    scale,
)
from grove3d.rendering.occlusion.sample_pattern import PERIOD, SECTOR_COUNT, SLICE_COUNT, STEP_COUNT, Slice

_MIN_ELEVATION = 0.04
"""The height over distance below which a sample is taken to lie in the tangent plane."""
_MIN_HEIGHT = 0.4
"""The error of that plane at adjacent texels, on a curved surface near its silhouette."""
_MIN_THICKNESS = 0.3
"""The least thickness of a sample, which may have no back face, as a fraction of its distance."""
_MAX_CONNECTED_SLOPE = 3.0
"""The depth difference over distance up to which consecutive samples are taken to lie on one surface."""


class _SliceFrame(NamedTuple):
    """Maps a sample's (column, row, depth) to its coordinate along the tangent, and its height over the surface."""

    tangent: Vectors
    height: Vectors


@inline
def _normalize(vectors: Vectors) -> Vectors:
    return scale(vectors, 1.0 / sqrt(maximum(dot(vectors, vectors), 1e-20)))


@inline
def _compute_sector(tangent: Floats, height: Floats, side: int, rounding: float) -> Ints:
    """Return the index of the sector boundary in a direction. One below the surface gives the end of `side`."""
    pseudo_angle = where(height > 0.0, tangent / (absolute(tangent) + height), float(side))
    return ints(pseudo_angle * (SECTOR_COUNT / 2) + (rounding + SECTOR_COUNT / 2))


@inline
def _build_mask(first_sector: Ints, second_sector: Ints) -> Ints:
    """Return the bits between two sector boundaries, in either order."""
    return (ints(-1) << first_sector) ^ (ints(-1) << second_sector)


@inline
def _search_side(
    field: DepthField, receivers: Receivers, frame: _SliceFrame, pattern: Slice, first_step: int, side: int
) -> Ints:
    """Return the mask of the sectors that the samples on one `side`, 1 or -1, of a slice occlude."""
    mask, horizon = ints(0), ints(SECTOR_COUNT if side > 0 else 0)
    previous_depth, previous_distance = load_relative_depth(field.front, receivers, 0), 0.0
    previous_sector = where(previous_depth < 0.0, ints(SECTOR_COUNT // 2), horizon)
    for step_index in range(first_step, first_step + STEP_COUNT):
        step = field.steps[step_index]
        front = load_relative_depth(field.front, receivers, step.offset)
        base_height = frame.height.x * step.x + frame.height.y * step.y
        height_slope = frame.height.z + base_height * field.texel_growth
        min_height = step.distance * _MIN_ELEVATION + _MIN_HEIGHT
        is_above = (base_height + height_slope * front > min_height) & receivers.is_covered
        is_occluder = is_above & (front < step.depth_limit)
        sector, depth = horizon, where(is_above, MAX_DEPTH, front)
        if to_bitmask(is_occluder):
            back = load_relative_depth(field.back, receivers, step.offset)
            back = maximum(where(back < MAX_DEPTH, back, front), front + step.distance * _MIN_THICKNESS)
            is_occluder = is_occluder & (back > -step.depth_limit)
            near, far = maximum(front, -step.depth_limit), minimum(back, step.depth_limit)
            base_tangent = frame.tangent.x * step.x + frame.tangent.y * step.y
            tangent_slope = frame.tangent.z + base_tangent * field.texel_growth
            near_sector = _compute_sector(
                base_tangent + tangent_slope * near, base_height + height_slope * near, side, pattern.rounding
            )
            far_sector = _compute_sector(
                base_tangent + tangent_slope * far, base_height + height_slope * far, side, pattern.rounding
            )
            is_connected = absolute(front - previous_depth) < (step.distance - previous_distance) * _MAX_CONNECTED_SLOPE
            gap_mask = where(is_connected, _build_mask(near_sector, previous_sector), 0)
            mask = mask | where(is_occluder, _build_mask(near_sector, far_sector) | gap_mask, 0)
            sector, depth = where(is_occluder, near_sector, sector), where(is_occluder, front, depth)
        previous_sector, previous_depth, previous_distance = sector, depth, step.distance + 0.0
    return mask


@inline
def _integrate_sectors(field: DepthField, mask: Ints, cosine: Floats, sine: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the weight of the sectors in `mask`, and its moments along the tangent and the normal.

    `cosine` and `sine` are of the angle between the tangent and the view direction, about which the slices rotate.
    """
    total = tangent_moment = normal_moment = floats(0.0)
    for index in range(SECTOR_COUNT if to_bitmask(mask != 0) else 0):
        sector = field.sectors[index]
        jacobian = absolute(sine * sector.tangent - cosine * sector.normal)
        weight = where(mask & 1 << index != 0, jacobian * sector.weight, 0.0)
        total = total + weight
        tangent_moment, normal_moment = tangent_moment + weight * sector.tangent, normal_moment + weight * sector.normal
    return total, tangent_moment, normal_moment


@inline
def _integrate_slice(cosine: Floats, sine: Floats) -> Floats:
    """Return the weight of all sectors: cos(n) + n sin(n), where n is the normal's angle from the view direction."""
    magnitude = minimum(absolute(cosine), 1.0)
    # The arcsine is formula 4.4.45 of Abramowitz and Stegun.
    polynomial = ((magnitude * -0.0187293 + 0.074261) * magnitude - 0.2121144) * magnitude + 1.5707288
    return sine + magnitude * (1.5707963 - sqrt(1.0 - magnitude) * polynomial)


@inline
def _convert_to_sample_space(field: DepthField, direction: Vectors, ray: Vectors) -> Vectors:
    """Return the dot products of `direction` with the steps of one column, one row and one unit of depth."""
    axes = field.axes
    return Vectors(
        direction.x * axes[0] + direction.y * axes[1],
        direction.x * axes[2] + direction.y * axes[3],
        dot(direction, ray),
    )


@inline
def _compute_moments(
    field: DepthField, receivers: Receivers, row: int, block: int
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    # Reconstruct the tangent plane.
    axes, zero = field.axes, floats(0.0)
    column = floats((lane_index() + block) * PERIOD + receivers.phase)
    ray = Vectors(
        (column * axes[0] + row * axes[2]) * field.texel_growth + field.first_ray[0],
        (column * axes[1] + row * axes[3]) * field.texel_growth + field.first_ray[1],
        floats(-1.0),
    )
    ddx = add_scaled(Vectors(floats(axes[0]), floats(axes[1]), zero), ray, estimate_slope(field, receivers, 1, 0))
    ddy = add_scaled(Vectors(floats(axes[2]), floats(axes[3]), zero), ray, estimate_slope(field, receivers, 0, 1))
    normal = Vectors(ddx.y * ddy.z - ddx.z * ddy.y, ddx.z * ddy.x - ddx.x * ddy.z, ddx.x * ddy.y - ddx.y * ddy.x)
    normal = _normalize(scale(normal, floats(axes[0] * axes[3] - axes[1] * axes[2])))
    to_eye = _normalize(scale(ray, floats(-1.0)))
    height_row = _convert_to_sample_space(field, normal, ray)

    total, occluded, moment = zero, zero, Vectors(zero, zero, zero)
    first_slice = (row % PERIOD * PERIOD + receivers.phase) * SLICE_COUNT
    for slice_index in range(first_slice, first_slice + SLICE_COUNT):
        pattern = field.slices[slice_index]
        tangent = _normalize(add_scaled(scale(ddx, floats(pattern.x)), ddy, floats(pattern.y)))
        cosine = dot(tangent, to_eye)
        slice_normal = _normalize(add_scaled(to_eye, tangent, -cosine))
        sine, normal_length = dot(slice_normal, to_eye), maximum(dot(slice_normal, normal), 1e-4)
        frame = _SliceFrame(_convert_to_sample_space(field, tangent, ray), scale(height_row, 1.0 / normal_length))
        mask = ints(0)
        for side_index in range(2):
            first_step = (2 * slice_index + side_index) * STEP_COUNT
            mask = mask | _search_side(field, receivers, frame, pattern, first_step, 1 - 2 * side_index)
        weight, tangent_moment, normal_moment = _integrate_sectors(field, mask, cosine, sine)
        total, occluded = total + _integrate_slice(cosine, sine) * normal_length, occluded + weight * normal_length
        moment = add_scaled(moment, tangent, tangent_moment * normal_length)
        moment = add_scaled(moment, slice_normal, normal_moment * normal_length)
    moment = add_scaled(moment, normal, occluded * (-2 / 3))
    return total, occluded, moment.x, moment.y, moment.z


@kernel
def search_horizons(field: DepthField, moments: Ptr[f32], first_row: int, end_row: int) -> None:
    """Write the moments of the given rows of receivers, where any lane of a vector is covered."""
    for row in range(first_row, end_row):
        for phase in range(PERIOD):
            for block in range(0, field.receiver_width // PERIOD, LANES):
                receivers = load_receivers(field, row, phase, block)
                if to_bitmask(receivers.is_covered):
                    index, stride = compute_moment_index(field, row, phase, block)
                    for moment in _compute_moments(field, receivers, row, block):
                        store(moments, index, moment)
                        index += stride
