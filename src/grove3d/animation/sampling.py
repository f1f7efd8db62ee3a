"""Keyframe curve evaluation for tracks and interpolators: key search, then step, lerp, Hermite, slerp or squad."""

import math

from grove3d.jit import Ptr, Record, f64, i32, i64, inline, kernel, noinline
from grove3d.jit.simd import floor, minimum, sqrt

STEP, LINEAR, HERMITE, SLERP, SQUAD = range(5)
"""Segment types: the interpolation between two consecutive keys."""

_PI = math.pi
_SINC_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9, -1, -1))
_ATAN_COEFFICIENTS = tuple((-1) ** k / (2 * k + 1) for k in range(10, -1, -1))
"""Taylor coefficients of sin(x) / x and atan(x) / x in powers of x squared, highest power first."""


class Curve(Record):
    """Keyframes in time order. A looping curve ends with a copy of its first key, one period later."""

    segment_type: i32
    key_count: i32
    width: i32
    period: f64
    """0 if the curve does not loop."""
    keys: Ptr[f64]
    """One row per key: time, value and, for HERMITE or SQUAD, the following segment's two tangents or inner
    quaternions.
    """
    stride: i32
    search_hint: i32
    """The previous result of `_count_passed_keys`. It is usually still correct, which skips the binary search."""


@inline
def _evaluate_even_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate the polynomial in `x * x` with `coefficients` by Horner's method."""
    total = 0.0
    for coefficient in coefficients:
        total = total * (x * x) + coefficient
    return total


@inline
def _compute_sinc(angle: float) -> float:
    """Return sin(angle) / angle for `angle` in [0, pi], from the Taylor series about the nearer endpoint."""
    reduced = minimum(angle, _PI - angle)
    total = _evaluate_even_polynomial(_SINC_COEFFICIENTS, reduced)
    return total if reduced == angle else total * reduced / angle


@inline
def _compute_angle(a: Ptr[f64], b: Ptr[f64]) -> float:
    """Return the angle between unit quaternions. The atan form on |a - b| and |a + b| is accurate near 0 and pi."""
    difference_squared, sum_squared = 0.0, 0.0
    for component in range(4):
        difference_squared += (a[component] - b[component]) * (a[component] - b[component])
        sum_squared += (a[component] + b[component]) * (a[component] + b[component])
    tangent = sqrt(difference_squared) / (sqrt(sum_squared) + sqrt(difference_squared + sum_squared))  # tan(angle / 4)
    for _ in range(2):
        tangent /= 1.0 + sqrt(1.0 + tangent * tangent)
    return 16.0 * tangent * _evaluate_even_polynomial(_ATAN_COEFFICIENTS, tangent)


@noinline
def _slerp(a: Ptr[f64], b: Ptr[f64], t: float, out: Ptr[f64]) -> None:
    angle = _compute_angle(a, b)
    weight_a, weight_b = 1.0, 0.0
    if angle < _PI - 1e-7:  # opposite quaternions are the same orientation, with no unique arc between them
        sinc_angle = _compute_sinc(angle)
        weight_a = (1.0 - t) * _compute_sinc((1.0 - t) * angle) / sinc_angle
        weight_b = t * _compute_sinc(t * angle) / sinc_angle
    for component in range(4):
        out[component] = weight_a * a[component] + weight_b * b[component]


@inline
def wrap_time(time: float, start: float, period: float, left_limit: bool) -> float:
    """Wrap `time` into [start, start + period), or into (start, start + period] with `left_limit`."""
    wrapped = time - floor((time - start) / period) * period
    return wrapped + period if left_limit and wrapped <= start else wrapped


@inline
def _is_key_passed(curve: Curve, key_index: int, time: float, left_limit: bool) -> bool:
    key_time = curve.keys[key_index * curve.stride]
    return key_time < time or (key_time == time and not left_limit)


@inline
def _count_passed_keys(curve: Curve, time: float, left_limit: bool) -> int:
    """Return the number of keys at or before `time`, or strictly before it with `left_limit`, by binary search."""
    low = high = curve.search_hint
    if low > 0 and not _is_key_passed(curve, low - 1, time, left_limit):
        low = 0
    elif high < curve.key_count and _is_key_passed(curve, high, time, left_limit):
        high = curve.key_count
    while low < high:
        middle = (low + high) >> 1
        if _is_key_passed(curve, middle, time, left_limit):
            low = middle + 1
        else:
            high = middle
    curve.search_hint = low
    return low


@inline
def sample_curve(curve: Curve, time: float, left_limit: bool, out: Ptr[f64]) -> None:
    """Write the value at `time`, or with `left_limit` its limit from below, to `out`, which needs `2 *
    width` elements.
    """
    width, segment_type = curve.width, curve.segment_type
    local_time = wrap_time(time, curve.keys[0], curve.period, left_limit) if curve.period > 0.0 else time
    passed_count = _count_passed_keys(curve, local_time, left_limit)
    key = curve.keys + (passed_count - 1 if passed_count else 0) * curve.stride
    next_key = key + curve.stride
    start, end = key + 1, next_key + 1
    if segment_type == STEP or passed_count == 0 or passed_count == curve.key_count:
        for component in range(width):
            out[component] = start[component]
        return
    s = (local_time - key[0]) / (next_key[0] - key[0])
    start_control, end_control = start + width, start + 2 * width
    if segment_type == LINEAR:
        for component in range(width):
            out[component] = start[component] + s * (end[component] - start[component])
    elif segment_type == HERMITE:
        for component in range(width):
            tangent_term = s * (1.0 - s) * ((1.0 - s) * start_control[component] - s * end_control[component])
            out[component] = (
                start[component] + s * s * (3.0 - 2.0 * s) * (end[component] - start[component]) + tangent_term
            )
    else:
        _slerp(start, end, s, out)
        if segment_type == SQUAD:
            _slerp(start_control, end_control, s, out + width)
            _slerp(out, out + width, 2.0 * s * (1.0 - s), out)


class SampleRequest(Record):
    """`count` times at which to sample `curve`. `out` needs capacity for `count + 1` values."""

    curve: Curve
    count: i64
    times: Ptr[f64]
    out: Ptr[f64]


@kernel
def sample_batch(request: SampleRequest) -> None:
    for index in range(request.count):
        sample_curve(request.curve, request.times[index], False, request.out + index * request.curve.width)
