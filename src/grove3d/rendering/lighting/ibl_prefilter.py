"""IBL prefiltering: convolves a panorama with the GGX lobe, assuming n = v (split sum, Karis 2013).

The convolution is a multilevel summation (Brandt and Lubrecht 1990). The lobe is split into a sum of parts, each twice
as wide and as smooth as the previous one, and each part is applied to the level of an image pyramid that just resolves
it. Every texel contributes and nothing is sampled at random, so there is no noise, and the cost is linear in the
number of texels.

Angles are given as versines, 1 - cos(angle), which keep their precision near 0.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Embedded, Ptr, Record, f32, f64, i32, inline, kernel
from grove3d.jit.simd import LANES, floats, load, maximum, store
from grove3d.rendering.lighting.panorama_resampling import (
    FilterTaps,
    compute_cubic_taps,
    compute_solid_angles,
    interpolate_panorama,
    reflect_rows,
    resample,
    resize_panorama,
    run_row_tasks,
)

_MIN_HEIGHT, _MAX_HEIGHT = 32, 512
_MIN_BASE_HEIGHT = 128
_COARSEST_HEIGHT = 16
_PART_RADIUS, _MAX_HEIGHT_PART_RADIUS = 6, 4
"""The radius of each part of the lobe, in rows of its pyramid level. The largest level trades accuracy for time."""
_BLOCK_LENGTH = 3 * LANES


class _SoftenedLobe(Record):
    """The lobe, with its peak below the versine `cutoff` replaced by its quadratic Taylor polynomial about `cutoff`."""

    cutoff: f64
    coefficients: Annotated[Ptr[f64], 3]


class _Convolution(Record):
    """Applies `inner - outer`, which is zero beyond `outer.cutoff`, scaled to an integral of `weight`."""

    alpha_squared: f64
    inner: Embedded[_SoftenedLobe]
    outer: Embedded[_SoftenedLobe]
    weight: f64
    height: i32
    source: Ptr[f32]
    """Each row is followed by a copy of its first LANES texels."""
    target: Ptr[f32]
    solid_angles: Ptr[f64]
    row_sines: Ptr[f64]
    versines: Ptr[f64]
    """The versine of each whole number of rows or columns, from 0 to `height`."""


class _Tap(Record):
    row_start: i32
    column_offset: i32
    weight: f32


@inline
def _evaluate_softened_lobe(lobe: _SoftenedLobe, alpha_squared: float, versine: float) -> float:
    if versine < lobe.cutoff:
        offset = versine - lobe.cutoff
        return (lobe.coefficients[2] * offset + lobe.coefficients[1]) * offset + lobe.coefficients[0]
    denominator = alpha_squared + versine * (1 - alpha_squared) / 2
    return maximum(1 - versine, 0.0) / (denominator * denominator)


@inline
def _collect_taps(job: _Convolution, row: int, taps: Ptr[_Tap]) -> tuple[int, float]:
    """Write the taps of `row`, which are the same for each of its columns. Return their number and total weight."""
    width, tap_count, total_weight = 2 * job.height, 0, 0.0
    for source_row in range(job.height):
        row_versine = job.versines[maximum(source_row - row, row - source_row)]
        sine_product = job.row_sines[row] * job.row_sines[source_row]
        for distance in range(job.height + 1):
            versine = row_versine + sine_product * job.versines[distance]  # the haversine formula
            if versine >= job.outer.cutoff:
                break
            inner = _evaluate_softened_lobe(job.inner, job.alpha_squared, versine)
            outer = _evaluate_softened_lobe(job.outer, job.alpha_squared, versine)
            for side in range(2 if 0 < distance < job.height else 1):
                tap = taps[tap_count]
                tap.row_start = source_row * (3 * width + _BLOCK_LENGTH)
                tap.column_offset = 3 * (width - distance if side else distance)
                tap.weight = (inner - outer) * job.solid_angles[source_row]
                tap_count, total_weight = tap_count + 1, total_weight + tap.weight
    return tap_count, total_weight


@kernel
def _convolve_rows(job: _Convolution, first_row: int, end_row: int, taps: Ptr[_Tap]) -> None:
    """Add the filtered rows to `job.target`."""
    row_length = 6 * job.height
    for row in range(first_row, end_row):
        tap_count, total_weight = _collect_taps(job, row, taps)
        scale = job.weight / total_weight
        for start in range(0, row_length, _BLOCK_LENGTH):
            first = second = third = floats(0.0)
            for index in range(tap_count):
                tap = taps[index]
                offset = start + tap.column_offset
                source = job.source + (tap.row_start + (offset - row_length if offset >= row_length else offset))
                first = first + load(source, 0) * tap.weight
                second = second + load(source, LANES) * tap.weight
                third = third + load(source, 2 * LANES) * tap.weight
            target = job.target + (row * row_length + start)
            store(target, 0, load(target, 0) + first * scale)
            store(target, LANES, load(target, LANES) + second * scale)
            store(target, 2 * LANES, load(target, 2 * LANES) + third * scale)


class _Softening(NamedTuple):
    """The fields of a _SoftenedLobe, and its integral over the versine."""

    cutoff: float
    coefficients: tuple[float, float, float]
    integral: float


_ZERO_LOBE = _Softening(1, (0, 0, 0), 0)


def _soften_lobe(alpha_squared: float, angle: float) -> _Softening:
    """Return the lobe (1 - t) / (alpha_squared + slope * t) ** 2 of the versine t, softened within `angle`."""
    cutoff, slope = 1 - math.cos(angle), (1 - alpha_squared) / 2
    denominator, cosine = alpha_squared + slope * cutoff, 1 - cutoff
    ratio = slope / denominator
    c0, c1, c2 = (c / denominator**2 for c in (cosine, -1 - 2 * cosine * ratio, (2 + 3 * cosine * ratio) * ratio))
    x = ratio * cosine
    tail_integral = c0 * cosine * ((x - math.log1p(x)) / x**2 if x > 1e-6 else 0.5)
    return _Softening(cutoff, (c0, c1, c2), tail_integral + cutoff * (c0 - cutoff * (c1 / 2 - cutoff * c2 / 3)))


class PanoramaPyramid:
    """A panorama at heights that are powers of two, from which it is convolved with lobes of any roughness."""

    def __init__(self, panorama: NDArray) -> None:
        source_height = max(len(panorama), panorama.shape[1] / 2)
        self._base_height = height = min(max(2 ** round(math.log2(source_height)), _MIN_BASE_HEIGHT), _MAX_HEIGHT)
        level, solid_angles = resize_panorama(panorama, height), compute_solid_angles(height, 2 * height)
        self._levels: dict[int, tuple[NDArray, NDArray]] = {}
        """By height: the texels with the padding of `_Convolution.source`, and the solid angle of each row's."""
        while height >= _COARSEST_HEIGHT:
            self._levels[height] = np.concatenate([level, level[:, :LANES]], axis=1), solid_angles
            # The transpose of cubic interpolation conserves each texel's energy, its centroid and its second moments.
            rows, weights = compute_cubic_taps(height, height // 2)
            weights = weights * solid_angles[reflect_rows(rows, height)]
            solid_angles = weights.sum(axis=1)
            row_taps = FilterTaps(rows, weights / solid_angles[:, None])
            level, height = resample(level, row_taps, compute_cubic_taps(2 * height, height)), height // 2

    def convolve_ggx(self, roughness: float) -> NDArray:
        """Return the mean radiance over the lobe about each texel's direction. `roughness` 1 is the cosine lobe."""
        alpha = max(roughness**2, 1e-4)
        # The lobe falls to half at 1.3 alpha radians, which then spans at least one row. Wide lobes get more.
        finest_height = min(2 ** round(math.log2(4 / alpha + 28)), self._base_height)
        # The cosine's kink at 90 degrees matters for a wide lobe, and needs more rows than the tail of a narrow one.
        height = _MIN_HEIGHT if finest_height == _MIN_HEIGHT else _COARSEST_HEIGHT
        whole_lobe, outer = _soften_lobe(alpha**2, 0), _ZERO_LOBE
        result = np.zeros((height, 2 * height, 3), np.float32)
        while True:
            is_finest = height == finest_height
            next_radius = _MAX_HEIGHT_PART_RADIUS if 2 * height == _MAX_HEIGHT else _PART_RADIUS
            inner = whole_lobe if is_finest else _soften_lobe(alpha**2, next_radius * math.pi / (2 * height))
            self._add_part(result, alpha**2, inner, outer, (inner.integral - outer.integral) / whole_lobe.integral)
            if is_finest:
                return np.maximum(result, 0, out=result)
            outer, height = inner, 2 * height
            result = interpolate_panorama(result, height)

    def _add_part(
        self, target: NDArray, alpha_squared: float, inner: _Softening, outer: _Softening, weight: float
    ) -> None:
        height = len(target)
        source, solid_angles = self._levels[height]
        angles = np.arange(height + 1) * (math.pi / height)
        job = _Convolution(
            alpha_squared=alpha_squared,
            weight=weight,
            height=height,
            source=source,
            target=target,
            solid_angles=solid_angles,
            row_sines=np.sin(angles[:-1] + angles[1] / 2),
            versines=1 - np.cos(angles),
        )
        job.inner.set(cutoff=inner.cutoff, coefficients=inner.coefficients)
        job.outer.set(cutoff=outer.cutoff, coefficients=outer.coefficients)
        max_tap_count = 2 * height * (height if outer is _ZERO_LOBE else 2 * _PART_RADIUS + 1)
        run_row_tasks(
            lambda *rows: _convolve_rows(job, *rows, np.empty(max_tap_count, _Tap.dtype)), height, 24 * height
        )
