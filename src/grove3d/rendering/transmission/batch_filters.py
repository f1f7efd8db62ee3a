"""The subsets of a scene's batches that the transmission passes draw."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grove3d.appearance.appearance import Cull
from grove3d.core.derived_cache import CacheKey
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.batch_table import MappedBatchSnapshot, MirrorLayout
from grove3d.rendering.drawlist.draw_list import DrawListSnapshot
from grove3d.rendering.drawlist.records import OPAQUE
from grove3d.rendering.materials.pipeline_state import PipelineState
from grove3d.rendering.render_passes import RenderPass

BatchFilter = Callable[[DrawBatch | None], DrawBatch | None]
_SUMMARY_LAYOUT = MirrorLayout((bool, bool))
_FRONT_FACE_STATE = CacheKey[PipelineState]()


class BatchSummary(NamedTuple):
    has_rough_glass: bool
    has_blending: bool
    """Whether the result of any batch depends on what is drawn before it."""


def summarize_batches(snapshot: DrawListSnapshot) -> BatchSummary:
    def build_row(batch: DrawBatch | None) -> tuple[None, bool, bool]:
        if batch is None:
            return None, False, False
        state = batch.pipeline_state
        is_rough = state.features.is_transmissive and state.uniforms["roughness"][0] > 0
        return None, is_rough, state.raster_state.run_kind != OPAQUE

    return BatchSummary(*(bool(np.any(flags)) for flags in snapshot.batches.sync_mirror(_SUMMARY_LAYOUT, build_row)))


def filter_pass(render_pass: RenderPass, batch_filter: BatchFilter) -> RenderPass:
    snapshot = render_pass.snapshot
    return render_pass._replace(snapshot=snapshot._replace(batches=MappedBatchSnapshot(snapshot.batches, batch_filter)))


def exclude_glass(batch: DrawBatch | None) -> DrawBatch | None:
    return None if batch is None or batch.pipeline_state.features.is_transmissive else batch


def select_glass(batch: DrawBatch | None) -> DrawBatch | None:
    return None if exclude_glass(batch) else cull_exit_faces(batch)


def cull_exit_faces(batch: DrawBatch | None) -> DrawBatch | None:
    """Return `batch` without back faces if it is a volume, whose front faces already account for the whole path."""
    if batch is None:
        return None
    state = batch.pipeline_state
    is_volume = state.features.is_transmissive and state.uniforms.get("thickness", (0,))[0] > 0
    if not is_volume or state.raster_state.cull != Cull.NONE:
        return batch
    culled = copy.copy(batch)
    culled.pipeline_state = state.cache.get_or_build(
        _FRONT_FACE_STATE, lambda: replace(state, raster_state=state.raster_state._replace(cull=Cull.BACK))
    )
    return culled
