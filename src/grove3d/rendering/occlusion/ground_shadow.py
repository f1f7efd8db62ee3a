"""The ground shadow: the occlusion of a plane under the scene, drawn over the background as black with alpha."""

import weakref
from typing import NamedTuple

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture2D
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey
from grove3d.core.scene_lock import hold_scene_lock, track_unlocked_read
from grove3d.geometry.geometry import Geometry
from grove3d.rendering.backends.common.mipmaps import get_level_texels
from grove3d.rendering.backends.interface import RenderBackend
from grove3d.rendering.background import build_underlay_pass
from grove3d.rendering.occlusion.occlusion_map import MapLayout, render_occlusion_map
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import CameraView, RenderPass, transform_clip_planes
from grove3d.scene.bounding_volumes import compute_bounding_box, iter_world_points
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D
from grove3d.spatial import transforms
from grove3d.spatial.projection import CameraProjection

_SCENE_RESOLUTION, _RADIUS = 160, 96
"""The size of the scene, and the distance within which it occludes the ground, in texels."""
_FILTER_STEPS = 1, 6, 4, 2, 1
_SHADOW_QUAD = CacheKey[tuple[object, Shape3D | None]]()


class GroundPlane(NamedTuple):
    """The points whose coordinate along `up` is `height`. None is the height of the scene's lowest point."""

    up: tuple[float, ...]
    height: float | None


@track_unlocked_read()
def add_ground_shadow(
    job: RenderJob, scene: Node, plane: GroundPlane, backend: RenderBackend, worker_count: int
) -> RenderJob:
    """Return `job`, which draws `scene`, with a pass for its shadow on `plane`. It is cached until an edit."""
    *background_passes, scene_pass = job.passes
    snapshot = scene_pass.snapshot
    signature = (
        type(backend),
        plane,
        scene_pass.scope,
        weakref.ref(snapshot.batches),
        snapshot.world_states.tobytes(),
        snapshot.lighting.planes.tobytes(),
    )
    cached_signature, quad = snapshot.item_cache.get(_SHADOW_QUAD) or (None, None)
    if signature != cached_signature:
        quad = _build_shadow_quad(scene_pass, scene, plane, backend, worker_count)
        snapshot.item_cache.store(_SHADOW_QUAD, (signature, quad))
    if quad is None:
        return job
    return job._replace(passes=[*background_passes, build_underlay_pass(quad, scene_pass.view), scene_pass])


@hold_scene_lock
def _measure_scene(scene: Node, ground_from_world: NDArray) -> tuple[NDArray, NDArray] | None:
    box = compute_bounding_box(ground_from_world @ points for points in iter_world_points(scene))
    return None if box is None else (np.array(box.low), np.array(box.high))


def _build_shadow_quad(
    scene_pass: RenderPass, scene: Node, plane: GroundPlane, backend: RenderBackend, worker_count: int
) -> Shape3D | None:
    """Return a shape on `plane` that is textured with its occlusion, or None if nothing is above it."""
    rotation = transforms.compute_look_rotation(np.negative(plane.up), (0, 1, 0))
    world_from_ground = transforms.compose_trs((0, 0, 0), rotation, 1)
    if (bounds := _measure_scene(scene, world_from_ground[:3, :3].T)) is None:
        return None
    low, high = bounds
    height = low[2] if plane.height is None else plane.height
    extent = high - low
    texel_size = max(*extent[:2], extent[2] / 2) / _SCENE_RESOLUTION
    if not (0 < texel_size < np.inf and high[2] >= height):
        return None

    # Look down from above the scene. The receivers are just under the ground, so that a flat shape on it occludes.
    width, length = extent[:2] / texel_size + 2 * _RADIUS + 4
    layout = MapLayout.from_minimum_size(width, length, _RADIUS)
    distance = high[2] - height + _RADIUS * texel_size
    world_from_ground[:, 3] = world_from_ground @ (*(low + high)[:2] / 2, height + distance, 1)
    x_scale, y_scale = 2 / texel_size / np.array(layout.padded_size)
    projection = CameraProjection.from_rows(
        (x_scale, 0, 0, 0), (0, y_scale, 0, 0), False, layout.padded_size, None, None
    )
    view = CameraView(scene_pass.view.camera, projection, world_from_ground, np.linalg.inv(world_from_ground))
    top_pass = scene_pass._replace(view=view, clip_planes=transform_clip_planes(scene_pass.snapshot, view))
    plane_distance = distance + texel_size / 4
    texels, _ = render_occlusion_map(top_pass, layout, _FILTER_STEPS, backend.draw, worker_count, plane_distance)

    rgba = np.zeros((*layout.size[::-1], 4), np.uint8)
    rgba[..., 3] = get_level_texels(texels, 0)[0, 1:-1, 2:-1:2] & 255
    texcoords = np.array([(0, 1), (1, 1), (1, 0), (0, 0)])
    corners = (texcoords - 0.5) * layout.size * (texel_size, -texel_size)
    geometry = Geometry(np.column_stack([corners, [-distance] * 4]), [(0, 1, 2), (0, 2, 3)], texcoords=texcoords)
    texture = Texture2D(Image2D(rgba), origin="top_left", wrap="clamp", mipmap_filter=None)
    return Shape3D(geometry, Appearance(texture=texture, blend="alpha"), matrix=world_from_ground)
