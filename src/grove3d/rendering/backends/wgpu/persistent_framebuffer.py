"""Render targets that persist between Canvas draws, with full-screen passes to clear them and re-encode depth."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from grove3d.rendering.backends.common.records import MSAA_SAMPLES
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.float_passes import copy_to_float_samples
from grove3d.rendering.backends.wgpu.fullscreen_pass import create_fullscreen_pipeline, get_attachment_layout
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder
from grove3d.rendering.backends.wgpu.pipelines import ALL_CHANNELS
from grove3d.rendering.backends.wgpu.render_targets import (
    DepthEncoding,
    DeviceRect,
    RenderTarget,
    TargetFormat,
    create_depth_view,
)
from grove3d.rendering.backends.wgpu.shader_compiler import read_sample_format_source
from grove3d.rendering.render_job import RenderJob
from grove3d.spatial.projection import CameraProjection

_CLEAR_SHADER = """
struct Clear { rect: vec4<f32>, color: vec4<f32> }
@group(0) @binding(0) var<uniform> clear: Clear;

@fragment fn fragment(@builtin(position) position: vec4<f32>) -> Attachments {
    if any(position.xy < clear.rect.xy) || any(position.xy > clear.rect.xy + clear.rect.zw) { discard; }
    return convert_display_color(clear.color);
}
"""

_REENCODE_DEPTH_SHADER = """
struct DepthEncoding { scale: f32, origin: f32, clear_value: f32, sign: f32 }
@group(0) @binding(0) var depths: DEPTH_TEXTURE;
struct Encodings { input: DepthEncoding, output: DepthEncoding }
@group(0) @binding(1) var<uniform> encodings: Encodings;

@fragment
fn fragment(@builtin(position) position: vec4<f32>, @builtin(sample_index) sample: u32) -> @builtin(frag_depth) f32 {
    let stored = textureLoad(depths, vec2<i32>(position.xy), i32(sample)).x;
    let decoded = stored / encodings.input.scale + encodings.input.origin;
    // Reversed depth is 1 / distance in perspective, and -distance in parallel projection.
    let depth = select(-1.0 / decoded, decoded, encodings.input.sign == encodings.output.sign);
    let encoded = (depth - encodings.output.origin) * encodings.output.scale;
    return select(encoded, encodings.output.clear_value, stored == encodings.input.clear_value);
}
"""


@cache
def _create_clear_pipeline(target_format: TargetFormat, has_color: bool, clears_color: bool, clears_depth: bool) -> Any:
    """Return a pipeline that clears a rectangle: colour to a uniform, and depth to the viewport's range."""
    face = {"pass_op": "zero" if clears_depth else "keep"}
    depth = {"depth_write_enabled": clears_depth, "stencil_front": face, "stencil_back": face}
    return create_fullscreen_pipeline(
        read_sample_format_source(target_format.has_float_samples) + _CLEAR_SHADER,
        target_format,
        [get_attachment_layout(1, 0, "uniform")],
        target_format.color_formats if has_color else (),
        ALL_CHANNELS * clears_color,
        **depth,
    )


@cache
def _create_reencode_pipeline(target_format: TargetFormat) -> Any:
    return create_fullscreen_pipeline(
        _REENCODE_DEPTH_SHADER,
        target_format,
        [get_attachment_layout(target_format.sample_count, 1, "uniform")],
        depth_write_enabled=True,
    )


class GpuFramebuffer:
    """A `color_target`, and a single-sample `aov_target` that holds the depth output at the pixel centres."""

    def __init__(self, size: tuple[int, int], antialias: bool) -> None:
        self.color_target = RenderTarget(size, TargetFormat(MSAA_SAMPLES if antialias else 1, True))
        self.aov_target = RenderTarget(size, TargetFormat(1, True))
        with get_device().lock, CommandEncoder() as encoder:
            for target, attachments in self._list_targets():
                target.begin_render_pass(encoder, attachments, (0, 0, 0, 0), True).end()

    def _list_targets(self) -> list[tuple[RenderTarget, tuple[Any, ...]]]:
        return [(self.color_target, self.color_target.color_attachments), (self.aov_target, ())]

    def select_sample_format(self, job: RenderJob, draws_float_colors: bool) -> None:
        """Convert the colours to float samples if `job` needs them. They stay so until the whole frame is cleared."""
        target = self.color_target
        if job.clear_color and job.viewport == (0, 0, *job.size):
            target.target_format = target.target_format._replace(has_float_samples=draws_float_colors)
        elif draws_float_colors and not target.target_format.has_float_samples:
            target.target_format = target.target_format._replace(has_float_samples=True)
            with CommandEncoder() as encoder:
                copy_to_float_samples(encoder, target)

    def convert_depth_projection(self) -> None:
        """Do nothing: `reencode_depth` converts the depths once the new projection is known."""

    def reencode_depth(self, projection: CameraProjection) -> None:
        """Re-encode the stored depths if their encoding cannot represent the depth range of `projection`."""
        old, new = self.color_target.depth_encoding, DepthEncoding.from_projection(projection)
        if old.sign == new.sign and old.sign * (new.origin - old.origin) >= 0:
            return
        encodings = np.array(
            [(encoding.scale, encoding.origin, encoding.clear_value, encoding.sign) for encoding in (old, new)],
            np.float32,
        )
        buffer = get_device().handle.create_buffer_with_data(data=encodings, usage="UNIFORM")
        with CommandEncoder() as encoder:
            for target in (self.color_target, self.aov_target):
                target_format, target.depth_encoding = target.target_format, new
                old_depth = target.get_attachment("old depth", target_format.depth_format, target_format.sample_count)
                encoder.copy_texture(target.depth.texture, old_depth.texture)
                bind_group = get_device().create_bind_group(
                    get_attachment_layout(target_format.sample_count, 1, "uniform"),
                    create_depth_view(old_depth),
                    buffer,
                )
                with target.begin_render_pass(encoder, ()) as pass_encoder:
                    pass_encoder.draw_fullscreen(_create_reencode_pipeline(target_format), bind_group)

    def clear(self, rect: DeviceRect, color: Sequence[float] | None, clears_depth: bool) -> None:
        uniforms = np.array([rect, color or (0, 0, 0, 0)], np.float32)
        buffer = get_device().handle.create_buffer_with_data(data=uniforms, usage="UNIFORM")
        bind_group = get_device().create_bind_group(get_attachment_layout(1, 0, "uniform"), buffer)
        with CommandEncoder() as encoder:
            for target, attachments in self._list_targets():
                with target.begin_render_pass(encoder, attachments) as pass_encoder:
                    clear_depth = target.depth_encoding.clear_value
                    pass_encoder.set_viewport(target.size, clear_depth, clear_depth)
                    pipeline = _create_clear_pipeline(
                        target.target_format, bool(attachments), color is not None, clears_depth
                    )
                    pass_encoder.draw_fullscreen(pipeline, bind_group)
