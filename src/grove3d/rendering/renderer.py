"""Renderer: the retained-mode entry point, which builds a RenderJob from a scene and runs it on a back end."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum, auto
from functools import partial
from typing import Any

from grove3d.appearance.appearance import MAX_POINT_LINE_SIZE, PolygonMode
from grove3d.appearance.hdr_image import HdrImage
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture
from grove3d.core import limits
from grove3d.core.arguments import check_instance, to_tuple
from grove3d.core.attribute_types import Choice, Direction, Flag, Integer, NDArray, Nullable, Number
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError, translate_memory_errors
from grove3d.core.objects import SceneObject
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.core.thread_pool import MAX_THREADS, count_usable_cores, map_parallel
from grove3d.rendering.backends.interface import BACKEND_FACTORIES, RenderBackend, run_job
from grove3d.rendering.background import build_background_passes
from grove3d.rendering.drawlist.draw_list import DrawListOptions, DrawListSnapshot
from grove3d.rendering.drawlist.object_ids import ObjectIds, get_object_ids
from grove3d.rendering.frame import Frame
from grove3d.rendering.outputs import COLOR_OUTPUTS, ID_OUTPUTS, OUTPUTS, allocate_outputs, validate_outputs
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import CameraView, build_scene_pass
from grove3d.rendering.validation import TRANSPARENT, FrameSize, resolve_background, resolve_camera
from grove3d.scene.camera import Camera
from grove3d.scene.lights import Light
from grove3d.scene.node import Node
from grove3d.scene.sprite import MAX_CROP
from grove3d.shading.features import LightFeatures
from grove3d.shading.modes import GenerationMode, TextureMode
from grove3d.shading.tone_mapping import ToneMapping


class Backend(StrEnum):
    CPU = auto()
    GPU = auto()


class Renderer(SceneObject):
    """Renders frames of `size`, which is (`width`, `height`) in pixels. Any attribute may change between frames.

    `backend` is "cpu", or "gpu" with the extra of that name. `antialias` enables 4x multisampling. `threads` defaults
    to the number of cores available to the process, and never affects the image. The depth output is that of the
    nearest fragment that is opaque, writes depth, or has an alpha above `alpha_threshold`. A renderer is thread-safe,
    and needs no closing.

    The radiance of lit physical materials is multiplied by `exposure`, then fitted to the display by `tone_mapping`.
    Neither affects classic or unlit materials, background colours and images, or the `linear_color` output.

    `ambient_occlusion` shades ambient and environment light in creases and at contacts. `ground_shadow` darkens the
    background with the soft shadow of the scene on an invisible plane. `ground_up` is that plane's world-space normal,
    and `ground_height` its coordinate along it, by default that of the scene's lowest point.

    Three attributes override the scene without modifying it: `polygon_mode` replaces that of every appearance,
    `scene_shadows` replaces the `shadows` of its lights, and with `scene_lights` off only the lights passed to `render`
    apply.
    """

    size = FrameSize((800, 600))
    backend = Choice(Backend, Backend.CPU)
    antialias = Flag(True)
    threads = Nullable(Integer(low=1, high=MAX_THREADS))
    alpha_threshold = Number(0, 0, 1)
    polygon_mode = Nullable(Choice(PolygonMode))
    scene_lights = Flag(True)
    scene_shadows = Nullable(Flag(False))
    tone_mapping = Choice(ToneMapping, ToneMapping.NEUTRAL)
    exposure = Number(1, 0)
    ambient_occlusion = Flag(False)
    ground_shadow = Flag(False)
    ground_up = Direction(3, (0, 1, 0))
    ground_height = Nullable(Number())

    def __init__(self, width: int = 800, height: int = 600, **attributes: Any) -> None:
        super().__init__(**{"size": (width, height)} | attributes)
        self._finish_restore()
        self._backend.query_properties()  # reports a missing GPU adapter here instead of at the first frame

    def _finish_restore(self) -> None:
        self._backends: dict[Backend, RenderBackend] = {}
        self._core_count = count_usable_cores()

    @property
    def _backend(self) -> RenderBackend:
        if (name := self.backend) not in self._backends:
            self._backends[name] = BACKEND_FACTORIES[name]()
        return self._backends[name]

    @property
    def _thread_count(self) -> int:
        return self.threads or self._core_count

    @translate_memory_errors("draw the frame")
    def render(
        self,
        scene: Node,
        camera: Camera | None = None,
        *,
        outputs: Iterable[str] = ("color", "depth"),
        background: Any = None,
        lights: Sequence[Light] = (),
    ) -> Frame:
        """Render a World, or the subtree of any node with the transforms of its ancestors applied.

        `camera` and `background` (a Background, colour or image) default to the World's. `outputs` names the Frame
        arrays to produce. `lights` are added to the scene's for this frame only.
        """
        with suspend_read_checks():
            camera, size = resolve_camera(scene, camera), self.size
            arrays = allocate_outputs(validate_outputs(outputs), size)
            job = self._build_job(scene, camera, arrays, background, lights)
            self._run_job(job, scene, self._thread_count)
        diagnose = partial(
            _diagnose_weak_scene, weakref.ref(scene), camera, size, lights, self.polygon_mode, self.scene_lights
        )
        return Frame(arrays, job.object_ids and job.object_ids.nodes, diagnose)

    @translate_memory_errors("draw the views")
    def render_views(
        self,
        scene: Node,
        cameras: Iterable[Camera],
        *,
        outputs: Iterable[str] = ("color", "depth"),
        background: Any = None,
        lights: Sequence[Light] | Callable[[Camera], Sequence[Light]] = (),
    ) -> Frame:
        """Render `scene` from each of `cameras`, in parallel. Every output array gets a leading view axis.

        `lights` may be a function of the camera, such as `g3.studio_lights`.
        """
        views = [resolve_camera(scene, camera) for camera in to_tuple("cameras", cameras)]
        arrays = allocate_outputs(validate_outputs(outputs), self.size, len(views))
        thread_count = self._thread_count
        with suspend_read_checks():
            background = resolve_background(scene, background)
        object_ids: list[ObjectIds] = []

        @suspend_read_checks()
        def render_view(view_index: int) -> None:
            view_outputs = {name: array[view_index] for name, array in arrays.items()}
            view_lights = lights(views[view_index]) if callable(lights) else lights
            job = self._build_job(scene, views[view_index], view_outputs, background, view_lights)
            object_ids[:] = [job.object_ids] if job.object_ids else []
            self._run_job(job, scene, max(thread_count // len(views), 1))

        map_parallel(render_view, range(len(views)), thread_count)
        return Frame(arrays, object_ids[0].nodes if object_ids else None)

    def render_into(self, image: Image2D, scene: Node, camera: Camera | None = None, **options: Any) -> None:
        """Render at the size of `image` and replace its pixels: with `linear_color` if it is an HdrImage.

        `scene` may use that image. `options` go to `render`.
        """
        check_instance("image", image, Image2D)
        resized_renderer = self.duplicate().update(size=image.size)
        resized_renderer._backends = self._backends
        if isinstance(image, HdrImage):
            radiance = resized_renderer.render(scene, camera, outputs=("linear_color",), **options).linear_color
            image.update(pixels=radiance[..., : 3 + image.actual_format.has_alpha].clip(0), format=None)
            return
        color = resized_renderer.render(scene, camera, outputs=("color",), **options).color
        image.update(pixels=color if image.actual_format.has_alpha else color[..., :3], palette=None, format=None)

    def properties(self) -> dict[str, Any]:
        """Return the supported features and limits, like Java 3D's `queryProperties` and M3G's `getProperties`."""
        return {
            "backend": str(self.backend),
            "threads": self._thread_count,
            "samples": 4 if self.antialias else 1,
            "outputs": tuple(OUTPUTS),
            "max_frame_side": limits.FRAME_SIDE,
            "max_texture_side": limits.IMAGE_SIDE,
            "max_sprite_crop": MAX_CROP,
            "max_texture_units": limits.TEXTURE_UNITS,
            "max_anisotropy": Texture.anisotropy.high,
            "max_point_size": MAX_POINT_LINE_SIZE,
            "max_line_width": MAX_POINT_LINE_SIZE,
            "max_lights": None,
            "max_clip_planes": None,
            "stencil_bits": 8,
            "texture_kinds": ("2d", "3d", "cube"),
            "texture_modes": tuple(map(str, TextureMode)),
            "generation_modes": tuple(map(str, GenerationMode)),
            "shaders": True,
            **self._backend.query_properties(),
        }

    def _run_job(self, job: RenderJob, scene: Node, worker_count: int) -> None:
        if self.ground_shadow and job.needs_shading:
            from grove3d.rendering.occlusion.ground_shadow import GroundPlane, add_ground_shadow

            plane = GroundPlane(tuple(self.ground_up.tolist()), self.ground_height)
            job = add_ground_shadow(job, scene, plane, self._backend, worker_count)
        run_job(self._backend, job, worker_count)

    def _get_object_ids(self, scene: Node, snapshot: DrawListSnapshot) -> ObjectIds:
        return get_object_ids(scene, snapshot)

    @hold_scene_lock
    def _build_job(
        self,
        scene: Node,
        camera: Camera,
        outputs: dict[str, NDArray],
        background: Any,
        lights: Sequence[Light],
    ) -> RenderJob:
        height, width = next(iter(outputs.values())).shape[:2]
        size = width, height
        view = CameraView.from_camera(camera, size)
        background = resolve_background(scene, background)
        passes = build_background_passes(background, view) if background and outputs.keys() & COLOR_OUTPUTS else []
        options = DrawListOptions(
            polygon_mode=self.polygon_mode, light_flags=LightFeatures(has_ambient_occlusion=self.ambient_occlusion)
        )
        passes.append(build_scene_pass(scene, view, lights, options, self.scene_lights, self.scene_shadows))
        object_ids = self._get_object_ids(scene, passes[-1].snapshot) if outputs.keys() & ID_OUTPUTS else None
        if view.projection.near_depth <= view.projection.far_depth:  # the depth range is empty
            passes[-1] = passes[-1]._replace(scope=0)
        color = background.color if background else TRANSPARENT
        job = RenderJob(
            size, (0, 0, *size), self.antialias, passes, view.projection, color, outputs, self.alpha_threshold
        )
        return job._replace(object_ids=object_ids, tone_mapping=self.tone_mapping, exposure=self.exposure)


@hold_scene_lock
def _diagnose_weak_scene(
    scene_ref: "weakref.ref[Node]",
    camera: Camera,
    size: tuple[int, int],
    lights: Sequence[Light],
    polygon_mode: PolygonMode | None,
    scene_lights: bool,
) -> str:
    from grove3d.rendering.diagnostics import diagnose_frame

    if (root := scene_ref()) is None:
        raise InvalidValueError("the frame's scene no longer exists; keep a reference to it to call explain()")
    with suspend_read_checks():
        return diagnose_frame(root, camera, size, lights, polygon_mode, scene_lights)
