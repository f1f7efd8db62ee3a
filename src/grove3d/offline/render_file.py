"""`render_file`: renders one model to one file, dispatching on the output's extension."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from grove3d.core.arguments import check_flag
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError, issue_warning
from grove3d.core.files import to_path
from grove3d.offline.file_extensions import (
    ANIMATED_IMAGE_EXTENSIONS,
    FRAME_NUMBER_PATTERN,
    VIDEO_EXTENSIONS,
    VIDEO_FORMATS_TEXT,
    get_raster_format,
)
from grove3d.offline.model_files import track_model_files
from grove3d.offline.render_options import Model, RenderOptions
from grove3d.rendering.frame import Frame
from grove3d.rendering.preview.fallbacks import apply_fallbacks, render_with_fallbacks
from grove3d.rendering.preview.preview_lighting import PreviewLighting, is_environment_background
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node
from grove3d.scene.variants import use_variant
from grove3d.scene.world import World

if TYPE_CHECKING:
    from concurrent.futures import Executor


_RASTER_OPTIONS = (
    "environment",
    "environment_rotation",
    "exposure",
    "tone_mapping",
    "shadows",
    "ground_shadow",
    "ambient_occlusion",
)
"""The options that the SVG back end does not support."""


class RenderTask(NamedTuple):
    """One output file to render. `executor` and `progress` apply only to videos."""

    model: Model
    output_path: Path
    options: RenderOptions
    executor: "Executor | None" = None
    progress: bool = False


def select_writer(output_path: Path, options: RenderOptions) -> Callable[[Node, RenderTask], None]:
    """Return the writer for the extension of `output_path`. Raise if that format does not support `options`."""
    suffix = output_path.suffix.lower()
    if options.outputs and suffix != ".npz":
        raise InvalidValueError(f"{output_path}: outputs requires an .npz file")
    if (options.style or options.edge_angle is not None) and suffix != ".svg":
        raise InvalidValueError(f"{output_path}: style and edge_angle require an .svg file")
    if suffix in VIDEO_EXTENSIONS + ANIMATED_IMAGE_EXTENSIONS or FRAME_NUMBER_PATTERN.search(output_path.name):
        from grove3d.offline.video_encoders import select_encoder

        select_encoder(output_path, suffix, options.fps)
        return _write_video
    if options.turntable or options.duration:
        raise InvalidValueError(f"{output_path}: video output requires {VIDEO_FORMATS_TEXT}")
    if suffix == ".npz":
        return _write_arrays
    if suffix == ".svg":
        _check_svg_options(output_path, options)
        return _write_svg
    if suffix == ".exr":
        return _write_linear_image
    get_raster_format(output_path)
    return _write_image


def _check_svg_options(output_path: Path, options: RenderOptions) -> None:
    """Raise InvalidValueError if `options` enable an effect that a vector drawing cannot have."""
    defaults = RenderOptions()
    for name in _RASTER_OPTIONS:
        if (value := getattr(options, name)) is not False and value != getattr(defaults, name):
            raise InvalidValueError(f"{output_path}: {name} requires a raster format, such as .png")
    if is_environment_background(options.background):
        raise InvalidValueError(f'{output_path}: the background "environment" requires a raster format, such as .png')


def render_file(
    model: Model,
    path: str | os.PathLike[str],
    *,
    executor: "Executor | None" = None,
    progress: bool = False,
    **options: Any,
) -> None:
    """Render `model` (a scene or a file path) to an image, an .npz of ground truth or a video, like `grove3d render`.

    The extension of `path` selects the format, and docs/options.md and docs/videos.md list the `options`. `executor`
    renders a video's frames, and `progress` shows a progress bar. An animated scene may be left in a different pose. A
    `path` that is the model, a file that it references or the environment raises InvalidValueError.
    """
    task = RenderTask(model, to_path(path, "path"), RenderOptions(**options), executor, progress)
    check_executor(executor)
    check_flag("progress", progress)
    write = select_writer(task.output_path, task.options)
    with track_model_files() as model_files:
        scene = task.options.load_scene(model)
    model_files.check_output(task.output_path)
    with use_variant(scene, task.options.variant if scene is model else None):  # `load_scene` selects it otherwise
        write(scene, task)


def check_executor(executor: object) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidValueError(f"executor: expected a concurrent.futures.Executor, got {type(executor).__name__}")


@suspend_read_checks()
def _choose_camera(scene: Node, options: RenderOptions) -> Camera:
    if camera := options.find_explicit_camera(scene):
        return options.adapt_camera(scene, camera)
    return options.frame_scene(scene, options.size)


def _render_outputs(scene: Node, camera: Camera, options: RenderOptions, outputs: tuple[str, ...]) -> Frame:
    lighting = PreviewLighting(scene, options)
    background, lights = lighting.resolve_background(options.background), lighting.build_lights(camera)
    renderer = options.create_renderer(lighting)
    return renderer.render(scene, camera, outputs=outputs, background=background, lights=lights)


def _apply_pose(scene: Node, options: RenderOptions) -> Node:
    return scene if options.time is None and options.clip is None else scene.animate(options.time or 0, options.clip)


def _warn(*messages: str) -> None:
    for message in messages:
        issue_warning(message)


def _can_apply_fallbacks(scene: Node, task: RenderTask) -> TypeGuard[World]:
    """Return whether fallbacks may modify `scene`: it was loaded from a file, and the caller chose no view."""
    was_loaded = isinstance(scene, World) and scene is not task.model
    return was_loaded and task.options.camera is None and not task.options.overrides_camera


def _apply_video_fallbacks(world: World, options: RenderOptions) -> bool:
    """Apply the fallbacks that the middle frame needs, and return whether there were any.

    A fallback camera is discarded, because `plan_video` frames the whole motion.
    """
    camera = world.active_camera
    changed = apply_fallbacks(world, options.size, options.clip, options.time, **options.get_render_keywords())
    if world.active_camera is not camera:
        world.active_camera = None
    return changed


def _write_image(scene: Node, task: RenderTask) -> None:
    _render_image(scene, task).save(task.output_path)


def _render_image(scene: Node, task: RenderTask) -> Frame:
    options, scene = task.options, _apply_pose(scene, task.options)
    if _can_apply_fallbacks(scene, task):
        frame, changes = render_with_fallbacks(scene, options.size, **options.get_render_keywords())
        _warn(*changes)
    else:
        frame = _render_outputs(scene, _choose_camera(scene, options), options, ("color",))
    if (pixels := frame.color.view("u4")).min() == pixels.max():
        _warn(f"the image is blank. {frame.explain()}")
    return frame


def _write_linear_image(scene: Node, task: RenderTask) -> None:
    """Write `linear_color` to an OpenEXR file, with the camera and lights of an 8-bit image."""
    options, scene = task.options, _apply_pose(scene, task.options)
    if _can_apply_fallbacks(scene, task):
        _warn(*render_with_fallbacks(scene, options.size, **options.get_render_keywords())[1])
    _render_outputs(scene, _choose_camera(scene, options), options, ("linear_color",)).save(task.output_path)


def _write_arrays(scene: Node, task: RenderTask) -> None:
    """Write the outputs to an .npz file, with the camera's OpenCV intrinsics K and extrinsics R and t."""
    options, scene = task.options, _apply_pose(scene, task.options)
    camera = _choose_camera(scene, options)
    frame = _render_outputs(scene, camera, options, options.outputs or ("color", "depth"))
    frame.arrays.update(zip("KRt", camera.to_opencv(options.size), strict=True))
    frame.save(task.output_path)


def _write_svg(scene: Node, task: RenderTask) -> None:
    from grove3d.rendering.backends.svg.renderer import VectorRenderer, resolve_figure_background

    options, scene = task.options, _apply_pose(scene, task.options)
    if _can_apply_fallbacks(scene, task):
        _warn(*render_with_fallbacks(scene, options.size, **options.renderer_settings)[1])
    settings: dict[str, Any] = {"style": options.style or "filled", "edge_angle": options.edge_angle}
    renderer = VectorRenderer(*options.size, antialias=options.antialias, **settings)
    camera = _choose_camera(scene, options)
    background = resolve_figure_background(scene, options.background, renderer.style)
    lights = PreviewLighting(scene, options).build_lights(camera)
    figure = renderer.render(scene, camera, background=background, lights=lights)
    if "<path" not in figure.svg:
        _warn("the figure is blank: nothing is in view, or all faces are culled")
    figure.save(task.output_path)


def _write_video(scene: Node, task: RenderTask) -> None:
    from grove3d.offline import video_frames

    options = task.options
    if (
        task.output_path.suffix.lower() in ANIMATED_IMAGE_EXTENSIONS
        and not FRAME_NUMBER_PATTERN.search(task.output_path.name)
        and not video_frames.is_animated(scene, options)
    ):
        _write_image(scene, task)
    else:
        differs_from_file = _can_apply_fallbacks(scene, task) and _apply_video_fallbacks(scene, options)
        video_frames.render_video(
            scene, scene if differs_from_file else task.model, task.output_path, options, task.executor, task.progress
        )
