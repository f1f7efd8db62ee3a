"""Culls, sorts and uploads the objects of one render pass, and records them as a few instanced or indirect draws."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from grove3d.jit import allocate_aligned
from grove3d.rendering.backends.common.batch_records import USES_OIT
from grove3d.rendering.backends.common.culling import cull_items
from grove3d.rendering.backends.common.culling_buffers import CullingBuffers
from grove3d.rendering.backends.common.view_records import fill_view_camera
from grove3d.rendering.backends.wgpu import draw_batching, quad_sorting, records
from grove3d.rendering.backends.wgpu.batch_upload import UploadedBatches
from grove3d.rendering.backends.wgpu.depth_refinement import REFINEMENT_SHADER_KEY, build_refinement_commands
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.frame_config import FrameConfig
from grove3d.rendering.backends.wgpu.native_encoder import RenderPassEncoder, get_pointer, write_array, write_buffer
from grove3d.rendering.backends.wgpu.pass_uniforms import is_background_pass, upload_pass_uniforms
from grove3d.rendering.backends.wgpu.pipelines import RenderPipeline, create_draw_pipeline, create_refinement_pipeline
from grove3d.rendering.backends.wgpu.records import INDEXED_COMMAND_WORDS, NON_INDEXED_COMMAND_WORDS
from grove3d.rendering.backends.wgpu.render_targets import RenderTarget
from grove3d.rendering.backends.wgpu.scene_resources import DrawState
from grove3d.rendering.backends.wgpu.shader_key import PassFeatures, ShaderMode
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import RenderPass

_INSTANCE_BYTES = records.GpuInstance.dtype.itemsize
_COMMAND_BYTES = 4 * (INDEXED_COMMAND_WORDS + NON_INDEXED_COMMAND_WORDS)
_SOFTWARE_SUBPASS_VERTICES = 3 * 7_000
"""The approximate vertex count of a sub-pass of instanced draws on a software driver.

Such a driver does the setup for a whole render pass on one thread before the others rasterise, so short passes are
faster. Indirect draws gain nothing, because the driver stalls while wgpu validates them.
"""


class DrawGroup(NamedTuple):
    """The Python form of a DrawGroupRecord, with its draw state index resolved."""

    draw_state: DrawState
    is_clockwise: int
    list_id: int
    subpass: int
    first_command: int
    command_count: int
    vertex_count: int
    instance_count: int
    first_index: int
    first_instance: int
    left: int
    top: int
    right: int
    bottom: int


class DrawCommandBuilder(CullingBuffers):
    """The scratch buffers for culling and draw batching. They grow on demand and are reused."""

    def __init__(self) -> None:
        super().__init__()
        self._capacity = 0
        self.buffers = records.BatchingBuffers(
            culling=self.culling, overlap_grid=np.zeros(draw_batching.GRID_SIZE**2, np.int64)
        )
        self.buffers.set(max_subpass_vertices=_SOFTWARE_SUBPASS_VERTICES if get_device().is_software else 2**62)

    def cull_objects(self, render_pass: RenderPass, uploaded: UploadedBatches) -> int:
        """Frustum cull the draw items of `render_pass`, and return the visible object count."""
        culling, items = self.culling, render_pass.snapshot.items
        while True:
            culling.set(object_count=0, next_order=0, draw_count=0)
            cull_items(
                culling, self.get_view(0), items, len(items), render_pass.snapshot.world_states, uploaded.culling_slots
            )
            if (object_count := int(culling.draw_count)) < culling.capacity:
                return object_count
            self.reserve_draws(object_count)

    def _reserve(self, object_count: int) -> None:
        self._quads, self._groups = (
            np.zeros(object_count, record.dtype) for record in (records.PlanarQuad, records.DrawGroupRecord)
        )
        self._order, self._list_ids, self._sort_keys = np.zeros((3, object_count), np.int64)
        instances = allocate_aligned(object_count, records.GpuInstance.dtype)
        commands = np.zeros(object_count * _COMMAND_BYTES // 4, np.int32)
        self.buffers.set(order=self._order, list_ids=self._list_ids, sort_keys=self._sort_keys, groups=self._groups)
        self.buffers.set(instances=instances, commands=commands)
        self._instances, self._commands, self._capacity = get_pointer(instances), get_pointer(commands), object_count

    def build_draw_groups(
        self, render_pass: RenderPass, uploaded: UploadedBatches, object_count: int
    ) -> list[DrawGroup]:
        """Sort and batch the result of the last `cull_objects`, and upload its instances and indirect commands."""
        if object_count > self._capacity:
            self._reserve(2 * object_count)
        buffers, resources = self.buffers, uploaded.resources
        needs_sorting = uploaded.feature_flags & USES_OIT or buffers.has_float_samples
        buffers.set(batches=uploaded.gpu_batches)
        if needs_sorting:
            quad_sorting.prepare_quads(
                buffers, render_pass.snapshot.items, self._quads, depths := np.empty(object_count)
            )
            quad_sorting.sort_quads(buffers, self._quads, np.lexsort((depths, self._list_ids[:object_count])))
        if draw_batching.assign_sort_keys(buffers, needs_sorting):
            self._order[:object_count] = self._order[self._sort_keys[:object_count].argsort(kind="stable")]
        groups = [
            DrawGroup(resources.draw_states[state_index], *fields)
            for state_index, *fields in self._groups[: draw_batching.write_draw_commands(buffers)].tolist()
        ]
        write_buffer(resources.instances.reserve(size := object_count * _INSTANCE_BYTES), self._instances, size)
        if groups[-1].first_command + groups[-1].command_count > len(groups):  # some group has several commands
            write_buffer(resources.commands.reserve(size := object_count * _COMMAND_BYTES), self._commands, size)
        return groups


class PassCommands:
    """The draw commands of one render pass. Submit them before building the next PassCommands for the same scene."""

    refinement_count = 0
    """The number of objects that `draw_refinement` draws."""

    def __init__(
        self,
        command_builder: DrawCommandBuilder,
        config: FrameConfig,
        job: RenderJob,
        render_pass: RenderPass,
        uploaded: UploadedBatches,
    ) -> None:
        self._resources = resources = uploaded.resources
        fill_view_camera(command_builder.get_view(0), render_pass)
        self._allocations, has_inline_tables = upload_pass_uniforms(
            resources,
            config.uniform_headers[is_background_pass(job, render_pass)],
            command_builder.get_view(0),
            render_pass,
        )
        resources.texture_arrays.flush()
        resources.allocator.flush()
        light_counts = render_pass.snapshot.lighting.light_sets["light_count"]
        light_kinds = tuple(map(any, light_counts.T.tolist()))
        self._pass_features = PassFeatures(
            light_kinds,
            config.antialias,
            config.has_partial_viewport,
            has_inline_tables,
            resources.allocator.page_offsets,
            len(light_counts) == 1,
            is_peeled=render_pass.peel is not None,
            tone_curve=job.tone_curve,
            has_float_samples=config.has_float_samples,
        )

        command_builder.buffers.set(has_float_samples=config.has_float_samples)
        self._object_count = command_builder.cull_objects(render_pass, uploaded)
        self.groups = (
            command_builder.build_draw_groups(render_pass, uploaded, self._object_count) if self._object_count else []
        )
        if (
            config.needs_depth
            and self._object_count
            and len(commands := build_refinement_commands(command_builder.buffers, self._object_count))
        ):
            write_array(resources.refinement_commands.reserve(commands.nbytes), commands)
            self.refinement_count = len(commands)

    def _get_pipeline(
        self, group: DrawGroup, target: RenderTarget, mode: ShaderMode, is_aov_only: bool
    ) -> RenderPipeline:
        draw_state = group.draw_state
        target_format = target.target_format
        depth_sign = target.depth_encoding.sign
        pass_features = self._pass_features
        cache_key = mode, is_aov_only, pass_features, group.is_clockwise, target_format, depth_sign
        if (pipeline := draw_state.pipelines.get(cache_key)) is None:
            shader_key = draw_state.shader_key._replace(
                mode=mode,
                is_aov_only=is_aov_only,
                pass_features=pass_features.reduce_for(draw_state.shader_key.features),
            )
            pipeline = draw_state.pipelines[cache_key] = create_draw_pipeline(
                shader_key, draw_state.raster_state, bool(group.is_clockwise), target_format, depth_sign
            )
        return pipeline

    def _bind_resources(self, pass_encoder: RenderPassEncoder) -> None:
        pass_encoder.set_bind_group(0, self._resources.get_bind_group())
        pass_encoder.set_buffers(self._resources.instances.buffer, self._resources.allocator.buffer)

    def draw(
        self,
        pass_encoder: RenderPassEncoder,
        target: RenderTarget,
        mode: ShaderMode,
        groups: Iterable[DrawGroup],
        is_aov_only: bool = False,
    ) -> None:
        bound_state = None
        self._bind_resources(pass_encoder)
        for group in groups:
            pipeline, is_indexed = self._get_pipeline(group, target, mode, is_aov_only)
            if group.draw_state is not bound_state:
                pass_encoder.set_bind_group(1, (bound_state := group.draw_state).get_bind_group())
                if stencil := group.draw_state.raster_state.stencil:
                    pass_encoder.set_stencil_reference(stencil.reference)
            if group.command_count == 1:  # a direct draw avoids wgpu's validation compute pass
                first_index = group.first_index if is_indexed else None
                pass_encoder.draw(pipeline, group.vertex_count, group.instance_count, first_index, group.first_instance)
            else:
                start, command_words = (
                    (0, INDEXED_COMMAND_WORDS)
                    if is_indexed
                    else (self._object_count * INDEXED_COMMAND_WORDS, NON_INDEXED_COMMAND_WORDS)
                )
                word_offset = start + group.first_command * command_words
                pass_encoder.draw_indirect(
                    pipeline, is_indexed, self._resources.commands.buffer, 4 * word_offset, group.command_count
                )

    def draw_refinement(self, pass_encoder: RenderPassEncoder, target: RenderTarget) -> None:
        pipeline, _ = create_refinement_pipeline(
            REFINEMENT_SHADER_KEY._replace(pass_features=PassFeatures(page_offsets=self._pass_features.page_offsets)),
            target.target_format,
        )
        self._bind_resources(pass_encoder)
        pass_encoder.draw_indirect(
            pipeline, False, self._resources.refinement_commands.buffer, 0, self.refinement_count
        )
