"""The top level of the picking BVH: a BVH over the world-space boxes of all items, refitted after small changes."""

import copy
from typing import Annotated

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.copy_on_write import copy_padded, ensure_capacity
from grove3d.core.table_rows import concatenate_ranges
from grove3d.jit import Ptr, Record, f64, i32, i64, inline, kernel
from grove3d.jit.simd import absolute, load, store
from grove3d.picking.shape_bvh import PickItem, ShapePickData
from grove3d.scene.table.records import WorldState, multiply_matrices
from grove3d.spatial.bvh.tree import Bvh, DynamicBvh
from grove3d.spatial.transforms import IDENTITY
from grove3d.spatial.vec3 import compute_box_interval, compute_determinant, load_vec3

PICKABLE, COLLIDABLE, VISIBLE = 1, 2, 4

ITEMS_PER_DIRTY_LEAF = 32
"""The BVH is rebuilt, not refitted, once more than one item in this many has been moved, added or removed."""
_MAX_COORDINATE = 1e37
"""Nested scales can overflow float32. Items that extend beyond this coordinate are excluded from queries."""
_EMPTY_BVH = Bvh()


class PickItemState(Record):
    """The world transform and inherited flags of one PickItem."""

    world: Annotated[Ptr[f64], 16]
    flags: i32
    scope: i32
    pickable_winding: i32
    """`PickItem.pickable_winding`, corrected for a mirroring world transform."""


class PickScene(Record):
    """The two-level BVH as kernels read it."""

    bvh: Bvh
    """The top-level BVH, whose primitives are the items' world-space boxes."""
    items: Ptr[PickItem]
    item_states: Ptr[PickItemState]
    identity: Ptr[f64]


@inline
def is_selected(item_state: PickItemState, flags: int, scope: int) -> bool:
    """Return whether the item has all of `flags`, and a bit of `scope`."""
    return item_state.flags & flags == flags and item_state.scope & scope != 0


@kernel
def _transform_items(
    scene: PickScene,
    instance_matrices: Ptr[f64],
    world_states: Ptr[WorldState],
    boxes: Ptr[f64],
    item_indices: Ptr[i64],
    count: int,
) -> None:
    """Update the item states and world-space `boxes` of the first `count` of `item_indices`."""
    for i in range(count):
        index = item_indices[i]
        item, item_state, box = scene.items[index], scene.item_states[index], boxes + 6 * index
        world_state, world, is_out_of_range = world_states[item.row], item_state.world, False
        store(world, 0, multiply_matrices(load(world_state.world, 0), load(instance_matrices, 16 * index)))
        item_state.flags = (
            PICKABLE * world_state.pickable | COLLIDABLE * world_state.collidable | VISIBLE * world_state.visible
        )
        item_state.scope = world_state.scope
        item_state.pickable_winding = (
            -item.pickable_winding
            if compute_determinant(world) < 0 and not item.mirror_flips_faces
            else item.pickable_winding
        )
        for axis in range(3):
            box[axis], box[3 + axis] = compute_box_interval(
                world + 4 * axis, load_vec3(item.center), load_vec3(item.half_extent)
            )
            is_out_of_range |= not absolute(box[axis]) + absolute(box[3 + axis]) < _MAX_COORDINATE
        for component in range(6 * is_out_of_range):
            box[component], item_state.flags = 0.0, 0


class TopLevelBvh:
    """The items of all shapes, sorted by row, and their BVH. A removed shape's items remain, but match no query.

    `scene` is None while there are no items. The arrays have spare capacity beyond `item_count`.
    """

    def __init__(self, shapes: dict[int, ShapePickData], world_states: NDArray) -> None:
        """`shapes` is keyed by row, in ascending order."""
        self.shapes = shapes
        rows = np.fromiter(shapes, np.intp)
        item_counts = np.array([len(shape.instance_matrices) for shape in shapes.values()], np.intp)
        self.item_count = int(item_counts.sum())
        spare_capacity = self.item_count // ITEMS_PER_DIRTY_LEAF
        items = [
            *(shape.items for shape in shapes.values()),
            np.zeros(spare_capacity * PickItem.dtype.itemsize, np.uint8),
        ]
        self.items = np.concatenate(items).view(PickItem.dtype)
        self.items["row"][: self.item_count] = rows.repeat(item_counts)
        self._instance_matrices = np.concatenate(
            [*(shape.instance_matrices for shape in shapes.values()), np.zeros((spare_capacity, 4, 4))]
        )
        self._item_ranges: NDArray = np.zeros(len(world_states), [("first", np.int32), ("size", np.int32)])
        """The range of items of each row."""
        self._item_ranges["first"][rows] = item_counts.cumsum() - item_counts
        self._item_ranges["size"][rows] = item_counts
        self._last_row = int(rows.max(initial=0))
        self.item_states = np.zeros(len(self.items), PickItemState.dtype)
        self.boxes = np.zeros((len(self.items), 2, 3))
        """The minimum and maximum world-space corner of each item."""
        self.rebuild(world_states)

    def copy(self) -> "TopLevelBvh":
        """Return a copy that can be updated without affecting snapshots of this one."""
        clone = copy.copy(self)
        clone.shapes, clone.boxes = self.shapes.copy(), self.boxes.copy()
        clone.items, clone.item_states = (copy_padded(array, len(array)) for array in (self.items, self.item_states))
        clone._set_bvh(self._bvh and self._bvh.copy(clone.boxes))
        return clone

    def rebuild(self, world_states: NDArray) -> None:
        """Transform all items and build a new BVH."""
        self._dirty_leaves: set[int] = set()
        self._update_items(world_states, np.arange(self.item_count))
        self._set_bvh(DynamicBvh(self.boxes, self.item_count) if self.item_count else None)

    def update_rows(self, world_states: NDArray, rows: NDArray) -> None:
        """Transform the items of `rows` again. Refit the BVH while few leaves are dirty, and otherwise rebuild it."""
        self._item_ranges = ensure_capacity(self._item_ranges, len(world_states))
        first_items, item_counts = self._item_ranges["first"][rows], self._item_ranges["size"][rows]
        if not (dirty_count := int(item_counts.sum())):
            return
        if self._bvh and dirty_count * ITEMS_PER_DIRTY_LEAF <= self.item_count:
            dirty_items = concatenate_ranges(first_items, item_counts)
            self._dirty_leaves.update(dirty_items.tolist())
            if len(self._dirty_leaves) * ITEMS_PER_DIRTY_LEAF <= self.item_count:
                self._update_items(world_states, dirty_items)
                self._bvh.refit(dirty_items, self.item_count)
                return
        self.rebuild(world_states)

    def try_set_shape(self, row: int, shape: ShapePickData) -> bool:
        """Store `shape` at `row`, or return False if its items do not fit. The caller must then update the row."""
        self._item_ranges = ensure_capacity(self._item_ranges, row + 1)
        (first, size), new_size = self._item_ranges.item(row), len(shape.instance_matrices)
        if row > self._last_row and self.item_count + new_size <= len(self.items):
            self._item_ranges[row] = first, size = self.item_count, new_size
            self.item_count, self._last_row = self.item_count + new_size, row
        if size != new_size:
            return False
        span = slice(first, first + size)
        self.items[span].view(np.uint8)[:], self._instance_matrices[span] = shape.items, shape.instance_matrices
        self.items["row"][span], self.shapes[row] = row, shape
        return True

    def remove(self, row: int) -> None:
        """Remove the shape of a dead `row`. The caller must then update the row, which clears its items' flags."""
        first, size = self._item_ranges.item(row)
        self.items["bvh"][first : first + size] = _EMPTY_BVH.address
        del self.shapes[row]

    def _update_items(self, world_states: NDArray, item_indices: NDArray) -> None:
        arrays = PickScene(items=self.items, item_states=self.item_states)
        _transform_items(arrays, self._instance_matrices, world_states, self.boxes, item_indices, len(item_indices))

    def _set_bvh(self, bvh: DynamicBvh | None) -> None:
        self._bvh = bvh
        self.scene: PickScene | None = None
        if bvh:
            self.scene = PickScene(bvh=bvh.record, items=self.items, item_states=self.item_states, identity=IDENTITY)
