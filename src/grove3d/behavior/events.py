"""The records that behaviours receive: input events and posted messages."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple

from grove3d.core.arguments import check_instance
from grove3d.core.errors import InvalidValueError
from grove3d.scene.node import Node


class InputKind(StrEnum):
    KEY_DOWN = auto()
    KEY_UP = auto()
    POINTER_DOWN = auto()
    POINTER_UP = auto()
    POINTER_MOVE = auto()
    WHEEL = auto()

    @classmethod
    def _missing_(cls, value: object) -> "InputKind":
        if str(value).upper() not in cls.__members__:
            raise InvalidValueError(f"kind must be one of {', '.join(cls)}, got {value!r}")
        return cls[str(value).upper()]


@dataclass(frozen=True)
class InputEvent:
    """A keyboard, pointer or wheel event. `kind` is an InputKind or its name.

    `key` names a key ("a", "space", "left") or a pointer button ("left", "middle", "right"), and `held` lists those
    that are pressed, such as "shift". `position` is (x, y) in pixels from the top left, and `delta` is the (x, y)
    movement of the pointer or the wheel.
    """

    kind: str
    key: str = ""
    position: tuple[float, float] = (0.0, 0.0)
    delta: tuple[float, float] = (0.0, 0.0)
    held: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_instance("key", self.key, str)
        check_instance("kind", self.kind, str)
        object.__setattr__(self, "kind", InputKind(self.kind))
        object.__setattr__(self, "key", self.key.lower())


class Post(NamedTuple):
    """A `message` and the behaviour that posted it. `source` is None if it was posted outside a behaviour."""

    message: Any
    source: Node | None
