"""Separation of a panorama's sun, so that a directional light can replace it and cast shadows."""

import math
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.rendering.lighting.panorama_resampling import compute_directions, compute_solid_angles, resize_panorama

_SUN_RADIUS = math.radians(4)
"""Includes the glare round the sun in a photograph."""
_MIN_SUN_CONTRAST = 16
"""The least ratio of a sun's peak radiance to that of the sky round it."""
_MIN_ENERGY_FRACTION = 0.1
"""The least fraction of a panorama's energy that makes a sun."""
_SEARCH_HEIGHT = 64
_LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)


class Sun(NamedTuple):
    """The unit `direction` towards a sun, and its RGB `irradiance` on a surface that faces it."""

    direction: NDArray
    irradiance: NDArray


def extract_sun(panorama: NDArray) -> tuple[NDArray, Sun | None]:
    """Return `panorama` without its sun, and the sun. A sun is a small source with much of the total energy."""
    height, width = panorama.shape[:2]
    if min(height, width // 2) < _SEARCH_HEIGHT:  # a texel is as large as a sun
        return panorama, None
    overview = resize_panorama(panorama, _SEARCH_HEIGHT) @ _LUMINANCE_WEIGHTS
    total_energy = overview.sum(axis=1, dtype=float) @ compute_solid_angles(*overview.shape)
    center = compute_directions(*np.array(np.unravel_index(overview.argmax(), overview.shape)), *overview.shape)
    window, directions = _find_window(center, 3 * _SUN_RADIUS, height, width)
    radiance = panorama[window]
    luminance = radiance @ _LUMINANCE_WEIGHTS
    solid_angles = compute_solid_angles(height, width)[window[0]]

    # The sun is the radiance above that of the sky in a ring round its centroid.
    is_core = (luminance > luminance.max() / 2) & (directions @ center > math.cos(1.5 * _SUN_RADIUS))
    if not is_core.any():
        return panorama, None
    cosines = directions @ _compute_centroid(directions, luminance * solid_angles * is_core)
    is_sun = cosines >= math.cos(_SUN_RADIUS)
    sky_luminance = np.quantile(luminance[~is_sun & (cosines > math.cos(2 * _SUN_RADIUS))], 0.75)
    sun_luminance = np.maximum(luminance - sky_luminance, 0) * is_sun
    energies = sun_luminance * solid_angles
    if luminance.max() < _MIN_SUN_CONTRAST * sky_luminance or energies.sum() <= _MIN_ENERGY_FRACTION * total_energy:
        return panorama, None
    sun_radiance = radiance * (sun_luminance / np.maximum(luminance, 1e-30))[..., None]
    sky = panorama.copy()
    sky[window] = radiance - sun_radiance
    return sky, Sun(_compute_centroid(directions, energies), (sun_radiance * solid_angles[..., None]).sum(axis=(0, 1)))


def _find_window(center: NDArray, radius: float, height: int, width: int) -> tuple[tuple[NDArray, ...], NDArray]:
    """Return the indices of a rectangle of texels that covers `radius` about `center`, and the texels' directions."""
    polar, azimuth = math.acos(center[1]), math.atan2(center[2], center[0])
    rows = np.flatnonzero(abs((np.arange(height) + 0.5) * (math.pi / height) - polar) <= radius)
    contains_pole = min(polar, math.pi - polar) <= radius
    half_width = math.pi if contains_pole else math.asin(math.sin(radius) / math.sin(polar))
    offsets = ((np.arange(width) + 0.5) * (math.tau / width) - azimuth) % math.tau - math.pi
    window = np.ix_(rows, np.flatnonzero(abs(offsets) <= half_width))
    return window, compute_directions(window[0], window[1], height, width)


def _compute_centroid(directions: NDArray, weights: NDArray) -> NDArray:
    total = np.tensordot(weights, directions, 2)
    return np.asarray(total / np.linalg.norm(total))
