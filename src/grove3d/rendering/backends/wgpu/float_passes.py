"""Float samples on the device: the generated WGSL of their output merger, and their full-screen passes."""

from functools import cache
from typing import Any

import numpy as np

from grove3d.rendering.backends.common.float_samples import (
    ENCODED_WEIGHT,
    FloatSample,
    merge_fragment,
    resolve_display_color,
    resolve_linear_color,
    round_to_bytes,
)
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.fullscreen_pass import (
    create_fullscreen_pipeline,
    get_attachment_layout,
    specialize_for_samples,
)
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder
from grove3d.rendering.backends.wgpu.render_targets import COLOR_FORMAT, LINEAR_COLOR_FORMAT, RenderTarget, TargetFormat
from grove3d.rendering.backends.wgpu.shader_compiler import read_sample_format_source, read_wgsl_file
from grove3d.shading.codegen import wgsl
from grove3d.shading.ir.graph import ValueKind
from grove3d.shading.ir.vectors import Vec, vec
from grove3d.shading.tone_mapping import ToneCurve

_SAMPLE_TEXTURES = """
@group(0) @binding(0) var radiances: COLOR_TEXTURE;
@group(0) @binding(1) var colors: COLOR_TEXTURE;
"""
_PER_PIXEL = "@fragment fn fragment(@builtin(position) position: vec4<f32>)"
_PER_SAMPLE = "@fragment fn fragment(@builtin(position) position: vec4<f32>, @builtin(sample_index) sample: u32)"
_COPY_SHADER = f"""
@group(0) @binding(0) var colors: COLOR_TEXTURE;
{_PER_SAMPLE} -> Attachments {{
    return convert_display_color(textureLoad(colors, vec2<i32>(position.xy), i32(sample)));
}}
"""


def _read_vector(expression: str) -> Vec:
    return Vec(wgsl.build_wgsl_expression(f"{expression}[{index}]", ValueKind.FLOAT) for index in range(4))


def _load_sample(sample_index: int | str) -> FloatSample:
    loads = (f"textureLoad({name}, vec2<i32>(position.xy), i32({sample_index}))" for name in ("radiances", "colors"))
    return FloatSample.from_vector(vec(*map(_read_vector, loads)))


def _emit_function(signature: str, result_type: str, results: Vec) -> str:
    emitter = wgsl.WgslEmitter("", False, str)
    names = emitter.emit(results)
    return "\n".join(
        [f"{signature} {result_type} {{", *emitter.lines, f"return {result_type}({', '.join(names)});\n}}"]
    )


def build_merger_source(curve: ToneCurve) -> str:
    """Return the WGSL with which the A-buffer resolve merges fragments into float samples."""
    sample = FloatSample.from_vector(vec(_read_vector("sample[0]"), _read_vector("sample[1]")))
    merged = merge_fragment(sample, _read_vector("source"), wgsl.build_wgsl_expression("state", ValueKind.INT), curve)
    signature = "fn merge_color(sample: Sample, source: vec4<f32>, state: i32) ->"
    return read_wgsl_file("float_merger") + _emit_function(signature, "mat2x4<f32>", vec(*merged))


@cache
def _create_copy_pipeline(target_format: TargetFormat) -> Any:
    source, layout = (
        read_sample_format_source(True) + _COPY_SHADER,
        get_attachment_layout(target_format.sample_count, 1),
    )
    return create_fullscreen_pipeline(source, target_format, [layout], target_format.color_formats)


@cache
def _create_display_pipeline(target_format: TargetFormat, curve: ToneCurve) -> Any:
    color = round_to_bytes(resolve_display_color(_load_sample("sample"), curve))
    source = _SAMPLE_TEXTURES + _emit_function(f"{_PER_SAMPLE} -> @location(0)", "vec4<f32>", color)
    layout = get_attachment_layout(target_format.sample_count, 2)
    return create_fullscreen_pipeline(source, target_format, [layout], [COLOR_FORMAT])


@cache
def _create_linear_pipeline(sample_count: int, target_format: TargetFormat, inverted_curve: ToneCurve) -> Any:
    exposure = wgsl.build_wgsl_expression("exposure.x", ValueKind.FLOAT)
    color = resolve_linear_color([_load_sample(index) for index in range(sample_count)], exposure, inverted_curve)
    source = specialize_for_samples(_SAMPLE_TEXTURES, sample_count)
    source += "@group(0) @binding(2) var<uniform> exposure: vec4<f32>;\n"
    source += _emit_function(f"{_PER_PIXEL} -> @location(0)", "vec4<f32>", color)
    layout = get_attachment_layout(sample_count, 2, "uniform")
    return create_fullscreen_pipeline(source, target_format, [layout], [LINEAR_COLOR_FORMAT])


def _draw_fullscreen(
    encoder: CommandEncoder, target: RenderTarget, pipeline: Any, bind_group: Any, *outputs: Any
) -> None:
    with target.begin_render_pass(encoder, outputs) as pass_encoder:
        pass_encoder.draw_fullscreen(pipeline, bind_group)


def clear_float_samples(encoder: CommandEncoder, target: RenderTarget, color: tuple[float, ...]) -> None:
    """Clear the depth of `target`, and its float samples to the premultiplied display `color`."""
    radiance_attachment, color_attachment = target.color_attachments
    target.begin_render_pass(encoder, (radiance_attachment,), (0, 0, 0, ENCODED_WEIGHT), True).end()
    target.begin_render_pass(encoder, (color_attachment,), color).end()


def copy_to_float_samples(encoder: CommandEncoder, target: RenderTarget) -> None:
    """Initialise the float samples of `target` from its RGBA8 samples."""
    bind_group = get_device().create_bind_group(
        get_attachment_layout(target.target_format.sample_count, 1), target.color
    )
    _draw_fullscreen(
        encoder, target, _create_copy_pipeline(target.target_format), bind_group, *target.color_attachments
    )


def tone_map_samples(encoder: CommandEncoder, target: RenderTarget, curve: ToneCurve) -> None:
    """Write the display colours of the float samples of `target` to its RGBA8 samples."""
    layout = get_attachment_layout(target.target_format.sample_count, 2)
    bind_group = get_device().create_bind_group(layout, *target.color_attachments)
    _draw_fullscreen(encoder, target, _create_display_pipeline(target.target_format, curve), bind_group, target.color)


def resolve_linear_samples(
    encoder: CommandEncoder, target: RenderTarget, exposure: float, inverted_curve: ToneCurve
) -> Any:
    """Return an attachment with the linear colour of `target`, whose radiance was multiplied by `exposure`."""
    sample_count, linear_target = target.target_format.sample_count, target.linear_target
    uniforms = get_device().handle.create_buffer_with_data(data=np.full(4, exposure, np.float32), usage="UNIFORM")
    layout = get_attachment_layout(sample_count, 2, "uniform")
    bind_group = get_device().create_bind_group(layout, *target.color_attachments, uniforms)
    attachment = linear_target.get_attachment("linear_color", LINEAR_COLOR_FORMAT, 1)
    pipeline = _create_linear_pipeline(sample_count, linear_target.target_format, inverted_curve)
    _draw_fullscreen(encoder, linear_target, pipeline, bind_group, attachment)
    return attachment
