"""Resampling of animation to step, linear or slerp keyframes at float32 times, with Douglas-Peucker simplification."""

import math
from collections.abc import Sequence

import numpy as np

from grove3d.animation import splines
from grove3d.animation.controllers import AnimationClip, AnimationController
from grove3d.animation.keyframes import Interpolation, KeyframeSequence
from grove3d.core.attribute_types import NDArray

MAX_SAMPLE_COUNT = 1 << 14
_SAMPLES_PER_SECOND = 60
_MAX_STEP_DEGREES = 10
"""The rotation between adjacent samples above which the interval is subdivided."""
_TOLERANCE = 1e-4
"""The maximum simplification error: a fraction of the value range, or absolute for quaternion components."""
_DISCONTINUITY_WIDTH = 1e-6
"""The duration of a discontinuity as a fraction of its time: a few float32 ULPs."""


def round_down_to_float32(times: NDArray) -> NDArray:
    """Round `times` down to float32 values, so that sampling at a keyframe's original time is never before it."""
    rounded = times.astype(np.float32)
    return np.where(rounded > times, np.nextafter(rounded, np.float32(-1)), rounded).astype(float)


def to_world_times(times: NDArray, controller: AnimationController) -> NDArray:
    return controller.world_time + (times - controller.sequence_time) / controller.speed


def find_critical_times(
    sequence: KeyframeSequence, controller: AnimationController, clip_duration: float, end: float
) -> list[NDArray]:
    """Return a track's keyframe times and its possible discontinuities, in world time, with loops unrolled up to `end`.

    `clip_duration` is the duration of the clip that contains the track.
    """
    interval_bounds = np.array(controller.active_interval or (), float)
    if not controller.speed:
        return [interval_bounds, interval_bounds]
    key_times = sequence.times[sequence.get_valid_key_index()]
    discontinuities = (
        key_times if sequence.interpolation == Interpolation.STEP else key_times[1:][np.diff(key_times) == 0]
    )
    span = sorted(controller.position(time) for time in (0, end))
    is_looping_clip = isinstance(controller, AnimationClip) and controller.loop
    for period in (sequence.actual_duration * sequence.loop, clip_duration * is_looping_clip):
        if period and (span[1] - span[0]) / period * len(key_times) < MAX_SAMPLE_COUNT:
            starts = period * (math.floor(span[0] / period) + np.arange((span[1] - span[0]) // period + 2))[:, None]
            key_times, discontinuities = (starts + key_times).ravel(), (starts + np.append(discontinuities, 0)).ravel()
    return [
        to_world_times(key_times, controller),
        np.append(to_world_times(discontinuities, controller), interval_bounds),
    ]


def choose_sample_times(key_times: NDArray, discontinuities: NDArray, end: float) -> tuple[NDArray, NDArray]:
    """Return the sample times from 0 to `end`, and the strictly increasing float32 times to store for them."""
    grid = np.linspace(0, end, min(math.ceil(end * _SAMPLES_PER_SECOND), MAX_SAMPLE_COUNT // 4) + 1)
    critical_times = np.unique(
        np.concatenate(
            [key_times, discontinuities, discontinuities - _DISCONTINUITY_WIDTH * np.maximum(discontinuities, 1)]
        )
    )
    critical_times = critical_times[(critical_times > 0) & (critical_times < end)]
    times = np.union1d(grid, critical_times[:: len(critical_times) // MAX_SAMPLE_COUNT + 1])
    stored_times = round_down_to_float32(times)
    is_last_duplicate = np.append(np.diff(stored_times) > 0, True)
    # rounding must not move a sample before its discontinuity
    return times[is_last_duplicate] * (1 + 1e-12), stored_times[is_last_duplicate]


def refine_fast_rotations(times: NDArray, quaternion_channels: Sequence[NDArray]) -> NDArray:
    """Return extra float32 sample times in the intervals where a rotation exceeds `_MAX_STEP_DEGREES`."""
    is_fast = np.zeros(len(times) - 1, bool)
    for quaternions in quaternion_channels:
        is_fast |= abs((quaternions[1:] * quaternions[:-1]).sum(axis=1)) < math.cos(math.radians(_MAX_STEP_DEGREES) / 2)
    starts = np.flatnonzero(is_fast & (np.diff(times) > 100 * _DISCONTINUITY_WIDTH * np.maximum(times[1:], 1)))
    subdivision_count = min(16, MAX_SAMPLE_COUNT // max(len(starts), 1))
    return round_down_to_float32(np.linspace(times[starts], times[starts + 1], subdivision_count + 1)[1:-1].ravel())


def simplify_keyframes(times: NDArray, values: NDArray, interpolation: Interpolation) -> KeyframeSequence:
    """Return a subset of the samples that reproduces all within `_TOLERANCE`.

    `interpolation` is STEP, LINEAR or SLERP.
    """
    is_rotation = interpolation == Interpolation.SLERP
    values = splines.align_quaternion_signs(values) if is_rotation else values
    # Rounding noise needs no keyframes, but its allowance must not swallow small motions far from the origin.
    noise = min(1e-7 * abs(values).max(), 1e-5 + 1e-14 * abs(values).max())
    tolerance = _TOLERANCE * (1 if is_rotation else np.ptp(values, axis=0).max()) + noise
    is_keyframe = np.zeros(len(times), bool)
    is_keyframe[[0, -1]] = True
    if interpolation == Interpolation.STEP:
        is_keyframe[1:] |= (values[1:] != values[:-1]).any(axis=1)
    while True:
        sequence = KeyframeSequence(times[is_keyframe], values[is_keyframe], interpolation)
        interpolated = sequence.sample(times)
        errors = abs(interpolated - values).max(axis=1)
        if is_rotation:
            errors = np.minimum(errors, abs(interpolated + values).max(axis=1))
        errors[is_keyframe] = 0
        if errors.max() <= tolerance:
            return sequence
        # Douglas-Peucker: split each segment that exceeds the tolerance at its worst sample. Samples near the middle of
        # a long segment score higher, so that an oscillating signal is bisected instead of split one keyframe at a
        # time.
        starts, segment_indices = np.flatnonzero(is_keyframe), is_keyframe.cumsum() - 1
        offsets = np.arange(len(times)) - starts[segment_indices]
        lengths = np.diff(starts, append=len(times))[segment_indices]
        scores = np.where(
            errors > tolerance, errors * (1 + 3 * (abs(offsets / lengths - 0.5) < 0.4) * (lengths > 256)), 0
        )
        is_keyframe |= (scores > 0) & (scores == np.maximum.reduceat(scores, starts)[segment_indices])
