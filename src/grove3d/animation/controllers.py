"""Animation controllers and clips: the timing, speed and blend weight of tracks, as in M3G."""

from typing import Any, Self

from grove3d.core.arguments import check_number
from grove3d.core.attribute_types import Flag, Integer, Nullable, Number, TupleOf
from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject


class AnimationController(SceneObject):
    """Maps world time t to sequence time for its tracks: `sequence_time + speed * (t - world_time)`, all in seconds.

    It is active for `start <= t < end`, where `active_interval` is (start, end), or always if that is None or empty.
    Tracks on the same attribute are summed, each scaled by its controller's `weight`; weight 0 disables them.
    """

    speed = Number(1)
    weight = Number(1, 0)
    active_interval = Nullable(TupleOf(Number(), (0, 0), 2, 2))
    sequence_time = Number(0)
    world_time = Number(0)

    def validate(self) -> None:
        if self.active_interval is not None and self.active_interval[0] > self.active_interval[1]:
            raise InvalidValueError(f"active_interval must have start <= end, got {self.active_interval}")

    def position(self, world_time: float) -> float:
        """Return the sequence time at `world_time`. Both are in seconds."""
        check_number("world_time", world_time)
        return self.sequence_time + self.speed * (world_time - self.world_time)

    def set_position(self, sequence_time: float, world_time: float) -> Self:
        """Seek, so that `world_time` maps to `sequence_time`. Both are in seconds."""
        return self.update(sequence_time=sequence_time, world_time=world_time)

    def set_speed(self, speed: float, world_time: float) -> Self:
        """Set `speed`, keeping the sequence time continuous at `world_time`, in seconds."""
        return self.update(sequence_time=self.position(world_time), world_time=world_time, speed=speed)


class AnimationClip(AnimationController):
    """A controller whose tracks play only when it is selected by `name`, such as "Walk".

    With `loop`, it restarts when its longest sequence ends. The clip with the lowest `order` is the default. Clips are
    blended, not summed: a total weight above 1 is normalised, and below 1 the rest pose has the remaining weight.
    """

    loop = Flag(False)
    order = Integer(0)

    def __init__(self, name: str, **attributes: Any) -> None:
        super().__init__(name=name, **attributes)
