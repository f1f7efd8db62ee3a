"""Wake-up conditions, as in Java 3D's WakeupCondition: immutable values that combine with `&` and `|`."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from grove3d.behavior.events import InputEvent, InputKind, Post
from grove3d.core.arguments import check_instance, check_integer, check_number
from grove3d.core.errors import InvalidValueError, check_type
from grove3d.scene.node import Node

_TIME_TOLERANCE = 1e-9
"""Times within this many seconds count as equal, so that three steps of 0.1 s reach 0.3 s."""


@dataclass(slots=True)
class WakeupContext:
    """The state that a behaviour's wake-ups read when they are polled. The scheduler updates it in each step."""

    scene: Node
    time: float = 0.0
    frame: int = -1
    events: Sequence[InputEvent] = ()
    posts: Sequence[Post] = ()
    is_active: bool = False
    was_active: bool = False
    is_viewer_within: Callable[[Any], bool] = bool
    contact_cache: dict[Any, dict[Any, Any]] = field(default_factory=dict)
    """The results of this step's contact queries, by cache key."""


FiredCriteria = list[tuple["Wakeup", Sequence[Any]]]
"""The criteria that fired, each with the events, posts or nodes that triggered it."""


class ArmedWakeup(NamedTuple):
    """A pending wake-up. `get_due_time` returns the earliest time at which it can fire without an external event."""

    poll: Callable[[], FiredCriteria]
    get_due_time: Callable[[], float] = lambda: math.inf


class Wakeup(ABC):
    """The base of wake-up conditions. `a & b` is a WakeupAnd, and `a | b` a WakeupOr."""

    @abstractmethod
    def arm(self, context: WakeupContext) -> ArmedWakeup:
        """Internal. Start waiting for the condition. The scheduler updates `context` before each poll."""

    def __and__(self, other: "Wakeup") -> "WakeupAnd":
        return WakeupAnd(self, other)

    def __or__(self, other: "Wakeup") -> "WakeupOr":
        return WakeupOr(self, other)

    def _report_fired(self, sources: Sequence[Any]) -> FiredCriteria:
        return [(self, sources)] if sources else []


class _CompositeWakeup(Wakeup):
    def __init__(self, *wakeups: Wakeup) -> None:
        if not wakeups or not all(isinstance(wakeup, Wakeup) for wakeup in wakeups):
            raise InvalidValueError(f"{type(self).__name__} takes one or more Wakeup objects, got {wakeups}")
        groups = [wakeup.wakeups if isinstance(wakeup, type(self)) else (wakeup,) for wakeup in wakeups]
        self.wakeups: tuple[Wakeup, ...] = tuple(wakeup for group in groups for wakeup in group)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.wakeups}"


class WakeupOr(_CompositeWakeup):
    """Fires when any of its wake-ups does."""

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        armed_wakeups = [wakeup.arm(context) for wakeup in self.wakeups]
        return ArmedWakeup(
            lambda: [criterion for armed in armed_wakeups for criterion in armed.poll()],
            lambda: min(armed.get_due_time() for armed in armed_wakeups),
        )


class WakeupAnd(_CompositeWakeup):
    """Fires once all of its wake-ups have fired, not necessarily in the same step."""

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        armed_wakeups = [wakeup.arm(context) for wakeup in self.wakeups]
        first_results: list[FiredCriteria] = [[] for _ in armed_wakeups]

        def poll() -> FiredCriteria:
            first_results[:] = [
                earlier or current
                for earlier, current in zip(first_results, [armed.poll() for armed in armed_wakeups], strict=True)
            ]
            return [criterion for fired in first_results for criterion in fired] if all(first_results) else []

        def get_due_time() -> float:
            return min(
                [armed.get_due_time() for armed, fired in zip(armed_wakeups, first_results, strict=True) if not fired],
                default=-math.inf,
            )

        return ArmedWakeup(poll, get_due_time)


@dataclass(frozen=True)
class WakeupOnElapsedFrames(Wakeup):
    """Fires after skipping `frames` steps: 0 is the next step.

    If `passive`, it does not affect `Scheduler.next_due`.
    """

    frames: int = 0
    passive: bool = False

    def __post_init__(self) -> None:
        check_integer("frames", self.frames)
        if operator.index(self.frames) < 0:
            raise InvalidValueError(f"frames must be >= 0, got {self.frames}")

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        last_frame, due_time = context.frame + self.frames, math.inf if self.passive else -math.inf
        return ArmedWakeup(
            lambda: [(self, ())] if context.frame > last_frame and context.is_active else [], lambda: due_time
        )


NEXT_STEP = WakeupOnElapsedFrames()


@dataclass(frozen=True)
class WakeupOnElapsedTime(Wakeup):
    """Fires in the first step that is at least `seconds` later."""

    seconds: float

    def __post_init__(self) -> None:
        check_number("seconds", self.seconds)
        if not self.seconds >= 0:
            raise InvalidValueError(f"seconds must be >= 0, got {self.seconds}")

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        frame, due_time = context.frame, context.time + self.seconds
        return ArmedWakeup(
            lambda: (
                [(self, ())]
                if context.time >= due_time - _TIME_TOLERANCE and context.frame > frame and context.is_active
                else []
            ),
            lambda: due_time,
        )


@dataclass(frozen=True)
class WakeupOnInput(Wakeup):
    """Fires on input events that match `kind` and `key`. None matches any value."""

    kind: str | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        check_instance("kind", self.kind, str, optional=True)
        check_instance("key", self.key, str, optional=True)
        object.__setattr__(self, "kind", None if self.kind is None else InputKind(self.kind))
        object.__setattr__(self, "key", None if self.key is None else self.key.lower())

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        def is_match(event: InputEvent) -> bool:
            return self.kind in (None, event.kind) and self.key in (None, event.key)

        return ArmedWakeup(lambda: self._report_fired(list(filter(is_match, context.events))) if context.events else [])


@dataclass(frozen=True)
class WakeupOnBehaviorPost(Wakeup):
    """Fires when the behaviour `source` posts `message`. None matches any value."""

    message: Any = None
    source: Node | None = None

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        def is_match(post: Post) -> bool:
            return self.source in (None, post.source) and (self.message is None or self.message == post.message)

        return ArmedWakeup(lambda: self._report_fired(list(filter(is_match, context.posts))) if context.posts else [])


@dataclass(frozen=True)
class WakeupOnTransformChange(Wakeup):
    """Fires when the local transform of `node` differs from its value at the start of the wait."""

    node: Node

    def __post_init__(self) -> None:
        check_type(self.node, Node, "a node")

    def _get_transform_state(self) -> tuple[Any, ...]:
        components = [attribute.get_stored(self.node) for attribute in (Node.translation, Node.orientation, Node.scale)]
        return *components, Node.matrix.get_stored(self.node).tobytes()

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        initial_state = self._get_transform_state()
        return ArmedWakeup(
            lambda: self._report_fired(
                [self.node] if context.is_active and self._get_transform_state() != initial_state else []
            ),
            lambda: math.inf if self._get_transform_state() == initial_state else -math.inf,
        )


@dataclass(frozen=True)
class WakeupOnActivation(Wakeup):
    """Fires when the behaviour becomes active, which includes its first step."""

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        return ArmedWakeup(lambda: [(self, ())] if context.is_active and not context.was_active else [])


@dataclass(frozen=True)
class WakeupOnDeactivation(Wakeup):
    """Fires when the viewer leaves the behaviour's bounds or a Switch deselects it. No other wake-up fires then."""

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        return ArmedWakeup(lambda: [(self, ())] if context.was_active and not context.is_active else [])
