"""The depth-aware à-trous filter that averages the interleaved sample patterns, and the packing of its result."""

from grove3d.jit import Ptr, f32, i32, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    absolute,
    extract_lane,
    float_bits_to_int,
    floats,
    ints,
    load,
    maximum,
    minimum,
    store,
    to_bitmask,
    where,
)
from grove3d.rendering.occlusion.depth_field import (
    EMPTY_DISTANCE,
    MOMENT_COUNT,
    DepthField,
    Receivers,
    compute_column_offset,
    compute_moment_index,
    estimate_slope,
    load_projected_depth,
    load_receivers,
)
from grove3d.rendering.occlusion.sample_pattern import PERIOD
from grove3d.shading.occlusion import COVARIANCE_SCALE

_MAX_PLANE_DISTANCE = 8.0
"""The depth from the tangent plane, in texels, at which a neighbour has no weight. Up to half of it, it has full."""
_NOISE_AMPLITUDE = 0.04
"""The most by which a wide pass changes the occlusion, so that it removes noise but keeps creases and contacts."""


@inline
def _compute_weight(depth_error: Floats) -> Floats:
    return minimum(maximum(2.0 - absolute(depth_error) * (2 / _MAX_PLANE_DISTANCE), 0.0), 1.0)


@inline
def _compute_tap_offset(phase: int, column_step: int, row_step: int, stride: int) -> int:
    return compute_column_offset(phase, column_step, stride // PERIOD) + row_step * MOMENT_COUNT * stride


@inline
def _sum_neighbors(
    field: DepthField, receivers: Receivers, moments: Ptr[f32], stride: int, step: int
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Return the sums of `moments` over the 3x3 texels, `step` apart, that are on the surface of `receivers`."""
    column_slope, row_slope = estimate_slope(field, receivers, 1, 0), estimate_slope(field, receivers, 0, 1)
    total, occluded = load(moments, 0), load(moments, stride)
    x, y, z = load(moments, 2 * stride), load(moments, 3 * stride), load(moments, 4 * stride)
    for direction in ((1, 0), (-1, 1), (0, 1), (1, 1)):
        column_step, row_step = direction[0] * step, direction[1] * step
        plane_depth = column_slope * column_step + row_slope * row_step
        first_weight = _compute_weight(load_projected_depth(field, receivers, column_step, row_step) - plane_depth)
        second_weight = _compute_weight(load_projected_depth(field, receivers, -column_step, -row_step) + plane_depth)
        first = _compute_tap_offset(receivers.phase, column_step, row_step, stride)
        second = _compute_tap_offset(receivers.phase, -column_step, -row_step, stride)
        if step > 1:  # a tap without its opposite would shift a gradient, which shows as a halo around a silhouette
            is_inside = minimum(load(moments, first), load(moments, second))
            first_weight = second_weight = minimum(first_weight, second_weight) * is_inside
        for offset, weight in ((first, first_weight), (second, second_weight)):
            tap = moments + offset
            total, occluded = total + load(tap, 0) * weight, occluded + load(tap, stride) * weight
            x, y = x + load(tap, 2 * stride) * weight, y + load(tap, 3 * stride) * weight
            z = z + load(tap, 4 * stride) * weight
    return total, occluded, x, y, z


@kernel
def filter_rows(field: DepthField, source: Ptr[f32], target: Ptr[f32], step: int, first_row: int, end_row: int) -> None:
    """Write the filtered moments, normalised to a total of 1. A `step` above 1 needs a normalised `source`."""
    for row in range(first_row, end_row):
        for phase in range(PERIOD):
            for block in range(0, field.receiver_width // PERIOD, LANES):
                receivers = load_receivers(field, row, phase, block)
                if not to_bitmask(receivers.is_covered):
                    continue
                index, stride = compute_moment_index(field, row, phase, block)
                sums = _sum_neighbors(field, receivers, source + index, stride, step)
                inverse_total, strength = 1.0 / maximum(sums[0], 1e-20), floats(1.0)
                if step > 1:
                    change = absolute(sums[1] * inverse_total - load(source, index + stride))
                    strength = minimum(_NOISE_AMPLITUDE / (change + 1e-20), 1.0)
                for moment_sum in sums:
                    moment = load(source, index) * (1.0 - strength) + moment_sum * (inverse_total * strength)
                    store(target, index, where(receivers.is_covered, moment, 0.0))
                    index += stride


@inline
def _quantize(value: Floats, low: float, high: float) -> Ints:
    return ints(minimum(maximum(value, low), high) + 256.5) & 255


@kernel
def pack_rows(
    field: DepthField, moments: Ptr[f32], texels: Ptr[i32], row_stride: int, first_row: int, end_row: int
) -> None:
    """Write two words for each receiver to `texels`: its distance, then a byte each for its normalised `moments`."""
    for row in range(first_row, end_row):
        for phase in range(PERIOD):
            for block in range(0, field.receiver_width // PERIOD, LANES):
                receivers = load_receivers(field, row, phase, block)
                index, stride = compute_moment_index(field, row, phase, block)
                packed = _quantize(load(moments, index + stride) * 255.0, 0.0, 255.0)
                for byte in range(1, 4):
                    covariance = load(moments, index + (byte + 1) * stride) * COVARIANCE_SCALE
                    packed = packed | _quantize(covariance, -127.0, 127.0) << 8 * byte
                distance = float_bits_to_int(where(receivers.is_covered, receivers.distance, EMPTY_DISTANCE))
                target = texels + (row * row_stride + 2 * (block * PERIOD + phase))
                for lane in range(LANES):
                    target[2 * PERIOD * lane] = extract_lane(distance, lane)
                    target[2 * PERIOD * lane + 1] = extract_lane(packed, lane)
