"""Reference colour transforms in float64, each in the form in which it was published."""

import numpy as np


def encode_srgb(linear):
    linear = np.clip(linear, 0, 1)
    return np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, linear * 12.92)


def decode_srgb(srgb):
    return np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)


def apply_neutral(color):
    """The equations of the Khronos PBR Neutral specification."""
    f90, k_s, k_d = 0.04, 0.76, 0.15
    x = np.min(color, axis=-1, keepdims=True)
    color = color - np.where(x <= 2 * f90, x - x**2 / (4 * f90), f90)
    p = color.max(axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        p_n = 1 - (1 - k_s) ** 2 / (p + 1 - 2 * k_s)
        g = 1 / (k_d * (p - p_n) + 1)
        return np.where(p <= k_s, color, color * p_n / p * g + p_n * (1 - g))


def apply_aces(color):
    """Stephen Hill's fit. The matrices multiply row vectors."""
    v = color @ np.array([[0.59719, 0.07600, 0.02840], [0.35458, 0.90834, 0.13383], [0.04823, 0.01566, 0.83777]])
    v = (v * (v + 0.0245786) - 0.000090537) / (v * (0.983729 * v + 0.4329510) + 0.238081)
    v = v @ np.array([[1.60475, -0.10208, -0.00327], [-0.53108, 1.10813, -0.07276], [-0.07367, -0.00605, 1.07602]])
    return v.clip(0, 1)


def apply_agx(color):
    """AgX in Rec. 2020 with the polynomial sigmoid, as in three.js. The inset and outset multiply row vectors."""
    srgb_from_rec2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
    inset = [[0.856627, 0.137319, 0.111898], [0.095121, 0.761242, 0.076799], [0.048252, 0.101439, 0.811302]]
    inverse_outset = [[0.899797, 0.111421, 0.111421], [0.087200, 0.875576, 0.087200], [0.013003, 0.013003, 0.801379]]
    stops = np.log2(np.maximum(color @ np.linalg.inv(srgb_from_rec2020).T @ inset, 1e-10))
    x = np.interp(stops, (-12.47393, 4.026069), (0, 1))
    encoded = np.polyval([15.5, -40.14, 31.96, -6.868, 0.4298, 0.1191, -0.00232], x) @ np.linalg.inv(inverse_outset)
    return (np.maximum(encoded, 0) ** 2.2 @ srgb_from_rec2020.T).clip(0, 1)


TONE_CURVES = {"neutral": apply_neutral, "aces": apply_aces, "agx": apply_agx, "none": lambda color: color.clip(0, 1)}


def apply_display_transform(radiance, curve="neutral"):
    """Return the display values, from 0 to 1, of the exposed `radiance`."""
    return encode_srgb(TONE_CURVES[curve](np.asarray(radiance, float)))
