"""The built-in functions of the shading language. Each accepts scalars and, componentwise, vectors.

Transcendental functions use range reduction and polynomial approximation, so all back ends evaluate the same formula.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import (
    Operand,
    Scalar,
    ValueKind,
    bitcast,
    build_binary,
    build_unary,
    convert,
    make_constant,
)
from grove3d.shading.ir.vectors import Vec, VecLike, dot, map_components, vec

V = TypeVar("V", Scalar, Vec)

_MANTISSA_BITS = 23
_EPSILON = 1e-37


def _apply_componentwise(function: Callable[..., Scalar], first: V, *others: Any) -> V:
    result: V = map_components(function, first, *others)
    return result


def minimum(a: V, b: VecLike) -> V:
    """Return the componentwise minimum of `a` and `b`, or `b` where either is NaN."""
    return _apply_componentwise(lambda x, y: build_binary("minimum", x, y), a, b)


def maximum(a: V, b: VecLike) -> V:
    """Return the componentwise maximum of `a` and `b`, or `b` where either is NaN."""
    return _apply_componentwise(lambda x, y: build_binary("maximum", x, y), a, b)


def clamp(value: V, low: VecLike = 0, high: VecLike = 1) -> V:
    """Limit `value` to the range from `low` to `high`. NaN gives `low`."""
    return minimum(maximum(value, low), high)


def select(condition: Any, a: Any, b: Any) -> Any:
    """Return `a` where `condition` is true, and `b` elsewhere."""
    return map_components(graph.build_select, condition, a, b)


def mix(a: Any, b: Any, share: Any) -> Any:
    """Interpolate linearly from `a`, where `share` is 0, to `b`, where it is 1."""
    return map_components(lambda x, y, t: (make_constant(y) - x) * t + x, a, b, share)


def floor(value: V) -> V:
    return _apply_componentwise(lambda x: build_unary("floor", x), value)


def fract(value: V) -> V:
    return value - floor(value)


def sqrt(value: V) -> V:
    return _apply_componentwise(lambda x: build_unary("sqrt", x), value)


def step(edge: VecLike, value: V) -> V:
    """Return 0 where `value` < `edge`, and 1 elsewhere."""
    return _apply_componentwise(lambda x, e: convert(make_constant(x) >= e, ValueKind.FLOAT), value, edge)


def smoothstep(low: VecLike, high: VecLike, value: V) -> V:
    t = clamp(_apply_componentwise(lambda x, a, b: (make_constant(x) - a) / (make_constant(b) - a), value, low, high))
    return t * t * (3 - 2 * t)


def length(vector: VecLike) -> Scalar:
    return sqrt(dot(vector, vector))


def normalize(vector: VecLike) -> Vec:
    """Return `vector` scaled to unit length. A zero vector stays zero."""
    return vec(vector) * (1 / sqrt(dot(vec(vector, _EPSILON), vec(vector, 1))))


def cross(a: VecLike, b: VecLike) -> Vec:
    a, b = vec(a), vec(b)
    return a.yzx * b.zxy - a.zxy * b.yzx


def reflect(incoming: VecLike, normal: VecLike) -> Vec:
    """Reflect the direction `incoming` in the plane with the unit `normal`, as in GLSL."""
    return vec(incoming) - vec(normal) * (2 * dot(incoming, normal))


def evaluate_polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Evaluate a polynomial at `x` by Horner's method. `coefficients` start at the constant term."""
    result = make_constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _exp2(value: Operand) -> Scalar:
    x = clamp(convert(value, ValueKind.FLOAT), -126, 127)
    exponent = build_unary("nearest", x)
    series = evaluate_polynomial(x - exponent, [math.log(2) ** n / math.factorial(n) for n in range(6)])
    return series * bitcast((convert(exponent, ValueKind.INT) + 127) << _MANTISSA_BITS, ValueKind.FLOAT)


def _log2(value: Operand) -> Scalar:
    # Split into a power of two and a factor within sqrt(2) of 1, whose logarithm is a short series in (m-1)/(m+1).
    bits = bitcast(convert(value, ValueKind.FLOAT), ValueKind.INT)
    exponent = (bits - 0x3F3504F3) >> _MANTISSA_BITS  # the bits of sqrt(1/2)
    mantissa = bitcast(bits - (exponent << _MANTISSA_BITS), ValueKind.FLOAT)
    ratio = (mantissa - 1) / (mantissa + 1)
    return ratio * evaluate_polynomial(ratio * ratio, [2 / math.log(2) / n for n in (1, 3, 5)]) + exponent


def exp2(value: V) -> V:
    return _apply_componentwise(_exp2, value)


def log2(value: V) -> V:
    """Return the base-2 logarithm of a positive `value`. Zero gives -127."""
    return _apply_componentwise(_log2, value)


def exp(value: V) -> V:
    return _apply_componentwise(lambda x: _exp2(x * math.log2(math.e)), value)


def log(value: V) -> V:
    return log2(value) * math.log(2)


def power(base: V, exponent: VecLike) -> V:
    """Return `base` to the power `exponent`. A negative `base` counts as 0, and 0 to the power 0 is 1."""

    def compute_component(x: Operand, y: Operand) -> Scalar:
        logarithm = graph.build_select(make_constant(x) > 0, _log2(x), -1e30)
        scaled = logarithm * y
        # Flush negligible results to 0 before they become denormal, which is very slow on some CPUs.
        return graph.build_select(scaled > -60, _exp2(maximum(scaled, -60)), 0)

    return _apply_componentwise(compute_component, base, exponent)


def sin(radians: V) -> V:
    def compute_component(x: Operand) -> Scalar:
        phase = abs(fract(make_constant(x) * (0.5 / math.pi) - 0.25) - 0.5) - 0.25  # in periods, reduced to -1/4..1/4
        coefficients = [(-1) ** n * math.tau ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(6)]
        return phase * evaluate_polynomial(phase * phase, coefficients)

    return _apply_componentwise(compute_component, radians)


def cos(radians: V) -> V:
    return sin(_apply_componentwise(lambda x: make_constant(x) + math.pi / 2, radians))


def atan2(y: V, x: VecLike) -> V:
    def compute_component(rise: Operand, run: Operand) -> Scalar:
        abs_y, abs_x = abs(make_constant(rise)), abs(make_constant(run))
        slope = minimum(abs_y, abs_x) / maximum(maximum(abs_y, abs_x), _EPSILON)
        half_tangent = slope / (1 + sqrt(1 + slope * slope))  # tan(angle / 2), for which the series converges quickly
        coefficients = [2 * (-1) ** n / (2 * n + 1) for n in range(7)]
        angle = half_tangent * evaluate_polynomial(half_tangent * half_tangent, coefficients)
        angle = graph.build_select(abs_y > abs_x, math.pi / 2 - angle, angle)
        angle = graph.build_select(make_constant(run) < 0, math.pi - angle, angle)
        return graph.build_select(make_constant(rise) < 0, -angle, angle)

    return _apply_componentwise(compute_component, y, x)


def repeat(count: Operand, initial: Any, body: Callable[[Scalar, Any], Any]) -> Any:
    """Compute `value = body(index, value)` `count` times, starting from `initial`, a scalar or a vector.

    `count` is a number or a uniform. A plain `for` loop works too, and is unrolled.
    """
    if isinstance(count, Scalar) and count.is_varying:
        raise TypeError("count must be a number or a uniform, got a value that varies by vertex or pixel")
    is_scalar = not hasattr(initial, "__len__")
    initial_components = [convert(component, ValueKind.FLOAT) for component in vec(initial)]

    def build_iteration(index: Scalar, values: list[Scalar]) -> Sequence[Scalar]:
        return vec(body(index, values[0] if is_scalar else Vec(values))).components

    results = graph.build_loop(count, initial_components, build_iteration)
    return results[0] if is_scalar else Vec(results)
