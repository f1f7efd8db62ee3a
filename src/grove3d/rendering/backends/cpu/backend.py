"""The CPU back end's frame loop: cull, sort and bin the meshlets, then render the tiles in parallel."""

from functools import cache, partial

import numpy as np

from grove3d.core import thread_pool
from grove3d.jit import Kernel, get_address
from grove3d.rendering.backends.common import batch_records as batch_flags
from grove3d.rendering.backends.common.culling import cull_items
from grove3d.rendering.backends.common.pass_textures import build_host_records
from grove3d.rendering.backends.common.records import MSAA_SAMPLES, PeelRecord
from grove3d.rendering.backends.common.sample_format import needs_float_samples
from grove3d.rendering.backends.common.view_records import fill_view_camera
from grove3d.rendering.backends.cpu.aov_output import write_aovs
from grove3d.rendering.backends.cpu.batch_records import BatchRecordTable, prepare_batches
from grove3d.rendering.backends.cpu.clipping import assemble_clipped_triangles
from grove3d.rendering.backends.cpu.fine_raster import rasterise
from grove3d.rendering.backends.cpu.forward_shading import shade_forward
from grove3d.rendering.backends.cpu.frame_records import AovRecord, IdOutputRecord, KernelTable
from grove3d.rendering.backends.cpu.oit_collect import collect_oit_fragments
from grove3d.rendering.backends.cpu.oit_sort import resolve_oit
from grove3d.rendering.backends.cpu.persistent_framebuffer import CpuFramebuffer, transfer_samples
from grove3d.rendering.backends.cpu.point_line_assembly import assemble_points_or_lines
from grove3d.rendering.backends.cpu.tile_records import MAX_PLANES
from grove3d.rendering.backends.cpu.tile_renderer import NO_TILE, draw_tiles
from grove3d.rendering.backends.cpu.triangle_assembly import assemble_triangles
from grove3d.rendering.backends.cpu.workspace import CpuWorkspace, allocate_float_samples, grow_fragment_queue
from grove3d.rendering.memory.array_pool import allocate_pooled_array
from grove3d.rendering.memory.workspace_pool import WorkspacePool
from grove3d.rendering.outputs import COLOR_OUTPUTS, ID_OUTPUTS, INTERPOLATED_OUTPUTS, OUTPUTS, has_non_color_outputs
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import ShadowTexels

_SHADOW_POOL_COUNT = 8
"""Bounds the memory that the array pool retains after a scene with many shadow maps."""


@cache
def _build_kernel_table(
    plane_count: int, flags: int, needs_clipping: bool, is_persistent: bool, has_aovs: bool, is_peeled: bool
) -> KernelTable:
    """Return the kernel addresses for a frame with the batch feature `flags`, compiling only those it needs."""

    def compile_if_needed(is_needed: int, kernel: Kernel, **constants: int) -> int:
        return kernel.specialize(plane_count=plane_count, **constants).address if is_needed else 0

    return KernelTable(
        assemble=[
            compile_if_needed(needs_clipping and flags & batch_flags.USES_TRIANGLES, assemble_clipped_triangles),
            compile_if_needed(flags & batch_flags.USES_POINTS, assemble_points_or_lines, vertices_per_primitive=1),
            compile_if_needed(flags & batch_flags.USES_LINES, assemble_points_or_lines, vertices_per_primitive=2),
            compile_if_needed(flags & batch_flags.USES_TRIANGLES, assemble_triangles),
        ],
        rasterise=[
            compile_if_needed(
                flags & (batch_flags.USES_FORWARD | batch_flags.USES_OIT),
                rasterise,
                is_deferred=0,
                is_peeled=int(is_peeled),
            ),
            compile_if_needed(flags & batch_flags.USES_DEFERRED, rasterise, is_deferred=1, is_peeled=int(is_peeled)),
        ],
        shade_forward=compile_if_needed(flags & batch_flags.USES_FORWARD, shade_forward, is_float=0),
        collect_oit=compile_if_needed(flags & batch_flags.USES_OIT, collect_oit_fragments, is_float=0),
        resolve_oit=compile_if_needed(flags & batch_flags.USES_OIT, resolve_oit),
        transfer_samples=compile_if_needed(is_persistent, transfer_samples),
        write_aovs=compile_if_needed(has_aovs, write_aovs),
    )


class CpuBackend:
    """Renders jobs with the software rasteriser. Thread-safe: each concurrent call gets its own workspace."""

    def __init__(self) -> None:
        self._workspaces = WorkspacePool(CpuWorkspace)

    def query_properties(self) -> dict[str, object]:
        return {}

    def create_framebuffer(self, size: tuple[int, int], antialias: bool) -> CpuFramebuffer:
        return CpuFramebuffer(size, antialias)

    def draw(self, job: RenderJob, worker_count: int) -> None:
        with self._workspaces.acquire() as workspace:
            if job.passes and job.passes[-1].shadow_maps:
                from grove3d.rendering.lighting.shadow_maps import draw_shadow_maps

                job = draw_shadow_maps(job, partial(_draw_shadow_map, workspace, worker_count), CpuBackend)
            _render_frame(workspace, job, worker_count)


def _draw_shadow_map(workspace: CpuWorkspace, worker_count: int, job: RenderJob, map_index: int) -> ShadowTexels:
    distances = allocate_pooled_array(f"shadow {map_index % _SHADOW_POOL_COUNT}", job.size[::-1], np.float32)
    _render_frame(workspace, job._replace(outputs={"depth": distances}), worker_count)
    return ShadowTexels(get_address(distances), job.size[0], distances)


def _render_frame(workspace: CpuWorkspace, job: RenderJob, worker_count: int) -> None:
    culling = workspace.culling
    frame = workspace.frame
    batch_tables = [prepare_batches(render_pass.snapshot, worker_count) for render_pass in job.passes]
    flags = 0
    for batch_table in batch_tables:
        flags |= batch_table.flags
    workspace.configure(job, flags)
    while (draw_count := _cull_passes(workspace, job, batch_tables)) >= culling.capacity:
        workspace.reserve_draws(draw_count)
    workspace.bin_draws()

    aov_batches = None
    if not job.outputs.keys().isdisjoint(INTERPOLATED_OUTPUTS):
        aov_batches = prepare_batches(job.passes[-1].snapshot, worker_count, for_aovs=True)
    color, aovs = job.outputs.get("color"), _prepare_aovs(job, aov_batches)
    plane_count = 1
    if job.antialias and frame.needs_shading:
        plane_count = MAX_PLANES if job.framebuffer or has_non_color_outputs(job.outputs) else MSAA_SAMPLES
    framebuffer = job.framebuffer
    assert framebuffer is None or isinstance(framebuffer, CpuFramebuffer)
    is_peeled = bool(job.passes and job.passes[-1].peel)
    kernels = _build_kernel_table(
        plane_count, flags, bool(culling.needs_clipping), bool(framebuffer), aovs is not None, is_peeled
    )
    draws_float_colors = has_float_samples = needs_float_samples(job, flags)
    if framebuffer:
        has_float_samples = framebuffer.prepare_float_samples(job, draws_float_colors)
    float_kernels = None
    if has_float_samples:
        from grove3d.rendering.backends.cpu.float_kernels import build_float_kernel_table

        float_kernels = build_float_kernel_table(
            plane_count, flags, job.tone_curve, "linear_color" in job.outputs, job.inverted_curve
        )
    frame.set(
        kernels=kernels,
        float_kernels=float_kernels,
        draws_float_colors=draws_float_colors,
        linear_color=job.outputs.get("linear_color"),
        color=None if color is None else color.view(np.int32),
        depth=job.outputs.get("depth"),
        aovs=aovs,
        persistent_samples=framebuffer.record if framebuffer else None,
        next_tile=[0],
    )
    kernel = draw_tiles.specialize(plane_count=plane_count)
    worker_count = min(worker_count, frame.tile_count)
    tiles = workspace.prepare_tiles(worker_count)

    def run_worker(worker_index: int) -> None:
        tiles[worker_index].set(tile_index=NO_TILE)
        if has_float_samples:
            allocate_float_samples(tiles[worker_index])
        while not kernel(tiles[worker_index]):
            grow_fragment_queue(tiles[worker_index])

    thread_pool.run_parallel(run_worker, worker_count)
    frame.set(color=None, linear_color=None, depth=None, persistent_samples=None, aovs=None)


def _prepare_aovs(job: RenderJob, aov_batches: BatchRecordTable | None) -> AovRecord | None:
    """Clear the outputs other than colour and depth, and return their record, or None if there are none."""
    images = {name: image for name, image in job.outputs.items() if name not in (*COLOR_OUTPUTS, "depth")}
    for name, image in images.items():
        image.fill(OUTPUTS[name].clear_value)
    if not images:
        return None
    id_tables = job.object_ids.by_item if job.object_ids else {}
    id_outputs = [
        (get_address(images.pop(name)), get_address(id_tables[name])) for name in ID_OUTPUTS if name in images
    ]
    aovs = AovRecord(id_output_count=len(id_outputs), id_outputs=np.array(id_outputs, IdOutputRecord.dtype), **images)
    aovs.set(world_from_view=job.passes[-1].view.world_from_view.ravel(), aov_batches=aov_batches and aov_batches.slots)
    return aovs


def _cull_passes(workspace: CpuWorkspace, job: RenderJob, batch_tables: list[BatchRecordTable]) -> int:
    """Cull every pass of `job` and return the draw count, which may exceed the workspace's capacity."""
    run_counts = [
        int(items["run_index"][-1]) + 1 if len(items := render_pass.snapshot.items) else 0 for render_pass in job.passes
    ]
    workspace.culling.set(
        object_count=0, next_order=-(2**31), draw_count=0, needs_clipping=0, run_bits=sum(run_counts).bit_length()
    )
    for pass_index, (render_pass, batch_table) in enumerate(zip(job.passes, batch_tables, strict=True)):
        view = workspace.get_view(pass_index)
        items = render_pass.snapshot.items
        lighting = render_pass.snapshot.lighting
        peel = render_pass.peel
        assert peel is None or peel.distances.shape == job.size[::-1]
        fill_view_camera(view, render_pass)
        view.set(
            first_run=sum(run_counts[:pass_index]),
            lights=render_pass.lights,
            clip_planes=render_pass.clip_planes,
            light_indices=lighting.light_indices,
            light_sets=lighting.light_sets,
            peel=None if peel is None else PeelRecord(distances=peel.distances, bias=peel.bias),
            pass_textures=build_host_records(render_pass),
        )
        if lighting.flags.has_shadows or lighting.flags.has_environment_light:
            from grove3d.rendering.backends.common.light_records import fill_view_lighting

            fill_view_lighting(view, render_pass)
        cull_items(workspace.culling, view, items, len(items), render_pass.snapshot.world_states, batch_table.slots)
    return workspace.culling.draw_count
