"""Fragment discard tests: clip planes, the alpha test, screen-door transparency, line stipple and round points."""

from grove3d.shading.features import ShaderFeatures
from grove3d.shading.functions import floor, maximum, select
from grove3d.shading.ir.graph import Scalar, ValueKind, convert, make_constant
from grove3d.shading.ir.vectors import Vec, dot, vec
from grove3d.shading.modes import Compare
from grove3d.shading.shader_inputs import ShaderInputs
from grove3d.shading.vertex import TransformedVertex

CLIP_PLANE_TOLERANCE = 1e-6
"""The relative float32 rounding error within which a point counts as lying on a clip plane, and is kept."""
_ALPHA_TOLERANCE = 1e-6
"""Alphas within this tolerance compare equal, so that a texel of n/255 meets a threshold of n/255."""


def apply_discard_tests(
    inputs: ShaderInputs, features: ShaderFeatures, vertex: TransformedVertex, position: Vec, alpha: Scalar
) -> None:
    """Discard the fragment at view-space `position` with `alpha` if it fails any test that `features` enables."""
    if features.clipped:
        inputs.discard(_is_clipped(inputs, vertex, position))
    if features.alpha_test:
        inputs.discard(~evaluate_comparison(features.alpha_test, alpha - inputs.read_uniform("alpha_threshold", 1).x))
    if features.screen_door:
        inputs.discard(alpha <= _compute_bayer_threshold(inputs.pixel))
    if features.dashed:
        inputs.discard(_is_in_stipple_gap(inputs))
    if features.round_points:
        offset, size = inputs.get_point_offset(), inputs.read_uniform("point_size", 1).x
        inputs.discard(dot(offset, offset) > maximum(size * size * 0.25, 0.5))


def _is_clipped(inputs: ShaderInputs, vertex: TransformedVertex, position: Vec) -> Scalar:
    """Return whether `position` is beyond a clip plane by more than its rounding error.

    That error is proportional to the terms of the vertex transform, which may be much larger than `position`.
    """
    vertex_terms = vec(*(dot(abs(row), vec(abs(vertex.position), 1)) for row in inputs.view_from_object.rows))
    error = vec(inputs.interpolate(vertex_terms), 1) * CLIP_PLANE_TOLERANCE
    max_distance = inputs.reduce_clip_planes(
        vec(-1), lambda plane, distance: maximum(distance, dot(plane, vec(position, 1)) - dot(abs(plane), error))
    )
    return max_distance.x > 0


def evaluate_comparison(function: Compare, difference: Scalar) -> Scalar:
    """Return whether `function` accepts `difference`, the new value minus the reference value."""
    outcomes = difference < -_ALPHA_TOLERANCE, abs(difference) <= _ALPHA_TOLERANCE, difference > _ALPHA_TOLERANCE
    result = make_constant(False, ValueKind.BOOL)
    for bit, outcome in enumerate(outcomes):
        if list(Compare).index(function) >> bit & 1:
            result |= outcome
    return result


def _compute_bayer_threshold(pixel: Vec) -> Scalar:
    """Return the threshold (0 to 1) of a 4x4 ordered dither at `pixel` (Bayer 1973)."""
    x, y = (convert(floor(coordinate), ValueKind.INT) for coordinate in pixel)
    x_xor_y = x ^ y
    return ((x_xor_y & 1) << 3 | (y & 1) << 2 | x_xor_y & 2 | (y & 2) >> 1) * (1 / 16) + 1 / 32


def _is_in_stipple_gap(inputs: ShaderInputs) -> Scalar:
    # Measuring along the major screen axis, not from each line's start, continues the pattern across short segments.
    pattern, scale = inputs.read_uniform("line_pattern", 2)
    direction = abs(inputs.get_line_direction())
    major_coordinate = select(direction.x >= direction.y, inputs.pixel.x, inputs.pixel.y)
    return (convert(pattern, ValueKind.INT) >> (convert(floor(major_coordinate / scale), ValueKind.INT) & 15)) & 1 == 0
