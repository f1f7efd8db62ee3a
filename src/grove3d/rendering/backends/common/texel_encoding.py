"""Kernel helpers that convert between 32-bit texels and floats, for each TexelEncoding.

An HDR texel has three 9-bit mantissas, red lowest, below a shared 5-bit exponent (RGB9E5). A channel's value is
`mantissa * 2 ** (exponent - HDR_EXPONENT_BIAS)`.
"""

from typing import NamedTuple

from grove3d.core.srgb import SRGB_DECODE_COEFFICIENTS, SRGB_ENCODE_COEFFICIENTS
from grove3d.jit import Ptr, f32, i32, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    absolute,
    float_bits_to_int,
    floats,
    gather,
    ints,
    lane_index,
    maximum,
    minimum,
    rint,
    sqrt,
    store_masked,
    where,
)
from grove3d.rendering.backends.common.pixels import unpack_channel
from grove3d.shading.features import TexelEncoding

HDR_MANTISSA_BITS = 9
HDR_MANTISSA_MASK = (1 << HDR_MANTISSA_BITS) - 1
HDR_EXPONENT_SHIFT = 3 * HDR_MANTISSA_BITS
HDR_EXPONENT_BIAS = 20
"""The bias in graphics APIs is 24, whose maximum of 65,408 would clamp the sun in a panorama."""
_MAX_EXPONENT = 31
HDR_MAX = HDR_MANTISSA_MASK * 2.0 ** (_MAX_EXPONENT - HDR_EXPONENT_BIAS)
_SRGB, _HDR = int(TexelEncoding.SRGB), int(TexelEncoding.HDR)


class Texels(NamedTuple):
    """Sixteen decoded texels. `alpha`, and UNORM colours, range from 0 to 255."""

    red: Floats
    green: Floats
    blue: Floats
    alpha: Floats


@inline
def _decode_srgb_byte(byte: Floats) -> Floats:
    c0, c1, c2, c3, c4 = SRGB_DECODE_COEFFICIENTS
    x = byte * (1 / 255)
    return where(x > 0.04045, (((x * c4 + c3) * x + c2) * x + c1) * x + c0, x * (1 / 12.92))


@inline
def _encode_srgb_byte(linear: Floats) -> Floats:
    c0, c1, c2, c3 = SRGB_ENCODE_COEFFICIENTS
    root = sqrt(sqrt(linear))
    return where(linear > 0.0031308, ((root * c3 + c2) * root + c1) * root + c0, linear * 12.92) * 255.0


@inline
def _compute_power_of_two(exponent: Ints) -> Floats:
    """Return 2 to the power of `exponent`, from 0 to 31. Bit 31 converts as a negative number."""
    return absolute(floats(ints(1) << exponent))


@inline
def decode_texels(bits: Ints, encoding: int) -> Texels:
    """Return the texels `bits` as values that can be averaged, which for SRGB is in linear light."""
    if encoding == _HDR:
        scale = _compute_power_of_two(bits >> HDR_EXPONENT_SHIFT & _MAX_EXPONENT) * (1 / (1 << HDR_EXPONENT_BIAS))
        return Texels(
            floats(bits & HDR_MANTISSA_MASK) * scale,
            floats(bits >> HDR_MANTISSA_BITS & HDR_MANTISSA_MASK) * scale,
            floats(bits >> 2 * HDR_MANTISSA_BITS & HDR_MANTISSA_MASK) * scale,
            floats(255.0),
        )
    red, green, blue = unpack_channel(bits, 0), unpack_channel(bits, 1), unpack_channel(bits, 2)
    if encoding == _SRGB:
        red, green, blue = _decode_srgb_byte(red), _decode_srgb_byte(green), _decode_srgb_byte(blue)
    return Texels(red, green, blue, unpack_channel(bits, 3))


@inline
def _round_to_even(values: Floats) -> Ints:
    """Round half to even. Always rounding halves up would brighten each mip level."""
    return ints(rint(values))


@inline
def _clamp_radiance(values: Floats) -> Floats:
    return minimum(maximum(values, 0.0), HDR_MAX)


@inline
def encode_hdr_texels(red: Floats, green: Floats, blue: Floats) -> Ints:
    """Return RGB9E5 texels. Channels are clamped from 0 to HDR_MAX, and NaN becomes 0."""
    red, green, blue = _clamp_radiance(red), _clamp_radiance(green), _clamp_radiance(blue)
    # The factor selects the next exponent where the largest mantissa would round up to 512.
    largest = maximum(maximum(red, green), blue) * (512 / 511.49)
    float_exponent = (float_bits_to_int(largest) >> 23) - 127
    exponent = maximum(float_exponent + (HDR_EXPONENT_BIAS - HDR_MANTISSA_BITS + 1), 0)
    scale = _compute_power_of_two(_MAX_EXPONENT - exponent) * (1 / (1 << _MAX_EXPONENT - HDR_EXPONENT_BIAS))
    return (
        _round_to_even(red * scale)
        | _round_to_even(green * scale) << HDR_MANTISSA_BITS
        | _round_to_even(blue * scale) << 2 * HDR_MANTISSA_BITS
        | exponent << HDR_EXPONENT_SHIFT
    )


@inline
def encode_texels(texels: Texels, encoding: int) -> Ints:
    """Invert `decode_texels`."""
    red, green, blue, alpha = texels
    if encoding == _HDR:
        return encode_hdr_texels(red, green, blue)
    if encoding == _SRGB:
        red, green, blue = _encode_srgb_byte(red), _encode_srgb_byte(green), _encode_srgb_byte(blue)
    return _round_to_even(red) | _round_to_even(green) << 8 | _round_to_even(blue) << 16 | _round_to_even(alpha) << 24


@kernel
def encode_hdr_image(
    pixels: Ptr[f32], width: int, height: int, channel_count: int, texels: Ptr[i32], start: int, row_stride: int
) -> None:
    """Encode the first three channels of `pixels`. Row y goes to `texels[start + y * row_stride]`."""
    for y in range(height):
        source, target = pixels + y * width * channel_count, texels + (start + y * row_stride)
        for x in range(0, width, LANES):
            index = minimum(lane_index() + x, width - 1) * channel_count
            bits = encode_hdr_texels(gather(source, index), gather(source + 1, index), gather(source + 2, index))
            store_masked(target, x, bits, lane_index() < width - x)
