"""Renders the front and back faces of a pass's occluders, and runs the occlusion kernels on their depths."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from grove3d.appearance.appearance import Cull
from grove3d.appearance.compositing import BLEND_FACTORS, Blend
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey
from grove3d.core.thread_pool import map_parallel
from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common.records import PackedTexture
from grove3d.rendering.backends.common.texture_packing import allocate_texture
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.batch_table import MappedBatchSnapshot
from grove3d.rendering.materials.pipeline_state import PipelineState
from grove3d.rendering.memory.array_pool import allocate_pooled_array
from grove3d.rendering.occlusion.denoising import filter_rows, pack_rows
from grove3d.rendering.occlusion.depth_field import MOMENT_BORDER, MOMENT_COUNT, DepthField, deinterleave_rows
from grove3d.rendering.occlusion.horizon_search import search_horizons
from grove3d.rendering.occlusion.sample_pattern import PERIOD, get_sectors, get_slices, get_steps
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import RenderPass
from grove3d.rendering.validation import TRANSPARENT
from grove3d.shading.modes import Compare
from grove3d.spatial.projection import CameraProjection

DrawFunction = Callable[[RenderJob, int], None]
"""`RenderBackend.draw`."""

_BLOCK_WIDTH = PERIOD * LANES
_ROWS_PER_TASK = 24
_OCCLUDER_ALPHA_THRESHOLD = 0.5
"""The alpha above which a blended fragment occludes."""
_OCCLUDER_STATE = CacheKey[PipelineState]()


class MapLayout(NamedTuple):
    """The (width, height) of the receivers, and the `radius` of occluders around each, in texels."""

    size: tuple[int, int]
    radius: int

    @classmethod
    def from_minimum_size(cls, width: float, height: float, radius: int) -> "MapLayout":
        return cls((_round_up(width, _BLOCK_WIDTH), _round_up(height, 2)), radius)

    @property
    def margin(self) -> int:
        """The width of the guard band, in which what is outside the view still occludes."""
        return _round_up(self.radius, _BLOCK_WIDTH // 2)

    @property
    def padded_size(self) -> tuple[int, int]:
        return self.size[0] + 2 * self.margin, self.size[1] + 2 * self.margin


class OcclusionMap(NamedTuple):
    """Each receiver is two texels: its distance, and its packed occlusion. Its size at distance d is a + b * d."""

    texels: PackedTexture
    texel_size: tuple[float, float]


def _round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def is_occluder(batch: DrawBatch) -> bool:
    """Return whether `batch` has triangles that block light: not glass, additive surfaces or overlays."""
    raster_state = batch.pipeline_state.raster_state
    return (
        raster_state.blend in (None, BLEND_FACTORS[Blend.ALPHA])
        and raster_state.vertices_per_primitive == 3
        and raster_state.depth_test in (Compare.LESS, Compare.LESS_OR_EQUAL)
        and not batch.key.sprite_quad
        and not batch.pipeline_state.features.is_transmissive
    )


def _build_occluder_state(state: PipelineState, is_back: bool) -> PipelineState:
    raster_state = state.raster_state._replace(polygon_offset=(0.0, 0.0))
    if is_back:
        raster_state = raster_state._replace(cull=Cull.BACK if raster_state.cull == Cull.FRONT else Cull.FRONT)
    return replace(state, raster_state=raster_state)


def _convert_to_occluder(batch: DrawBatch | None, is_back: bool) -> DrawBatch | None:
    if batch is None or not is_occluder(batch):
        return None
    occluder, state = copy.copy(batch), batch.pipeline_state
    build_state = partial(_build_occluder_state, state, is_back)
    occluder.pipeline_state = state.cache.get_or_build(_OCCLUDER_STATE, build_state, (), is_back)
    return occluder


_FACE_CONVERTERS = partial(_convert_to_occluder, is_back=False), partial(_convert_to_occluder, is_back=True)


def _run_rows(process_rows: Callable[[int, int], object], row_count: int, worker_count: int) -> None:
    first_rows = range(0, row_count, _ROWS_PER_TASK)
    map_parallel(lambda row: process_rows(row, min(row + _ROWS_PER_TASK, row_count)), first_rows, worker_count)


def _render_depths(render_pass: RenderPass, draw: DrawFunction, worker_count: int) -> list[NDArray]:
    """Return the deinterleaved distances of the nearest front faces, and of the nearest back faces."""
    snapshot, projection = render_pass.snapshot, render_pass.view.projection
    light_sets = snapshot.lighting.light_sets.copy()
    light_sets["light_count"] = 0
    lighting, (width, height), images = snapshot.lighting._replace(light_sets=light_sets), projection.size, []
    distances = allocate_pooled_array("occluder depth", (height, width), np.float32)
    for convert in _FACE_CONVERTERS:
        occluders = snapshot._replace(batches=MappedBatchSnapshot(snapshot.batches, convert), lighting=lighting)
        passes, viewport = [render_pass._replace(snapshot=occluders)], (0, 0, width, height)
        job = RenderJob(projection.size, viewport, False, passes, projection, TRANSPARENT, {"depth": distances})
        draw(job._replace(alpha_threshold=_OCCLUDER_ALPHA_THRESHOLD), worker_count)
        images.append(allocate_pooled_array("occluder faces", (height, width), np.float32))
        deinterleave_rows(distances, images[-1], width, 0, height)
    return images


def _allocate_moments(width: int, height: int) -> NDArray:
    shape = height + 2 * MOMENT_BORDER, MOMENT_COUNT, width + 2 * MOMENT_BORDER
    moments = allocate_pooled_array("occlusion moments", shape, np.float32)
    moments.fill(0)
    return moments


def _measure_projection(field: DepthField, projection: CameraProjection) -> tuple[float, float]:
    """Set the geometry of `field` from `projection`, and return `OcclusionMap.texel_size`."""
    corner = field.margin + 0.5
    pixels = np.array([[(corner + x, corner + y, z) for x, y in ((0, 0), (1, 0), (0, 1))] for z in (1, 2)])
    near, far = projection.unproject(pixels)[..., :2]
    axes = near[1:] - near[0]
    size = math.sqrt(abs(axes[0, 0] * axes[1, 1] - axes[0, 1] * axes[1, 0]))
    base_size, growth = (0.0, size) if projection.is_perspective else (size, 0.0)
    field.set(base_texel_size=base_size, texel_growth=growth)
    field.set(axes=(axes / size).ravel().tolist(), first_ray=(far[0] - near[0]).tolist())
    return base_size, growth


def render_occlusion_map(
    render_pass: RenderPass,
    layout: MapLayout,
    filter_steps: Sequence[int],
    draw: DrawFunction,
    worker_count: int,
    plane_distance: float | None = None,
) -> OcclusionMap:
    """Return the occlusion of the surfaces that `render_pass` shows, whose projection has `layout.padded_size`.

    `filter_steps` has the tap spacing of each pass of `filter_rows`.
    With a `plane_distance`, return instead that of a plane that faces the camera at that distance.
    """
    front, back = _render_depths(render_pass, draw, worker_count)
    (width, height), padded_width = layout.size, layout.padded_size[0]
    field = DepthField(width=padded_width, margin=layout.margin, receiver_width=width)
    field.set(
        front=front, back=back, receivers=front if plane_distance is None else np.full_like(front, plane_distance)
    )
    field.set(steps=get_steps(layout.radius, padded_width), slices=get_slices(), sectors=get_sectors())
    texel_size = _measure_projection(field, render_pass.view.projection)
    moments, filtered_moments = _allocate_moments(width, height), _allocate_moments(width, height)
    _run_rows(partial(search_horizons, field, moments), height, worker_count)
    for step in filter_steps:
        _run_rows(partial(filter_rows, field, moments, filtered_moments, step), height, worker_count)
        moments, filtered_moments = filtered_moments, moments
    texture, row_stride = allocate_texture(2 * width, height, pool_name="occlusion"), 2 * width + 2
    interior = texture.get_pointee("texels")[row_stride + 1 :]
    _run_rows(partial(pack_rows, field, moments, interior, row_stride), height, worker_count)
    return OcclusionMap(texture, texel_size)
