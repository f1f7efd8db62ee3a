"""BVH16: a bounding volume hierarchy with 16 children per node, over triangles, lines, points or boxes.

Primitives are ordered by median splits and packed bottom-up, 16 to a node, so one SIMD operation tests all of a node's
children. The topology is implicit in that order, so refitting needs no parent pointers.
"""

import copy
from typing import Annotated

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, Record, allocate_aligned, f32, f64, i32, i64, inline, kernel
from grove3d.jit.simd import LANES, floats, ints, load, maximum, minimum, reduce_max, reduce_min, store
from grove3d.spatial.bvh.median_split import PrimitiveCentroid, sort_by_median_split

NO_CHILD = -(1 << 31)
"""Marks an unused child slot, and the end of a traversal."""

_RELATIVE_PADDING = 5e-7
"""Boxes grow by this fraction of the BVH's size or of their offset from its origin, to cover float32 rounding."""
_EMPTY_BOUND = 3e38


class BvhNode(Record):
    """The bounding boxes of 16 children, as a structure of arrays."""

    lows: Annotated[Ptr[f32], 48]
    """Minimum corners relative to `Bvh.origin`: 16 x values, then 16 y, then 16 z."""
    highs: Annotated[Ptr[f32], 48]
    children: Annotated[Ptr[i32], 16]
    """A node index, `~primitive_index` or NO_CHILD."""


class Bvh(Record):
    nodes: Ptr[BvhNode]
    positions: Ptr[f64]
    indices: Ptr[i32]
    primitive_count: i32
    vertices_per_primitive: i32
    root: i32
    origin: Annotated[Ptr[f64], 3]
    """The minimum corner of the bounding box at build time."""
    size: f64
    """The longest side of that box."""


@inline
def _compute_primitive_interval(bvh: Bvh, primitive: int, axis: int) -> tuple[float, float]:
    """Return the minimum and maximum coordinate of `primitive` on `axis`, relative to `bvh.origin`."""
    low, high = 1e300, -1e300
    for corner in range(bvh.vertices_per_primitive):
        value = (
            bvh.positions[3 * bvh.indices[primitive * bvh.vertices_per_primitive + corner] + axis] - bvh.origin[axis]
        )
        low, high = minimum(low, value), maximum(high, value)
    return low, high


@inline
def _store_primitive_child(bvh: Bvh, node: BvhNode, slot: int, primitive: int) -> None:
    node.children[slot] = ~primitive
    for axis in range(3):
        low, high = _compute_primitive_interval(bvh, primitive, axis)
        padding = _RELATIVE_PADDING * maximum(bvh.size, maximum(-low, high))
        node.lows[LANES * axis + slot], node.highs[LANES * axis + slot] = low - padding, high + padding


@inline
def _store_node_child(bvh: Bvh, node: BvhNode, slot: int, child: int) -> None:
    node.children[slot] = child
    for axis_offset in range(0, 3 * LANES, LANES):
        node.lows[axis_offset + slot] = reduce_min(load(bvh.nodes[child].lows, axis_offset))
        node.highs[axis_offset + slot] = reduce_max(load(bvh.nodes[child].highs, axis_offset))


@inline
def _count_parent_nodes(child_count: int) -> int:
    return (child_count + LANES - 1) // LANES


@kernel
def _fill_nodes(bvh: Bvh, centroids: Ptr[PrimitiveCentroid], capacity: int) -> None:
    """Fill the nodes level by level from the leaves up, the root last. Levels are sized for `capacity` primitives."""
    for node_index in range(bvh.root + 1):
        store(bvh.nodes[node_index].children, 0, ints(NO_CHILD))
        for axis_offset in range(0, 3 * LANES, LANES):
            store(bvh.nodes[node_index].lows, axis_offset, floats(_EMPTY_BOUND))
            store(bvh.nodes[node_index].highs, axis_offset, floats(-_EMPTY_BOUND))
    for index in range(bvh.primitive_count):
        _store_primitive_child(bvh, bvh.nodes[index >> 4], index & 15, centroids[index].primitive)
    level_start, node_count, capacity = 0, _count_parent_nodes(bvh.primitive_count), _count_parent_nodes(capacity)
    while level_start < bvh.root:
        for index in range(node_count):
            _store_node_child(bvh, bvh.nodes[level_start + capacity + (index >> 4)], index & 15, level_start + index)
        level_start = level_start + capacity
        node_count = _count_parent_nodes(node_count)
        capacity = _count_parent_nodes(capacity)


@kernel
def _refit(bvh: Bvh, primitives: Ptr[i64], count: int, leaf_indices: Ptr[i32], capacity: int) -> None:
    """Recompute the boxes of the first `count` of `primitives` and of their ancestors."""
    for i in range(count):
        index = leaf_indices[primitives[i]]
        _store_primitive_child(bvh, bvh.nodes[index >> 4], index & 15, primitives[i])
        level_start, level_size, index = 0, _count_parent_nodes(capacity), index >> 4
        while level_start < bvh.root:
            _store_node_child(bvh, bvh.nodes[level_start + level_size + (index >> 4)], index & 15, level_start + index)
            level_start, level_size, index = level_start + level_size, _count_parent_nodes(level_size), index >> 4


def _build_from_order(positions: NDArray, indices: NDArray, low: NDArray, high: NDArray, centroids: NDArray) -> Bvh:
    """Build a BVH over the primitives in the order of `centroids`, with capacity for all rows of `indices`."""
    level_sizes = [_count_parent_nodes(len(indices))]
    while level_sizes[-1] > 1:
        level_sizes.append(_count_parent_nodes(level_sizes[-1]))
    bvh = Bvh(
        nodes=allocate_aligned(sum(level_sizes), BvhNode.dtype),
        positions=positions,
        indices=indices,
        primitive_count=len(centroids),
        vertices_per_primitive=indices.shape[1],
        root=sum(level_sizes) - 1,
        origin=low.tolist(),
        size=max(*(high - low).tolist(), 1e-30),
    )
    _fill_nodes(bvh, centroids, len(indices))
    return bvh


def build_bvh(positions: NDArray, indices: NDArray, low: NDArray, high: NDArray) -> Bvh:
    """Build a BVH over one or more primitives. `indices` must be valid int32; `low` and `high` bound `positions`."""
    positions = np.ascontiguousarray(positions, np.float64)
    return _build_from_order(positions, indices, low, high, sort_by_median_split(positions, indices))


class DynamicBvh:
    """A refittable BVH over the first `count` of the (N, 2, 3) `boxes`. The remaining boxes can be appended later."""

    def __init__(self, boxes: NDArray, count: int) -> None:
        diagonals = np.arange(2 * len(boxes), dtype=np.int32).reshape(-1, 2)
        columns, centroids = boxes[:count].reshape(-1, 3).T.copy(), sort_by_median_split(boxes, diagonals[:count])
        self.record = _build_from_order(boxes, diagonals, columns.min(axis=1), columns.max(axis=1), centroids)
        self._leaf_indices = np.arange(len(boxes), dtype=np.int32)
        self._leaf_indices[centroids["primitive"]] = np.arange(count)

    def refit(self, box_indices: NDArray, count: int) -> None:
        """Refit the moved or appended boxes `box_indices`. `count` is the new number of boxes in use."""
        self.record.set(primitive_count=count)
        _refit(self.record, box_indices, len(box_indices), self._leaf_indices, len(self._leaf_indices))

    def copy(self, boxes: NDArray) -> "DynamicBvh":
        """Return a copy of this BVH that refers to `boxes`, a copy of its boxes."""
        clone, source, nodes = copy.copy(self), self.record, allocate_aligned(self.record.root + 1, BvhNode.dtype)
        nodes.view(np.uint8)[:] = source.get_pointee("nodes").view(np.uint8)
        clone.record = Bvh(
            nodes=nodes,
            positions=boxes,
            indices=source.get_pointee("indices"),
            primitive_count=source.primitive_count,
            vertices_per_primitive=2,
        )
        clone.record.set(root=source.root, origin=source.array("origin").tolist(), size=source.size)
        return clone
