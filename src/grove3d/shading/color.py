"""The colour spaces of shaders, and the sRGB transfer functions as shader expressions."""

from enum import IntEnum

from grove3d.core.srgb import SRGB_DECODE_COEFFICIENTS, SRGB_ENCODE_COEFFICIENTS
from grove3d.shading.functions import clamp, evaluate_polynomial, maximum, power, select, sqrt
from grove3d.shading.ir.vectors import Vec, vec


class ColorSpace(IntEnum):
    """What the RGB of a fragment means, and so how it is blended and displayed."""

    DISPLAY = 0
    """sRGB-encoded values, which are blended and shown as they are."""
    LINEAR = 1
    """Linear light that bypasses exposure and tone mapping."""
    RADIANCE = 2
    """Linear light that is exposed and tone mapped."""


def decode_srgb(color: Vec) -> Vec:
    nonlinear = Vec(evaluate_polynomial(channel, SRGB_DECODE_COEFFICIENTS) for channel in color)
    return vec(select(color > 0.04045, nonlinear, color * (1 / 12.92)))


def encode_srgb(color: Vec) -> Vec:
    color = clamp(color)
    nonlinear = Vec(evaluate_polynomial(root, SRGB_ENCODE_COEFFICIENTS) for root in sqrt(sqrt(color)))
    return vec(select(color > 0.0031308, nonlinear, color * 12.92))


def decode_extended_srgb(color: Vec) -> Vec:
    """Decode `color` to five digits, continuing the curve above 1."""
    return vec(select(color > 0.04045, power((color + 0.055) * (1 / 1.055), 2.4), color * (1 / 12.92)))


def encode_extended_srgb(color: Vec) -> Vec:
    """Encode `color` to five digits, continuing the curve above 1."""
    return vec(select(color > 0.0031308, power(color, 1 / 2.4) * 1.055 - 0.055, maximum(color, 0) * 12.92))
