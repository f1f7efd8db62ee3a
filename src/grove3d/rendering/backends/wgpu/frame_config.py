"""FrameConfig: the render targets, viewport and uniform headers derived from a job's settings, reused across frames."""

from typing import Any

from grove3d.rendering.backends.common.batch_records import USES_AOV_DEPTH, USES_STENCIL
from grove3d.rendering.backends.common.culling_buffers import CullingBuffers
from grove3d.rendering.backends.common.records import MSAA_SAMPLES
from grove3d.rendering.backends.common.sample_format import needs_float_samples
from grove3d.rendering.backends.common.view_records import build_settings_key
from grove3d.rendering.backends.wgpu.float_passes import clear_float_samples
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder, RenderPassEncoder
from grove3d.rendering.backends.wgpu.pass_uniforms import is_background_pass, pack_uniform_header
from grove3d.rendering.backends.wgpu.persistent_framebuffer import GpuFramebuffer
from grove3d.rendering.backends.wgpu.render_targets import (
    RenderTarget,
    RenderTargetCache,
    TargetFormat,
    convert_to_device_rect,
)
from grove3d.rendering.outputs import COLOR_OUTPUTS, has_non_color_outputs
from grove3d.rendering.render_job import RenderJob


class FrameConfig:
    """`color_target` receives the colour, and `aov_target`, if any, the values at the pixel centres.

    The constructor configures `culling_buffers` for `job`, and clears the job's framebuffer if requested.
    """

    def __init__(
        self, job: RenderJob, feature_flags: int, culling_buffers: CullingBuffers, targets: RenderTargetCache
    ) -> None:
        self._settings = build_settings_key(job, feature_flags)
        self._draws_float_colors = needs_float_samples(job, feature_flags)
        self._is_persistent = bool(job.framebuffer)
        viewport = culling_buffers.viewport
        culling_buffers.configure(job, feature_flags)
        self.background = tuple(byte / 255 for byte in viewport.background.to_bytes(4, "little", signed=True))
        self._viewport_rect = convert_to_device_rect(job.size, *viewport.array("scissor").tolist())
        self._scissor = self._viewport_rect if job.passes else (0, 0, *job.size)
        self.antialias = job.antialias and job.needs_shading
        self.has_partial_viewport = job.viewport != (0, 0, *job.size)
        self.needs_depth = bool(job.outputs.keys() & {"depth", "position"})
        self.needs_aovs = bool(job.outputs.keys() - {*COLOR_OUTPUTS, "depth", "position"})
        self.color_target, self.aov_target = (
            self._prepare_persistent_targets(job)
            if job.framebuffer
            else self._acquire_targets(job, feature_flags, targets)
        )
        self.has_float_samples = bool(self.color_target and self.color_target.target_format.has_float_samples)
        depth_target = self.aov_target or self.color_target
        assert depth_target
        self.depth_target, self.depth_encoding = depth_target, depth_target.depth_encoding
        (_, self._min_depth), (_, self._max_depth) = self.depth_encoding.compute_range(job)
        self.uniform_headers = [
            pack_uniform_header(job, viewport, self.depth_encoding, is_background) for is_background in (False, True)
        ]

    def is_valid_for(self, job: RenderJob, feature_flags: int) -> bool:
        return (
            not job.framebuffer
            and build_settings_key(job, feature_flags) == self._settings
            and needs_float_samples(job, feature_flags) == self._draws_float_colors
        )

    def _prepare_persistent_targets(self, job: RenderJob) -> tuple[RenderTarget, RenderTarget]:
        framebuffer = job.framebuffer
        assert isinstance(framebuffer, GpuFramebuffer)
        framebuffer.select_sample_format(job, self._draws_float_colors)
        if not all(is_background_pass(job, render_pass) for render_pass in job.passes):
            framebuffer.reencode_depth(job.projection)
        if job.clear_color or job.clear_depth:
            framebuffer.clear(self._viewport_rect, self.background if job.clear_color else None, job.clear_depth)
        return framebuffer.color_target, framebuffer.aov_target

    def _acquire_targets(
        self, job: RenderJob, feature_flags: int, targets: RenderTargetCache
    ) -> tuple[RenderTarget | None, RenderTarget | None]:
        single_sample = TargetFormat(1, bool(feature_flags & USES_STENCIL))
        if not job.needs_shading:
            return None, targets.get_target(job, single_sample)
        sample_count = MSAA_SAMPLES if job.antialias else 1
        color_target = targets.get_target(
            job, TargetFormat(sample_count, single_sample.has_stencil, self._draws_float_colors)
        )
        needs_aov_target = has_non_color_outputs(job.outputs) and (
            job.antialias or self.needs_aovs or feature_flags & USES_AOV_DEPTH
        )
        return color_target, targets.get_target(job, single_sample) if needs_aov_target else None

    def apply_viewport(self, pass_encoder: RenderPassEncoder, target: RenderTarget) -> RenderPassEncoder:
        pass_encoder.set_viewport(target.size, self._min_depth, self._max_depth)
        return pass_encoder

    def begin_render_pass(
        self, encoder: CommandEncoder, target: RenderTarget, attachments: tuple[Any, ...], clear_color: Any = None
    ) -> RenderPassEncoder:
        """Begin a render pass on `target`. With `clear_color`, a target that is not persistent is cleared first."""
        if not self._is_persistent:
            if clear_color and target.target_format.has_float_samples:
                clear_float_samples(encoder, target, clear_color)
                clear_color = None
            return self.apply_viewport(
                target.begin_render_pass(encoder, attachments, clear_color, clear_color is not None), target
            )
        pass_encoder = target.begin_render_pass(encoder, attachments)
        pass_encoder.set_scissor(self._scissor)
        return self.apply_viewport(pass_encoder, target)
