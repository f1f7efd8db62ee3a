"""`render`: one-call rendering, with a default camera, three-point lighting and background where the scene has none."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.arguments import check_finite, check_instance
from grove3d.core.attribute_types import NDArray, convert_vector_argument
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import label_argument_errors, translate_memory_errors
from grove3d.geometry.geometry import Geometry
from grove3d.rendering.frame import Frame
from grove3d.rendering.preview.camera_framing import DEFAULT_FOVY, choose_view_direction, fit_camera
from grove3d.rendering.preview.preview_lighting import PreviewLighting, studio_lights
from grove3d.rendering.preview.preview_options import split_options
from grove3d.rendering.renderer import Renderer
from grove3d.scene.bounding_volumes import iter_world_points
from grove3d.scene.camera import Camera
from grove3d.scene.lights import Light
from grove3d.scene.node import Node
from grove3d.scene.shape import as_node
from grove3d.scene.switch import ViewSpecificGroup
from grove3d.scene.world import World


@suspend_read_checks()
@translate_memory_errors("frame the scene")
def framing_camera(
    scene: Node,
    size: tuple[int, int] = (800, 600),
    direction: ArrayLike | None = None,
    fovy: float = DEFAULT_FOVY,
    up: ArrayLike = (0, 1, 0),
) -> Camera:
    """Return a perspective camera that fits all of `scene` in a frame of `size`, (width, height) in pixels.

    `direction` is the world-space vector from the scene to the camera; the default is front, right and above. `fovy` is
    the vertical field of view in degrees, and `up` is the world-space up vector.
    """
    check_finite("fovy", fovy)
    with label_argument_errors("fovy"):
        Camera.fovy.convert(fovy)
    up = convert_vector_argument("up", up)
    direction = None if direction is None else convert_vector_argument("direction", direction)
    with label_argument_errors("size"):
        size = Renderer.size.convert(size)
    points = list(iter_world_points(scene))
    return fit_camera(points, size, choose_view_direction(points, up) if direction is None else direction, fovy, up)


@suspend_read_checks()
def get_default_lights(scene: Node, camera: Camera) -> list[Light]:
    """Return `studio_lights(camera)`, or an empty list if `scene` contains a light."""
    return [] if any(isinstance(node, Light) for node in scene.walk()) else studio_lights(camera)


def copy_camera(camera: Camera, world_from_view: NDArray) -> Camera:
    """Return a parentless copy of `camera` with the transform `world_from_view`."""
    return camera.duplicate().update(translation=(0, 0, 0), orientation=(0, 0, 0, 1), scale=1, matrix=world_from_view)


def get_scene_camera(scene: Node, size: tuple[int, int]) -> Camera | None:
    """Return the world's active camera, adapted to the aspect ratio of `size`."""
    camera = scene.active_camera if isinstance(scene, World) else None
    return camera and adapt_camera_aspect(scene, camera, size)


def adapt_camera_aspect(scene: Node, camera: Camera, size: tuple[int, int]) -> Camera:
    """Return `camera` or, if it has a fixed aspect, a copy widened to the aspect ratio of `size`."""
    if camera.aspect is None:
        return camera
    if any(isinstance(node, ViewSpecificGroup) and camera in node.cameras for node in scene.walk()):
        return camera  # a copy would not see the group's children
    height_scale = max(camera.aspect * size[1] / size[0], 1)
    fovy = min(2 * math.degrees(math.atan(math.tan(math.radians(camera.fovy) / 2) * height_scale)), Camera.fovy.high)
    return copy_camera(camera, camera.world_transform).update(
        aspect=None, fovy=fovy, height=camera.height * height_scale
    )


def render(
    scene: Node | Geometry,
    camera: Camera | None = None,
    *,
    size: tuple[int, int] = (800, 600),
    background: Any = None,
    outputs: Iterable[str] = ("color", "depth"),
    **options: Any,
) -> Frame:
    """Render one frame, with defaults for what `scene` lacks and without modifying it.

    `size` is (width, height) in pixels. The defaults are `framing_camera`, `studio_lights` with ambient occlusion, and
    a pale grey background. `background` is a Background, "environment" or a colour, such as "transparent". An active
    camera whose `aspect` differs from the frame's gets a wider or taller view; one passed as `camera` is used
    unchanged. `options` are those of docs/options.md, such as `environment` and `view`, and Renderer attributes.
    """
    check_instance("camera", camera, Camera, optional=True)
    preview_options, settings = split_options(options)
    preview_options.check_camera(camera)
    root = as_node(scene)
    lighting = PreviewLighting(root, preview_options)
    renderer = Renderer(size=size, **lighting.renderer_settings | settings)
    background = lighting.resolve_background(background)
    with suspend_read_checks(), translate_memory_errors("frame the scene"):
        camera = camera or (None if preview_options.overrides_camera else get_scene_camera(root, renderer.size))
        camera = camera or preview_options.frame_scene(root, renderer.size)
    lights = lighting.build_lights(camera)
    with preview_options.use_variant(root):
        frame = renderer.render(root, camera, outputs=outputs, background=background, lights=lights)
    if "color" in frame.arrays and (pixels := frame.color.view(np.int32)).min() == pixels.max():
        frame._scene = root  # a blank frame keeps its scene alive for `explain`
    return frame
