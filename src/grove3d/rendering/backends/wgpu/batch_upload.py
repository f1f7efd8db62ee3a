"""Incremental upload of a draw list's batches, and their records for culling and draw batching."""

import weakref
from functools import partial
from typing import NamedTuple

import numpy as np

from grove3d.appearance.compositing import RasterOp
from grove3d.core.attribute_types import NDArray
from grove3d.core.copy_on_write import copy_padded
from grove3d.core.derived_cache import CacheKey
from grove3d.jit import get_address
from grove3d.rendering.backends.common import records
from grove3d.rendering.backends.common.batch_records import (
    USES_OIT,
    USES_SPRITES,
    build_state_record,
    fill_instance_fields,
)
from grove3d.rendering.backends.common.sample_format import compute_color_flags
from grove3d.rendering.backends.wgpu.buffer_allocator import BufferAllocation
from grove3d.rendering.backends.wgpu.depth_refinement import can_refine_depth
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.records import (
    INLINE_ARRAY_COUNT,
    LIST_ALWAYS,
    LIST_IF_UNSORTABLE,
    LIST_NEVER,
    GpuBatch,
)
from grove3d.rendering.backends.wgpu.scene_resources import DrawState, SceneResources
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.batch_table import BatchSnapshot, MirrorLayout
from grove3d.rendering.drawlist.draw_list import DrawListSnapshot
from grove3d.rendering.drawlist.records import SORTED

_UNBOUNDED_HALF_EXTENT = 1e12
"""The half extent of the bounding box of a mesh that a vertex shader displaces."""
_MIRROR_LAYOUT = MirrorLayout((records.BatchRecord.dtype, records.MeshRecord.dtype, GpuBatch.dtype, np.int32))


class UploadedBatches(NamedTuple):
    """A culling slot and a GpuBatch for each batch of a snapshot. They are valid while the snapshot is alive."""

    resources: SceneResources
    culling_slots: NDArray
    gpu_batches: NDArray
    feature_flags: int
    tables: tuple[NDArray, ...]
    """The arrays that `culling_slots` point into."""


_UploadsBySnapshot = weakref.WeakKeyDictionary[BatchSnapshot, UploadedBatches]
_UPLOADS = CacheKey[_UploadsBySnapshot]()


def upload_batches(snapshot: DrawListSnapshot, for_aovs: bool = False) -> UploadedBatches:
    """Upload the batches of `snapshot` that are new since the last call. `for_aovs` selects their AOV variants."""
    uploads = snapshot.cache.get_or_build(_UPLOADS, _UploadsBySnapshot, (get_device(),), for_aovs)
    if (uploaded := uploads.get(snapshot.batches)) is None:
        resources = SceneResources.get_or_create(snapshot)
        batch_records, meshes, gpu_batches, feature_flags = snapshot.batches.sync_mirror(
            _MIRROR_LAYOUT, partial(_build_batch_row, resources, for_aovs), variant=(for_aovs, resources)
        )
        slots, *tables = _build_culling_tables(batch_records, meshes)
        uploaded = uploads[snapshot.batches] = UploadedBatches(
            resources, slots, gpu_batches, int(np.bitwise_or.reduce(feature_flags)), tuple(tables)
        )
    return uploaded


def _build_batch_row(resources: SceneResources, for_aovs: bool, batch: DrawBatch | None) -> tuple[object, ...]:
    """Return the objects that keep the memory of `batch` alive, then one value for each dtype of _MIRROR_LAYOUT."""
    if batch is None:
        return None, *(np.zeros((), dtype) for dtype in _MIRROR_LAYOUT.dtypes)
    state, vertices = batch.pipeline_state.raster_state, batch.vertices
    raster_record, feature_flags = build_state_record(state, False)
    batch_record = records.BatchRecord(state=raster_record)
    if len(vertices.indices):
        fill_instance_fields(batch_record, batch)
    center, half_extent = _compute_bounds(batch)
    mesh = records.MeshRecord(meshlet_count=1, origin=vertices.origin, box=center + half_extent)
    draw_state, fields, allocations = _upload_batch(resources, batch, for_aovs)
    list_mode = LIST_IF_UNSORTABLE if state.run_kind == SORTED else LIST_NEVER
    if state.raster_op != RasterOp.COPY:
        list_mode = LIST_ALWAYS
    is_planar = 0 in half_extent and state.vertices_per_primitive == 3 and not any(state.polygon_offset)
    flat_axis = half_extent.index(0) if is_planar else -1
    vertex_count = len(vertices.indices) * (3 if state.vertices_per_primitive == 3 else 6)
    gpu_batch = draw_state.index, list_mode, flat_axis, can_refine_depth(batch), vertex_count, *fields
    feature_flags |= (
        USES_SPRITES * bool(batch.key.sprite_quad) | USES_OIT * bool(list_mode) | compute_color_flags(batch)
    )
    return (
        (batch_record, draw_state, allocations),
        *(np.frombuffer(bytes(source_record), source_record.dtype)[0] for source_record in (batch_record, mesh)),
        gpu_batch,
        feature_flags,
    )


def _build_culling_tables(batch_records: NDArray, meshes: NDArray) -> tuple[NDArray, ...]:
    """Return culling slots that treat each batch as a single meshlet, and the tables that they point into.

    The records are copied to contiguous arrays, because scattered ones would cause cache misses during culling.
    """
    indices = np.arange(len(batch_records))
    meshes, batch_records = copy_padded(meshes, len(indices)), copy_padded(batch_records, len(indices))
    batch_records["mesh"] = get_address(meshes) + indices * meshes.itemsize
    return (
        (get_address(batch_records) + indices * batch_records.itemsize).view(records.BatchSlot.dtype),
        batch_records,
        meshes,
    )


def _compute_bounds(batch: DrawBatch) -> tuple[list[float], list[float]]:
    """Return the centre and half extent of the bounding box of `batch`, relative to its vertex origin."""
    low, high = (corner.tolist() for corner in batch.vertices.geometry.get_aabb())
    center = [(a + b) / 2 - origin for a, b, origin in zip(low, high, batch.vertices.origin, strict=True)]
    is_displaced = batch.pipeline_state.features.displaced
    return center, [_UNBOUNDED_HALF_EXTENT if is_displaced else (b - a) / 2 for a, b in zip(low, high, strict=True)]


def _upload_batch(
    resources: SceneResources, batch: DrawBatch, for_aovs: bool
) -> tuple[DrawState, tuple[object, ...], list[BufferAllocation]]:
    """Upload `batch`. Return its draw state, the last fields of its GpuBatch, and the allocations they address."""
    vertices, aov_features = batch.build_aov_inputs() if for_aovs else (batch.vertices, None)
    material, uniforms, draw_state = resources.get_material(batch.pipeline_state, aov_features)
    indices, *arrays = map(resources.allocator.upload_cached, (vertices.indices, *vertices.arrays.values()))
    addresses = [array.address for array in arrays]
    address_table = (
        resources.allocator.upload(np.array(addresses, np.int32)) if len(addresses) > INLINE_ARRAY_COUNT else material
    )
    inline_addresses = (addresses + [0] * INLINE_ARRAY_COUNT)[:INLINE_ARRAY_COUNT]
    return (
        draw_state,
        (material.address, indices.address, address_table.address, inline_addresses, uniforms),
        [material, indices, address_table, *arrays],
    )
