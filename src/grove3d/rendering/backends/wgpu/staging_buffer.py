"""Staging buffers, for device-to-host readback of textures and buffers."""

from queue import SimpleQueue
from typing import Any, cast

import numpy as np
from wgpu.backends.wgpu_native._api import ffi, lib

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import DeviceError
from grove3d.rendering.backends.wgpu.device import GrowableBuffer, get_device
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder, describe_texture_copy

_ROW_ALIGNMENT = 256


class StagingBuffer:
    """A host-mappable buffer that the device copies into. It is reused, and discarded after any error."""

    def __init__(self) -> None:
        self._buffer, self._shape = GrowableBuffer("a staging buffer", "MAP_READ|COPY_DST"), (0, 0)
        self._source_view = self._mapped_range = self._copy_arguments = cast(Any, None)
        self._words: NDArray = np.zeros(0, np.int32)
        self._map_statuses: SimpleQueue[int] = SimpleQueue()
        # Called by whichever thread polls the device. It runs no bytecode, so it cannot swallow a KeyboardInterrupt.
        self._callback = ffi.callback("void(WGPUMapAsyncStatus)", self._map_statuses.put)
        function, mode = ffi.cast("WGPUBufferMapCallback", self._callback), lib.WGPUCallbackMode_AllowProcessEvents
        self._callback_info = ffi.new("WGPUBufferMapCallbackInfo *", {"mode": mode, "callback": function})[0]

    def copy_from_texture(self, encoder: CommandEncoder, texture_view: Any, words_per_pixel: int = 1) -> None:
        """Record a copy of `texture_view`, without its stencil aspect, to this buffer."""
        if texture_view is not self._source_view:
            texture, (width, height, _) = texture_view.texture, texture_view.texture.size
            stride = 4 * words_per_pixel * width + -4 * words_per_pixel * width % _ROW_ALIGNMENT
            aspect = lib.WGPUTextureAspect_DepthOnly if "depth" in texture.format else lib.WGPUTextureAspect_All
            buffer = self._buffer.reserve(stride * height)
            destination = ffi.new("WGPUTexelCopyBufferInfo *", ((0, stride, height), buffer._internal))
            self._copy_arguments = (
                describe_texture_copy(texture, 0, aspect),
                destination,
                ffi.new("WGPUExtent3D *", texture.size),
            )
            self._source_view, self._shape = texture_view, (height, stride // 4)
        encoder.copy_texture_to_buffer(*self._copy_arguments)

    def copy_from_buffer(self, encoder: CommandEncoder, buffer: Any, word_count: int) -> None:
        encoder.copy_buffer(buffer, self._buffer.reserve(4 * word_count), 4 * word_count)
        self._source_view, self._shape = None, (1, word_count)

    def map_words(self, submission_index: int) -> NDArray:
        """Wait for `submission_index`, and return the contents as rows of int32. They are valid until `unmap`."""
        buffer, size = self._buffer.buffer._internal, 4 * self._shape[0] * self._shape[1]
        _PENDING_MAPS.add(self)
        lib.wgpuBufferMapAsync(buffer, lib.WGPUMapMode_Read, 0, size, self._callback_info)
        lib.wgpuDevicePoll(get_device().handle._internal, True, [submission_index])
        status = self._map_statuses.get()
        _PENDING_MAPS.remove(self)
        if status != lib.WGPUMapAsyncStatus_Success:
            raise DeviceError(f"{get_device().name} failed to map a staging buffer: status {status}")
        if (mapped_range := (lib.wgpuBufferGetMappedRange(buffer, 0, size), self._shape)) != self._mapped_range:
            self._mapped_range = mapped_range
            self._words = np.ndarray(self._shape, np.int32, ffi.buffer(mapped_range[0], size))
        return self._words

    def unmap(self) -> None:
        lib.wgpuBufferUnmap(self._buffer.buffer._internal)


_PENDING_MAPS: set[StagingBuffer] = set()
"""Buffers whose map callback is pending. This keeps them alive if the wait is interrupted."""
