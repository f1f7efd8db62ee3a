"""Breadth-first collection of subtree rows in a scene table, so that an update visits only the dirty subtrees."""

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.copy_on_write import ensure_capacity
from grove3d.jit import Ptr, i64, kernel, u8
from grove3d.scene.table.records import SceneRow, WorldState

MIN_INCREMENTAL_ROWS = 2000
"""With fewer rows than this, a full update is faster than an incremental one."""
_FULL_UPDATE_RATIO = 8
"""A full update is also faster when more than one row in this many has changed."""


@kernel
def _collect_descendants(
    rows: Ptr[SceneRow], world_states: Ptr[WorldState], queue: Ptr[i64], count: int, capacity: int, visited: Ptr[u8]
) -> int:
    """Append the descendants of the first `count` rows of `queue`, up to `capacity` rows. Return the new count.

    Removed children are unlinked from their parent's child list during the traversal.
    """
    for index in range(count):
        visited[queue[index]] = 1
    head = 0
    while head < count < capacity:
        parent, next_sibling = world_states[queue[head]], 0
        child = parent.last_child
        while child and count < capacity:
            if rows[child].alive:
                queue[count], next_sibling = child, child
                count, visited[child] = count + 1 - visited[child], 1
            elif next_sibling:
                world_states[next_sibling].previous_sibling = world_states[child].previous_sibling
            else:
                parent.last_child = world_states[child].previous_sibling
            child = world_states[child].previous_sibling
        head += 1
    for index in range(count):
        visited[queue[index]] = 0
    return count


class SubtreeQuery:
    """Reusable scratch arrays for subtree queries on one table."""

    def __init__(self) -> None:
        self._queue: NDArray = np.zeros(0, np.int64)
        self._visited: NDArray = np.zeros(0, np.uint8)

    def find_dirty_rows(self, changed: list[NDArray], rows: NDArray, world_states: NDArray) -> NDArray | None:
        """Return the ascending rows at or below those in `changed`, or None if a full update is faster."""
        capacity = len(rows) // _FULL_UPDATE_RATIO
        if len(rows) < MIN_INCREMENTAL_ROWS or sum(map(len, changed)) >= capacity:
            return None
        dirty_rows = self.find_subtree_rows(
            np.unique(np.concatenate([np.zeros(0, np.intp), *changed])), rows, world_states, capacity
        )
        return np.sort(dirty_rows) if len(dirty_rows) < capacity else None

    def find_subtree_rows(self, root_rows: NDArray, rows: NDArray, world_states: NDArray, capacity: int) -> NDArray:
        """Return the distinct `root_rows` and their descendants, unordered and truncated to `capacity` rows."""
        self._queue, self._visited = ensure_capacity(self._queue, capacity), ensure_capacity(self._visited, len(rows))
        self._queue[: len(root_rows)] = root_rows
        row_count = _collect_descendants(rows, world_states, self._queue, len(root_rows), capacity, self._visited)
        return self._queue[:row_count].copy()
