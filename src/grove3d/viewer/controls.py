"""Input bindings: maps keys and pointer gestures to the viewer's commands and its orbit and fly camera."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from grove3d.behavior.events import InputEvent, InputKind

if TYPE_CHECKING:
    from grove3d.viewer.viewer import Viewer

TIMELINE_HEIGHT = 22
"""Height in pixels of the strip along the bottom edge where a drag scrubs the timeline."""
_DRAG_THRESHOLD = 4
"""Distance in pixels that the pointer must move before a press becomes a drag instead of a click."""
_DEGREES_PER_VIEWPORT_HEIGHT = 220
_ZOOM_PER_NOTCH = 1.15
_FLY_SPEED = 0.7
"""In pivot distances per second."""
_TURN_DEGREES_PER_SECOND = 70
_BOOST_FACTOR = 4
"""Multiplies the fly speed while shift is held."""
_TIME_STEP_SECONDS = 1 / 30

DragHandler = Callable[[InputEvent], None]


class KeyCommand(NamedTuple):
    """A key binding. `run` receives the viewer and whichever of `keys` was pressed."""

    keys: tuple[str, ...]
    description: str
    run: Callable[[Viewer, str], object]


def _toggle_attribute(owner: object, name: str) -> None:
    setattr(owner, name, not getattr(owner, name))


def _set_polygon_mode(viewer: Viewer, key: str) -> None:
    viewer.renderer.polygon_mode = {"1": "point", "2": "line", "3": None}[key]


def _step_time(viewer: Viewer, key: str) -> None:
    viewer.playback.skip(_TIME_STEP_SECONDS if key == "." else -_TIME_STEP_SECONDS)


COMMANDS = (
    KeyCommand(("f",), "frame the picked node or the scene", lambda viewer, _: viewer.focus()),
    KeyCommand(("escape",), "clear the selection", lambda viewer, _: viewer.pick(None)),
    KeyCommand(("space",), "play or pause", lambda viewer, _: _toggle_attribute(viewer.playback, "playing")),
    KeyCommand((",", "."), "step back or forward in time", _step_time),
    KeyCommand(("n",), "next clip", lambda viewer, _: viewer.next_clip()),
    KeyCommand(("c",), "next camera", lambda viewer, _: viewer.next_camera()),
    KeyCommand(("1", "2", "3"), "points, wireframe, solid", _set_polygon_mode),
    KeyCommand(("x",), "antialiasing on or off", lambda viewer, _: _toggle_attribute(viewer.renderer, "antialias")),
    KeyCommand(("r",), "reset the view and the light", lambda viewer, _: viewer.reset()),
    KeyCommand(("p",), "save a screenshot", lambda viewer, _: viewer.screenshot()),
    KeyCommand(("k",), "copy the camera as Python", lambda viewer, _: viewer.copy_camera()),
    KeyCommand(("h",), "show or hide this help", lambda viewer, _: _toggle_attribute(viewer, "help_shown")),
)
HELP_ROWS = (
    ("drag", "orbit"),
    ("right or shift drag", "pan"),
    ("wheel", "zoom"),
    ("ctrl drag", "move the light"),
    ("click", "pick a node; then drag it"),
    ("w a s d  q e", "fly; faster with shift"),
    ("arrows", "rotate the view"),
    *((" ".join(command.keys), command.description) for command in COMMANDS),
)
_COMMANDS_BY_KEY = {key: command for command in COMMANDS for key in command.keys}
_FLY_AXIS_KEYS = (("a", "d"), ("q", "e"), ("s", "w"), ("left", "right"), ("up", "down"))
"""The (negative, positive) keys of each axis: move right, move up, move forward, yaw right and pitch down."""


class Controls:
    """Tracks pressed keys and the current drag, and applies input events to `viewer`."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._pressed_keys: set[str] = set()
        self._is_boosted = False
        self._press_event: InputEvent | None = None
        self._drag_handler: DragHandler | None = None

    def handle(self, event: InputEvent) -> bool:
        """Apply `event` to the viewer, and return whether a redraw is needed."""
        self._is_boosted = "shift" in event.held
        match event.kind:
            case InputKind.KEY_DOWN if not {"ctrl", "alt"} & set(event.held):
                self._pressed_keys.add(event.key)
                if command := _COMMANDS_BY_KEY.get(event.key):
                    command.run(self._viewer, event.key)
                return command is not None
            case InputKind.KEY_UP:
                self._pressed_keys.discard(event.key)
            case InputKind.WHEEL:
                self._viewer.orbit.zoom(_ZOOM_PER_NOTCH ** min(max(event.delta[1], -20), 20))
                return True
            case InputKind.POINTER_DOWN if self._press_event is None:
                self._press_event = event
                if self._viewer.playback.duration and event.position[1] >= self._viewer.size[1] - TIMELINE_HEIGHT:
                    self._drag_handler = self._seek_to_pointer
                    return self._handle_pointer_move(event, event)
            case InputKind.POINTER_MOVE if self._press_event:
                return self._handle_pointer_move(self._press_event, event)
            case InputKind.POINTER_UP if self._press_event and self._press_event.key == event.key:
                is_click = self._drag_handler is None and event.key == "left"
                self._press_event = None
                self._drag_handler = None
                if is_click:
                    self._viewer.pick(event.position)
                return is_click
        return False

    def _handle_pointer_move(self, press: InputEvent, event: InputEvent) -> bool:
        """Continue the drag that began with `press`, and return whether it has passed the drag threshold."""
        if self._drag_handler is None:
            if math.dist(press.position, event.position) <= _DRAG_THRESHOLD:
                return False
            self._drag_handler = self._choose_drag_handler(press)
            (x, y), (start_x, start_y) = event.position, press.position
            event = InputEvent(event.kind, position=(x, y), delta=(x - start_x, y - start_y))
        self._drag_handler(event)
        return True

    def _choose_drag_handler(self, press: InputEvent) -> DragHandler:
        """Return the handler for a drag from `press`: rotate the lights, pan, move the selected node, or orbit."""
        viewer = self._viewer

        def to_degrees(event: InputEvent) -> list[float]:
            return [pixels * _DEGREES_PER_VIEWPORT_HEIGHT / viewer.size[1] for pixels in event.delta]

        if "ctrl" in press.held:
            return lambda event: viewer.move_light(*to_degrees(event))
        if press.key != "left" or "shift" in press.held:
            return lambda event: viewer.orbit.pan(event.delta, viewer.size)
        if viewer.selection and (hit := viewer.find_selection_at(press.position)) and hit[:2] == viewer.selection[:2]:
            depth = viewer.camera.project(hit.point, viewer.size)[2]

            def drag_node(event: InputEvent) -> None:
                start, end = viewer.camera.unproject([(0, 0, depth), (*event.delta, depth)], viewer.size)
                hit.move(end - start)

            return drag_node
        return lambda event: viewer.orbit.circle(*to_degrees(event))

    def _seek_to_pointer(self, event: InputEvent) -> None:
        playback = self._viewer.playback
        playback.skip(min(max(event.position[0] / self._viewer.size[0], 0), 1) * playback.duration - playback.position)

    @property
    def _axis_inputs(self) -> list[int]:
        """-1, 0 or 1 for each axis of `_FLY_AXIS_KEYS`."""
        return [
            (positive_key in self._pressed_keys) - (negative_key in self._pressed_keys)
            for negative_key, positive_key in _FLY_AXIS_KEYS
        ]

    @property
    def is_flying(self) -> bool:
        return any(self._axis_inputs)

    def fly(self, seconds: float) -> None:
        """Rotate and move the camera by `seconds` of motion along the axes whose keys are pressed."""
        axis_seconds, orbit = np.multiply(self._axis_inputs, seconds), self._viewer.orbit
        orbit.turn(*(axis_seconds[3:] * _TURN_DEGREES_PER_SECOND))
        orbit.fly(*(axis_seconds[:3] * _FLY_SPEED * (_BOOST_FACTOR if self._is_boosted else 1)))
