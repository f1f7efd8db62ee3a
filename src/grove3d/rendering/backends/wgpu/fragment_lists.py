"""An A-buffer of per-pixel linked lists, for order-independent transparency (OIT) and raster operations.

Fixed-function blending supports neither. A render pass collects the fragments, a compute pass sorts and composites them
for each sample, and a full-screen pass writes the colours back to the target.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from grove3d.appearance.compositing import StencilOp
from grove3d.core.errors import DeviceError
from grove3d.rendering.backends.common.float_samples import pack_merger_state
from grove3d.rendering.backends.wgpu.device import GrowableBuffer, get_device
from grove3d.rendering.backends.wgpu.float_passes import build_merger_source
from grove3d.rendering.backends.wgpu.fullscreen_pass import (
    create_fullscreen_pipeline,
    get_attachment_layout,
    specialize_for_samples,
)
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder, RenderPassEncoder, write_array
from grove3d.rendering.backends.wgpu.pipelines import create_shader_module, get_fragment_list_layout
from grove3d.rendering.backends.wgpu.render_targets import (
    DeviceRect,
    RenderTarget,
    TargetFormat,
    create_depth_view,
    create_stencil_view,
)
from grove3d.rendering.backends.wgpu.shader_compiler import read_fragment_list_source, read_wgsl_file
from grove3d.rendering.backends.wgpu.staging_buffer import StagingBuffer
from grove3d.rendering.drawlist.records import SORTED
from grove3d.rendering.materials.pipeline_state import RasterState, StencilState
from grove3d.shading.color import ColorSpace
from grove3d.shading.modes import Compare
from grove3d.shading.tone_mapping import ToneCurve

_FRAGMENT_BYTES = {False: 32, True: 48}
_SAMPLE_BYTES = {False: 4, True: 16}
"""The sizes of a Fragment and a PackedSample, by `TargetFormat.has_float_samples`."""
_COUNTER_COUNT = 2
_MAX_PIXELS = 1 << 22
MAX_FRAGMENTS = (1 << 22) - 1
"""A rectangle with more pixels or fragments than these limits is split in half. Every device can bind this much.

With float samples, the limits are lower in proportion to the sizes.
"""

_WRITE_BACK_SHADER = """
@group(1) @binding(0) var<storage, read_write> resolved: array<PackedSample>;

@fragment
fn fragment(@builtin(position) position: vec4<f32>, @builtin(sample_index) sample: u32) -> Attachments {
    let index = get_pixel_index(vec2<i32>(position.xy));
    if !is_in_region(vec2<i32>(position.xy)) || atomicLoad(&heads.pointers[index]) == 0u { discard; }
    return unpack_sample(resolved[index * SAMPLE_COUNT + i32(sample)]);
}
"""
_NO_STENCIL = StencilState(Compare.ALWAYS, 0, 0, 0, (StencilOp.KEEP,) * 3)
_STENCIL_READERS = {
    False: "fn load_stencil(pixel: vec2<i32>, sample: i32) -> u32 { return 0u; }",
    True: """
@group(1) @binding(STENCIL_BINDING) var stencils: STENCIL_TEXTURE;
fn load_stencil(pixel: vec2<i32>, sample: i32) -> u32 { return textureLoad(stencils, pixel, sample).x; }
""",
}


def pack_output_merger_state(state: RasterState) -> tuple[int, int]:
    """Return the `raster_bits` and `stencil_bits` words of a Fragment, as laid out in fragment_lists.wgsl."""
    flags, stencil = (state.run_kind == SORTED, state.depth_write), state.stencil or _NO_STENCIL
    raster_bits = pack_merger_state(state, ColorSpace.DISPLAY) | list(Compare).index(state.depth_test) << 10
    raster_bits |= sum(is_set << bit for bit, is_set in enumerate(flags, 13))
    raster_bits |= sum(
        list(StencilOp).index(operation) << 17 + 3 * case for case, operation in enumerate(stencil.operations)
    )
    stencil_bytes = stencil.reference, stencil.read_mask, stencil.write_mask, list(Compare).index(stencil.function)
    return raster_bits, int.from_bytes(stencil_bytes, "little")


def _get_resolve_layout(target_format: TargetFormat) -> Any:
    texture_count = 1 + len(target_format.color_formats)
    return get_attachment_layout(
        target_format.sample_count, texture_count, "storage", has_stencil=target_format.has_stencil
    )


@cache
def _create_resolve_pipeline(
    target_format: TargetFormat, curve: ToneCurve, workgroup_size: int, sample_range: range
) -> Any:
    """Return the compute pipeline that sorts and composites `sample_range`, in square workgroups."""
    handle = get_device().handle
    merger = build_merger_source(curve) if target_format.has_float_samples else read_wgsl_file("rgba8_merger")
    source = read_fragment_list_source(target_format.has_float_samples, 0) + specialize_for_samples(
        merger + read_wgsl_file("oit_resolve") + _STENCIL_READERS[target_format.has_stencil], target_format.sample_count
    )
    values = {
        "RESOLVED_BINDING": 1 + len(target_format.color_formats),
        "STENCIL_BINDING": 2 + len(target_format.color_formats),
        "WORKGROUP_SIZE": workgroup_size,
        "SAMPLE_START": sample_range.start,
        "SAMPLE_STOP": sample_range.stop,
        "USES_STENCIL": target_format.has_stencil,
    }
    for name, value in values.items():
        source = source.replace(name, str(value).lower())
    layout = handle.create_pipeline_layout(
        bind_group_layouts=[get_fragment_list_layout(), _get_resolve_layout(target_format)]
    )
    return handle.create_compute_pipeline(
        layout=layout, compute={"module": create_shader_module(source), "entry_point": "resolve"}
    )


@cache
def _create_write_back_pipeline(target_format: TargetFormat) -> Any:
    """Return the pipeline that writes the resolved colours to the target."""
    source = read_fragment_list_source(target_format.has_float_samples, 0) + _WRITE_BACK_SHADER
    layouts = [get_fragment_list_layout(), get_attachment_layout(1, 0, "storage")]
    return create_fullscreen_pipeline(source, target_format, layouts, target_format.color_formats)


def _compute_max_fragments(target_format: TargetFormat) -> int:
    return MAX_FRAGMENTS * _FRAGMENT_BYTES[False] // _FRAGMENT_BYTES[target_format.has_float_samples]


class FragmentLists:
    """The A-buffer's storage, which grows on demand and is reused."""

    def __init__(self) -> None:
        self._region, self._counters = get_device().create_buffer(32, "UNIFORM|COPY_DST"), StagingBuffer()
        self._heads = GrowableBuffer("the A-buffer head pointers", "STORAGE|COPY_SRC|COPY_DST")
        self._fragments = GrowableBuffer("the A-buffer fragments", "STORAGE")
        self._resolved = GrowableBuffer("the resolved A-buffer colours", "STORAGE")

    def draw(
        self,
        target: RenderTarget,
        rect: DeviceRect,
        collect_fragments: Callable[[RenderPassEncoder], None],
        curve: ToneCurve,
    ) -> None:
        """Composite onto `target` the fragments that `collect_fragments` draws within `rect`.

        `curve` is the tone curve of float samples. This waits for the device.
        """
        is_float, max_fragments = target.target_format.has_float_samples, _compute_max_fragments(target.target_format)
        max_pixels = _MAX_PIXELS * _SAMPLE_BYTES[False] // _SAMPLE_BYTES[is_float]
        pending_rects = [rect]
        while pending_rects:
            x, y, width, height = rect = pending_rects.pop()
            required_count = max_fragments + 1
            if width * height <= max_pixels:
                required_count = self._try_draw(target, rect, collect_fragments, curve if is_float else None)
            if required_count > max_fragments and height > 1:
                pending_rects += (x, y, width, height // 2), (x, y + height // 2, width, height - height // 2)
            elif required_count:
                self._fragments.reserve((required_count + 1) * _FRAGMENT_BYTES[is_float])
                pending_rects.append(rect)

    def _try_draw(
        self,
        target: RenderTarget,
        rect: DeviceRect,
        collect_fragments: Callable[[RenderPassEncoder], None],
        curve: ToneCurve,
        is_serial: bool = False,
    ) -> int:
        """Return 0 on success. On overflow, leave `target` unchanged and return the required fragment count.

        Pixels and samples that are sorted in one workgroup share lavapipe's loop iteration limit. `is_serial` sorts
        each separately, which is slower.
        """
        *_, width, height = rect
        sample_count, is_float = target.target_format.sample_count, target.target_format.has_float_samples
        workgroup_size = 1 if is_serial else 8
        write_array(self._region, np.array([*rect, target.depth_encoding.sign], np.int32))
        heads = self._heads.reserve(head_bytes := 4 * (_COUNTER_COUNT + width * height))
        min_capacity = min(width * height + 1, _compute_max_fragments(target.target_format))
        fragments = self._fragments.reserve(min_capacity * _FRAGMENT_BYTES[is_float])
        resolved = self._resolved.reserve(_SAMPLE_BYTES[is_float] * width * height * sample_count)
        list_bind_group = get_device().create_bind_group(get_fragment_list_layout(), self._region, heads, fragments)
        resources = [
            create_depth_view(target.depth),
            *target.color_attachments,
            resolved,
            *([create_stencil_view(target.depth)] if target.target_format.has_stencil else []),
        ]
        bind_groups = (
            list_bind_group,
            get_device().create_bind_group(_get_resolve_layout(target.target_format), *resources),
        )

        encoder = CommandEncoder()
        encoder.clear_buffer(heads, head_bytes)
        with target.begin_render_pass(encoder, ()) as pass_encoder:
            pass_encoder.set_scissor(rect)
            pass_encoder.set_bind_group(2, list_bind_group)
            collect_fragments(pass_encoder)
        for sample_range in (
            [range(sample, sample + 1) for sample in range(sample_count)] if is_serial else [range(sample_count)]
        ):
            encoder.dispatch_compute(
                _create_resolve_pipeline(target.target_format, curve, workgroup_size, sample_range),
                bind_groups,
                -(-width // workgroup_size),
                -(-height // workgroup_size),
            )
        self._counters.copy_from_buffer(encoder, heads, _COUNTER_COUNT)
        ((fragment_count, hit_loop_limit),) = self._counters.map_words(encoder.submit()).view(np.uint32).tolist()
        self._counters.unmap()
        if fragment_count >= fragments.size // _FRAGMENT_BYTES[is_float]:
            return int(fragment_count)
        if hit_loop_limit and not is_serial:
            return self._try_draw(target, rect, collect_fragments, curve, is_serial=True)
        if hit_loop_limit:
            raise DeviceError(
                "too many intersecting or curved translucent surfaces cover one pixel: "
                "sorting them exceeded the GPU driver's loop iteration limit"
            )

        with CommandEncoder() as encoder, target.begin_render_pass(encoder, target.color_attachments) as pass_encoder:
            pass_encoder.set_scissor(rect)
            pass_encoder.draw_fullscreen(
                _create_write_back_pipeline(target.target_format),
                list_bind_group,
                get_device().create_bind_group(get_attachment_layout(1, 0, "storage"), resolved),
            )
        return 0
