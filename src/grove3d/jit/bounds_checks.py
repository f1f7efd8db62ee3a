"""Run-time bounds checks for tests, with red zones as in AddressSanitizer.

With GROVE3D_CHECK_BOUNDS=1, every memory access of a kernel or shading program must lie within one live array or record
that Python has passed in. An out-of-bounds access aborts the process with a message.
"""

import bisect
import ctypes
import faulthandler
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

ENABLED = os.environ.get("GROVE3D_CHECK_BOUNDS") == "1"

RED_ZONE_BYTES = 256
"""Padding between the inline arrays of a large record, so that an overrun of one is detected."""
LARGE_RECORD_BYTES = 1 << 15


class AccessSite(ctypes.Structure):
    """Inline cache for one memory instruction: the last range that it accessed, valid while `epoch` is current."""

    _fields_ = (("start", ctypes.c_size_t), ("end", ctypes.c_size_t), ("epoch", ctypes.c_size_t))


epoch = ctypes.c_size_t(1)
"""Incremented whenever memory is freed, which invalidates every `AccessSite`."""
_ranges: list[tuple[int, int]] = []
_ranges_by_owner: dict[int, set[tuple[int, int]]] = {}
_freed_ranges: list[tuple[int, int]] = []
_lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def register_range(owner: Any, start: int, size: int) -> None:
    """Permit kernels to access `size` bytes at address `start` for the lifetime of `owner`."""
    with _lock:
        _remove_freed_ranges()
        if id(owner) not in _ranges_by_owner:
            _ranges_by_owner[id(owner)] = set()
            weakref.finalize(owner, _release_ranges, id(owner)).atexit = False
        if (address_range := (start, start + size)) not in _ranges_by_owner[id(owner)]:
            _ranges_by_owner[id(owner)].add(address_range)
            bisect.insort(_ranges, address_range)


def _release_ranges(owner_id: int) -> None:
    """Queue the ranges of `owner_id` for removal. The garbage collector can call this while `_ranges` is in use."""
    _freed_ranges.extend(_ranges_by_owner.pop(owner_id))
    epoch.value += 1


def _remove_freed_ranges() -> None:
    while _freed_ranges:
        freed_range = _freed_ranges.pop()
        index = bisect.bisect_left(_ranges, freed_range)
        if _ranges[index : index + 1] == [freed_range]:
            del _ranges[index]
        else:  # a signal handler has changed the list since the search
            _ranges.remove(freed_range)


def _iter_candidate_ranges(end_index: int) -> Iterator[tuple[int, int]]:
    """Yield the ranges before `end_index`, last first, then a copy of all, since a signal handler may shift them."""
    for index in reversed(range(end_index)):
        yield from _ranges[index : index + 1]
    yield from _ranges.copy()


def _validate_access(site: Any, address: int, size: int) -> None:
    """Handle a cache miss at `site`: store the range that contains `size` bytes at `address`, or abort."""
    with _lock:
        _remove_freed_ranges()
        next_index = bisect.bisect(_ranges, (address + 1,))
        for start, end in _iter_candidate_ranges(next_index):
            if start <= address and address + size <= end:
                site[0] = AccessSite(start, end, epoch.value)
                return
        neighbors = _ranges[max(next_index - 1, 0) : next_index + 1]
        nearest_ranges = [(start - address, end - address) for start, end in neighbors]
    print(
        f"grove3d: a kernel accessed {size} bytes out of bounds; nearest valid byte ranges, relative: {nearest_ranges}",
        file=sys.__stderr__,
        flush=True,
    )
    faulthandler.dump_traceback(sys.__stderr__ or 2)
    os.abort()


_CallbackType = ctypes.CFUNCTYPE(None, ctypes.POINTER(AccessSite), ctypes.c_size_t, ctypes.c_size_t)
validate_access_callback = _CallbackType(_validate_access)
