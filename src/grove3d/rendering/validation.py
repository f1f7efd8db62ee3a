"""Validation and defaults of the arguments that all renderers share: size, camera and background."""

import operator
from typing import Any

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.attributes import Attribute
from grove3d.core.errors import InvalidValueError, check_type, label_argument_errors
from grove3d.scene.background import Background
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node
from grove3d.scene.world import World

TRANSPARENT = (0.0, 0.0, 0.0, 0.0)


class FrameSize(Attribute[tuple[int, int]]):
    def convert(self, value: Any) -> tuple[int, int]:
        if np.shape(value) != (2,) or min(sides := list(map(operator.index, value))) < 1:
            raise ValueError(f"expected (width, height), each at least 1, got {value!r}")
        limits.check("a frame's side", max(sides), limits.FRAME_SIDE)
        return sides[0], sides[1]


def resolve_camera(scene: Node, camera: Camera | None) -> Camera:
    """Return `camera`, or the active camera of `scene`. Raise InvalidValueError if there is neither."""
    check_type(scene, Node, "a World or another node to draw")
    camera = scene.active_camera if camera is None and isinstance(scene, World) else camera
    if not isinstance(camera, Camera):
        raise InvalidValueError(
            f"camera must be a Camera, got {type(camera).__name__}: pass one, set world.active_camera, or use g3.render"
        )
    return camera


def resolve_background(scene: Node | None, background: Any) -> Background | None:
    """Convert `background` (a Background, colour or image) to a Background. None selects that of `scene`."""
    if background is None:
        return scene.background if isinstance(scene, World) else None
    if isinstance(background, Background):
        return background
    with label_argument_errors("background"):
        is_image = isinstance(background, Image2D) or np.ndim(background) > 1
    return Background(image=background) if is_image else Background(background)
