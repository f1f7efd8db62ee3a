"""A memory pool for large output arrays, which reuses the buffers of garbage-collected frames.

malloc returns a freed frame's memory to the operating system, so the next frame would take one page fault per page.
That costs more than rendering a simple scene.
"""

import math
import weakref
from collections import defaultdict, deque

import numpy as np
from numpy.typing import DTypeLike

from grove3d.core.attribute_types import NDArray

_MIN_BYTES, _MAX_BYTES = 1 << 17, 1 << 26
_recent_buffers: dict[str, deque[tuple[NDArray, "weakref.ref[NDArray]"]]] = defaultdict(lambda: deque(maxlen=2))
"""Per pool name, buffers and weak references to their arrays. Two: a loop holds one frame while drawing the next."""


def allocate_pooled_array(pool_name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Return an uninitialised array, as `np.empty`. A buffer is reused only after its array and all views are freed."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if not _MIN_BYTES <= byte_count <= _MAX_BYTES:
        return np.empty(shape, dtype)
    buffer = _acquire_buffer(pool_name, byte_count)
    array = np.frombuffer(buffer.data, dtype)  # frombuffer makes `array` the base of all its views
    _recent_buffers[pool_name].append((buffer, weakref.ref(array)))
    return array.reshape(shape)


def _acquire_buffer(pool_name: str, byte_count: int) -> NDArray:
    """Return a free or new buffer. Entries are popped while they are examined, so two threads never get the same."""
    queue = _recent_buffers[pool_name]
    for _ in range(len(queue)):
        try:
            buffer, array_ref = entry = queue.popleft()
        except IndexError:
            break
        if len(buffer) == byte_count and array_ref() is None:
            return buffer
        queue.append(entry)
    return np.empty(byte_count, np.uint8)
