"""Moves a shadow map from its depth attachment to the scene's buffer, without leaving the device."""

from functools import cache
from typing import Any

from wgpu.backends.wgpu_native._api import ffi

from grove3d.rendering.backends.wgpu.buffer_allocator import BufferAllocator
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder, describe_texture_copy
from grove3d.rendering.backends.wgpu.pipelines import create_bind_group_layout, create_shader_module
from grove3d.rendering.backends.wgpu.render_targets import DepthEncoding, RenderTarget
from grove3d.rendering.backends.wgpu.shader_compiler import read_wgsl_file
from grove3d.rendering.render_passes import ShadowTexels

_ROW_ALIGNMENT_TEXELS = 64
"""A copy from a texture needs rows that are a multiple of 256 bytes apart."""
_GROUP_SIDE = 8
_DISTANCE_FORMAT = "r32float"


def allocate_shadow_map(allocator: BufferAllocator, size: tuple[int, int]) -> ShadowTexels:
    """Reserve a map of `size` (width, height). The allocator's buffer includes it after the next `flush`."""
    width, height = size
    stride = width + -width % _ROW_ALIGNMENT_TEXELS
    allocation = allocator.allocate(stride * height)
    return ShadowTexels(allocation.address, stride, allocation)


def record_distance_copy(
    encoder: CommandEncoder, target: RenderTarget, refined_depth: Any, buffer: Any, texels: ShadowTexels
) -> None:
    """Record the conversion of the depths of `target` to distances, and their copy to `texels` in `buffer`."""
    width, height = target.size
    distances = target.get_attachment("distances", _DISTANCE_FORMAT, 1, "STORAGE_BINDING")
    layout, pipeline = _create_conversion_pipeline(target.depth_encoding)
    bind_group = get_device().create_bind_group(layout, target.depth, refined_depth, distances)
    encoder.dispatch_compute(pipeline, [bind_group], -(-width // _GROUP_SIDE), -(-height // _GROUP_SIDE))
    destination = (4 * texels.address, 4 * texels.stride, height), buffer._internal
    encoder.copy_texture_to_buffer(
        describe_texture_copy(distances.texture),
        ffi.new("WGPUTexelCopyBufferInfo *", destination),
        ffi.new("WGPUExtent3D *", (width, height, 1)),
    )


@cache
def _create_conversion_pipeline(encoding: DepthEncoding) -> tuple[Any, Any]:
    """Return the bind group layout and the compute pipeline that decode depths with `encoding`."""
    source, handle = read_wgsl_file("shadow_maps"), get_device().handle
    constants = {
        "GROUP_SIDE": _GROUP_SIDE,
        "INVERSE_DEPTH_SCALE": 1 / encoding.scale,
        "DEPTH_ORIGIN": encoding.origin,
        "CLEAR_VALUE": encoding.clear_value,
        "IS_PERSPECTIVE": "true" if encoding.sign > 0 else "false",
    }
    source += "".join(f"const {name} = {value};\n" for name, value in constants.items())
    depth_binding = {"texture": {"sample_type": "unfilterable-float"}}
    distance_binding = {"storage_texture": {"access": "write-only", "format": _DISTANCE_FORMAT}}
    layout = create_bind_group_layout("COMPUTE", depth_binding, depth_binding, distance_binding)
    return layout, handle.create_compute_pipeline(
        layout=handle.create_pipeline_layout(bind_group_layouts=[layout]),
        compute={"module": create_shader_module(source), "entry_point": "main"},
    )
