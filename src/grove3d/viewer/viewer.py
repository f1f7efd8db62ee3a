"""Viewer: the scene, camera, selection and controls, independent of any toolkit. The caller supplies the time."""

import itertools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grove3d.behavior.events import InputEvent
from grove3d.core.arguments import check_finite, check_flag, check_instance
from grove3d.core.attribute_types import NDArray, convert_vector_argument
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import USER_ERRORS, InvalidValueError, describe_error
from grove3d.core.files import to_path
from grove3d.geometry.geometry import Geometry
from grove3d.rendering.frame import Frame
from grove3d.rendering.preview.preview_lighting import PreviewLighting
from grove3d.rendering.preview.preview_options import split_options
from grove3d.rendering.renderer import Renderer
from grove3d.scene.bounding_volumes import world_bounds
from grove3d.scene.camera import Camera
from grove3d.scene.lights import Light
from grove3d.scene.node import Node
from grove3d.scene.shape import as_node
from grove3d.scene.table.scene_table import SceneTable
from grove3d.spatial import transforms
from grove3d.viewer.controls import HELP_ROWS, TIMELINE_HEIGHT, Controls
from grove3d.viewer.orbit import Orbit, copy_to_world_space, format_camera_code
from grove3d.viewer.playback import Playback
from grove3d.viewer.selection import Selection, find_selection

_MAX_FLY_STEP_SECONDS = 0.25
_FRAME_RATE_WINDOW = 0.5
"""Seconds of continuous rendering over which the frame rate is averaged."""


class Overlay(NamedTuple):
    """What a window or widget draws over the frame.

    - `status`: lines of text.
    - `help`: (input, action) rows, empty while the help is hidden.
    - `outline`: the selection's box, as (x0, y0, x1, y1) line segments in pixels.
    - `progress`: the playback position from 0 to 1, or None for no timeline.
    - `timeline_height`: in pixels.
    """

    status: list[str]
    help: tuple[tuple[str, str], ...]
    outline: list[list[float]]
    progress: float | None
    timeline_height: int = TIMELINE_HEIGHT


class Viewer:
    """The state and controls behind `g3.show`. Pass it events with `handle`, and call `update` within `wait` seconds.

    It supplies a camera, lights and a background where `scene` has none, and moves only copies of cameras. `size` is
    (width, height) in pixels, `background` a Background or a colour, and `clip` the name of the first clip to play. If
    `controls` is false, input goes only to the scene's behaviours. `options` are those of docs/options.md, such as
    `environment` and `view`, and Renderer attributes.
    """

    scene: Node
    renderer: Renderer
    playback: Playback

    def __init__(
        self,
        scene: Node | Geometry,
        camera: Camera | None = None,
        *,
        size: tuple[int, int] = (960, 600),
        background: Any = None,
        clip: str | None = None,
        controls: bool = True,
        **options: Any,
    ) -> None:
        check_flag("controls", controls)
        self._options, settings = split_options(options)
        self._options.check_camera(camera)
        self.renderer = Renderer(size=size, **self._options.renderer_overrides | settings)
        self._default_occlusion = False
        self.help_shown = False
        self.clipboard: Callable[[str], None] = print
        """Receives the text that `copy_camera` copies."""
        self._background = background
        self._controls = Controls(self) if controls else None
        self._last_wait = self._frame_rate = 0.0
        self._frame_times: list[float] = []
        self.open(scene, camera, clip)

    @suspend_read_checks()
    def open(self, scene: Node | Geometry, camera: Camera | None = None, clip: str | None = None) -> None:
        """Replace the scene, its `camera` and its `clip`. If this raises an error, the previous scene stays open."""
        root = as_node(scene)
        if not isinstance(camera, Camera | None):
            raise InvalidValueError(f"camera must be a Camera or None, got {camera!r}")
        playback, lighting = Playback(root, clip), PreviewLighting(root, self._options)
        with self._options.use_variant(root):  # an invalid variant or background raises here, not at the first frame
            lighting.resolve_background(self._background)
        if playback.duration:
            root.animate(0, clip)
        self._initial_camera: Camera = (
            camera or self._options.get_active_camera(root) or self._options.frame_scene(root, self.size)
        )
        self.scene, self.playback, self._lighting = root, playback, lighting
        self.selection: Selection | None = None
        self.message = ""
        self._frame: Frame | None = None
        self._last_update_time: float | None = None
        self.reset()
        self.refresh()

    def reset(self) -> None:
        """Restore the initial camera and lights."""
        self._source_camera = self._initial_camera
        self._orbit: Orbit | None = None
        self._light_rotation = transforms.quaternion(0, (0, 1, 0))
        self.renderer.scene_lights = self._needs_redraw = True

    def refresh(self) -> None:
        """Request a redraw after a change to the scene that did not come from its animation or behaviours."""
        self._structure_key, self._needs_redraw = (-1, -1), True

    @property
    def size(self) -> tuple[int, int]:
        """The frame's (width, height) in pixels. It can be assigned."""
        return self.renderer.size

    @size.setter
    def size(self, size: tuple[int, int]) -> None:
        old_size, self.renderer.size = self.size, size
        self._needs_redraw |= self.size != old_size

    @property
    @suspend_read_checks()
    def camera(self) -> Camera:
        """The camera that `frame` is rendered with."""
        if self._orbit:
            return self._orbit.camera
        return self._source_camera if self._source_camera.aspect is None else copy_to_world_space(self._source_camera)

    @property
    @suspend_read_checks()
    def orbit(self) -> Orbit:
        """The orbit camera controller. From its first use, its camera replaces the scene's."""
        if self._orbit is None:
            world_up = self._options.up_vector if self._options.up else None
            self._orbit, self._needs_redraw = Orbit(self._source_camera, self._compute_pivot_distance(), world_up), True
        return self._orbit

    def _compute_pivot_distance(self) -> float:
        """Return the view depth of the scene's centre or, from inside the scene, of the surface straight ahead."""
        center, radius = self._compute_bounding_sphere(None)
        pose = self._source_camera.world_transform
        eye, forward = pose[:3, 3], -pose[:3, 2] / np.linalg.norm(pose[:3, 2])
        if math.dist(eye, center) < radius and (hit := self.find_selection_at((self.size[0] / 2, self.size[1] / 2))):
            center = hit.point
        distance = float((center - eye) @ forward)
        return distance if distance > 1e-6 * radius else radius / 4

    def _compute_bounding_sphere(self, selection: Selection | None) -> tuple[NDArray, float]:
        """Return the world-space centre and radius that bound `selection`, or the scene if it is None."""
        box = None if selection else world_bounds(self.scene)
        corners = selection.compute_world_corners() if selection else np.zeros((1, 3)) if box is None else box.corners
        low, high = corners.min(axis=0), corners.max(axis=0)
        return (low + high) / 2, math.dist(low, high) / 2 or 1.0

    def handle(self, event: InputEvent) -> None:
        """Pass the InputEvent `event` to the behaviours and the controls. A control's error is shown in `message`."""
        check_instance("event", event, InputEvent)
        self.playback.enqueue_event(event)
        try:
            with suspend_read_checks():
                self._needs_redraw |= bool(self._controls and self._controls.handle(event))
        except USER_ERRORS as error:
            self.say(describe_error(error))

    @property
    def wait(self) -> float:
        """Seconds from the last `update` until the next is needed, unless input arrives. May be infinite."""
        return (
            0.0
            if self._needs_redraw or (self._controls and self._controls.is_flying)
            else self.playback.seconds_until_update
        )

    def update(self, now: float) -> bool:
        """Advance the scene and `frame` to `now`, in seconds on any clock. Return whether a frame was rendered."""
        check_finite("now", now)
        elapsed = 0.0 if self._last_update_time is None else now - self._last_update_time
        was_continuous = not self._last_wait
        if self._controls and self._controls.is_flying:
            self._controls.fly(min(elapsed, _MAX_FLY_STEP_SECONDS) if was_continuous else 0)
            self._needs_redraw = True
        self._sync_scene()
        self._needs_redraw |= self.playback.advance(elapsed, self.camera, self._needs_redraw)
        self._last_update_time = (
            None if self._frame is None else now
        )  # excludes the first frame, which may compile kernels
        if has_rendered := self._needs_redraw:
            self._frame, self._needs_redraw = self._render_frame(), False
            self._update_frame_rate(now)
        self._last_wait = self.wait
        return has_rendered

    def _update_frame_rate(self, now: float) -> None:
        if (
            self._frame_times and self._last_wait and now - self._frame_times[-1] > 0.1
        ):  # an idle period is not a slow frame
            self._frame_times.clear()
        self._frame_times.append(now)
        if (span := now - self._frame_times[0]) >= _FRAME_RATE_WINDOW:
            self._frame_rate, self._frame_times = (len(self._frame_times) - 1) / span, [now]

    @property
    def frame(self) -> Frame:
        """The current Frame, without the overlay."""
        if self._frame is None or self._needs_redraw:
            self._frame = self._render_frame()
        return self._frame

    @suspend_read_checks()
    def _sync_scene(self) -> None:
        """Update the default lights, clips and selection if nodes were added or removed."""
        table = SceneTable.get_synced(self.scene)
        if self._structure_key != (structure_key := (table.generation, table.structure_version)):
            self._structure_key, self._lighting = structure_key, PreviewLighting(self.scene, self._options)
            self.playback.sync_clips()
            if self.selection and not self.selection.is_in(self.scene):
                self.selection = None

    @suspend_read_checks()
    def _render_frame(self) -> Frame:
        lights, background = self.lights, self._lighting.resolve_background(self._background)
        has_occlusion = self._lighting.needs_occlusion(force_studio_lights=not self.renderer.scene_lights)
        if has_occlusion != self._default_occlusion:  # otherwise, keep a value that was assigned to the renderer
            self.renderer.ambient_occlusion = self._default_occlusion = has_occlusion
        with self._options.use_variant(self.scene):
            return self.renderer.render(self.scene, self.camera, outputs="color", background=background, lights=lights)

    @property
    def lights(self) -> list[Light]:
        """The viewer's studio lights, which follow the camera, and the environment that the options select.

        There are no studio lights while a panorama or the scene's lights are in use.
        """
        self._sync_scene()
        matrix = self.camera.world_transform @ transforms.compose_trs((0, 0, 0), self._light_rotation, 1)
        return self._lighting.build_lights(Camera(matrix=matrix), force_studio_lights=not self.renderer.scene_lights)

    def move_light(self, right: float, down: float) -> None:
        """Rotate the viewer's lights `right` and `down`, in degrees. They replace the scene's lights until `reset`."""
        rotation = transforms.multiply_quaternions(
            transforms.quaternion(right, (0, 1, 0)), transforms.quaternion(down, (1, 0, 0))
        )
        self._light_rotation = transforms.multiply_quaternions(rotation, self._light_rotation)
        self.renderer.scene_lights, self._needs_redraw = False, True

    def find_selection_at(self, position: tuple[float, float]) -> Selection | None:
        """Internal. Return the Selection at `position`, in pixels, or None."""
        return find_selection(self.scene, self.camera, position, self.size)

    @property
    def picked(self) -> Node | None:
        """The selected node, or None."""
        return self.selection.node if self.selection else None

    def pick(self, position: tuple[float, float] | None) -> None:
        """Select the node at `position`, (x, y) in pixels from the top left. None clears the selection."""
        if position is not None:
            convert_vector_argument("position", position, 2)
        self.selection = None if position is None else self.find_selection_at(position)
        self.say("")

    def focus(self) -> None:
        """Fit the view to the picked node, or else to the scene, and move the orbit pivot to its centre."""
        self.orbit.fit(*self._compute_bounding_sphere(self.selection), self.size)
        self._needs_redraw = True

    def next_camera(self) -> None:
        """Cycle through the initial camera and the scene's cameras."""
        cameras = list(
            dict.fromkeys([self._initial_camera, *(node for node in self.scene.walk() if isinstance(node, Camera))])
        )
        camera_index = (cameras.index(self._source_camera) + 1) % len(cameras) if self._source_camera in cameras else 0
        self._source_camera, self._orbit = cameras[camera_index], None
        self.say(f"Camera {camera_index + 1} of {len(cameras)}  {self._source_camera.name}".strip())

    def next_clip(self) -> None:
        """Cycle through the scene's animation clips."""
        name = self.playback.select_next_clip()
        self.say("The scene has no clips" if name is None else f"Clip: {name}")

    def screenshot(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Save `frame` to `path`, by default the first unused grove3d-N.png, and return the path."""
        candidate_paths = (Path(f"grove3d-{index}.png") for index in itertools.count(1))
        unused_paths = (candidate for candidate in candidate_paths if not os.path.lexists(candidate))
        output_path = next(unused_paths) if path is None else to_path(path, "path")
        self.frame.save(output_path)
        self.say(f"Saved {output_path.absolute()}")
        return output_path

    def copy_camera(self) -> str:
        """Copy to the clipboard, and return, Python code that constructs the current camera."""
        self.clipboard(code := format_camera_code(self.camera))
        self.say(f"Copied the camera, for a frame of {self.size[0]}x{self.size[1]}")
        return code

    def say(self, message: str) -> None:
        """Show `message` as a status line until the next message replaces it."""
        self.message, self._needs_redraw = message, True

    @suspend_read_checks()
    def overlay(self) -> Overlay:
        """Return the status lines, help, selection outline and playback progress to draw over `frame`."""
        playback, selection = self.playback, self.selection
        status_fields = [
            f"{self._frame_rate:.0f} fps" if self._frame_rate else "",
            f"{playback.position:.2f} of {playback.duration:.2f} s" if playback.duration else "",
            "" if playback.playing else "paused",
            "h: help" if self._controls else "",
        ]
        lines = "   ".join(filter(None, status_fields)), selection and f"Picked: {selection.label}", self.message
        return Overlay(
            [line for line in lines if line],
            HELP_ROWS if self.help_shown else (),
            selection.project_outline(self.camera, self.size) if selection else [],
            playback.position / playback.duration if playback.duration and self._controls else None,
        )

    def _ipython_display_(self) -> None:
        """Display nothing: `g3.show` has already displayed the widget."""
