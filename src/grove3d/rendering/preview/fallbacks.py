"""Camera, texture and light fallbacks for loaded models that would otherwise render empty or black."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.errors import issue_warning
from grove3d.rendering.frame import Frame
from grove3d.rendering.preview.camera_framing import compute_view_direction
from grove3d.rendering.preview.default_scene import framing_camera, render
from grove3d.rendering.preview.preview_lighting import studio_lights
from grove3d.scene.animation_player import duration
from grove3d.scene.lights import Light
from grove3d.scene.world import World
from grove3d.shading.modes import TextureMode


def _try_fallback_views(world: World, size: tuple[int, int]) -> Iterator[str]:
    """Apply each camera fallback to `world` in turn and yield its warning. Restore the camera if exhausted."""
    camera = world.active_camera
    near, far = (None, None) if camera is None else (camera.near, camera.far)
    if camera is not None:
        if near is not None or far is not None:
            camera.update(near=None, far=None)
            yield "the file's camera clips the whole model away, so its near and far planes are ignored"
        world.active_camera = None
        yield "the file's camera sees nothing, so the model is framed instead"
    world.active_camera = framing_camera(world, size, compute_view_direction(210, 20))
    yield "the model has no faces towards the front, so it is shown from behind"
    world.active_camera = camera and camera.update(near=near, far=far)


def _is_black(frame: Frame) -> bool:
    """Return whether something is drawn and all of it is black, ignoring edge pixels, which mix in the background."""
    covered = frame.depth > 0
    interior = covered[1:-1, 1:-1] & covered[:-2, 1:-1] & covered[2:, 1:-1] & covered[1:-1, :-2] & covered[1:-1, 2:]
    colored = frame.color.view("<u4")[1:-1, 1:-1, 0] & 0xFFFFFF > 0
    return bool(interior.any() and not (interior & colored).any())


def _is_placeholder(unit: TextureUnit) -> bool:
    """Return whether `unit` is a black texture of at most 4 texels, which a game replaces at run time."""
    image = unit.texture.first_image
    return unit.mode == TextureMode.REPLACE and image.width * image.height <= 4 and not image.rgba()[..., :3].any()


def render_with_fallbacks(world: World, size: tuple[int, int], **settings: Any) -> tuple[Frame, list[str]]:
    """Render as `render` does, modifying `world` if it is empty or black. Return the frame and change messages."""

    def draw() -> Frame:
        return render(world, size=size, outputs=("color", "depth"), **settings)

    changes = []
    if world.active_camera is not None and not np.linalg.det(world.active_camera.world_transform):
        world.active_camera = None
        changes.append("the file's camera has a scale of zero, so the model is framed instead")
    if world.active_camera is None:
        for appearance in [
            candidate for candidate in world.find_all(Appearance) if any(map(_is_placeholder, candidate.textures))
        ]:
            appearance.textures = [unit for unit in appearance.textures if not _is_placeholder(unit)]
            changes.append("textures that are only black placeholders are ignored")
    frame = draw()
    for change in () if frame.depth.any() else _try_fallback_views(world, size):
        if (retry_frame := draw()).depth.any():
            frame, changes = retry_frame, [*changes, change]
            break
    if any(isinstance(node, Light) for node in world.walk()) and _is_black(frame):
        world.add(*studio_lights(world.active_camera or framing_camera(world, size)))
        if ((retry_frame := draw()).color != frame.color).any():
            frame = retry_frame
            changes = [*changes, "the file's lights leave the model black, so default lights are added"]
    return frame, list(dict.fromkeys(changes))


def apply_fallbacks(
    world: World, size: tuple[int, int], clip: str | None = None, time: float | None = None, **settings: Any
) -> bool:
    """Apply the fallbacks that a frame at `time` needs, warn of each, and return whether there were any.

    `time` defaults to the middle of `clip`. `world` is left posed at that time.
    """
    world.animate(duration(world, clip) / 2 if time is None else time, clip)
    changes = render_with_fallbacks(world, size, **settings)[1]
    for change in changes:
        issue_warning(change)
    return bool(changes)
