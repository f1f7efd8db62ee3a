"""Alpha: Java 3D's periodic function from time to [0, 1], with constant-acceleration easing."""

from enum import StrEnum, auto
from typing import Any, NamedTuple, Self

from grove3d.core.arguments import check_finite, check_number
from grove3d.core.attribute_types import Choice, Integer, Nullable, Number
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.change_tracking import STATE, ChangeJournal
from grove3d.core.objects import SceneObject


class AlphaMode(StrEnum):
    INCREASING = auto()
    DECREASING = auto()
    BOTH = auto()


class _AlphaTiming(NamedTuple):
    """The derived timing of an Alpha, in seconds.

    `start` is the start of the first loop. The two phases include their hold times. `rise` and `fall` are each
    (duration, ramp duration).
    """

    start: float
    increasing_phase: float
    decreasing_phase: float
    rise: tuple[float, float]
    fall: tuple[float, float]
    mode: AlphaMode
    loop_count: int
    pause_time: float | None


class Alpha(SceneObject):
    """A function from time to [0, 1]. All times and durations are in seconds.

    It starts at `start_time + trigger_time + phase_delay` and runs `loop_count` loops, or indefinitely with -1. A loop
    rises for `increasing`, holds for `at_one`, falls for `decreasing` and holds for `at_zero`. INCREASING has only the
    first two phases and DECREASING the last two; a `mode` of None is inferred from which of `increasing` and
    `decreasing` are above 0. A ramp is the duration of constant acceleration at each end of a rise or fall, and is
    limited to half of it.
    """

    increasing = Number(1, 0)
    increasing_ramp = Number(0, 0)
    at_one = Number(0, 0)
    decreasing = Number(0, 0)
    decreasing_ramp = Number(0, 0)
    at_zero = Number(0, 0)
    mode = Nullable(Choice(AlphaMode))
    loop_count = Integer(-1, -1)
    start_time = Number(0)
    trigger_time = Number(0)
    phase_delay = Number(0)
    pause_time = Nullable(Number())

    _timing_cache: tuple[ChangeJournal, _AlphaTiming] | None = None

    def __init__(self, increasing: float = 1, **attributes: Any) -> None:
        super().__init__(increasing=increasing, **attributes)

    def _get_timing(self) -> _AlphaTiming:
        if self._timing_cache is None or self._timing_cache[0].changed:
            journal = self._timing_cache[0] if self._timing_cache else ChangeJournal(STATE)
            self._subscribe(journal)
            self._timing_cache = journal, self._compute_timing()
            journal.changed.clear()
        return self._timing_cache[1]

    @suspend_read_checks()
    def _compute_timing(self) -> _AlphaTiming:
        rise, fall = self.increasing, self.decreasing
        mode = self.mode or (AlphaMode.INCREASING if not fall else AlphaMode.BOTH if rise else AlphaMode.DECREASING)
        increasing_phase = 0.0 if mode is AlphaMode.DECREASING else rise + self.at_one
        decreasing_phase = 0.0 if mode is AlphaMode.INCREASING else fall + self.at_zero
        start = self.start_time + self.trigger_time + self.phase_delay
        slopes = (rise, self.increasing_ramp), (fall, self.decreasing_ramp)
        return _AlphaTiming(start, increasing_phase, decreasing_phase, *slopes, mode, self.loop_count, self.pause_time)

    def get_start_and_period(self) -> tuple[float, float]:
        """Internal. Return the start time of the first loop and the duration of each loop, in seconds."""
        start, increasing_phase, decreasing_phase, *_ = self._get_timing()
        return start, increasing_phase + decreasing_phase

    def value(self, time: float) -> float:
        """Return the value, from 0 to 1, at `time` in seconds."""
        check_finite("time", time)
        start, increasing_phase, decreasing_phase, rise, fall, mode, loop_count, pause_time = self._get_timing()
        elapsed, period = (time if pause_time is None else pause_time) - start, increasing_phase + decreasing_phase
        if elapsed < 0:
            return float(mode is AlphaMode.DECREASING)
        if not period or (loop_count >= 0 and elapsed >= loop_count * period):
            return float(mode is AlphaMode.INCREASING)
        loop_time = elapsed % period
        return (
            _evaluate_ramp(loop_time, *rise)
            if loop_time < increasing_phase
            else 1 - _evaluate_ramp(loop_time - increasing_phase, *fall)
        )

    def finished(self, time: float) -> bool:
        """Return whether the last loop has ended at `time`, in seconds."""
        check_number("time", time)
        start, increasing_phase, decreasing_phase, *_, loop_count, pause_time = self._get_timing()
        return loop_count >= 0 and (time if pause_time is None else pause_time) >= start + loop_count * (
            increasing_phase + decreasing_phase
        )

    def _is_constant(self, time: float) -> bool:
        timing = self._get_timing()
        return timing.pause_time is not None or (timing.loop_count >= 0 and self.finished(time))

    def pause(self, time: float) -> Self:
        """Hold the value at `time`, in seconds, until `resume` is called."""
        return self.update(pause_time=time) if self.pause_time is None else self

    def resume(self, time: float) -> Self:
        """Continue from the paused value at `time`, in seconds."""
        check_number("time", time)
        if self.pause_time is None:
            return self
        return self.update(start_time=self.start_time + time - self.pause_time, pause_time=None)


def _evaluate_ramp(elapsed: float, duration: float, ramp: float) -> float:
    """Return the progress, from 0 to 1, of a trapezoidal velocity profile that accelerates and decelerates
    for `ramp`.
    """
    if elapsed >= duration:
        return 1.0
    if not ramp:
        return elapsed / duration
    ramp = min(ramp, duration / 2)
    speed = 1 / (duration - ramp)
    if elapsed < ramp:
        return speed * elapsed**2 / (2 * ramp)
    if duration - elapsed < ramp:
        return 1 - speed * (duration - elapsed) ** 2 / (2 * ramp)
    return speed * (elapsed - ramp / 2)
