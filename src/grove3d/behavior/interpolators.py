"""Interpolators: behaviours that set a target's attributes from the value of an Alpha."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grove3d.animation.keyframes import KeyframeSequence
from grove3d.animation.tracks import AnimationTrack
from grove3d.appearance.material import Material
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.behavior.alpha import Alpha
from grove3d.behavior.behavior import Behavior, Script
from grove3d.behavior.scheduler import Scheduler
from grove3d.behavior.wakeups import NEXT_STEP, ArmedWakeup, FiredCriteria, Wakeup, WakeupContext
from grove3d.core.attribute_types import (
    Color,
    Direction,
    Flag,
    Float64Array1D,
    Float64Array2D,
    Integer,
    NDArray,
    NonOwning,
    Nullable,
    Number,
    Ref,
    RowArray,
    Vector,
)
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.change_tracking import STATE, ChangeJournal
from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject
from grove3d.scene.switch import Switch
from grove3d.spatial.transforms import quaternion

AttributeWriter = Callable[[float], None]
"""Sets an attribute of the target, given the value of the Alpha."""


class _InterpolatorWakeup(Wakeup):
    """The per-scheduler state of an interpolator. It fires in every step, and requests a step unless it is idle."""

    def __init__(self, interpolator: "Interpolator") -> None:
        self._interpolator, self._journal = interpolator, ChangeJournal(STATE)
        interpolator._subscribe(self._journal)
        self._refresh()

    @suspend_read_checks()
    def _refresh(self) -> None:
        self._alpha, self._writers, self._last_value = self._interpolator.alpha, self._interpolator.writers(), math.nan
        self._journal.changed.clear()

    def _is_idle(self, time: float) -> bool:
        return (
            self._alpha._is_constant(time) and not self._journal.changed and self._alpha.value(time) == self._last_value
        )

    def step(self, time: float) -> None:
        if not self._is_idle(time):
            if self._journal.changed:
                self._refresh()
            self._last_value = value = self._alpha.value(time)
            for write in self._writers:
                write(value)

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        self._context, self._armed_frame = context, context.frame
        return ArmedWakeup(self._poll, self._get_due_time)

    def _poll(self) -> FiredCriteria:
        return [(NEXT_STEP, ())] if self._context.frame > self._armed_frame and self._context.is_active else []

    def _get_due_time(self) -> float:
        return math.inf if self._is_idle(self._context.time) else -math.inf


class Interpolator(Behavior):
    """The base of behaviours that animate `target` by `alpha`: an Alpha, or the period in seconds of a looping rise.

    While the Alpha is paused or finished, the target is not written.
    """

    alpha = Ref(Alpha, factory=Alpha, capability=None)
    target = NonOwning(Ref(SceneObject), capability=None)

    def __init__(self, alpha: Alpha | float, target: SceneObject, **attributes: Any) -> None:
        super().__init__(alpha=alpha, target=target, **attributes)

    def writers(self) -> list[AttributeWriter]:
        """Return the functions to call with the Alpha's value in each step. Called again after an attribute changes."""
        raise NotImplementedError

    def validate(self) -> None:
        self.writers()

    def run(self, scheduler: Scheduler) -> Script:
        motion = _InterpolatorWakeup(self)
        while True:
            motion.step(scheduler.time)
            yield motion

    def _create_keyframe_writer(
        self, attribute: str, sequence: KeyframeSequence, read: Callable[[float], list[float]] | None = None
    ) -> AttributeWriter:
        """Return a writer for `attribute`, bound as an animation track is.

        It samples `sequence`, or `read` if given.
        """
        target, read = self.target, read or sequence.create_sampler()
        binding = AnimationTrack(sequence, attribute, None).resolve_binding(target)
        assert binding is not None
        slot, first_component, component_count, _ = binding
        name, is_scalar, is_partial = slot.name, slot.is_scalar, component_count < slot.width

        def write(value: float) -> None:
            components = read(value)
            if len(components) < component_count:
                components *= component_count  # broadcast a uniform scale
            elif is_partial:
                current_components = slot.to_components(target, slot.get_stored(target))
                components = [
                    *current_components[:first_component],
                    *components,
                    *current_components[first_component + component_count :],
                ]
            setattr(target, name, components[0] if is_scalar else components)

        return write

    def _create_lerp_writer(self, attribute: str, start: ArrayLike, end: ArrayLike) -> AttributeWriter:
        return self._create_keyframe_writer(attribute, KeyframeSequence([0, 1], np.array([start, end])))


class PositionInterpolator(Interpolator):
    """Interpolates the target's translation from `start` to `end`, each (x, y, z) in its parent's space."""

    start = Vector(3, (0, 0, 0))
    end = Vector(3, (1, 0, 0))

    def writers(self) -> list[AttributeWriter]:
        return [self._create_lerp_writer("translation", self.start, self.end)]


class RotationInterpolator(Interpolator):
    """Sets the target's orientation to a rotation about `axis` (x, y, z), from `start` to `end` degrees."""

    start = Number(0)
    end = Number(360)
    axis = Direction(3, (0, 1, 0))

    def writers(self) -> list[AttributeWriter]:
        x, y, z, _ = quaternion(180, self.axis).tolist()
        start, sweep = math.radians(self.start) / 2, math.radians(self.end - self.start) / 2

        def compute_quaternion(value: float) -> list[float]:
            sine = math.sin(half_angle := start + value * sweep)
            return [x * sine, y * sine, z * sine, math.cos(half_angle)]

        return [
            self._create_keyframe_writer(
                "orientation", KeyframeSequence([0], [compute_quaternion(0)], "slerp"), compute_quaternion
            )
        ]


class ScaleInterpolator(Interpolator):
    """Interpolates the target's scale from `start` to `end`, each a scalar or (x, y, z)."""

    start = Vector(3, 0.1, broadcast=True)
    end = Vector(3, 1, broadcast=True)

    def writers(self) -> list[AttributeWriter]:
        return [self._create_lerp_writer("scale", self.start, self.end)]


class ColorInterpolator(Interpolator):
    """Interpolates a colour's RGB from `start` to `end`, and leaves its alpha unchanged.

    `attribute` names the colour. The default is `color` or `base_color`, or on a Material, the colours in its
    `color_target`.
    """

    start = Color((0, 0, 0))
    end = Color((1, 1, 1))
    attribute = Nullable(Ref(str))

    def writers(self) -> list[AttributeWriter]:
        target = self.target
        names = [self.attribute or ("base_color" if isinstance(target, PhysicalMaterial) else "color")]
        if self.attribute is None and isinstance(target, Material):
            names = [name for name in ("ambient", "emissive", "diffuse", "specular") if name in target.color_target]
        return [self._create_lerp_writer(name, self.start[:3], self.end[:3]) for name in names or ["diffuse"]]


class TransparencyInterpolator(Interpolator):
    """Fades an Appearance, a material or a node from `start` to `end`, where 0 is opaque and 1 is transparent."""

    start = Number(0, 0, 1)
    end = Number(1, 0, 1)

    def writers(self) -> list[AttributeWriter]:
        return [self._create_lerp_writer("ALPHA", 1 - self.start, 1 - self.end)]


class SwitchValueInterpolator(Interpolator):
    """Selects a Switch's child by rounding an index interpolated from `start` to `end`, by default the last child."""

    start = Integer(0, 0)
    end = Nullable(Integer(low=0))

    def writers(self) -> list[AttributeWriter]:
        switch, start, end = self.target, self.start, self.end
        if not isinstance(switch, Switch):
            raise InvalidValueError(f"SwitchValueInterpolator.target must be a Switch, got {type(switch).__name__}")

        def write(value: float) -> None:
            last = max(len(switch._children) - 1, 0) if end is None else end
            switch.which = math.ceil(start + value * (last - start) - 0.5)

        return [write]


class PathInterpolator(Interpolator):
    """Interpolates the target's transform piecewise linearly through N key points.

    Give any of `positions` (N, 3) in the parent's space, `orientations` (N, 4) as quaternions, and `scales` (N,) or (N,
    3). `knots` holds the N Alpha values at which the points are reached, evenly spaced by default. A `closed` path
    returns to its first point at 1.
    """

    positions = Nullable(RowArray(3))
    orientations = Nullable(RowArray(4))
    scales = Nullable(Float64Array2D())
    knots = Nullable(Float64Array1D())
    closed = Flag(False)

    def _build_sequence(self, knots: ArrayLike, values: ArrayLike, is_rotation: bool) -> KeyframeSequence:
        return KeyframeSequence(knots, values, "slerp" if is_rotation else "linear")

    def writers(self) -> list[AttributeWriter]:
        paths = {"translation": self.positions, "orientation": self.orientations, "scale": self.scales}
        channels = {name: values for name, values in paths.items() if values is not None}
        counts = {len(values) for values in (*channels.values(), self.knots) if values is not None}
        if not channels or len(counts) != 1:
            raise InvalidValueError(
                "a path needs positions, orientations or scales, each of the same length as knots; "
                f"got lengths {sorted(counts)}"
            )
        knots = np.linspace(0, 1, counts.pop(), endpoint=not self.closed) if self.knots is None else self.knots
        if ((knots < 0) | (knots > 1)).any():
            raise InvalidValueError(f"knots must be from 0 to 1, got {knots.min():g} to {knots.max():g}")
        return [
            self._create_keyframe_writer(
                name, self._build_sequence(knots, values, name == "orientation").update(loop=self.closed, duration=1)
            )
            for name, values in channels.items()
        ]


class _PerPointSeries(Float64Array1D):
    def convert(self, value: Any) -> NDArray:
        return super().convert(np.atleast_1d(value))


class SplinePathInterpolator(PathInterpolator):
    """A path along a Kochanek-Bartels spline. `tension`, `continuity` and `bias` are each a scalar or of shape (N,).

    An open path starts and ends with zero velocity.
    """

    tension = _PerPointSeries(0)
    continuity = _PerPointSeries(0)
    bias = _PerPointSeries(0)

    def _build_sequence(self, knots: ArrayLike, values: ArrayLike, is_rotation: bool) -> KeyframeSequence:
        tcb_series, knot_count = (self.tension, self.continuity, self.bias), np.size(knots)
        if any(len(series) not in (1, knot_count) for series in tcb_series):
            raise InvalidValueError(f"tension, continuity and bias must each have 1 or {knot_count} values")
        tcb = np.column_stack([np.broadcast_to(series, knot_count) for series in tcb_series])
        return KeyframeSequence(knots, values, "squad" if is_rotation else "spline", tcb=tcb)
