"""Weighted sums of texels as shader graph nodes: one filter for each TexelEncoding."""

from abc import ABC, abstractmethod

from grove3d.rendering.backends.common.loop_fission import mark_phase_boundary
from grove3d.rendering.backends.common.texel_encoding import (
    HDR_EXPONENT_BIAS,
    HDR_EXPONENT_SHIFT,
    HDR_MANTISSA_BITS,
    HDR_MANTISSA_MASK,
)
from grove3d.shading.color import decode_srgb
from grove3d.shading.features import TexelEncoding
from grove3d.shading.functions import maximum
from grove3d.shading.ir.graph import Scalar, ValueKind, bitcast, convert, make_constant
from grove3d.shading.ir.memory_ops import multiply_high_u16, shift_left_8_u16
from grove3d.shading.ir.vectors import Vec, vec

FIXED_ONE = 65536
FRACTION_MASK = FIXED_ONE - 1
_ODD_BYTES = ~0x00FF00FF
_FLOAT_MANTISSA_BITS = 23
_SRGB_CURVATURE = 0.841, 0.644
"""A fit of half the second derivative of sRGB decoding, as a constant and a slope, over random bilinear samples."""

TexelSum = list[Scalar]
"""The accumulators of a filter, each of which is additive."""


def add_sums(a: TexelSum, b: TexelSum) -> TexelSum:
    return [x + y for x, y in zip(a, b, strict=True)]


class TexelFilter(ABC):
    """Accumulates texels of one encoding. Weights are in the filter's own format, and None means 1."""

    @abstractmethod
    def get_full_weight(self) -> Scalar | None:
        """Return the first weight of `split_weight` at a fraction of 0, so that a skipped tap rounds the same."""

    @abstractmethod
    def split_weight(self, position: Scalar, weight: Scalar | None) -> tuple[Scalar, Scalar]:
        """Split `weight` between the texels before and after the 16.16 `position`."""

    @abstractmethod
    def scale_texel(self, bits: Scalar, weight: Scalar | None) -> TexelSum:
        """Return the contribution of the texel `bits`."""

    @abstractmethod
    def resolve_sum(self, total: TexelSum) -> Vec:
        """Return the RGBA of `total`, whose weights sum to 1."""


class _UnormFilter(TexelFilter):
    """Sums two 8.8 fixed-point channels in each 32-bit lane (SWAR): red with blue, and green with alpha."""

    def get_full_weight(self) -> Scalar:
        return make_constant(-1, ValueKind.INT)

    def split_weight(self, position: Scalar, weight: Scalar | None) -> tuple[Scalar, Scalar]:
        upper_weight = position << 16 | position & FRACTION_MASK
        if weight is None:
            return upper_weight ^ -1, upper_weight
        upper_weight = multiply_high_u16(upper_weight, weight)
        return weight - upper_weight, upper_weight

    def scale_texel(self, bits: Scalar, weight: Scalar | None) -> TexelSum:
        return _scale_halves(_split_halves(bits), weight)

    def resolve_sum(self, total: TexelSum) -> Vec:
        return _round_to_bytes(mark_phase_boundary(total))


class _SrgbFilter(_UnormFilter):
    """Filters sRGB bytes in linear light, by a second-order Taylor expansion of decoding about their mean.

    It sums the bytes and their squares, which takes a quarter of the operations of decoding each texel. The result is
    exact for equal texels, and within 5 sRGB steps at any contrast.
    """

    def scale_texel(self, bits: Scalar, weight: Scalar | None) -> TexelSum:
        halves = _split_halves(bits)
        weighted = _scale_halves(halves, weight)
        return [*weighted, *map(multiply_high_u16, weighted, halves)]

    def resolve_sum(self, total: TexelSum) -> Vec:
        total = mark_phase_boundary(total)
        rounded, full_scale = _round_to_bytes(total[:2]), 255 * 256
        mean = _unpack_rgb_halves(total[:2]) * (1 / full_scale)
        variance = maximum(_unpack_rgb_halves(total[2:]) * (FIXED_ONE / full_scale**2) - mean * mean, 0)
        constant, slope = _SRGB_CURVATURE
        return vec(decode_srgb(rounded.rgb) + variance * (mean * slope + constant), rounded.a)


def _split_halves(bits: Scalar) -> TexelSum:
    return [shift_left_8_u16(bits), bits & _ODD_BYTES]


def _scale_halves(halves: TexelSum, weight: Scalar | None) -> TexelSum:
    return halves if weight is None else [multiply_high_u16(half, weight) for half in halves]


def _round_to_bytes(halves: TexelSum) -> Vec:
    even, odd = (half + 0x00800080 for half in halves)
    return vec(even >> 8 & 255, odd >> 8 & 255, even >> 24 & 255, odd >> 24 & 255) * (1 / 255)


def _unpack_rgb_halves(halves: TexelSum) -> Vec:
    even, odd = halves
    return vec(even & FRACTION_MASK, odd & FRACTION_MASK, even >> 16 & FRACTION_MASK)


class _HdrFilter(TexelFilter):
    """Sums RGB9E5 texels as floats. Mantissas are not shifted, and constant factors are applied once to the sum."""

    _FLOAT_EXPONENT_BASE = 96
    """A texel's exponent is added to this float32 exponent field, whose low five bits are 0."""

    def get_full_weight(self) -> None:
        return None

    def split_weight(self, position: Scalar, weight: Scalar | None) -> tuple[Scalar, Scalar]:
        weight = make_constant(1) if weight is None else weight
        upper_weight = convert(position & FRACTION_MASK, ValueKind.FLOAT) * (1 / FIXED_ONE) * weight
        return weight - upper_weight, upper_weight

    def scale_texel(self, bits: Scalar, weight: Scalar | None) -> TexelSum:
        exponent_field = bits >> HDR_EXPONENT_SHIFT - _FLOAT_MANTISSA_BITS & 31 << _FLOAT_MANTISSA_BITS
        scale = bitcast(exponent_field | self._FLOAT_EXPONENT_BASE << _FLOAT_MANTISSA_BITS, ValueKind.FLOAT)
        scale = scale if weight is None else scale * weight
        return [(bits & HDR_MANTISSA_MASK << channel * HDR_MANTISSA_BITS) * scale for channel in range(3)]

    def resolve_sum(self, total: TexelSum) -> Vec:
        exponent = 127 - self._FLOAT_EXPONENT_BASE - HDR_EXPONENT_BIAS
        factors = [2.0 ** (exponent - channel * HDR_MANTISSA_BITS) for channel in range(3)]
        return vec(Vec(mark_phase_boundary(total)) * factors, 1)


TEXEL_FILTERS: dict[TexelEncoding, TexelFilter] = {
    TexelEncoding.UNORM: _UnormFilter(),
    TexelEncoding.SRGB: _SrgbFilter(),
    TexelEncoding.HDR: _HdrFilter(),
}
