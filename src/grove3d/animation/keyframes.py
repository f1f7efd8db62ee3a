"""KeyframeSequence: keyframes with step, linear, Hermite spline, slerp or squad interpolation."""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grove3d.animation import sampling, splines
from grove3d.animation.sampling import Curve, SampleRequest
from grove3d.core.arguments import to_number_array
from grove3d.core.attribute_types import (
    Choice,
    Flag,
    Float64Array1D,
    Float64Array2D,
    Integer,
    NDArray,
    Nullable,
    Number,
    RowArray,
    TupleOf,
)
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.core.snapshots import take_snapshot

_CURVE = CacheKey[Curve]()


class Interpolation(StrEnum):
    """SLERP and SQUAD are the quaternion counterparts of LINEAR and SPLINE. CUBIC uses explicit tangents."""

    STEP = auto()
    LINEAR = auto()
    SPLINE = auto()
    CUBIC = auto()
    SLERP = auto()
    SQUAD = auto()


_SEGMENT_TYPES = {
    Interpolation.STEP: sampling.STEP,
    Interpolation.LINEAR: sampling.LINEAR,
    Interpolation.SPLINE: sampling.HERMITE,
    Interpolation.CUBIC: sampling.HERMITE,
    Interpolation.SLERP: sampling.SLERP,
    Interpolation.SQUAD: sampling.SQUAD,
}


class KeyframeSequence(SceneObject):
    """N keyframes and their interpolation. Any number of tracks may share a sequence.

    - `times`: (N,), in seconds. The first and last values are held before and after the keys.
    - `values`: (N, width), or (N,) for width 1.
    - `loop`: repeat every `duration` seconds (by default the last key's time), with one more segment from the last key
      to the first.
    - `valid_range`: the (first, last) indices of the keys to use. It wraps around the arrays if first > last.
    - `in_tangents`, `out_tangents`: (N, width), in value units per second. CUBIC requires them.
    - `tcb`: (N, 3), each key's tension, continuity and bias for SPLINE and SQUAD.
    - `shortest_way`: interpolate quaternions along the shorter arc. If False, their signs are used unchanged.
    """

    times = Float64Array1D()
    values = Float64Array2D()
    interpolation = Choice(Interpolation, Interpolation.LINEAR)
    loop = Flag(False)
    duration = Nullable(Number(low=0))
    valid_range = Nullable(TupleOf(Integer(low=0), (0, 0), 2, 2))
    in_tangents = Nullable(Float64Array2D())
    out_tangents = Nullable(Float64Array2D())
    tcb = Nullable(RowArray(3))
    shortest_way = Flag(True)

    def __init__(self, times: ArrayLike, values: ArrayLike, interpolation: str = "linear", **attributes: Any) -> None:
        super().__init__(times=times, values=values, interpolation=interpolation, **attributes)

    @property
    def width(self) -> int:
        """The number of components in each value."""
        return int(self.values.shape[1])

    @property
    def actual_duration(self) -> float:
        """`duration`, or the time of the last valid key if that is None, in seconds."""
        return float(self.times[self.get_valid_key_index()][-1]) if self.duration is None else self.duration

    def get_valid_key_index(self) -> slice | NDArray:
        """Internal. Return the slice or index array that selects the valid keys, in time order."""
        if self.valid_range is None:
            return slice(None)
        first, last = self.valid_range
        return np.arange(first, first + (last - first) % len(self.times) + 1) % len(self.times)

    def validate(self) -> None:
        key_count = len(self.times)
        if not key_count or len(self.values) != key_count or (self.tcb is not None and len(self.tcb) != key_count):
            raise InvalidValueError(
                f"a sequence needs at least one time, and as many values and tcb rows; got {key_count} times, "
                f"{len(self.values)} values and {'no' if self.tcb is None else len(self.tcb)} tcb rows"
            )
        if self.valid_range is not None and max(self.valid_range) >= key_count:
            raise InvalidValueError(f"valid_range must be below the key count {key_count}, got {self.valid_range}")
        times = self.times[self.get_valid_key_index()]
        if times[0] < 0 or (times[1:] < times[:-1]).any():
            raise InvalidValueError(f"times of valid keys must be >= 0 and must not decrease, got {times}")
        if self.duration is not None and self.duration < times[-1]:
            raise InvalidValueError(f"duration must be >= the last key at {times[-1]:g}, got {self.duration:g}")
        if self.interpolation == Interpolation.CUBIC:
            tangents = self.in_tangents, self.out_tangents
            if any(getattr(tangent_array, "shape", ()) != self.values.shape for tangent_array in tangents):
                raise InvalidValueError(f"cubic keys need in_tangents and out_tangents of shape {self.values.shape}")
        elif self._is_spherical and (self.width != 4 or not self.values[self.get_valid_key_index()].any(axis=1).all()):
            raise InvalidValueError(f"{self.interpolation} needs values that are non-zero quaternions (x, y, z, w)")

    @property
    def _is_spherical(self) -> bool:
        return self.interpolation in (Interpolation.SLERP, Interpolation.SQUAD)

    def sample(self, times: ArrayLike) -> NDArray:
        """Return the values at `times`, a scalar or an array in seconds.

        The result's shape is `(*times.shape, width)`.
        """
        times = to_number_array("times", times)
        sample_times, curve = np.array(times, np.float64, order="C"), self.get_curve()
        if not np.isfinite(sample_times).all():
            raise InvalidValueError(f"times must be finite, got {sample_times[~np.isfinite(sample_times)][0]}")
        out = np.empty((sample_times.size + 1, curve.width))
        sampling.sample_batch(SampleRequest(curve=curve, count=sample_times.size, times=sample_times, out=out))
        return out[:-1].reshape(*sample_times.shape, curve.width)

    def create_sampler(self) -> Callable[[float], list[float]]:
        """Internal. Return a low-overhead function that samples the current keys at one finite time per call."""
        curve = self.get_curve()
        sample_times, out = np.zeros(1), np.empty((2, curve.width))
        request, value = SampleRequest(curve=curve, count=1, times=sample_times, out=out), out[0]

        def sample_at(time: float) -> list[float]:
            sample_times[0] = time
            sampling.sample_batch(request)
            components: list[float] = value.tolist()
            return components

        return sample_at

    @hold_scene_lock
    def get_curve(self) -> Curve:
        """Internal. Return the cached Curve record that kernels read."""
        return get_or_build(
            self, _CURVE, tuple(map(self.__dict__.get, self._attributes)), lambda: take_snapshot(self)._build_curve()
        )

    def _build_curve(self) -> Curve:
        self.validate()
        valid_indices = np.arange(len(self.times))[self.get_valid_key_index()]
        period = self.actual_duration if self.loop else 0.0

        # A loop is closed by repeating its first key, and each end is padded with a neighbour for the spline tangents.
        padded_indices = np.arange(-1, len(valid_indices) + 1 + bool(period))
        cycles, wrapped_indices = (
            np.divmod(padded_indices, len(valid_indices))
            if period
            else (0, padded_indices.clip(0, len(valid_indices) - 1))
        )
        key_indices = valid_indices[wrapped_indices]
        times, values = self.times[key_indices] + cycles * period, self.values[key_indices]
        if self._is_spherical:
            values /= abs(values).max(axis=1, keepdims=True)
            values /= np.linalg.norm(values, axis=1, keepdims=True)
            if self.shortest_way:
                values = splines.align_quaternion_signs(values)
                values *= np.sign(values[1] @ self.values[key_indices[1]])

        segment_type, width = _SEGMENT_TYPES[self.interpolation], self.width
        has_control_points = segment_type in (sampling.HERMITE, sampling.SQUAD)
        rows = np.zeros((len(key_indices) - 2, 1 + width * (3 if has_control_points else 1)))
        rows[:, 0], rows[:, 1 : 1 + width] = times[1:-1], values[1:-1]
        if has_control_points:
            rows[:-1, 1 + width :] = np.hstack(self._compute_control_points(key_indices, times, values, bool(period)))
        return Curve(
            segment_type=segment_type, key_count=len(rows), width=width, period=period, keys=rows, stride=rows.shape[1]
        )

    def _compute_control_points(
        self, key_indices: NDArray, times: NDArray, values: NDArray, loop: bool
    ) -> tuple[NDArray, NDArray]:
        """Return each segment's start and end tangents, or its two inner quaternions for SQUAD."""
        if self.interpolation == Interpolation.CUBIC:
            assert self.in_tangents is not None and self.out_tangents is not None
            durations = np.diff(times[1:-1])[:, None]
            return self.out_tangents[key_indices[1:-2]] * durations, self.in_tangents[key_indices[2:-1]] * durations
        tcb = np.zeros((len(key_indices) - 2, 3)) if self.tcb is None else self.tcb[key_indices[1:-1]].astype(float)
        if self._is_spherical:
            return splines.compute_squad_controls(times, values, tcb, loop)
        return splines.compute_tcb_tangents(times, np.diff(values, axis=0), tcb, loop)
