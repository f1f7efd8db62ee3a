"""Sprites and rasters: two proxy triangles that are depth sorted with the faces, and act as the clip path of a PNG."""

from typing import NamedTuple

import numpy as np

from grove3d.appearance.image import encode_png
from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.svg.face_shading import FaceShader
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.sprite_quads import SpriteQuad
from grove3d.rendering.render_passes import RenderPass
from grove3d.spatial.projection import CameraProjection
from grove3d.spatial.sprite_size import compute_sprite_sizes

_MAX_UPSCALED_SIZE = 2048


class SvgSprite(NamedTuple):
    """`rect` is (left, top, right, bottom) in pixels, with its edges swapped for a mirrored image."""

    rect: NDArray
    triangles: NDArray
    png: bytes


def _compute_screen_rect(quad: SpriteQuad, view_from_node: NDArray, projection: CameraProjection) -> NDArray | None:
    origin, size = view_from_node[:3, 3], np.array(quad.size, float)
    screen_position, half_viewport = projection.project(origin)[:2], np.divide(projection.size, 2)
    if projection.clip_from_view[3] @ view_from_node[:, 3] <= 0 or (
        quad.clip_position and (abs(screen_position - half_viewport) > half_viewport).any()
    ):
        return None
    if quad.scaled:
        size = compute_sprite_sizes(view_from_node[None], projection)[0]
    top_left = screen_position - size / 2 * quad.centered
    if not quad.scaled:
        top_left = np.floor(top_left + 0.499) + quad.offset
    rect: NDArray = (top_left + np.reshape(quad.window.edges, (2, 2)) * size).ravel()
    return rect


def build_sprite(item_index: int, batch: DrawBatch, render_pass: RenderPass, shader: FaceShader) -> SvgSprite | None:
    """Return the shaded sprite for the draw item at `item_index`, or None if it is culled."""
    quad = batch.key.sprite_quad
    projection = render_pass.view.projection
    world_state = render_pass.snapshot.world_states[render_pass.snapshot.items["row"][item_index]]
    assert quad is not None
    view_from_node = render_pass.view.view_from_world @ world_state["world"].reshape(4, 4)
    if (rect := _compute_screen_rect(quad, view_from_node, projection)) is None:
        return None
    vertices = np.column_stack([rect[[(0, 1), (2, 1), (2, 3), (0, 3)],], np.full(4, -view_from_node[2, 3])])
    left, top, right, bottom = quad.window.pixels
    pixels = shader.shade_sprite(
        batch.pipeline_state, view_from_node[:3, 3], world_state["alpha"], (right - left, bottom - top)
    )
    if not quad.smooth:  # SVG has no portable nearest-neighbour filter, so upscale here
        scale_x, scale_y = np.minimum(abs(rect[2:] - rect[:2]), _MAX_UPSCALED_SIZE) / pixels.shape[1::-1]
        pixels = pixels.repeat(max(round(scale_y), 1), axis=0).repeat(max(round(scale_x), 1), axis=1)
    triangles = projection.unproject(vertices)[[(0, 1, 2), (0, 2, 3)],]
    return SvgSprite(rect, triangles, encode_png(pixels))
