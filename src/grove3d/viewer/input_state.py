"""Keyboard and pointer state: converts raw window or browser input to the InputEvents of controls and behaviours."""

from collections.abc import Callable, Iterable

from grove3d.behavior.events import InputEvent, InputKind

MODIFIERS = "shift", "ctrl", "alt"
BUTTONS = "left", "middle", "right"
_RELEASE_KINDS = {InputKind.KEY_DOWN: InputKind.KEY_UP, InputKind.POINTER_DOWN: InputKind.POINTER_UP}


class InputState:
    """Tracks the pointer position and the pressed keys and buttons, and passes each event to `on_event`.

    Key auto-repeats, and releases without a matching press, are dropped.
    """

    def __init__(self, on_event: Callable[[InputEvent], None]) -> None:
        self._on_event = on_event
        self._pending_releases: dict[tuple[InputKind, str], None] = {}
        """An ordered set of the (release kind, key) of each key and button that is down."""
        self._pointer_position: tuple[float, float] | None = None

    def report(
        self,
        kind: str,
        key: str = "",
        position: tuple[float, float] | None = None,
        wheel: tuple[float, float] = (0.0, 0.0),
        modifiers: Iterable[str] = (),
    ) -> None:
        """Record one raw event of the InputKind `kind`, and emit its InputEvent.

        `position` is in pixels from the top left. `wheel` is in notches, positive to the right and away from the user.
        """
        kind, key, delta = InputKind(kind), key.lower(), (wheel[0], wheel[1])
        if kind in _RELEASE_KINDS:
            if (_RELEASE_KINDS[kind], key) in self._pending_releases:
                return
            self._pending_releases[_RELEASE_KINDS[kind], key] = None
        elif kind in _RELEASE_KINDS.values():
            if (kind, key) not in self._pending_releases:
                return
            del self._pending_releases[kind, key]
        if kind == InputKind.POINTER_MOVE and position and self._pointer_position:
            delta = position[0] - self._pointer_position[0], position[1] - self._pointer_position[1]
        self._pointer_position = (position[0], position[1]) if position else self._pointer_position
        held = dict.fromkeys([*modifiers, *(name for _, name in self._pending_releases if name not in MODIFIERS)])
        self._on_event(InputEvent(kind, key, self._pointer_position or (0.0, 0.0), delta, tuple(held)))

    def release_all(self) -> None:
        """Emit a release for each pressed key and button. Call it on focus loss, when the real ones will not arrive."""
        for kind, key in list(self._pending_releases):
            self.report(kind, key)
