"""The sRGB transfer function (IEC 61966-2-1) and its inverse, on arrays of values from 0 to 1."""

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.attribute_types import NDArray

# Least-squares fits to the nonlinear segment for kernels and shaders, each within 0.2 of an 8-bit step.
SRGB_DECODE_COEFFICIENTS = 0.00117586, 0.0256641, 0.57501888, 0.50030764, -0.10216648
SRGB_ENCODE_COEFFICIENTS = -0.07370341, 0.26577215, 0.93721979, -0.12954741
"""A polynomial in the fourth root of the linear value."""


def decode_srgb(values: ArrayLike) -> NDArray:
    """Return the linear equivalents of the sRGB-encoded `values`, clamped to [0, 1]."""
    clamped = np.clip(values, 0, 1)
    return np.asarray(np.where(clamped <= 0.04045, clamped / 12.92, ((clamped + 0.055) / 1.055) ** 2.4).clip(0, 1))


def encode_srgb(values: ArrayLike) -> NDArray:
    """Return the sRGB encoding of the linear `values`, clamped to [0, 1]."""
    clamped = np.clip(values, 0, 1)
    return np.asarray(np.where(clamped <= 0.0031308, clamped * 12.92, 1.055 * clamped ** (1 / 2.4) - 0.055).clip(0, 1))
