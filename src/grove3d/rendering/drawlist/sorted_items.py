"""The draw items of a draw list, maintained in draw order by binary insertion or a full sort.

The order is by layer; then by phase (unblended shapes, ordered groups, blended shapes); then depth-first scene graph
order.
"""

from bisect import bisect_left
from typing import Any

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.copy_on_write import CopyOnWriteArray
from grove3d.core.table_rows import iter_row_chunks
from grove3d.rendering.drawlist.records import ITEM_KEY_FIELDS, DrawItem, ItemKey
from grove3d.scene.table.scene_table import SceneTable

SortKey = tuple[int, int, bool]
SORT_KEY_DTYPE = np.dtype([("layer", "i4"), ("run_kind", "i4"), ("blended", "?")])
"""The part of the draw order that a batch determines: layer, run kind and whether it blends."""

SEARCH_COST_IN_ITEMS = 1000
"""One binary search costs as much as sorting this many items."""

_UNBLENDED, _ORDERED, _BLENDED = range(3)
"""The phases of a layer, in draw order."""
_ITEM_BYTES = DrawItem.dtype.itemsize


class _ItemComparator:
    """Compares individual items in the same order as the vectorised `SortedItems._sort`."""

    def __init__(self, table: SceneTable, sort_keys: NDArray, overrides: dict[int, SortKey] | None = None) -> None:
        """`overrides` replace entries of `sort_keys`, to search items that are still in their previous order."""
        self._get_row_path, self._ordered_rows = table.find_row_path, table.world_states["ordered_row"]
        self._sort_keys, self._overrides = sort_keys, overrides or {}

    def get_run_key(self, row: int, batch_index: int) -> tuple[Any, ...]:
        """Return a key that is equal for adjacent items of the same run."""
        layer, run_kind, blended = self._overrides.get(batch_index) or self._sort_keys.item(batch_index)
        ordered_row = self._ordered_rows.item(row)
        phase = _ORDERED if ordered_row else _BLENDED if blended else _UNBLENDED
        return layer, phase, self._get_row_path(ordered_row), blended, run_kind

    def _get_item_order(self, row: int, submesh_index: int, batch_index: int) -> tuple[Any, ...]:
        return self.get_run_key(row, batch_index)[:-1], self._get_row_path(row), submesh_index

    def find_index(self, items: NDArray, item_key: ItemKey) -> int:
        """Return the index of `item_key` in the sorted `items`, or its insertion point."""
        return bisect_left(
            range(len(items)),
            self._get_item_order(*item_key),
            key=lambda index: self._get_item_order(*items.item(index)[:3]),
        )

    def renumber_runs(self, items: NDArray, start: int, end: int) -> None:
        """Recompute run indices from `start` to `end`, and shift the later ones.

        Those before `start` must be correct, and those from `end - 1` on must be correct relative to each other.
        """
        run_indices, rows, batch_indices = items["run_index"], items["row"], items["batch_index"]
        for index in range(start, min(end, len(items))):
            run_index = 0
            if index:
                run_key = self.get_run_key(rows[index], batch_indices[index])
                previous_run_key = self.get_run_key(rows[index - 1], batch_indices[index - 1])
                run_index = run_indices[index - 1] + (run_key != previous_run_key)
            if index < end - 1:
                run_indices[index] = run_index
            elif run_index != run_indices[index]:
                run_indices[index:] += run_index - run_indices[index]


class SortedItems:
    """A sorted copy-on-write DrawItem array. `sort_keys` is indexed by batch, and `light_set_indices` by row."""

    def __init__(self) -> None:
        self._items = CopyOnWriteArray(DrawItem.dtype)
        self.get_snapshot = self._items.get_snapshot

    def replace(
        self,
        old_items: list[ItemKey],
        new_items: list[ItemKey],
        table: SceneTable,
        sort_keys: NDArray,
        light_set_indices: NDArray,
    ) -> None:
        """Replace `old_items`, which must include every item of their rows, with `new_items`."""
        if (len(old_items) + len(new_items)) * SEARCH_COST_IN_ITEMS <= len(self._items):
            comparator = _ItemComparator(table, sort_keys)
            for item_key in old_items:
                self._remove(item_key, comparator)
            self._insert_all(new_items, comparator, light_set_indices)
            return
        is_removed = np.zeros(len(table.node_refs), bool)
        is_removed[[row for row, _, _ in old_items]] = True
        retained = self.get_snapshot().compress(~is_removed[self.get_snapshot()["row"]])
        items = self._items.get_writable(len(retained) + len(new_items))
        items[: len(retained)].view(np.uint8)[:] = retained.view(np.uint8)  # NumPy would copy records field by field
        added = items[len(retained) :]
        added["row"], added["submesh_index"], added["batch_index"] = np.array(new_items, np.int32).reshape(-1, 3).T
        added["light_set_index"] = light_set_indices[added["row"]]
        self._sort(table, sort_keys)

    def reorder(
        self, previous_sort_keys: dict[int, SortKey], table: SceneTable, sort_keys: NDArray, light_set_indices: NDArray
    ) -> None:
        """Move the items of the batches whose entries in `sort_keys` changed from `previous_sort_keys`."""
        item_keys = self._find_batch_items(list(previous_sort_keys), len(sort_keys))
        if 2 * len(item_keys) * SEARCH_COST_IN_ITEMS > len(self._items):
            self._sort(table, sort_keys)
            return
        previous_order = _ItemComparator(table, sort_keys, previous_sort_keys)
        for item_key in item_keys:
            self._remove(item_key, previous_order)
        self._insert_all(item_keys, _ItemComparator(table, sort_keys), light_set_indices)

    def _find_batch_items(self, batch_indices: list[int], batch_count: int) -> list[ItemKey]:
        is_selected = np.zeros(batch_count, bool)
        is_selected[batch_indices] = True
        items, item_keys = self.get_snapshot(), list[ItemKey]()
        for chunk in iter_row_chunks(None, len(items)):
            item_indices = chunk[is_selected[items["batch_index"][chunk]]]
            item_keys += items[item_indices][ITEM_KEY_FIELDS].tolist()
        return item_keys

    def _sort(self, table: SceneTable, sort_keys: NDArray) -> None:
        items, ranks = self._items.get_writable(len(self._items)), table.get_ranks()["rank"]
        rows, item_sort_keys = items["row"].astype(np.intp), sort_keys.take(items["batch_index"])
        ordered_rank, blended = ranks[table.world_states["ordered_row"][rows]], item_sort_keys["blended"]
        phase = np.where(ordered_rank, _ORDERED, np.where(blended, _BLENDED, _UNBLENDED))
        group_key = item_sort_keys["layer"].astype(np.int64) * 3 + phase
        group_key = (((group_key << 32) + ordered_rank) << 1) + blended
        order = np.lexsort(((ranks[rows].astype(np.int64) << 32) + items["submesh_index"], group_key))
        items.view(np.uint8)[:] = items.take(order).view(np.uint8)
        group_key, run_kind = group_key[order], item_sort_keys["run_kind"][order]
        items["run_index"][:1] = 0
        items["run_index"][1:] = np.cumsum((group_key[1:] != group_key[:-1]) | (run_kind[1:] != run_kind[:-1]))
        self._check_run_count()

    def update_light_sets(self, light_set_indices: NDArray) -> None:
        items = self._items.get_writable(len(self._items))
        for chunk in iter_row_chunks(None, len(items)):
            items["light_set_index"][chunk] = light_set_indices[items["row"][chunk]]

    def _remove(self, item_key: ItemKey, comparator: _ItemComparator) -> None:
        items = self._items.get_writable(len(self._items))
        start = (index := comparator.find_index(items, item_key)) * _ITEM_BYTES
        item_bytes = items.view(np.uint8).data  # memoryview assignment is a memmove
        item_bytes[start:-_ITEM_BYTES] = item_bytes[start + _ITEM_BYTES :]
        comparator.renumber_runs(self._items.get_writable(len(items) - 1), index, index + 1)

    def _insert_all(self, item_keys: list[ItemKey], comparator: _ItemComparator, light_set_indices: NDArray) -> None:
        for item_key in item_keys:
            self._insert(item_key, light_set_indices[item_key[0]], comparator)
        self._check_run_count()

    def _insert(self, item_key: ItemKey, light_set_index: int, comparator: _ItemComparator) -> None:
        items = self._items.get_writable(len(self._items) + 1)
        start = (index := comparator.find_index(items[:-1], item_key)) * _ITEM_BYTES
        item_bytes = items.view(np.uint8).data
        item_bytes[start + _ITEM_BYTES :] = item_bytes[start:-_ITEM_BYTES]
        items[index] = *item_key, 0, light_set_index
        comparator.renumber_runs(items, index, index + 2)

    def _check_run_count(self) -> None:
        last_run_index = int(self.get_snapshot()["run_index"][-1]) if len(self._items) else 0
        limits.check("the number of draw runs", last_run_index, limits.RUNS)
