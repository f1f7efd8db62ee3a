"""Tone curves, as shader expressions. Each maps exposed linear sRGB radiance to linear display light."""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto

import numpy as np

from grove3d.shading.color import encode_extended_srgb, encode_srgb
from grove3d.shading.functions import clamp, evaluate_polynomial, exp2, log2, maximum, minimum, mix, power, sqrt
from grove3d.shading.ir.vectors import Vec, dot, vec


class ToneMapping(StrEnum):
    """The curve that fits the radiance of physical materials to the display's range.

    NEUTRAL is Khronos PBR Neutral, ACES is Stephen Hill's fit of the ACES transforms, AGX is AgX with its default
    contrast, and NONE clips each channel at 1.
    """

    NEUTRAL = auto()
    ACES = auto()
    AGX = auto()
    NONE = auto()


_MAX_RADIANCE = 1e6
"""Every curve has reached white below this value, whose square is still finite."""

_MAX_INVERTED_LIGHT = 0.75
"""Brighter display light is not inverted exactly: its radiance would grow without bound, and wash out tinted glass."""

# Khronos PBR Neutral: F90, Ks and Kd of the specification.
_FRESNEL_OFFSET = 0.04
_COMPRESSION_START = 0.8 - _FRESNEL_OFFSET
_DESATURATION = 0.15

# Stephen Hill's ACES fit. The matrices include the saturation steps of the two transforms.
_ACES_FROM_SRGB = (0.59719, 0.35458, 0.04823), (0.07600, 0.90834, 0.01566), (0.02840, 0.13383, 0.83777)
_SRGB_FROM_ACES = (1.60475, -0.53108, -0.07367), (-0.10208, 1.10813, -0.00605), (-0.00327, -0.07276, 1.07602)
_ACES_NUMERATOR = -0.000090537, 0.0245786, 1
_ACES_DENOMINATOR = 0.238081, 0.4329510, 0.983729

# Troy Sobotka's AgX in Rec. 2020 primaries, with Benjamin Wrensch's polynomial for its sigmoid.
_SRGB_FROM_REC2020 = (1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)
_AGX_INSET = (0.8566272, 0.0951212, 0.0482516), (0.1373190, 0.7612420, 0.1014390), (0.1118982, 0.0767994, 0.8113024)
_AGX_INVERSE_OUTSET = (
    (0.8997970, 0.0871996, 0.0130034),
    (0.1114210, 0.8755756, 0.0130034),
    (0.1114210, 0.0871996, 0.8013794),
)
_AGX_MIN_STOPS, _AGX_MAX_STOPS = -12.47393, 4.026069
_AGX_SIGMOID = -0.00232, 0.1191, 0.4298, -6.868, 31.96, -40.14, 15.5
_AGX_GAMMA = 2.2


def _transform_color(matrix: Sequence[Sequence[float]], color: Vec) -> Vec:
    return Vec(dot(color, row) for row in matrix)


def _apply_neutral(color: Vec) -> Vec:
    darkest = minimum(minimum(minimum(color.r, color.g), color.b), 2 * _FRESNEL_OFFSET)
    color = color - (darkest - darkest * darkest * (0.25 / _FRESNEL_OFFSET))
    # At the start of compression the following steps are the identity, so darker colours need no branch.
    peak = maximum(maximum(maximum(color.r, color.g), color.b), _COMPRESSION_START)
    compressed_peak = 1 - (1 - _COMPRESSION_START) ** 2 / (peak + (1 - 2 * _COMPRESSION_START))
    saturation = 1 / (_DESATURATION * (peak - compressed_peak) + 1)
    return vec(mix(compressed_peak, color * (compressed_peak / peak), saturation))


def _apply_aces(color: Vec) -> Vec:
    compressed = Vec(
        evaluate_polynomial(channel, _ACES_NUMERATOR) / evaluate_polynomial(channel, _ACES_DENOMINATOR)
        for channel in _transform_color(_ACES_FROM_SRGB, color)
    )
    return _transform_color(_SRGB_FROM_ACES, compressed)


def _apply_agx(color: Vec) -> Vec:
    stops = log2(_transform_color((_AGX_INSET @ np.linalg.inv(_SRGB_FROM_REC2020)).tolist(), color))
    normalized = clamp((stops - _AGX_MIN_STOPS) * (1 / (_AGX_MAX_STOPS - _AGX_MIN_STOPS)))
    compressed = Vec(evaluate_polynomial(channel, _AGX_SIGMOID) for channel in normalized)
    encoded = _transform_color(np.linalg.inv(_AGX_INVERSE_OUTSET).tolist(), compressed)
    return _transform_color(_SRGB_FROM_REC2020, power(encoded, _AGX_GAMMA))


def _invert_neutral(light: Vec) -> Vec:
    """Restore the offset only, so that a colour is exact below the start of compression."""
    darkest = minimum(minimum(minimum(light.r, light.g), light.b), _FRESNEL_OFFSET)
    return light + (sqrt(darkest * (4 * _FRESNEL_OFFSET)) - darkest)


def _invert_aces(light: Vec) -> Vec:
    compressed = _transform_color(np.linalg.inv(_SRGB_FROM_ACES).tolist(), _limit_peak(light))
    c, b, a = (top - compressed * bottom for top, bottom in zip(_ACES_NUMERATOR, _ACES_DENOMINATOR, strict=True))
    return _transform_color(np.linalg.inv(_ACES_FROM_SRGB).tolist(), (sqrt(b * b - a * c * 4) - b) / (a * 2))


def _invert_agx(light: Vec) -> Vec:
    encoded = power(_transform_color(np.linalg.inv(_SRGB_FROM_REC2020).tolist(), _limit_peak(light)), 1 / _AGX_GAMMA)
    # The inverse of the sigmoid is fitted in the square root of its value, up to that of _MAX_INVERTED_LIGHT.
    inputs = np.linspace(0.02, 0.85, 256)
    coefficients = np.polyfit(np.sqrt(np.polyval(_AGX_SIGMOID[::-1], inputs)), inputs, 9)[::-1].tolist()
    normalized = Vec(evaluate_polynomial(x, coefficients) for x in sqrt(_transform_color(_AGX_INVERSE_OUTSET, encoded)))
    inset = exp2(mix(_AGX_MIN_STOPS, _AGX_MAX_STOPS, normalized))
    return _transform_color((_SRGB_FROM_REC2020 @ np.linalg.inv(_AGX_INSET)).tolist(), inset)


def _limit_peak(light: Vec) -> Vec:
    peak = maximum(maximum(maximum(light.r, light.g), light.b), _MAX_INVERTED_LIGHT)
    return light * (_MAX_INVERTED_LIGHT / peak)


_INVERSE_CURVES: dict[ToneMapping, Callable[[Vec], Vec]] = {
    ToneMapping.NEUTRAL: _invert_neutral,
    ToneMapping.ACES: _invert_aces,
    ToneMapping.AGX: _invert_agx,
    ToneMapping.NONE: lambda light: light,
}
_CURVES: dict[ToneMapping, Callable[[Vec], Vec]] = {
    ToneMapping.NEUTRAL: _apply_neutral,
    ToneMapping.ACES: _apply_aces,
    ToneMapping.AGX: _apply_agx,
    ToneMapping.NONE: lambda color: color,
}

ToneCurve = ToneMapping | None
"""None is the identity, without clipping, for frames that output linear colour."""
TONE_CURVES: tuple[ToneCurve, ...] = (*ToneMapping, None)


def apply_tone_curve(curve: ToneCurve, radiance: Vec) -> Vec:
    """Return the linear display light for the exposed RGB `radiance`."""
    return radiance if curve is None else clamp(_CURVES[curve](clamp(radiance, 0, _MAX_RADIANCE)))


def invert_tone_curve(curve: ToneMapping, light: Vec) -> Vec:
    """Return an exposed radiance that `curve` maps to the linear display `light`, or near it for bright colours."""
    return maximum(_INVERSE_CURVES[curve](clamp(light)), 0)


def encode_display_light(curve: ToneCurve, light: Vec) -> Vec:
    """Return the display values of the linear `light`. They exceed 1 only if `curve` is None."""
    return encode_extended_srgb(light) if curve is None else encode_srgb(light)


def apply_display_transform(curve: ToneCurve, radiance: Vec) -> Vec:
    """Tone-map and encode the exposed RGB `radiance`."""
    return encode_display_light(curve, apply_tone_curve(curve, radiance))
