"""A first-fit free-list suballocator over one device buffer.

The buffer holds a scene's vertices, indices, uniforms and lights, so that a single draw can address them all.
"""

import weakref
from bisect import bisect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import DeviceError
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder, write_array

_ALIGNMENT = 4
_MIN_CAPACITY = 1 << 12
_SHRINK_DELAY_PASSES = 60
"""An underused buffer shrinks only after this many passes, because shadow maps are allocated and freed every frame."""
_RESERVED_BINDING_COUNT = 3
"""The number of storage buffer bindings that a shader may need besides the pages."""
_MAX_COALESCED_WORDS = 1 << 18
"""Writes to adjacent allocations are coalesced into one upload of up to this many words."""


class BufferAllocation:
    """`size` words at `address`, freed when this object is collected. It holds references to those in `keep_alive`."""

    __slots__ = ("__weakref__", "_freed_ranges", "address", "keep_alive", "size")

    def __init__(self, address: int, size: int, freed_ranges: list[tuple[int, int]]) -> None:
        self.address, self.size, self._freed_ranges = address, size, freed_ranges
        self.keep_alive: list[object] = []

    def __del__(self) -> None:
        self._freed_ranges.append((self.address, self.address + self.size))  # may run on any thread, at any time


class BufferAllocator:
    """Addresses and sizes are in 32-bit words. A buffer above the binding size limit is bound as several pages."""

    def __init__(self) -> None:
        limits = get_device().limits
        self.buffer: Any = None
        self.page_offsets: tuple[int, ...] = ()
        """The start address of each page after the first."""
        self._capacity = self._underused_pass_count = 0
        self._page_size = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]) // 1024 * 256
        max_page_count = limits["max-storage-buffers-per-shader-stage"] - _RESERVED_BINDING_COUNT
        self._max_capacity = min(self._page_size * max_page_count, limits["max-buffer-size"] // 16 * 4, 2**31)
        self._end = 0
        self._free_list: list[tuple[int, int]] = []
        self._freed_ranges: list[tuple[int, int]] = []
        self._pending_writes: list[tuple[BufferAllocation, NDArray]] = []
        self._allocations_by_source: weakref.WeakValueDictionary[int, BufferAllocation] = weakref.WeakValueDictionary()

    def allocate(self, word_count: int) -> BufferAllocation:
        self._merge_freed_ranges()
        size = max(word_count + -word_count % _ALIGNMENT, _ALIGNMENT)
        for index, (start, end) in enumerate(self._free_list):
            if end - start >= size:
                self._free_list[index : index + 1] = [(start + size, end)] * (end - start > size)
                return BufferAllocation(start, size, self._freed_ranges)
        if self._end + size > self._max_capacity:
            raise DeviceError(
                f"a scene's meshes, shadows and texels need {4 * (self._end + size):,} bytes or more, "
                f"but shaders on {get_device().name} can address only {4 * self._max_capacity:,}"
            )
        self._end += size
        return BufferAllocation(self._end - size, size, self._freed_ranges)

    def write(self, allocation: BufferAllocation, values: NDArray) -> None:
        self._pending_writes.append((allocation, np.ascontiguousarray(values).reshape(-1).view(np.uint32)))

    def upload(self, values: NDArray) -> BufferAllocation:
        """Allocate space for `values`, and queue their upload for the next `flush`."""
        self.write(allocation := self.allocate(values.nbytes // 4), values)
        return allocation

    def upload_cached(
        self, source: Any, upload_source: Callable[[Any], BufferAllocation] | None = None
    ) -> BufferAllocation:
        """Return the allocation for the immutable `source`, cached by identity.

        `source` is an array, or any object that `upload_source` can upload.
        """
        if (allocation := self._allocations_by_source.get(id(source))) is None:
            allocation = self._allocations_by_source[id(source)] = (upload_source or self.upload)(source)
            allocation.keep_alive.append(source)
        return allocation

    def flush(self) -> None:
        """Upload the pending writes. This may replace `buffer`."""
        if self._freed_ranges:
            self._merge_freed_ranges()
        self._underused_pass_count = (
            self._underused_pass_count + 1 if self._capacity > 4 * max(self._end, _MIN_CAPACITY) else 0
        )
        if self.buffer is None or self._capacity < self._end or self._underused_pass_count > _SHRINK_DELAY_PASSES:
            self._resize()
        if self._pending_writes:
            self._flush_writes()

    def _flush_writes(self) -> None:
        writes, self._pending_writes = self._pending_writes, []
        first = 0
        for last, (allocation, _) in enumerate(writes, 1):
            end = allocation.address + allocation.size
            next_allocation = writes[last][0] if last < len(writes) else None
            if (
                not next_allocation
                or next_allocation.address != end
                or end + next_allocation.size > writes[first][0].address + _MAX_COALESCED_WORDS
            ):
                self._write_coalesced(writes[first:last])
                first = last

    def _write_coalesced(self, adjacent_writes: list[tuple[BufferAllocation, NDArray]]) -> None:
        (first, words), (last, _) = adjacent_writes[0], adjacent_writes[-1]
        if len(adjacent_writes) > 1:
            words = np.zeros(last.address + last.size - first.address, np.uint32)
            for allocation, values in adjacent_writes:
                words[allocation.address - first.address :][: len(values)] = values
        if len(words):
            write_array(self.buffer, words, 4 * first.address)

    def _resize(self) -> None:
        """Reallocate the buffer with 50% spare capacity, but never with an extra page for that alone."""
        old_buffer, required_size = self.buffer, max(self._end, _MIN_CAPACITY)
        size = min(
            required_size + required_size // 2 & -_ALIGNMENT,
            required_size + -required_size % self._page_size,
            self._max_capacity,
        )
        buffer = get_device().create_buffer(4 * size, "STORAGE|INDEX|COPY_SRC|COPY_DST")
        if old_buffer is not None:
            with CommandEncoder() as encoder:
                encoder.copy_buffer(old_buffer, buffer, min(old_buffer.size, 4 * size))
        self.buffer = buffer
        self._capacity = size
        self.page_offsets = tuple(range(self._page_size, size, self._page_size))

    def get_page_bindings(self) -> list[dict[str, Any]]:
        pages = pairwise((0, *self.page_offsets, self._capacity))
        return [{"buffer": self.buffer, "offset": 4 * start, "size": 4 * (end - start)} for start, end in pages]

    def _merge_freed_ranges(self) -> None:
        free_list = self._free_list
        while self._freed_ranges:
            start, end = self._freed_ranges.pop()
            index = bisect(free_list, (start, end))
            if index < len(free_list) and free_list[index][0] == end:
                end = free_list.pop(index)[1]
            if index and free_list[index - 1][1] == start:
                start = free_list.pop(index := index - 1)[0]
            if end == self._end:
                self._end = start
            else:
                free_list.insert(index, (start, end))
