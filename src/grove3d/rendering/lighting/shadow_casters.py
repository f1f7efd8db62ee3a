"""Shadow casters: the batches that block light, and their depth-only variants."""

import copy
from dataclasses import replace
from itertools import count

import numpy as np

from grove3d.appearance.appearance import Cull
from grove3d.appearance.compositing import BLEND_FACTORS, Blend
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.batch_table import MappedBatchSnapshot, MirrorLayout
from grove3d.rendering.drawlist.draw_list import DrawListSnapshot
from grove3d.rendering.materials.pipeline_state import PipelineState
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import CameraView, RenderPass, transform_clip_planes
from grove3d.shading.modes import Compare

CASTS, RECEIVES, DISPLACED = 1, 2, 4
"""Shadow flags of a batch."""

_MIN_CASTER_OPACITY = 0.5
"""A surface casts a shadow if it blocks more than this fraction of the light."""
_SHADOW_ROLES = MirrorLayout((np.uint8, np.int64))
_DEPTH_ONLY_STATE = CacheKey[PipelineState]()
_batch_serials = count()


def get_shadow_roles(snapshot: DrawListSnapshot) -> list[NDArray]:
    """Return two arrays indexed by batch: the shadow flags, and a serial number that changes with every edit."""
    return snapshot.batches.sync_mirror(_SHADOW_ROLES, _compute_shadow_role)


def build_caster_pass(scene_pass: RenderPass) -> RenderPass:
    """Return `scene_pass` with only the casters, double-sided and unlit."""
    snapshot = scene_pass.snapshot
    light_sets = snapshot.lighting.light_sets.copy()
    light_sets["light_count"] = 0
    casters = snapshot._replace(
        batches=MappedBatchSnapshot(snapshot.batches, _convert_to_caster),
        lighting=snapshot.lighting._replace(light_sets=light_sets),
    )
    return RenderPass(
        casters,
        scene_pass.view,
        scene_pass.scope,
        scene_pass.lights,
        scene_pass.clip_planes,
        scene_pass.light_transforms,
    )


def build_depth_job(caster_pass: RenderPass, view: CameraView) -> RenderJob:
    """Return the job that draws `caster_pass` from `view`. Its depth output is a placeholder of size 0."""
    size, outputs = view.projection.size, {"depth": np.empty(0, np.float32)}
    passes = [caster_pass._replace(view=view, clip_planes=transform_clip_planes(caster_pass.snapshot, view))]
    return RenderJob(size, (0, 0, *size), False, passes, view.projection, (0, 0, 0, 0), outputs, _MIN_CASTER_OPACITY)


def _build_depth_only_state(pipeline_state: PipelineState) -> PipelineState:
    """Return the shadow pass variant of `pipeline_state`: no culling, polygon offset or stencil."""
    blended = pipeline_state.raster_state.blend is not None
    raster_state = pipeline_state.raster_state._replace(
        cull=Cull.NONE,
        polygon_offset=(0.0, 0.0),
        stencil=None,
        depth_test=Compare.LESS_OR_EQUAL,
        depth_write=not blended,
        in_depth_output=blended,
    )
    features = pipeline_state.features
    if features.physical and features.is_transmissive:
        features = features._replace(physical=features.physical._replace(discards_glass=True))
    return replace(pipeline_state, raster_state=raster_state, features=features)


def _is_uniform_glass(state: PipelineState) -> bool:
    """Return whether the material transmits most of the light at every point. Metal transmits none."""
    physical = state.features.physical
    if physical is None or not state.features.is_transmissive:
        return False
    if any(binding.parameter == "transmission" for binding in physical.channels):
        return False
    return 1 - state.uniforms["transmission"][0] * (1 - state.uniforms["metallic"][0]) <= _MIN_CASTER_OPACITY


def _is_caster(batch: DrawBatch) -> bool:
    raster_state = batch.pipeline_state.raster_state
    is_occluding = raster_state.blend in (None, BLEND_FACTORS[Blend.ALPHA])
    return (
        batch.key.appearance.casts_shadows
        and is_occluding
        and raster_state.vertices_per_primitive == 3
        and not batch.key.sprite_quad
        and not _is_uniform_glass(batch.pipeline_state)
    )


def _compute_shadow_role(batch: DrawBatch | None) -> tuple[None, int, int]:
    if batch is None:
        return None, 0, 0
    features = batch.pipeline_state.features
    flags = CASTS * _is_caster(batch) | RECEIVES * features.lights.has_shadows | DISPLACED * features.displaced
    return None, flags, next(_batch_serials)


def _convert_to_caster(batch: DrawBatch | None) -> DrawBatch | None:
    if batch is None or not _is_caster(batch):
        return None
    caster, state = copy.copy(batch), batch.pipeline_state
    caster.pipeline_state = state.cache.get_or_build(_DEPTH_ONLY_STATE, lambda: _build_depth_only_state(state))
    return caster
