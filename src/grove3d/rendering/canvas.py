"""Canvas: immediate-mode rendering into a framebuffer whose colour, depth and stencil persist between calls."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.arguments import check_finite, check_instance
from grove3d.core.attribute_types import convert_vector_argument
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError, label_argument_errors, translate_memory_errors
from grove3d.core.thread_pool import count_usable_cores
from grove3d.rendering.backends.interface import BACKEND_FACTORIES, run_job
from grove3d.rendering.background import build_background_passes, build_overlay_quad, build_screen_pass
from grove3d.rendering.drawlist.draw_list import DrawListOptions
from grove3d.rendering.frame import Frame
from grove3d.rendering.outputs import allocate_outputs, validate_outputs
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import CameraView, RenderPass, build_scene_pass
from grove3d.rendering.renderer import Renderer
from grove3d.rendering.validation import TRANSPARENT, resolve_background, resolve_camera
from grove3d.scene.background import Background
from grove3d.scene.camera import Camera
from grove3d.scene.lights import Light
from grove3d.scene.node import Node
from grove3d.scene.sprite import Raster
from grove3d.spatial.projection import CameraProjection

ViewportRect = tuple[int, int, int, int]


class Canvas:
    """An immediate-mode render target, like M3G's Graphics3D or Java 3D's GraphicsContext3D.

    It is `width` by `height` pixels and starts transparent. `settings` are Renderer attributes. A `viewport` is (x, y,
    width, height) in pixels from the top left; it may extend past the canvas, and pixels outside it are unchanged. A
    canvas is not thread-safe.
    """

    @translate_memory_errors("allocate the canvas")
    def __init__(self, width: int = 800, height: int = 600, **settings: Any) -> None:
        self._settings = Renderer(width, height, **settings)
        self._thread_count = self._settings.threads or count_usable_cores()
        self._backend = BACKEND_FACTORIES[self._settings.backend]()
        self._framebuffer = self._backend.create_framebuffer(self.size, self._settings.antialias)
        self._projection = Camera().compute_projection(self.size)
        self._depth_viewport: ViewportRect = (0, 0, *self.size)

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in pixels."""
        return self._settings.size

    @suspend_read_checks()
    def clear(
        self, background: Any = None, camera: Camera | None = None, *, viewport: ViewportRect | None = None
    ) -> None:
        """Reset depth and stencil, and fill with `background`: a Background, colour or image (default transparent).

        `camera` orients a cube map or geometry in the background.
        """
        check_instance("camera", camera, Camera, optional=True)
        background = resolve_background(None, background) or Background(TRANSPARENT)
        rect = self._validate_viewport(viewport)
        view = CameraView.from_camera(camera or Camera(), rect[2:])
        passes = build_background_passes(background, view) if background.clear_color else []
        job = self._build_job(rect, passes, view.projection)._replace(background=background.color)
        self._run_job(job._replace(clear_color=background.clear_color, clear_depth=background.clear_depth))

    @suspend_read_checks()
    @translate_memory_errors("draw on the canvas")
    def draw(
        self,
        scene: Node,
        camera: Camera | None = None,
        *,
        viewport: ViewportRect | None = None,
        depth_range: tuple[float, float] = (0, 1),
        lights: Sequence[Light] = (),
    ) -> None:
        """Draw the subtree `scene`, depth-tested against the current contents. Nothing is cleared.

        `depth_range` maps the camera's near and far planes to two values in [0, 1]. `lights` are added to the scene's.
        """
        convert_vector_argument("depth_range", depth_range, 2)
        rect = self._validate_viewport(viewport)
        view = CameraView.from_camera(resolve_camera(scene, camera), rect[2:])
        depth_mapping = _compute_depth_mapping(view.projection, *depth_range)
        if view.projection.near_depth > view.projection.far_depth:
            options = DrawListOptions(polygon_mode=self._settings.polygon_mode)
            light_overrides = self._settings.scene_lights, self._settings.scene_shadows
            scene_pass = build_scene_pass(scene, view, lights, options, *light_overrides)
            job = self._build_job(rect, [scene_pass], view.projection)
            job = job._replace(depth_mapping=depth_mapping)
            if view.projection.is_perspective != self._projection.is_perspective:
                self._framebuffer.convert_depth_projection()
            self._projection, self._depth_viewport = view.projection, rect
            self._run_job(job)

    @suspend_read_checks()
    def paste(self, frame: Frame, camera: Camera) -> None:
        """Replace the contents with the colour and any depth of `frame`, rendered at this size with `camera`."""
        check_instance("frame", frame, Frame)
        check_instance("camera", camera, Camera)
        if frame.size != self.size:
            raise InvalidValueError(f"frame.size must equal the canvas size {self.size}, got {frame.size}")
        self.clear()
        self.overlay(frame.color)
        if "depth" in frame.arrays and frame.depth.any():
            distance = frame.depth[frame.depth > 0].mean()  # any distance between near and far is valid
            corner = camera.unproject((0, 0, distance), self.size, corner_origin=True)
            depth_only = Appearance(blend="replace", color_write=False, alpha_write=False)
            raster = Raster(frame.color, depth_only, depth=frame.depth, translation=corner, clip_position=False)
            self.draw(raster, camera)

    @suspend_read_checks()
    def overlay(self, image: Any, x: int = 0, y: int = 0) -> None:
        """Alpha-blend `image` (an array, a Pillow image or an Image2D) with its top left at pixel (`x`, `y`)."""
        check_finite("x", x)
        check_finite("y", y)
        shape = build_overlay_quad(image if isinstance(image, Image2D) else Image2D(image), x, y, self.size)
        view = CameraView.from_camera(Camera(), self.size)
        self._run_job(self._build_job(self._validate_viewport(None), [build_screen_pass(shape, view)], view.projection))

    @translate_memory_errors("copy the canvas")
    def frame(self, outputs: Iterable[str] = ("color", "depth")) -> Frame:
        """Return a copy of the current contents. `outputs` may name "color", "linear_color" and "depth"."""
        arrays = allocate_outputs(validate_outputs(outputs), self.size)
        if arrays.keys() - {"color", "linear_color", "depth"}:
            raise InvalidValueError(
                f"Canvas outputs must be color, linear_color or depth, got {tuple(arrays)}; use a Renderer"
            )
        job = self._build_job(self._depth_viewport, [], self._projection)._replace(outputs=arrays)
        run_job(self._backend, job, self._thread_count)
        return Frame(arrays)

    def _validate_viewport(self, viewport: ViewportRect | None) -> ViewportRect:
        with label_argument_errors("viewport"):
            x, y, width, height = map(operator.index, (0, 0, *self.size) if viewport is None else viewport)
        if min(width, height) < 1:
            raise InvalidValueError(f"viewport width and height must be >= 1, got {viewport}")
        limits.check("a viewport's side or offset", max(width, height, abs(x), abs(y)), limits.FRAME_SIDE)
        return x, y, width, height

    def _build_job(self, viewport: ViewportRect, passes: list[RenderPass], projection: CameraProjection) -> RenderJob:
        return RenderJob(
            size=self.size,
            viewport=viewport,
            antialias=self._settings.antialias,
            passes=passes,
            projection=projection,
            background=TRANSPARENT,
            outputs={},
            alpha_threshold=self._settings.alpha_threshold,
            framebuffer=self._framebuffer,
            tone_mapping=self._settings.tone_mapping,
            exposure=self._settings.exposure,
        )

    def _run_job(self, job: RenderJob) -> None:
        """Run `job` unless its viewport is entirely outside the canvas."""
        (x, y, width, height), (right, bottom) = job.viewport, self.size
        if x < right and y < bottom and x + width > 0 and y + height > 0:
            run_job(self._backend, job, self._thread_count)


def _compute_depth_mapping(projection: CameraProjection, start: float, end: float) -> tuple[float, float]:
    """Return the scale and offset of reversed depth that map near and far to the range `start` to `end`."""
    if not (0 <= start <= 1 and 0 <= end <= 1):
        raise InvalidValueError(f"depth_range must be within [0, 1], got ({start}, {end})")
    if (start, end) == (0, 1):
        return 1.0, 0.0
    if not math.isfinite(projection.near_depth - projection.far_depth):
        raise InvalidValueError(f"depth_range ({start}, {end}) requires a camera with near and far planes")
    scale = end - start
    return scale, projection.near_depth * (1 - scale) - start * (projection.near_depth - projection.far_depth)
