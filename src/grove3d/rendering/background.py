"""Passes at constant depth: a background's skybox, panorama, image and geometry, and the overlay quad of a Canvas."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture2D, TextureCubeMap
from grove3d.appearance.texture_unit import TexCoordGeneration, TextureUnit
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.primitives import box
from grove3d.rendering.drawlist.draw_list import BACKGROUND_OPTIONS
from grove3d.rendering.materials.panorama_appearance import PanoramaAppearance
from grove3d.rendering.render_passes import CameraView, RenderPass, build_scene_pass
from grove3d.scene.background import Background
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D
from grove3d.spatial.projection import CameraProjection
from grove3d.spatial.transforms import IDENTITY

_SKYBOX = CacheKey[Shape3D]()
_PANORAMA_BOX = CacheKey[Shape3D]()
_IMAGE_QUAD = CacheKey[Shape3D]()


def build_background_passes(background: Background, view: CameraView) -> list[RenderPass]:
    """Return the passes of `background`, back to front. Its colour needs none: it is the job's clear colour."""
    background.validate()
    passes, cube_map, image = [], background.cube_map, background.image
    if cube_map is not None:
        skybox = get_or_build(background, _SKYBOX, (cube_map,), lambda: _build_skybox(cube_map))
        passes.append(_build_infinity_pass(skybox, view))
    if (panorama := background.panorama) is not None:
        passes.append(_build_infinity_pass(_get_panorama_box(background, panorama), view))
    if image is not None:
        crop = background.crop or (0, 0, image.width, image.height)
        repeats = background.repeat_x, background.repeat_y
        sources = image, image.width, image.height, *crop, *repeats
        if min(crop[2:]) > 0:
            quad = get_or_build(background, _IMAGE_QUAD, sources, lambda: _build_image_quad(image, crop, repeats))
            passes.append(build_screen_pass(quad, view))
    if background.geometry is not None:
        passes.append(_build_infinity_pass(background.geometry, view))
    return passes


def _flatten_depth(projection: CameraProjection, clip_from_view: NDArray) -> CameraProjection:
    """Return `projection` with `clip_from_view`, altered to give one constant depth between near and far."""
    matrix = clip_from_view.copy()
    depth_limits = np.clip([projection.near_depth, projection.far_depth], -1e18, 1e18)
    matrix[2] = matrix[3] * depth_limits.mean()
    return projection._replace(clip_from_view=matrix)


def build_screen_pass(root: Node, view: CameraView) -> RenderPass:
    """Return a pass that draws `root` with x and y from 0 at the viewport's top left to 1 at its bottom right."""
    width, height = view.projection.size
    matrix = np.array([[width, 0, 0, -width / 2], [0, height, 0, -height / 2], [0, 0, 0, 0], [0, 0, 0, 1]])
    screen_view = CameraView(view.camera, _flatten_depth(view.projection, matrix), IDENTITY, IDENTITY)
    return build_scene_pass(root, screen_view, options=BACKGROUND_OPTIONS)


def build_underlay_pass(root: Node, view: CameraView) -> RenderPass:
    """Return a pass that draws `root` from `view` behind the scene, unclipped by the near and far planes."""
    projection = _flatten_depth(view.projection, view.projection.clip_from_view)
    return build_scene_pass(root, view._replace(projection=projection), options=BACKGROUND_OPTIONS)


def _build_infinity_pass(root: Node, view: CameraView) -> RenderPass:
    """Return a pass that uses only the camera's rotation. A parallel projection becomes the default perspective."""
    world_from_view = view.world_from_view.copy()
    world_from_view[:3, 3] = 0
    perspective = view.projection
    if not perspective.is_perspective:
        perspective = Camera().compute_projection(view.projection.size)
    projection = _flatten_depth(view.projection, perspective.clip_from_view)
    rotated_view = CameraView(view.camera, projection, world_from_view, np.linalg.inv(world_from_view))
    return build_scene_pass(root, rotated_view, options=BACKGROUND_OPTIONS)


def _build_skybox(cube_map: TextureCubeMap) -> Shape3D:
    directions = TexCoordGeneration(format=3, plane_r=(0, 0, 1, 0))
    return Shape3D(box(), Appearance(texture=TextureUnit(cube_map, generation=directions), cull="none"))


def _get_panorama_box(background: Background, panorama: Image2D) -> Shape3D:
    from grove3d.rendering.lighting.panorama_texture import get_panorama_texture

    texture, intensity = get_panorama_texture(panorama, background.panorama_blur), background.panorama_intensity
    orientation = Background.panorama_orientation.get_stored(background)

    def build_box() -> Shape3D:
        appearance = PanoramaAppearance(panorama=texture, intensity=intensity, cull="none")
        return Shape3D(box(), appearance, orientation=orientation)

    return get_or_build(background, _PANORAMA_BOX, (texture, intensity, orientation), build_box)


def _build_image_quad(image: Image2D, crop: Sequence[int], repeats: tuple[bool, bool], **filters: Any) -> Shape3D:
    """Return a quad for `build_screen_pass` that shows `crop` of `image`, ending at the edges that do not repeat."""
    start, crop_size, image_size = np.array(crop[:2]), np.array(crop[2:]), np.array([image.width, image.height])
    low = np.where(repeats, start, np.clip(start, 0, image_size))
    high = np.where(repeats, start + crop_size, np.clip(start + crop_size, 0, image_size))
    corners = np.array([low, (high[0], low[1]), high, (low[0], high[1])])
    positions = np.column_stack([(corners - start) / crop_size, np.zeros(4)])
    texcoords = corners / image_size - np.where(repeats, start // image_size, 0)
    texture = Texture2D(image, origin="top_left", wrap=["repeat" if tiled else "clamp" for tiled in repeats], **filters)
    geometry = Geometry(positions, [(0, 1, 2), (0, 2, 3)], texcoords=texcoords)
    return Shape3D(geometry, Appearance(texture=texture, cull="none"))


def build_overlay_quad(image: Image2D, x: int, y: int, size: tuple[int, int]) -> Shape3D:
    """Return a quad for `build_screen_pass` with the top left of `image` at pixel (x, y) of a viewport of `size`."""
    return _build_image_quad(
        image, (-x, -y, *size), (False, False), mag_filter="nearest", min_filter="nearest", mipmap_filter=None
    )
