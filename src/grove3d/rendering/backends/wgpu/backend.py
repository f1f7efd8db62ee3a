"""The wgpu back end's frame loop: a forward colour pass, then a single-sample pass for depth and the other AOVs."""

import weakref
from itertools import groupby
from operator import attrgetter

from grove3d.core import limits
from grove3d.core.errors import DeviceError
from grove3d.core.fork_safe_locks import cached_property
from grove3d.rendering.backends.wgpu.batch_upload import upload_batches
from grove3d.rendering.backends.wgpu.buffer_allocator import BufferAllocator
from grove3d.rendering.backends.wgpu.device import GpuDevice, get_device, use_device
from grove3d.rendering.backends.wgpu.draw_commands import DrawCommandBuilder, DrawGroup, PassCommands
from grove3d.rendering.backends.wgpu.float_passes import resolve_linear_samples, tone_map_samples
from grove3d.rendering.backends.wgpu.fragment_lists import FragmentLists
from grove3d.rendering.backends.wgpu.frame_config import FrameConfig
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder, RenderPassEncoder
from grove3d.rendering.backends.wgpu.persistent_framebuffer import GpuFramebuffer
from grove3d.rendering.backends.wgpu.readback import FrameReadback
from grove3d.rendering.backends.wgpu.render_targets import RenderTarget, RenderTargetCache, convert_to_device_rect
from grove3d.rendering.backends.wgpu.scene_resources import SceneResources
from grove3d.rendering.backends.wgpu.shader_key import ShaderMode
from grove3d.rendering.memory.workspace_pool import WorkspacePool
from grove3d.rendering.render_job import PersistentFramebuffer, RenderJob
from grove3d.rendering.render_passes import ShadowTexels

_CLEAR_COLOR = 0, 0, 0, 0
_SUBPASS_KEY = attrgetter("list_id", "subpass")


class _GpuWorkspace:
    """The reusable resources of one rendering thread."""

    def __init__(self) -> None:
        self.command_builder = DrawCommandBuilder()
        self.fragment_lists = FragmentLists()
        self.readback = FrameReadback()
        self.targets = RenderTargetCache()
        self.config: FrameConfig | None = None

    @cached_property
    def shadow_workspace(self) -> "_GpuWorkspace":
        """The workspace for shadow maps, whose many sizes would evict the frame's render targets."""
        return _GpuWorkspace()


class GpuBackend:
    """Renders jobs on the device. It is thread-safe: one thread's readback overlaps the next thread's rendering."""

    def __init__(self) -> None:
        self._workspaces = WorkspacePool(_GpuWorkspace)
        self._workspace_device: GpuDevice | None = None
        self._framebuffer_devices = weakref.WeakKeyDictionary[PersistentFramebuffer, GpuDevice]()

    def query_properties(self) -> dict[str, object]:
        gpu_device = get_device()
        max_side = min(limits.FRAME_SIDE, gpu_device.limits["max-texture-dimension-2d"])
        return {
            "adapter": gpu_device.name,
            "api": gpu_device.api,
            "hardware": not gpu_device.is_software,
            "max_frame_side": max_side,
        }

    def create_framebuffer(self, size: tuple[int, int], antialias: bool) -> GpuFramebuffer:
        get_device().detect_loss()
        with use_device() as device:
            framebuffer = GpuFramebuffer(size, antialias)
        self._framebuffer_devices[framebuffer] = device
        return framebuffer

    def draw(self, job: RenderJob, worker_count: int) -> None:
        """Draw `job`. If the device turns out to be lost, draw it once more on a new device."""
        device = get_device()
        try:
            self._draw_once(job)
        except DeviceError:
            if not device.is_lost:
                raise
            self._draw_once(job)

    def _draw_once(self, job: RenderJob) -> None:
        with use_device() as device:
            if job.framebuffer and self._framebuffer_devices[job.framebuffer] is not device:
                raise DeviceError("the canvas lost its contents with the graphics device: create a new Canvas")
            if self._workspace_device is not device:
                self._workspaces, self._workspace_device = WorkspacePool(_GpuWorkspace), device
            with self._workspaces.acquire() as workspace:
                with device.lock:
                    if job.passes and job.passes[-1].shadow_maps:
                        job = _draw_shadow_maps(workspace, job)
                    recorder = _FrameRecorder(workspace, job)
                    submission_index = recorder.submit()
                workspace.readback.write_outputs(
                    submission_index, job, workspace.command_builder.viewport, recorder.config.depth_encoding
                )


def _draw_shadow_maps(workspace: _GpuWorkspace, job: RenderJob) -> RenderJob:
    """Draw the shadow maps that are not yet in the scene's device buffer, and return `job` with their addresses."""
    from grove3d.rendering.lighting.shadow_maps import draw_shadow_maps

    resources = SceneResources.get_or_create(job.passes[-1].snapshot)

    def draw_map(depth_job: RenderJob, _: int) -> ShadowTexels:
        return _FrameRecorder(workspace.shadow_workspace, depth_job).submit_shadow_map(resources.allocator)

    return draw_shadow_maps(job, draw_map, weakref.ref(resources))


class _FrameRecorder:
    """Records and submits the commands of one render job."""

    def __init__(self, workspace: _GpuWorkspace, job: RenderJob) -> None:
        self._workspace, self._job, self._encoder, feature_flags = workspace, job, CommandEncoder(), 0
        self._passes = [(render_pass, upload_batches(render_pass.snapshot)) for render_pass in job.passes]
        for _, uploaded in self._passes:
            feature_flags |= uploaded.feature_flags
        if workspace.config is None or not workspace.config.is_valid_for(job, feature_flags):
            workspace.config = FrameConfig(job, feature_flags, workspace.command_builder, workspace.targets)
        self.config = workspace.config

    def submit(self) -> int:
        """Record and submit all passes. Return the submission index to wait for."""
        job = self._job
        config = self.config
        command_builder = self._workspace.command_builder
        color_target, command_lists = config.color_target, []
        if color_target or not config.needs_aovs:
            command_lists = [
                PassCommands(command_builder, config, job, render_pass, uploaded)
                for render_pass, uploaded in self._passes
            ]
        if color_target:
            self._record_color_pass(color_target, command_lists)
            self._copy_color(color_target)
        if config.needs_aovs:
            self._flush()
            aov_batches = upload_batches(job.passes[-1].snapshot, for_aovs=True)
            command_lists = [PassCommands(command_builder, config, job, job.passes[-1], aov_batches)]
        if config.aov_target:
            self._record_aov_pass(config.aov_target, command_lists)
        if config.needs_depth:
            self._copy_depth(config.depth_target, command_lists)
        return self._encoder.submit()

    def submit_shadow_map(self, allocator: BufferAllocator) -> ShadowTexels:
        """Record and submit a depth-only job, and leave its distances in the buffer of `allocator`."""
        from grove3d.rendering.backends.wgpu.shadow_maps import allocate_shadow_map, record_distance_copy

        job, target, texels = self._job, self.config.depth_target, allocate_shadow_map(allocator, self._job.size)
        command_lists = [PassCommands(self._workspace.command_builder, self.config, job, *self._passes[0])]
        self._record_aov_pass(target, command_lists)
        refined_depth = target.refined_depth if self._refine_depth(target, command_lists) else target.depth
        record_distance_copy(self._encoder, target, refined_depth, allocator.buffer, texels)
        self._encoder.submit()
        return texels

    def _flush(self) -> None:
        self._encoder.submit()
        self._encoder = CommandEncoder()

    def _record_color_pass(self, target: RenderTarget, command_lists: list[PassCommands]) -> None:
        attachments = target.color_attachments
        pass_encoder = self.config.begin_render_pass(self._encoder, target, attachments, self.config.background)
        for commands in command_lists:
            for (list_id, subpass), groups in groupby(commands.groups, _SUBPASS_KEY):
                if list_id:
                    pass_encoder.end()
                    self._draw_with_fragment_lists(target, commands, list(groups))
                    pass_encoder = self.config.begin_render_pass(self._encoder, target, attachments)
                else:
                    if subpass:
                        pass_encoder.end()
                        pass_encoder = self.config.begin_render_pass(self._encoder, target, attachments)
                    commands.draw(pass_encoder, target, ShaderMode.COLOR, groups)
        pass_encoder.end()

    def _draw_with_fragment_lists(self, target: RenderTarget, commands: PassCommands, groups: list[DrawGroup]) -> None:
        """Draw `groups` through the A-buffer, then draw them again for their depth and stencil writes."""

        def collect_fragments(pass_encoder: RenderPassEncoder) -> None:
            self.config.apply_viewport(pass_encoder, target)
            commands.draw(pass_encoder, target, ShaderMode.COLLECT_FRAGMENTS, groups)

        self._flush()
        lefts, tops, rights, bottoms = zip(*(group[-4:] for group in groups), strict=True)
        rect = convert_to_device_rect(target.size, min(lefts), min(tops), max(rights), max(bottoms))
        self._workspace.fragment_lists.draw(target, rect, collect_fragments, self._job.tone_curve)
        if depth_stencil_groups := [
            group
            for group in groups
            if group.draw_state.raster_state.depth_write or group.draw_state.raster_state.stencil
        ]:
            with self.config.begin_render_pass(self._encoder, target, ()) as pass_encoder:
                commands.draw(pass_encoder, target, ShaderMode.DEPTH, depth_stencil_groups)

    def _record_aov_pass(self, target: RenderTarget, command_lists: list[PassCommands]) -> None:
        """Record the pass that samples depth and AOVs at the pixel centres.

        Fragments that appear in the AOVs but have depth writes disabled do write depth here. They are drawn last, so
        that they occlude nothing.
        """
        mode, attachments = (
            (ShaderMode.AOV, target.aov_attachments) if self.config.needs_aovs else (ShaderMode.DEPTH, ())
        )
        with self.config.begin_render_pass(self._encoder, target, attachments, _CLEAR_COLOR) as pass_encoder:
            for commands in command_lists:
                deferred_groups = []
                for group in commands.groups:
                    state = group.draw_state.raster_state
                    if state.in_depth_output and state.stencil:  # it must test against the current stencil values
                        commands.draw(pass_encoder, target, mode, [group], is_aov_only=True)
                    elif state.in_depth_output:
                        deferred_groups.append(group)
                    if state.depth_write or state.stencil:
                        commands.draw(pass_encoder, target, mode, [group])
                if deferred_groups:
                    commands.draw(pass_encoder, target, mode, deferred_groups, is_aov_only=True)
        for index, attachment in enumerate(attachments):
            self._workspace.readback.copy_attachment(self._encoder, index, attachment, 4)

    def _copy_color(self, target: RenderTarget) -> None:
        job, readback = self._job, self._workspace.readback
        if "linear_color" in job.outputs:
            exposure = self._workspace.command_builder.viewport.exposure
            attachment = resolve_linear_samples(self._encoder, target, exposure, job.inverted_curve)
            readback.copy_attachment(self._encoder, "linear_color", attachment, 4)
        elif "color" in job.outputs:
            if target.target_format.has_float_samples:
                tone_map_samples(self._encoder, target, job.tone_curve)
            readback.copy_attachment(self._encoder, "color", target.resolve_color(self._encoder))

    def _copy_depth(self, target: RenderTarget, command_lists: list[PassCommands]) -> None:
        self._workspace.readback.copy_attachment(self._encoder, "depth", target.depth)
        if self._refine_depth(target, command_lists):
            self._workspace.readback.copy_attachment(self._encoder, "refined_depth", target.refined_depth)

    def _refine_depth(self, target: RenderTarget, command_lists: list[PassCommands]) -> bool:
        """Record the pass that writes `target.refined_depth`, if any object needs it. Return whether one does."""
        if not (command_lists and command_lists[-1].refinement_count):
            return False
        pass_encoder = target.begin_render_pass(self._encoder, (target.refined_depth,), _CLEAR_COLOR)
        with self.config.apply_viewport(pass_encoder, target):
            command_lists[-1].draw_refinement(pass_encoder, target)
        return True
