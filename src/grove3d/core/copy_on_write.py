"""Growable arrays with copy-on-write snapshots: data is edited in place unless a reader still holds a snapshot."""

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from grove3d.core.attribute_types import NDArray

T = TypeVar("T")


def copy_padded(array: NDArray, capacity: int) -> NDArray:
    """Return a copy of `array`, padded with zeros to `capacity` elements."""
    copy = np.zeros(capacity, array.dtype)
    copy.view(np.uint8)[: array.nbytes] = array.view(np.uint8)  # NumPy would copy records field by field
    return copy


def ensure_capacity(array: NDArray, size: int) -> NDArray:
    """Return `array` if it has at least `size` elements, otherwise a zero-padded copy with 25% spare capacity."""
    return array if size <= len(array) else copy_padded(array, size + size // 4)


class SnapshotTracker(Generic[T]):
    """Tracks the one snapshot object that all readers of some data share. The data must not change while it is held."""

    def __init__(self) -> None:
        self._snapshot: T | None = None

    def get_snapshot(self, build: Callable[[], T]) -> T:
        """Return the current snapshot, calling `build()` if there is none."""
        if self._snapshot is None:
            self._snapshot = build()
        return self._snapshot

    def release_snapshot(self) -> bool:
        """Drop the snapshot before a write. Return True if a reader still holds it, so the data must be copied."""
        if self._snapshot is None:
            return False
        snapshot_ref, self._snapshot = weakref.ref(self._snapshot), None
        return snapshot_ref() is not None


class CopyOnWriteArray:
    """A growable array that is copied on write if a reader still holds its last snapshot."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._array: NDArray = np.zeros(0, dtype)
        self._size = 0
        self._snapshot_tracker = SnapshotTracker[NDArray]()

    def __len__(self) -> int:
        return self._size

    def get_snapshot(self) -> NDArray:
        """Return a view whose contents will not change. It is the same object until the next `get_writable`."""
        # An array created from a buffer is the `base` of all its views, so it stays alive as long as they do.
        return self._snapshot_tracker.get_snapshot(
            lambda: np.frombuffer(self._array.view(np.uint8).data, self._array.dtype, self._size)
        )

    def get_writable(self, size: int) -> NDArray:
        """Resize to `size` elements and return them for writing."""
        if self._snapshot_tracker.release_snapshot():
            self._array = copy_padded(self._array, len(self._array))
        self._array, self._size = ensure_capacity(self._array, size), size
        return self._array[:size]
