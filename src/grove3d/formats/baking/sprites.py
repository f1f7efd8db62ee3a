"""Baking of sprites and rasters into textured quads."""

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture2D
from grove3d.core.attribute_types import NDArray
from grove3d.geometry.geometry import Geometry
from grove3d.scene.camera import Camera
from grove3d.scene.shape import Shape3D
from grove3d.scene.sprite import Raster, ScreenImage, Sprite3D

REFERENCE_FRAME_SIZE = (800, 600)
"""The (width, height) in pixels that is assumed when converting pixel sizes to world units."""


def build_sprite_quad(sprite: ScreenImage) -> Shape3D | None:
    """Return a quad that faces +Z and shows `sprite`, or None if it draws nothing.

    The full crop rectangle maps to a unit square.
    """
    window, appearance = sprite.clip_crop(), sprite.appearance
    if window is None or appearance is None:
        return None
    (left, top, right, bottom), (x0, y0, x1, y1) = window
    corners = np.array([(x0, y1, 0), (x1, y1, 0), (x1, y0, 0), (x0, y0, 0)], np.float32)
    if isinstance(sprite, Raster):
        corners[:, :2] += np.divide(sprite.offset, np.abs(sprite.actual_crop[2:]))
    else:
        corners[:, :2] -= 0.5
    is_mirrored = (x1 - x0) * (y1 - y0) < 0
    triangles = np.array([(0, 1, 2), (0, 2, 3)])[:, :: -1 if is_mirrored else 1]
    geometry = Geometry(
        corners * np.array((1, -1, 1), np.float32), triangles, texcoords=[(0, 0), (1, 0), (1, 1), (0, 1)]
    )
    image = sprite.image
    if (right - left, bottom - top) != image.size:
        image = Image2D(image.channels()[top:bottom, left:right], format=image.format)
    is_smooth = isinstance(sprite, Sprite3D) and sprite.smooth
    texture = Texture2D(image, wrap="clamp", mag_filter="linear" if is_smooth else "nearest")
    copied_attributes = "name", "color", "blend", "blend_factors", "alpha_test", "alpha_threshold"
    quad_appearance = Appearance(
        texture=texture, cull="none", **{name: getattr(appearance, name) for name in copied_attributes}
    )
    return Shape3D(geometry, quad_appearance, name=sprite.name)


def compute_sprite_size(sprite: ScreenImage, world_matrix: NDArray, camera: Camera | None, extent: float) -> NDArray:
    """Return the world-space (width, height) of `sprite` at `world_matrix`.

    A size in pixels is converted with `camera`, or without one for a view that is `extent` world units high.
    """
    if isinstance(sprite, Sprite3D) and sprite.scaled:
        return np.asarray(np.linalg.norm(world_matrix[:3, :2], axis=0))
    pixel_size = extent / REFERENCE_FRAME_SIZE[1]
    if camera is not None:
        depth = abs((np.linalg.pinv(camera.world_transform) @ world_matrix[:, 3])[2])
        clip_from_view = camera.compute_projection(REFERENCE_FRAME_SIZE).clip_from_view
        pixel_size = abs(clip_from_view[3] @ (0, 0, -depth, 1)) / (abs(clip_from_view[1, 1]) or 1)
    return np.asarray(np.abs(sprite.actual_crop[2:]) * pixel_size)
