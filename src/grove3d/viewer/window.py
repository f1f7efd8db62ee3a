"""The desktop front end: a pygame event loop. SDL only blits each frame to the screen, so OpenGL is not needed."""

import os
import time
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self

from grove3d.behavior.events import InputKind
from grove3d.core.errors import USER_ERRORS, DisplayError, MissingExtraError, describe_error
from grove3d.core.optional_dependencies import require_extra
from grove3d.formats.camera_lookup import find_camera
from grove3d.formats.files import load
from grove3d.rendering.preview.fallbacks import apply_fallbacks
from grove3d.rendering.preview.preview_options import PreviewOptions
from grove3d.scene.world import World
from grove3d.viewer.input_state import BUTTONS, InputState
from grove3d.viewer.viewer import Overlay, Viewer

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")  # otherwise SDL loads OpenGL for the blit
os.environ.setdefault("SDL_MOUSE_FOCUS_CLICKTHROUGH", "1")
with require_extra("viewer", "A window"):
    import pygame
if not getattr(pygame, "IS_CE", False):  # both distributions install the module `pygame`
    raise MissingExtraError(
        "A window needs pygame-ce, but the distribution pygame is installed: "
        "run `pip uninstall pygame`, then `pip install --force-reinstall pygame-ce`"
    )

_FRAME_INTERVAL = 1 / 60
_POLL_INTERVAL = 0.01
"""Seconds between polls of the event queue while idle. pygame's own `wait` polls ten times as often."""
_MODIFIER_MASKS = {"shift": pygame.KMOD_SHIFT, "ctrl": pygame.KMOD_CTRL | pygame.KMOD_GUI, "alt": pygame.KMOD_ALT}
_INPUT_KINDS = {
    pygame.KEYDOWN: InputKind.KEY_DOWN,
    pygame.KEYUP: InputKind.KEY_UP,
    pygame.MOUSEBUTTONDOWN: InputKind.POINTER_DOWN,
    pygame.MOUSEBUTTONUP: InputKind.POINTER_UP,
}
_TEXT_COLOR, _PANEL_COLOR, _ACCENT_COLOR = (240, 240, 240), (20, 22, 28, 190), (255, 160, 30)
_MARGIN, _MAX_LINE_LENGTH = 8, 300


def open_display() -> None:
    """Initialise SDL's video, or raise DisplayError if there is no display. SDL would silently render off screen."""
    try:
        pygame.display.init()
        if pygame.display.get_driver() not in ("offscreen", "dummy") or os.environ.get("SDL_VIDEODRIVER"):
            return
        pygame.display.quit()
        cause = ""
    except pygame.error as error:
        cause = f" ({error})"
    raise DisplayError(
        f"cannot open a window: no display{cause}; `grove3d render MODEL -o image.png` and g3.render do not need one"
    )


class Window:
    """A context manager for a window that displays `viewer`. Dropped files are loaded with `load_options`."""

    def __init__(self, viewer: Viewer, title: str = "Grove3D", **load_options: Any) -> None:
        open_display()
        pygame.font.init()
        self.viewer, self.is_open, self._load_options = viewer, True, load_options
        self._window = pygame.Window(_make_printable(title), viewer.size, resizable=True)
        self._font = pygame.font.Font(None, 20)
        self._input_state, self._needs_repaint = InputState(viewer.handle), True
        self._modifiers: list[str] = []
        viewer.clipboard = _copy_to_clipboard

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.viewer.clipboard = print
        self._window.destroy()
        pygame.display.quit()

    def run(self) -> None:
        """Run the event loop until the window is closed, at up to 60 frames a second, sleeping while idle."""
        frame_deadline = time.perf_counter()
        while self.is_open:
            self.step(frame_start := time.perf_counter())
            frame_deadline = max(frame_deadline + _FRAME_INTERVAL, frame_start)  # catches up by at most one frame
            wake_time = frame_start + self.viewer.wait
            time.sleep(max(frame_deadline - time.perf_counter(), 0))
            while self.is_open and (remaining := wake_time - time.perf_counter()) > 0 and not pygame.event.peek():
                time.sleep(min(remaining, _POLL_INTERVAL))

    def step(self, now: float) -> None:
        """Handle the queued events, update the viewer to `now`, in seconds, and present the frame if it changed."""
        for event in pygame.event.get():
            self._handle_event(event)
        surface = self._window.get_surface()
        self.viewer.size = surface.get_size()
        if self.viewer.update(now) | self._needs_repaint:
            surface.blit(pygame.image.frombuffer(self.viewer.frame.color.data, self.viewer.size, "RGBX"))
            self._draw_overlay(surface, self.viewer.overlay())
            self._window.flip()
            self._needs_repaint = False

    def _handle_event(self, event: pygame.Event) -> None:
        if event.type in (pygame.KEYDOWN, pygame.KEYUP):
            self._modifiers = [name for name, mask in _MODIFIER_MASKS.items() if event.mod & mask]
        report, modifiers = self._input_state.report, self._modifiers
        match event.type:
            case pygame.KEYDOWN if event.key in (pygame.K_q, pygame.K_w) and "ctrl" in modifiers:
                self.is_open = False
            case pygame.KEYDOWN | pygame.KEYUP:
                name = pygame.key.name(event.key).removeprefix("left ").removeprefix("right ")
                report(
                    _INPUT_KINDS[event.type],
                    "enter" if name == "return" else name.replace(" ", ""),
                    modifiers=modifiers,
                )
            case pygame.MOUSEBUTTONDOWN | pygame.MOUSEBUTTONUP if event.button <= len(BUTTONS):
                report(_INPUT_KINDS[event.type], BUTTONS[event.button - 1], event.pos, modifiers=modifiers)
            case pygame.MOUSEMOTION:
                report(InputKind.POINTER_MOVE, position=event.pos, modifiers=modifiers)
            case pygame.MOUSEWHEEL:
                report(InputKind.WHEEL, wheel=(event.precise_x, event.precise_y), modifiers=modifiers)
            case pygame.WINDOWFOCUSLOST:
                self._input_state.release_all()
            case pygame.WINDOWEXPOSED | pygame.WINDOWSIZECHANGED:
                self._needs_repaint = True
            case pygame.DROPFILE:
                self._open_file(event.file)
            case pygame.QUIT | pygame.WINDOWCLOSE:
                self.is_open = False

    def _open_file(self, path: str) -> None:
        try:
            self.viewer.open(load_to_show(path, self.viewer.size, options=self.viewer._options, **self._load_options))
        except USER_ERRORS as error:
            self.viewer.say(describe_error(error))
        else:
            self._window.title = format_title(path)

    def _draw_overlay(self, surface: pygame.Surface, overlay: Overlay) -> None:
        width, height = surface.get_size()
        for segment in overlay.outline:
            pygame.draw.aaline(surface, _ACCENT_COLOR, segment[:2], segment[2:])
        top = _MARGIN
        for columns in ([overlay.status], list(zip(*overlay.help, strict=True))):
            if columns and columns[0]:
                top = surface.blit(self._render_text_panel(columns), (_MARGIN, top)).bottom + _MARGIN
        if overlay.progress is not None:
            center_y, handle_x = height - overlay.timeline_height // 2, round(overlay.progress * width)
            surface.fill((128, 128, 128), (0, center_y - 2, width, 4))
            surface.fill(_ACCENT_COLOR, (0, center_y - 2, handle_x, 4))
            pygame.draw.aacircle(surface, _ACCENT_COLOR, (handle_x, center_y), 7)

    def _render_text_panel(self, columns: Sequence[Sequence[str]]) -> pygame.Surface:
        column_surfaces = [
            self._font.render("\n".join(map(_make_printable, lines)), True, _TEXT_COLOR) for lines in columns
        ]
        size = sum(column.width + 2 * _MARGIN for column in column_surfaces), column_surfaces[0].height + _MARGIN
        panel, left = pygame.Surface(size, pygame.SRCALPHA), _MARGIN
        panel.fill(_PANEL_COLOR)
        for column in column_surfaces:
            left = panel.blit(column, (left, _MARGIN // 2)).right + 2 * _MARGIN
        return panel


def load_to_show(
    path: str,
    size: tuple[int, int],
    clip: str | None = None,
    camera: str | None = None,
    options: PreviewOptions | None = None,
    **load_options: Any,
) -> World:
    """Load the model at `path`, and activate the camera whose name or index is `camera`.

    Unless `camera` or `options` select a view, the camera and light fallbacks of `grove3d render` apply.
    """
    options = options or PreviewOptions()
    world = options.apply_variant(load(path, **load_options))
    if camera is not None:
        world.active_camera = find_camera(world, camera)
    elif not options.overrides_camera:
        apply_fallbacks(world, size, clip, **options.get_preview_keywords())
    return world


def format_title(path: str) -> str:
    return _make_printable(f"{os.path.basename(path)} - Grove3D")


def _make_printable(text: str) -> str:
    """Truncate `text` to `_MAX_LINE_LENGTH`, and replace unprintable characters with "?"."""
    return "".join(character if character.isprintable() else "?" for character in text[:_MAX_LINE_LENGTH])


def _copy_to_clipboard(text: str) -> None:
    print(text, flush=True)  # on X11, the clipboard's contents are lost when the process exits
    pygame.scrap.put_text(text)
