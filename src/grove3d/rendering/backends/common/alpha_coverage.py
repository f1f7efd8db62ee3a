"""Coverage-preserving mipmaps: scales each level's alpha so that an alpha test passes the same area as in level 0.

The mean of a sparse cut-out's alpha is below the threshold, so foliage and fences would otherwise vanish with distance.
Only texels that average contrasting alphas are scaled: the contours of smooth alpha are already in the right position.
"""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.common.mipmaps import fill_gutters, generate_mipmaps, get_level_texels
from grove3d.rendering.backends.common.records import PackedTexture
from grove3d.shading.features import TexelEncoding
from grove3d.shading.modes import Wrap

_SAMPLE_COUNT = 1 << 13
_TOLERANCE = 0.12
"""The relative error in the covered or the uncovered area up to which a level is left unchanged."""
_DITHER_AMPLITUDE = 8
"""The largest change in alpha, of 255, that breaks ties where a fine regular pattern has averaged to one value."""
_MIN_RELATIVE_VARIANCE = 0.1
"""The variance of the alphas under a texel above which it is scaled, relative to that of a mix of only 0 and 255."""
_SQUARES = np.arange(256) ** 2 / 255
_MAX_SMOOTH_MEAN_SQUARE = (_SQUARES + _MIN_RELATIVE_VARIANCE * (np.arange(256) - _SQUARES) + 0.75).astype(np.uint8)
"""By mean alpha, the largest mean square that is not scaled. The constant term allows for rounding."""
_MAX_LOG2_SCALE, _BISECTION_STEPS = 8, 13


class _BilinearTaps(NamedTuple):
    """The (4, N) taps of one level at the sample points."""

    values: NDArray
    is_scaled: NDArray
    weights: NDArray

    @classmethod
    def from_alpha(cls, alpha: NDArray, is_scaled: NDArray) -> "_BilinearTaps":
        """The arrays are (layers, rows, columns), and their rows and columns have a gutter."""
        layer_points, y_points, x_points = _get_sample_points()
        v, y = np.modf(y_points * (alpha.shape[1] - 2) + 0.5)
        u, x = np.modf(x_points * (alpha.shape[2] - 2) + 0.5)
        layer, y, x = (layer_points * len(alpha)).astype(int), y.astype(int), x.astype(int)
        index = layer, y + np.array([[0], [0], [1], [1]]), x + np.array([[0], [1], [0], [1]])
        weights = [y_weight * x_weight for y_weight in (1 - v, v) for x_weight in (1 - u, u)]
        return cls(alpha[index].astype(np.float32), is_scaled[index], np.array(weights, np.float32))

    def filter_alpha(self, scale: float = 1) -> NDArray:
        samples: NDArray = (_scale_alpha(self.values, self.is_scaled, scale) * self.weights).sum(axis=0)
        return samples


def preserve_alpha_coverage(texture: PackedTexture, threshold: int, wrap: tuple[Wrap, ...]) -> None:
    """Rescale alpha in the levels after the first, for a test that passes from `threshold` (1 to 255) upwards.

    The gutters must be filled before, and again afterwards.
    """
    cutoff, base_alpha = threshold - 0.5, _get_alpha(texture, 0)
    finer_samples = _BilinearTaps.from_alpha(base_alpha, np.broadcast_to(False, base_alpha.shape)).filter_alpha()
    coverage = np.count_nonzero(finer_samples >= cutoff) / _SAMPLE_COUNT
    if coverage in (0, 1):
        return
    mean_squares = _build_squared_alpha_mipmaps(texture, wrap)
    for level in range(1, texture.get_pointee("levels").level_count):
        alpha = _get_alpha(texture, level)
        is_scaled = _get_alpha(mean_squares, level) > _MAX_SMOOTH_MEAN_SQUARE[alpha]
        is_scaled[:, 1:-1, 1:-1] |= _find_sharp_edges(alpha)
        finer_samples = _rescale_level(alpha, is_scaled, finer_samples, cutoff, coverage)


def _build_squared_alpha_mipmaps(texture: PackedTexture, wrap: tuple[Wrap, ...]) -> PackedTexture:
    """Return a texture whose alpha is the mean, over each texel's area, of level 0's alpha squared over 255."""
    squares = PackedTexture(texels=np.zeros_like(texture.get_pointee("texels")), levels=texture.get_pointee("levels"))
    _get_alpha(squares, 0)[...] = np.rint(_SQUARES).astype(np.uint8)[_get_alpha(texture, 0)]
    generate_mipmaps(squares, 1, TexelEncoding.UNORM)
    fill_gutters(squares, wrap)
    return squares


def _find_sharp_edges(alpha: NDArray) -> NDArray:
    """Return, without the gutter, the texels that exceed a neighbour by half the range. Filtering widens those."""
    neighbors = alpha[:, :-2, 1:-1], alpha[:, 2:, 1:-1], alpha[:, 1:-1, :-2], alpha[:, 1:-1, 2:]
    is_edge: NDArray = alpha[:, 1:-1, 1:-1].astype(np.int16) - reduce(np.minimum, neighbors) >= 128
    return is_edge


def _rescale_level(
    alpha: NDArray, is_scaled: NDArray, finer_samples: NDArray, cutoff: float, coverage: float
) -> NDArray:
    """Modify `alpha` so that the fraction `coverage` reaches `cutoff`, and return its values at the sample points."""

    def compute_error(taps: _BilinearTaps, scale: float) -> float:
        """Trilinear filtering lowers contrast, so measure both in the level and halfway to the finer level."""
        samples = taps.filter_alpha(scale)
        passed_count = np.count_nonzero(samples >= cutoff) + np.count_nonzero(samples + finer_samples >= 2 * cutoff)
        return float(passed_count / (2 * _SAMPLE_COUNT) - coverage)

    tolerance, taps = _TOLERANCE * min(coverage, 1 - coverage), _BilinearTaps.from_alpha(alpha, is_scaled)
    if abs(compute_error(taps, 1)) <= tolerance:
        return taps.filter_alpha()
    values, scale = alpha.astype(np.float32), _find_scale(partial(compute_error, taps))
    if abs(compute_error(taps, scale)) > tolerance:  # no scale separates equal values
        noise = np.random.default_rng(0).random(alpha.shape, np.float32) * 2 - 1
        values += is_scaled * noise * np.minimum(np.minimum(values, 255 - values), _DITHER_AMPLITUDE)
        taps = _BilinearTaps.from_alpha(values, is_scaled)
        scale = _find_scale(partial(compute_error, taps))
    alpha[...] = _scale_alpha(values, is_scaled, scale)
    return taps.filter_alpha(scale)


def _find_scale(compute_error: Callable[[float], float]) -> float:
    """Return the scale at which the increasing function `compute_error` is nearest to 0."""
    low, high = 2.0**-_MAX_LOG2_SCALE, 2.0**_MAX_LOG2_SCALE
    for _ in range(_BISECTION_STEPS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if compute_error(middle) < 0 else (low, middle)
    return min(low, high, key=lambda scale: abs(compute_error(scale)))


def _scale_alpha(values: NDArray, is_scaled: NDArray, scale: float) -> NDArray:
    return np.where(is_scaled, np.minimum(np.rint(values * scale), 255), values)


def _get_alpha(texture: PackedTexture, level: int) -> NDArray:
    return get_level_texels(texture, level)[..., None].view(np.uint8)[..., 3]


@cache
def _get_sample_points() -> NDArray:
    """Return (3, N) evenly spread points in the unit cube (Roberts' R3 sequence)."""
    points: NDArray = (0.5 + np.outer((0.6710436067, 0.8191725134, 0.5497004779), np.arange(_SAMPLE_COUNT))) % 1
    return points
