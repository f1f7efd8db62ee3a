"""Synthetic panoramas, and brute-force integration over them."""

import numpy as np


def compute_texel_directions(height, width=None):
    width = width or 2 * height
    u, v = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    radius, azimuth = np.sin(v * np.pi), (u - 0.5) * 2 * np.pi
    return np.dstack([radius * np.cos(azimuth), np.cos(v * np.pi), radius * np.sin(azimuth)])


def compute_texel_areas(height, width):
    return np.repeat(-np.diff(np.cos(np.linspace(0, np.pi, height + 1))) * 2 * np.pi / width, width)


def make_panorama(compute_radiance, height=128):
    return compute_radiance(compute_texel_directions(height)).astype(np.float32)


def add_disc(panorama, direction, radius_degrees, radiance):
    cosines = compute_texel_directions(*panorama.shape[:2]) @ direction / np.linalg.norm(direction)
    return (panorama + (cosines > np.cos(np.radians(radius_degrees)))[..., None] * np.array(radiance)).astype(
        np.float32
    )


def integrate_lobe(panorama, directions, roughness):
    """Return the mean of `panorama` about each of `directions`, weighted by the GGX distribution and the cosine."""
    cosines = directions @ compute_texel_directions(*panorama.shape[:2]).reshape(-1, 3).T
    n_dot_h_squared = (1 + cosines) / 2
    weights = (
        cosines.clip(0) / (1 + n_dot_h_squared * (roughness**4 - 1)) ** 2 * compute_texel_areas(*panorama.shape[:2])
    )
    return weights @ panorama.reshape(-1, 3) / weights.sum(axis=1, keepdims=True)


GRADIENT = make_panorama(lambda directions: (1 + directions) * 0.4, 32)
