"""Behavior, a node that runs a generator as a coroutine, and GeometryUpdater, which updates vertices in each step."""

from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from grove3d.behavior.events import InputEvent, Post
from grove3d.behavior.wakeups import FiredCriteria, Wakeup
from grove3d.core.attribute_types import Flag, Integer, NonOwning, Nullable, Ref
from grove3d.core.attributes import Attribute
from grove3d.core.errors import InvalidValueError
from grove3d.geometry.geometry import Geometry
from grove3d.scene.node import Node
from grove3d.spatial.bounds import Bounds

if TYPE_CHECKING:
    from grove3d.behavior.scheduler import Scheduler


class Stimulus(NamedTuple):
    """The value of a behaviour's `yield`: the current `time` and the `elapsed` wait, in seconds, and what fired."""

    time: float
    elapsed: float
    fired: FiredCriteria

    @property
    def criteria(self) -> list[Wakeup]:
        """The wake-ups that fired."""
        return [wakeup for wakeup, _ in self.fired]

    @property
    def events(self) -> list[InputEvent]:
        """The input events that triggered the wake-up."""
        return self._filter_sources(InputEvent)

    @property
    def posts(self) -> list[Post]:
        """The posts that triggered the wake-up, each with a `message` and a `source`."""
        return self._filter_sources(Post)

    @property
    def nodes(self) -> list[Node]:
        """The nodes that moved, or the other shapes in a collision."""
        return self._filter_sources(Node)

    def _filter_sources(self, source_type: type) -> list[Any]:
        return list(
            {
                id(source): source for _, sources in self.fired for source in sources if isinstance(source, source_type)
            }.values()
        )


Script = Generator[Wakeup | float | None, Stimulus, None]


class _ScriptAttribute(Attribute[Any]):
    def convert(self, value: Any) -> Any:
        if not (value is None or callable(value) or isinstance(value, Generator)):
            raise TypeError(f"expected a function or a generator, not {type(value).__name__}")
        return value


class Behavior(Node):
    """Runs `script` under a Scheduler: a generator, or a generator function that receives the scheduler.

    The generator yields its wake-up condition: a Wakeup, a delay in seconds, or None for the next step. A subclass may
    override `run` instead. It runs while `enabled`, and while the viewer is within `bounds`, if set. `bounds` is in the
    local space of `bounds_node`, or else of this node. Within a step, a lower `interval` runs first.
    """

    script = _ScriptAttribute(None, fixed=True, capability=None)
    enabled = Flag(True, capability=None)
    bounds = Nullable(Ref(Bounds), capability=None)  # type: ignore[type-abstract]
    bounds_node = NonOwning(Nullable(Ref(Node)), None, capability=None)
    interval = Integer(5, 0, 9, capability=None)

    _pending_wakeup: Wakeup | None = None
    """The wake-up that the script last yielded, so that another scheduler can resume a suspended generator."""

    def __init__(self, script: "Script | Callable[[Scheduler], Script] | None" = None, **attributes: Any) -> None:
        super().__init__(script=script, **attributes)

    def run(self, scheduler: "Scheduler") -> Script:
        """Return the generator that `scheduler` will run."""
        script = self.script(scheduler) if callable(self.script) else self.script
        if not isinstance(script, Generator):
            raise InvalidValueError(f"the script of {self!r} must be a generator, got {type(script).__name__}")
        return script


class GeometryUpdater(Behavior):
    """Calls `function(time)`, in seconds, in every step and assigns the result to `geometry`.

    The result is (N, 3) positions, a mapping from attribute names to arrays, or None for no change.
    """

    geometry = Ref(Geometry)
    function = _ScriptAttribute()

    def __init__(self, geometry: Geometry, function: Callable[[float], Any], **attributes: Any) -> None:
        super().__init__(geometry=geometry, function=function, **attributes)

    def run(self, scheduler: "Scheduler") -> Script:
        while True:
            function, geometry = GeometryUpdater.function.get_stored(self), GeometryUpdater.geometry.get_stored(self)
            if function is None:
                raise InvalidValueError(f"the function of {self!r} must be callable, got None")
            if (arrays := function(scheduler.time)) is not None:
                geometry.update(**(arrays if isinstance(arrays, Mapping) else {"positions": arrays}))
            yield None
