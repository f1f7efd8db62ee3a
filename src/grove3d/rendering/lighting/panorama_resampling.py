"""Resampling of panoramas: equirectangular (height, width, 3) float32 images of linear radiance."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.thread_pool import count_usable_cores, map_parallel
from grove3d.jit import Ptr, Record, f32, i32, kernel
from grove3d.jit.simd import LANES, floats, gather, load, minimum, store

_VALUES_PER_TASK = 1 << 16


class FilterTaps(NamedTuple):
    """The source `indices` and the `weights` of each target texel along one axis, both (texel count, tap count).

    Indices outside the source wrap around the sphere.
    """

    indices: NDArray
    weights: NDArray


class _Resampling(Record):
    """Lengths, offsets and shifts count float32 values, three for each texel."""

    source: Ptr[f32]
    source_row_length: i32
    target: Ptr[f32]
    target_row_length: i32
    row_tap_count: i32
    row_indices: Ptr[i32]
    row_shifts: Ptr[i32]
    row_weights: Ptr[f32]
    column_tap_count: i32
    column_offsets: Ptr[i32]
    """Indexed [tap, value], as is `column_weights`."""
    column_weights: Ptr[f32]


@kernel
def _resample_rows(job: _Resampling, first_row: int, end_row: int, scratch: Ptr[f32]) -> None:
    source_length, target_length = job.source_row_length, job.target_row_length
    for row in range(first_row, end_row):
        for position in range(0, source_length, LANES):
            start, total = minimum(position, source_length - LANES), floats(0.0)
            for tap in range(row * job.row_tap_count, (row + 1) * job.row_tap_count):
                shifted = start + job.row_shifts[tap]
                offset = shifted - source_length if shifted >= source_length else shifted
                total = total + load(job.source, job.row_indices[tap] * source_length + offset) * job.row_weights[tap]
            store(scratch, start, total)
        for start in range(0, target_length, LANES):
            total = floats(0.0)
            for tap in range(start, job.column_tap_count * target_length, target_length):
                total = total + gather(scratch, load(job.column_offsets, tap)) * load(job.column_weights, tap)
            store(job.target, row * target_length + start, total)


def run_row_tasks(process_rows: Callable[[int, int], object], row_count: int, row_cost: int) -> None:
    """Call `process_rows(first_row, end_row)` on all cores, for ranges that cover `row_count` rows."""
    step = max(_VALUES_PER_TASK // row_cost, 1)
    map_parallel(
        lambda first_row: process_rows(first_row, min(first_row + step, row_count)),
        range(0, row_count, step),
        count_usable_cores(),
    )


def resample(panorama: NDArray, row_taps: FilterTaps, column_taps: FilterTaps) -> NDArray:
    """Return `panorama` filtered by separable taps. A row index beyond a pole continues on the opposite meridian."""
    height, width = panorama.shape[:2]
    is_beyond_pole = (row_taps.indices < 0) | (row_taps.indices >= height)
    target = np.empty((len(row_taps.indices), len(column_taps.indices), 3), np.float32)
    assert width >= LANES and target.shape[1] % LANES == 0 and (width % (2 * LANES) == 0 or not is_beyond_pole.any())
    column_offsets = (column_taps.indices.T % width)[..., None] * 3 + np.arange(3)
    job = _Resampling(
        source=np.ascontiguousarray(panorama, np.float32),
        source_row_length=3 * width,
        target=target,
        target_row_length=target[0].size,
        row_tap_count=row_taps.indices.shape[1],
        row_indices=np.ascontiguousarray(reflect_rows(row_taps.indices, height), np.int32),
        row_shifts=np.ascontiguousarray(is_beyond_pole * (3 * width // 2), np.int32),
        row_weights=np.ascontiguousarray(row_taps.weights, np.float32),
        column_tap_count=len(column_offsets),
        column_offsets=np.ascontiguousarray(column_offsets, np.int32),
        column_weights=np.ascontiguousarray(column_taps.weights.T.repeat(3, axis=1), np.float32),
    )
    run_row_tasks(lambda *rows: _resample_rows(job, *rows, np.empty(3 * width, np.float32)), len(target), 3 * width)
    return target


def reflect_rows(indices: NDArray, height: int) -> NDArray:
    """Return the row that each of `indices` refers to, where an index beyond a pole counts back from that pole."""
    wrapped = indices % (2 * height)
    return np.asarray(np.minimum(wrapped, 2 * height - 1 - wrapped))


def compute_solid_angles(height: int, width: int) -> NDArray:
    """Return the solid angle of one texel in each row."""
    return np.asarray(-np.diff(np.cos(np.linspace(0, math.pi, height + 1))) * (math.tau / width))


def compute_directions(rows: NDArray, columns: NDArray, height: int, width: int) -> NDArray:
    """Return the (..., 3) unit directions of the texel centres at `rows` and `columns`, which are broadcast."""
    polar, azimuth = (rows + 0.5) * (math.pi / height), ((columns + 0.5) / width - 0.5) * math.tau
    components = np.sin(polar) * np.cos(azimuth), np.cos(polar), np.sin(polar) * np.sin(azimuth)
    return np.stack(np.broadcast_arrays(*components), axis=-1)


def _compute_centers(source_count: int, target_count: int) -> NDArray:
    """Return the centres of the target texels as a column, in units of source indices."""
    return (np.arange(target_count)[:, None] + 0.5) * (source_count / target_count) - 0.5


def compute_box_taps(source_count: int, target_count: int) -> FilterTaps:
    """Return a box filter for reduction, or linear interpolation for enlargement. The weights sum to 1."""
    centers, box_width = _compute_centers(source_count, target_count), max(source_count / target_count, 1)
    tap_count = math.ceil(box_width) + (source_count % target_count != 0)
    indices = np.floor(centers + (1 - box_width) / 2 + 1e-9).astype(int) + np.arange(tap_count)
    return FilterTaps(indices, ((box_width + 1) / 2 - abs(indices - centers)).clip(0, 1) / box_width)


@cache
def compute_cubic_taps(source_count: int, target_count: int) -> FilterTaps:
    """Return cubic Lagrange interpolation for enlargement, or its transpose for reduction, by a power of two."""
    centers, scale = _compute_centers(source_count, target_count), max(source_count // target_count, 1)
    indices = np.floor(centers).astype(int) + np.arange(1 - 2 * scale, 1 + 2 * scale)
    x = abs(indices - centers) / scale
    return FilterTaps(indices, (x - 1) * (x - 2) * np.where(x < 1, (x + 1) / 2, (3 - x) / 6) / scale)


def resize_panorama(panorama: NDArray, height: int) -> NDArray:
    """Return `panorama`, of any size, with `height` rows and twice as many columns. Reduction conserves energy."""
    source_height, source_width = panorama.shape[:2]
    if source_width < LANES:  # the kernel reads whole vectors, and a panorama is periodic
        panorama = np.tile(panorama, (1, LANES, 1))
    if (source_height, source_width) == (height, 2 * height):
        return panorama
    rows, weights = compute_box_taps(source_height, height)
    rows = rows.clip(0, source_height - 1)
    if source_height > height:
        weights = weights * compute_solid_angles(source_height, source_width)[rows]
    row_taps = FilterTaps(rows, weights / weights.sum(axis=1, keepdims=True))
    return resample(panorama, row_taps, compute_box_taps(source_width, 2 * height))


def interpolate_panorama(panorama: NDArray, height: int) -> NDArray:
    """Return the smooth `panorama` enlarged to `height` rows, a power of two times its own, by cubic interpolation."""
    if height == len(panorama):
        return panorama
    return resample(panorama, *(compute_cubic_taps(len(panorama) * factor, height * factor) for factor in (1, 2)))
