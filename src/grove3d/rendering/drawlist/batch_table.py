"""The copy-on-write table of draw batches, with incrementally updated mirrors.

A mirror is a set of arrays in which a back end stores its representation of each batch. An edit rebuilds only the
mirror rows of the batches that it changes.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from grove3d.core.attribute_types import NDArray
from grove3d.core.copy_on_write import SnapshotTracker, copy_padded, ensure_capacity
from grove3d.core.derived_cache import CacheKey, DerivedCache
from grove3d.core.fork_safe_locks import ForkSafeState
from grove3d.core.gc_control import pause_gc
from grove3d.rendering.drawlist.batch import DrawBatch

MirrorRowBuilder = Callable[[DrawBatch | None], tuple[object, ...]]
"""Returns an object to keep alive, followed by one value per mirror array."""


@dataclass(frozen=True, eq=False)
class MirrorLayout:
    """The dtype of each array of a mirror. A layout is a module constant, whose identity selects the mirror."""

    dtypes: tuple[DTypeLike, ...]


class _BatchMirror(NamedTuple):
    arrays: list[NDArray]
    keep_alive: list[object]
    dirty_indices: set[int]


_MIRROR = CacheKey[_BatchMirror]()


class _BatchStorage(ForkSafeState):
    def __init__(self, batches: list[DrawBatch | None]) -> None:
        self.batches = batches
        super().__init__()

    def _clear(self) -> None:
        self.cache = DerivedCache()

    def copy(self) -> "_BatchStorage":
        """Return a copy. Its mirrors are rebuilt later if another thread is updating them now.

        The caller holds SCENE_LOCK, for which that thread may be waiting in a user's shader function.
        """
        duplicate = _BatchStorage(self.batches.copy())
        if not self.lock.acquire(blocking=False):
            return duplicate
        try:
            for variant, (arrays, keep_alive, dirty_indices) in self.cache.list_variants(_MIRROR):
                array_copies = [copy_padded(array, len(array)) for array in arrays]
                duplicate.cache.store(
                    _MIRROR, _BatchMirror(array_copies, keep_alive.copy(), dirty_indices.copy()), variant
                )
        finally:
            self.lock.release()
        return duplicate

    def sync_mirror(self, layout: MirrorLayout, build_row: MirrorRowBuilder, variant: Hashable) -> list[NDArray]:
        batch_count = len(self.batches)

        def create_mirror() -> _BatchMirror:
            return _BatchMirror([np.zeros(0, dtype) for dtype in layout.dtypes], [], set(range(batch_count)))

        with self.lock:
            arrays, keep_alive, dirty_indices = self.cache.get_or_build(_MIRROR, create_mirror, (), (layout, variant))
            if dirty_indices:
                arrays[:] = [ensure_capacity(array, batch_count) for array in arrays]
                keep_alive += [None] * (batch_count - len(keep_alive))
                with pause_gc():
                    for batch_index in sorted(dirty_indices):
                        keep_alive[batch_index], *values = build_row(self.batches[batch_index])
                        for array, value in zip(arrays, values, strict=True):
                            array[batch_index] = value
                dirty_indices.clear()
            return [array[:batch_count] for array in arrays]


class BatchSnapshot:
    """A snapshot of a draw list's batches. An unused index holds None."""

    has_transmission = False

    def __init__(self, storage: _BatchStorage, has_transmission: bool) -> None:
        self._storage, self.has_transmission = storage, has_transmission

    def __getitem__(self, batch_index: int) -> DrawBatch | None:
        return self._storage.batches[batch_index]

    def sync_mirror(self, layout: MirrorLayout, build_row: MirrorRowBuilder, variant: Hashable = None) -> list[NDArray]:
        """Return one array per dtype of `layout`, with a row per batch, valid while this snapshot is alive.

        `build_row` is called only for batches that changed since the last call with the same `layout` and `variant`.
        """
        return self._storage.sync_mirror(layout, build_row, variant)


class MappedBatchSnapshot(BatchSnapshot):
    """`source` with `convert` applied to each batch. `convert` is a cache key: pass the same object each frame."""

    def __init__(self, source: BatchSnapshot, convert: Callable[[DrawBatch | None], DrawBatch | None]) -> None:
        self._source, self._convert = source, convert

    def __getitem__(self, batch_index: int) -> DrawBatch | None:
        return self._convert(self._source[batch_index])

    def sync_mirror(self, layout: MirrorLayout, build_row: MirrorRowBuilder, variant: Hashable = None) -> list[NDArray]:
        return self._source.sync_mirror(layout, lambda batch: build_row(self._convert(batch)), (self._convert, variant))


class BatchTable:
    """The mutable batch table. A write copies it only if the last snapshot is still referenced."""

    def __init__(self) -> None:
        self._storage = _BatchStorage([])
        self._snapshot_tracker = SnapshotTracker[BatchSnapshot]()
        self._transmissive_indices: set[int] = set()

    def __len__(self) -> int:
        return len(self._storage.batches)

    def __getitem__(self, batch_index: int) -> DrawBatch | None:
        return self._storage.batches[batch_index]

    def __setitem__(self, batch_index: int, batch: DrawBatch | None) -> None:
        """Replace a batch, or append one if `batch_index == len(self)`."""
        if self._snapshot_tracker.release_snapshot():
            self._storage = self._storage.copy()
        self._storage.batches[batch_index : batch_index + 1] = [batch]
        if batch is not None and batch.pipeline_state.features.is_transmissive:
            self._transmissive_indices.add(batch_index)
        else:
            self._transmissive_indices.discard(batch_index)
        for _, mirror in self._storage.cache.list_variants(_MIRROR):
            mirror.dirty_indices.add(batch_index)

    def get_snapshot(self) -> BatchSnapshot:
        return self._snapshot_tracker.get_snapshot(
            lambda: BatchSnapshot(self._storage, bool(self._transmissive_indices))
        )
