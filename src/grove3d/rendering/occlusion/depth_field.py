"""DepthField: the depth images that the occlusion kernels read, and the surface geometry that they imply.

Images are deinterleaved: a row holds the columns of phase 0 modulo PERIOD, then those of phase 1, and so on. The lanes
of a vector then share one sample pattern, so each sample is a contiguous load (Bavoil and Jansen 2013).

Lengths are in units of the size of a texel at the receiver, so no result depends on the scale of the scene.
"""

from typing import Annotated, NamedTuple

from grove3d.jit import Ptr, Record, f32, i32, inline, kernel
from grove3d.jit.simd import LANES, Floats, Mask, absolute, gather, lane_index, load, maximum, minimum, store, where
from grove3d.rendering.occlusion.sample_pattern import PERIOD, Sector, Slice, Step

EMPTY_DISTANCE = 3e38
MAX_DEPTH = 1e6
"""The limit of a relative depth, which keeps its products finite."""
MOMENT_COUNT = 5
"""The total weight, the occluded weight, and its first moment about the mean of all directions."""
MOMENT_BORDER = 2 * PERIOD
"""The texels of zero weight around an image of moments, which limits the step of a filter."""
_MAX_NARROW_SLOPE = 24.0


class DepthField(Record):
    """Images of `width` texels a row, which hold distances along the view axis, and their occlusion."""

    width: i32
    margin: i32
    """The texels on each side that only occlude. It is a multiple of PERIOD, and at least the radius."""
    receiver_width: i32
    """A multiple of PERIOD * LANES."""
    receivers: Ptr[f32]
    front: Ptr[f32]
    back: Ptr[f32]
    """An occluder extends from `front` to `back`."""
    texel_growth: f32
    base_texel_size: f32
    """A texel's size is `base_texel_size + texel_growth * distance`."""
    axes: Annotated[Ptr[f32], 4]
    """The view-space x and y of a step of one texel to the right, then of one down."""
    first_ray: Annotated[Ptr[f32], 2]
    """The x and y of the view ray of the first receiver, whose z is -1."""
    steps: Ptr[Step]
    slices: Ptr[Slice]
    sectors: Ptr[Sector]


class Vectors(NamedTuple):
    """Sixteen 3D vectors."""

    x: Floats
    y: Floats
    z: Floats


class Receivers(NamedTuple):
    """The surface points of sixteen texels of one row and phase."""

    position_index: int
    phase: int
    is_covered: Mask
    distance: Floats
    inverse_texel_size: Floats


@inline
def dot(a: Vectors, b: Vectors) -> Floats:
    return a.x * b.x + a.y * b.y + a.z * b.z


@inline
def scale(a: Vectors, factor: Floats) -> Vectors:
    return Vectors(a.x * factor, a.y * factor, a.z * factor)


@inline
def add_scaled(a: Vectors, b: Vectors, factor: Floats) -> Vectors:
    return Vectors(a.x + b.x * factor, a.y + b.y * factor, a.z + b.z * factor)


@inline
def compute_column_offset(phase: int, column_step: int, segment_length: int) -> int:
    """Return the index of the texel `column_step` to the right of one in `phase`, relative to the latter's."""
    column = phase + column_step + MOMENT_BORDER
    return (column % PERIOD - phase) * segment_length + (column // PERIOD - MOMENT_BORDER // PERIOD)


@inline
def compute_moment_index(field: DepthField, row: int, phase: int, block: int) -> tuple[int, int]:
    """Return the index of a texel's first moment in a deinterleaved image, and the stride between its moments."""
    stride = field.receiver_width + 2 * MOMENT_BORDER
    column = phase * (stride // PERIOD) + block + MOMENT_BORDER // PERIOD
    return (row + MOMENT_BORDER) * MOMENT_COUNT * stride + column, stride


@inline
def load_receivers(field: DepthField, row: int, phase: int, block: int) -> Receivers:
    index = (row + field.margin) * field.width + phase * (field.width // PERIOD) + field.margin // PERIOD + block
    distance = load(field.receivers, index)
    is_covered = distance < EMPTY_DISTANCE
    distance = where(is_covered, distance, 1.0)
    return Receivers(index, phase, is_covered, distance, 1.0 / (distance * field.texel_growth + field.base_texel_size))


@inline
def load_relative_depth(image: Ptr[f32], receivers: Receivers, offset: int) -> Floats:
    """Return how far the texels at `offset` in `image` lie behind `receivers`."""
    difference: Floats = load(image, receivers.position_index + offset) - receivers.distance
    return minimum(difference * receivers.inverse_texel_size, MAX_DEPTH)


@inline
def load_projected_depth(field: DepthField, receivers: Receivers, column_step: int, row_step: int) -> Floats:
    """Return the relative depth of a nearby receiver, in a form that is linear across the image of a plane."""
    offset = row_step * field.width + compute_column_offset(receivers.phase, column_step, field.width // PERIOD)
    depth = load_relative_depth(field.receivers, receivers, offset)
    return depth / maximum(depth * field.texel_growth + 1.0, 1 / MAX_DEPTH)


@inline
def estimate_slope(field: DepthField, receivers: Receivers, column_step: int, row_step: int) -> Floats:
    """Return the change of projected depth per step, from the side on which the surface is more nearly planar."""
    forward = load_projected_depth(field, receivers, column_step, row_step)
    backward = load_projected_depth(field, receivers, -column_step, -row_step)
    forward_error = absolute(load_projected_depth(field, receivers, 2 * column_step, 2 * row_step) - forward * 2.0)
    backward_error = absolute(load_projected_depth(field, receivers, -2 * column_step, -2 * row_step) - backward * 2.0)
    slope = where(forward_error < backward_error, forward, -backward)
    is_discontinuous = minimum(forward_error, backward_error) > absolute(slope) * 0.5 + 2.0
    # A face that is too narrow for that test continues to the neighbour that is closer in depth, if to either.
    smaller_slope = where(absolute(forward) < absolute(backward), forward, -backward)
    return where(is_discontinuous, where(absolute(smaller_slope) < _MAX_NARROW_SLOPE, smaller_slope, 0.0), slope)


@kernel
def deinterleave_rows(source: Ptr[f32], target: Ptr[f32], width: int, first_row: int, end_row: int) -> None:
    """Deinterleave rows of the depth output `source`. `width` is a multiple of PERIOD * LANES."""
    segment_length = width // PERIOD
    for row in range(first_row, end_row):
        for block in range(0, segment_length, LANES):
            for phase in range(PERIOD):
                distance = gather(source + (row * width + block * PERIOD + phase), lane_index() * PERIOD)
                index = row * width + phase * segment_length + block
                store(target, index, where(distance == 0.0, EMPTY_DISTANCE, distance))
