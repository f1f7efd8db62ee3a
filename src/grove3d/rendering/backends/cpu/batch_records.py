"""Conversion of a draw list's batches to the records that the CPU kernels read."""

from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey
from grove3d.rendering.backends.common import records
from grove3d.rendering.backends.common.batch_records import (
    USES_NORMAL_BOXES,
    USES_SPRITES,
    build_state_record,
    fill_instance_fields,
    pack_bound_texture,
)
from grove3d.rendering.backends.common.float_samples import pack_merger_state
from grove3d.rendering.backends.common.sample_format import compute_color_flags
from grove3d.rendering.backends.cpu import meshlet_cache, shader_compiler
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.batch_table import MirrorLayout
from grove3d.rendering.drawlist.draw_list import DrawListSnapshot
from grove3d.rendering.drawlist.records import FORWARD
from grove3d.rendering.materials.pipeline_state import PipelineState


class BatchRecordTable(NamedTuple):
    """Record pointers for all batches of a snapshot, valid while it is alive, and the union of their feature flags."""

    slots: NDArray
    flags: int


RecordAndFlags = tuple[records.BatchRecord, int]
"""A batch record and its `USES_*` feature flags."""

_EMPTY: RecordAndFlags = records.BatchRecord(), 0
_PipelineRecords = tuple[records.ShaderRecord, records.RasterStateRecord, int]
"""A colour shader, a raster state and their `USES_*` feature flags."""

_SLOTS_AND_FLAGS = MirrorLayout((records.BatchSlot.dtype, int))
_SHADER_RECORD = CacheKey[tuple[records.ShaderRecord, list[records.PackedTexture]]]()
_PIPELINE_RECORDS = CacheKey[_PipelineRecords]()


def prepare_batches(snapshot: DrawListSnapshot, worker_count: int, for_aovs: bool = False) -> BatchRecordTable:
    """Return the batch records of `snapshot`, building only new ones. With `for_aovs`, those of the AOV shaders."""
    build_record = _build_aov_record if for_aovs else _build_batch_record

    def build_entry(batch: DrawBatch | None) -> tuple[records.BatchRecord, int, int]:
        record, flags = _EMPTY if batch is None else build_record(batch, worker_count)
        return record, record.address, flags

    slots, flags = snapshot.batches.sync_mirror(_SLOTS_AND_FLAGS, build_entry, variant=for_aovs)
    return BatchRecordTable(slots, int(np.bitwise_or.reduce(flags)))


def _get_shader_record(pipeline_state: PipelineState, shader: shader_compiler.CpuShader) -> records.ShaderRecord:
    def build_record() -> tuple[records.ShaderRecord, list[records.PackedTexture]]:
        """Return the record, and the textures that must stay alive because it holds their addresses."""
        uniforms = np.array([value for name in shader.uniforms for value in pipeline_state.uniforms[name]], np.float32)
        textures = [pack_bound_texture(pipeline_state.textures[name]) for name in shader.textures]
        slots = np.array([(texture.address,) for texture in textures], records.TextureSlot.dtype)
        record = records.ShaderRecord(code_address=shader.address, uniforms=uniforms, textures=slots)
        merger_state = pack_merger_state(pipeline_state.raster_state, shader.color_space)
        record.set(color_space=shader.color_space, merger_state=merger_state)
        return record, textures

    return pipeline_state.cache.get_or_build(_SHADER_RECORD, build_record, variant=shader)[0]


def _apply_vertex_shader(batch: DrawBatch, source: meshlet_cache.PackedMesh, worker_count: int) -> records.MeshRecord:
    """Return the record of `source`, or of a copy displaced by the vertex shader of `batch` if it moves vertices."""
    if not batch.pipeline_state.features.displaced:
        return source.record
    mesh = meshlet_cache.allocate_mesh(source.partition, source.channels.shape[1] + 3, batch.vertices.origin)
    mesh.channels[:, 3:] = source.channels
    shader = _get_shader_record(
        batch.pipeline_state, shader_compiler.compile_displacement_shader(batch.pipeline_state.features)
    )
    shader_compiler.displace_vertices(shader_compiler.DisplacementArguments(shader=shader), mesh.record)
    meshlet_cache.fill_mesh(mesh, (), worker_count)
    return mesh.record


def _pack_batch_mesh(batch: DrawBatch, worker_count: int) -> meshlet_cache.PackedMesh:
    return meshlet_cache.pack_mesh(batch.vertices, batch.pipeline_state.raster_state.run_kind == FORWARD, worker_count)


def _build_aov_record(batch: DrawBatch, worker_count: int) -> RecordAndFlags:
    vertices, features = batch.build_aov_inputs()
    source = meshlet_cache.pack_with_same_meshlets(vertices, _pack_batch_mesh(batch, worker_count), worker_count)
    mesh = _apply_vertex_shader(batch, source, worker_count)
    shader = _get_shader_record(batch.pipeline_state, shader_compiler.compile_aov_shader(features))
    return records.BatchRecord(mesh=mesh, program=shader), 0


def _build_pipeline_records(pipeline_state: PipelineState) -> _PipelineRecords:
    shader = shader_compiler.compile_color_shader(pipeline_state.features)
    raster_record, flags = build_state_record(pipeline_state.raster_state, shader.can_discard)
    return _get_shader_record(pipeline_state, shader), raster_record, flags


def _build_batch_record(batch: DrawBatch, worker_count: int) -> RecordAndFlags:
    pipeline_state = batch.pipeline_state
    shader, state, flags = pipeline_state.cache.get_or_build(
        _PIPELINE_RECORDS, lambda: _build_pipeline_records(pipeline_state)
    )
    source = _pack_batch_mesh(batch, worker_count)
    record = records.BatchRecord(mesh=_apply_vertex_shader(batch, source, worker_count), program=shader, state=state)
    fill_instance_fields(record, batch)
    flags |= USES_SPRITES * bool(batch.key.sprite_quad) | USES_NORMAL_BOXES * source.partition.has_normal_boxes
    return record, flags | compute_color_flags(batch)
