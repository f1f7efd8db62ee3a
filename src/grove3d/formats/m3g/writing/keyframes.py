"""Conversion of keyframe sequences to M3G's five interpolation modes, with times in integer milliseconds."""

from typing import NamedTuple

import numpy as np

from grove3d.animation.keyframes import Interpolation, KeyframeSequence
from grove3d.animation.splines import align_quaternion_signs
from grove3d.core.attribute_types import NDArray
from grove3d.formats.baking.keyframes import choose_sample_times, simplify_keyframes
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.fields import INT_MAX
from grove3d.formats.m3g.schema import TICKS_PER_SECOND

_QUATERNION_INTERPOLATIONS = Interpolation.SLERP, Interpolation.SQUAD
_SPLINE_INTERPOLATIONS = Interpolation.SPLINE, Interpolation.SQUAD


class M3GKeyframes(NamedTuple):
    """Keyframes that M3G can interpolate. `times` and `duration` are in seconds."""

    times: NDArray
    values: NDArray
    interpolation: str
    loop: bool
    duration: float
    valid_range: tuple[int, ...] | None = None

    def to_record(self) -> schema.KeyframeSequence:
        count, width = self.values.shape
        keys = np.zeros(count, [("time", np.int32), ("value", float, (width,))])  # rounded to float32 when encoded
        keys["time"], keys["value"] = to_ticks(self.times).clip(0), self.values
        return schema.KeyframeSequence(
            interpolation=self.interpolation,
            loop=self.loop,
            duration=max(int(to_ticks(self.duration)), 1),
            valid_range=self.valid_range or (0, count - 1),
            width=width,
            count=count,
            keys=keys,
        )


def to_ticks(seconds: NDArray | float | tuple[float, ...]) -> NDArray:
    return np.asarray(np.rint(np.multiply(seconds, TICKS_PER_SECOND)).clip(-INT_MAX, INT_MAX), np.int64)


def convert_keyframes(sequence: KeyframeSequence, period: float | None) -> M3GKeyframes:
    """Convert `sequence`, resampling curves that M3G lacks.

    A non-looping sequence repeats every `period` seconds, if that is set.
    """
    sequence.validate()
    interpolation, valid_indices = sequence.interpolation, sequence.get_valid_key_index()
    times, values = sequence.times[valid_indices], sequence.values[valid_indices]
    period = None if sequence.loop else period
    loop, duration = sequence.loop or bool(period), period or sequence.actual_duration
    closed_values = np.vstack([values, values[:1]]) if sequence.loop else values
    needs_sign_flips = (
        interpolation in _QUATERNION_INTERPOLATIONS
        and sequence.shortest_way
        and not np.array_equal(closed_values, align_quaternion_signs(closed_values))
    )
    if interpolation != Interpolation.CUBIC and sequence.tcb is None and not needs_sign_flips and not period:
        return M3GKeyframes(sequence.times, sequence.values, interpolation, loop, duration, sequence.valid_range)

    if loop:  # keyframes at both ends give the wrap-around segment zero length
        end_values = sequence.sample([0, np.nextafter(duration, 0)])
        times, values = np.hstack([0, times, duration]), np.vstack([end_values[0], values, end_values[1]])
    if interpolation in (*_SPLINE_INTERPOLATIONS, Interpolation.CUBIC):
        times = (
            np.unique(to_ticks(choose_sample_times(times, times[1:][np.diff(times) == 0], times[-1])[0]))
            / TICKS_PER_SECOND
        )
        interpolation = Interpolation.SLERP if interpolation in _QUATERNION_INTERPOLATIONS else Interpolation.LINEAR
        sampled = simplify_keyframes(times, sequence.sample(times.clip(max=np.nextafter(duration, 0))), interpolation)
        times, values = sampled.times, sampled.values
    # M3G's slerp does not choose the shortest arc, so the quaternion signs must.
    return M3GKeyframes(
        times,
        align_quaternion_signs(values) if interpolation in _QUATERNION_INTERPOLATIONS else values,
        interpolation,
        loop,
        duration,
    )
