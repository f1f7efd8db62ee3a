"""Command encoding through wgpu-native's C API.

wgpu's Python classes check and convert every argument, which costs more than all the other Python code of a frame. The
library validates the commands anyway when an encoder finishes. That call and uploads go through `libf`, which raises
the reported errors as exceptions.
"""

from collections.abc import Sequence
from typing import Any, Self

from wgpu.backends.wgpu_native._api import ffi, lib, libf

from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.wgpu.device import get_device

_WHOLE_SIZE = lib.WGPU_WHOLE_SIZE
_LOAD, _CLEAR, _STORE = lib.WGPULoadOp_Load, lib.WGPULoadOp_Clear, lib.WGPUStoreOp_Store


def write_buffer(buffer: Any, data: Any, size: int, offset: int = 0) -> None:
    """Queue an upload of `size` bytes of `data` (bytes, or from `get_pointer`), ahead of the next submission."""
    libf.wgpuQueueWriteBuffer(get_device().queue._internal, buffer._internal, offset, data, size)


def get_pointer(values: NDArray) -> Any:
    return ffi.from_buffer(values)


def write_array(buffer: Any, values: NDArray, offset: int = 0) -> None:
    write_buffer(buffer, get_pointer(values), values.nbytes, offset)


class RenderPassDescriptor:
    """The attachments of a render pass, as a C descriptor.

    `color_views` are cleared to `clear_color`, and `depth_view` to `clear_depth` and stencil 0; None loads the existing
    contents. The first colour attachment is resolved into `resolve_target`, if given.
    """

    def __init__(
        self,
        color_views: Sequence[Any],
        clear_color: Sequence[float] | None,
        depth_view: Any,
        clear_depth: float | None,
        resolve_target: Any = None,
    ) -> None:
        fields = {
            "depthSlice": lib.WGPU_DEPTH_SLICE_UNDEFINED,
            "loadOp": _CLEAR if clear_color else _LOAD,
            "storeOp": _STORE,
        }
        fields |= {
            "clearValue": clear_color or (),
            "resolveTarget": resolve_target._internal if resolve_target else ffi.NULL,
        }
        color_attachments = ffi.new(
            "WGPURenderPassColorAttachment[]", [{"view": view._internal, **fields} for view in color_views]
        )
        depth_load_op = _LOAD if clear_depth is None else _CLEAR
        fields = {
            "view": depth_view._internal,
            "depthLoadOp": depth_load_op,
            "depthStoreOp": _STORE,
            "depthClearValue": clear_depth or 0,
        }
        if "stencil" in depth_view.texture.format:
            fields |= {"stencilLoadOp": depth_load_op, "stencilStoreOp": _STORE}
        depth_attachment = ffi.new("WGPURenderPassDepthStencilAttachment *", fields)
        self._fields = {
            "colorAttachmentCount": len(color_views),
            "colorAttachments": color_attachments,
            "depthStencilAttachment": depth_attachment,
        }
        self.descriptor = ffi.new("WGPURenderPassDescriptor *", self._fields)


class RenderPassEncoder:
    """Records the commands of one render pass. Call `end`, or use it as a context manager."""

    def __init__(self, handle: Any) -> None:
        self._handle = ffi.gc(handle, lib.wgpuRenderPassEncoderRelease)

    def __enter__(self) -> Self:
        return self

    def end(self, *_: object) -> None:
        lib.wgpuRenderPassEncoderEnd(self._handle)

    __exit__ = end

    def set_viewport(self, size: tuple[int, int], min_depth: float, max_depth: float) -> None:
        lib.wgpuRenderPassEncoderSetViewport(self._handle, 0, 0, *size, min_depth, max_depth)

    def set_scissor(self, rect: tuple[int, int, int, int]) -> None:
        lib.wgpuRenderPassEncoderSetScissorRect(self._handle, *rect)

    def set_stencil_reference(self, reference: int) -> None:
        lib.wgpuRenderPassEncoderSetStencilReference(self._handle, reference)

    def set_bind_group(self, index: int, bind_group: Any) -> None:
        lib.wgpuRenderPassEncoderSetBindGroup(self._handle, index, bind_group._internal, 0, ffi.NULL)

    def set_buffers(self, instances: Any, indices: Any) -> None:
        lib.wgpuRenderPassEncoderSetVertexBuffer(self._handle, 0, instances._internal, 0, _WHOLE_SIZE)
        lib.wgpuRenderPassEncoderSetIndexBuffer(
            self._handle, indices._internal, lib.WGPUIndexFormat_Uint32, 0, _WHOLE_SIZE
        )

    def draw(
        self, pipeline: Any, vertex_count: int, instance_count: int, first_index: int | None, first_instance: int
    ) -> None:
        lib.wgpuRenderPassEncoderSetPipeline(self._handle, pipeline._internal)
        if first_index is None:
            lib.wgpuRenderPassEncoderDraw(self._handle, vertex_count, instance_count, 0, first_instance)
        else:
            lib.wgpuRenderPassEncoderDrawIndexed(
                self._handle, vertex_count, instance_count, first_index, 0, first_instance
            )

    def draw_indirect(self, pipeline: Any, is_indexed: bool, commands: Any, offset: int, count: int) -> None:
        """Record a multi-draw of `count` indirect commands, starting `offset` bytes into the `commands` buffer."""
        lib.wgpuRenderPassEncoderSetPipeline(self._handle, pipeline._internal)
        if is_indexed:
            lib.wgpuRenderPassEncoderMultiDrawIndexedIndirect(self._handle, commands._internal, offset, count)
        else:
            lib.wgpuRenderPassEncoderMultiDrawIndirect(self._handle, commands._internal, offset, count)

    def draw_fullscreen(self, pipeline: Any, *bind_groups: Any) -> None:
        """Draw the full-screen triangle with a `pipeline` from `create_fullscreen_pipeline`."""
        for index, bind_group in enumerate(bind_groups):
            self.set_bind_group(index, bind_group)
        self.draw(pipeline, 3, 1, None, 0)


def describe_texture_copy(texture: Any, level: int = 0, aspect: int = lib.WGPUTextureAspect_All) -> Any:
    return ffi.new("WGPUTexelCopyTextureInfo *", {"texture": texture._internal, "mipLevel": level, "aspect": aspect})


class CommandEncoder:
    """Records commands until `submit`. As a context manager, it submits on exit unless there was an exception."""

    def __init__(self) -> None:
        handle = lib.wgpuDeviceCreateCommandEncoder(get_device().handle._internal, ffi.NULL)
        self._handle = ffi.gc(handle, lib.wgpuCommandEncoderRelease)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self.submit()

    def submit(self) -> int:
        """Submit the commands, and return the submission index to wait for."""
        commands = libf.wgpuCommandEncoderFinish(self._handle, ffi.NULL)
        submission_index: int = lib.wgpuQueueSubmitForIndex(get_device().queue._internal, 1, [commands])
        lib.wgpuCommandBufferRelease(commands)
        return submission_index

    def begin_render_pass(self, descriptor: RenderPassDescriptor) -> RenderPassEncoder:
        return RenderPassEncoder(lib.wgpuCommandEncoderBeginRenderPass(self._handle, descriptor.descriptor))

    def dispatch_compute(self, pipeline: Any, bind_groups: Sequence[Any], workgroups_x: int, workgroups_y: int) -> None:
        handle = lib.wgpuCommandEncoderBeginComputePass(self._handle, ffi.NULL)
        handle = ffi.gc(handle, lib.wgpuComputePassEncoderRelease)
        lib.wgpuComputePassEncoderSetPipeline(handle, pipeline._internal)
        for index, bind_group in enumerate(bind_groups):
            lib.wgpuComputePassEncoderSetBindGroup(handle, index, bind_group._internal, 0, ffi.NULL)
        lib.wgpuComputePassEncoderDispatchWorkgroups(handle, workgroups_x, workgroups_y, 1)
        lib.wgpuComputePassEncoderEnd(handle)

    def clear_buffer(self, buffer: Any, size: int) -> None:
        lib.wgpuCommandEncoderClearBuffer(self._handle, buffer._internal, 0, size)

    def copy_buffer(self, source: Any, target: Any, size: int) -> None:
        lib.wgpuCommandEncoderCopyBufferToBuffer(self._handle, source._internal, 0, target._internal, 0, size)

    def copy_texture(self, source: Any, target: Any) -> None:
        """Copy all mip levels and layers of `source` to `target`."""
        width, height, layers = source.size
        for level in range(source.mip_level_count):
            size = ffi.new("WGPUExtent3D *", (width >> level or 1, height >> level or 1, layers))
            lib.wgpuCommandEncoderCopyTextureToTexture(
                self._handle, describe_texture_copy(source, level), describe_texture_copy(target, level), size
            )

    def copy_texture_to_buffer(self, source: Any, target: Any, size: Any) -> None:
        """Record a copy, from the C structs that a StagingBuffer has built."""
        lib.wgpuCommandEncoderCopyTextureToBuffer(self._handle, source, target, size)
