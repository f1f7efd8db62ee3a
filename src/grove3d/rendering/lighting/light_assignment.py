"""Assignment of lights, fog, clip planes and alternate appearances to rows, by scope mask, subtree and bounds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.scene.influences import Influence
from grove3d.scene.table.scene_table import SceneTable

BoundsGetter = Callable[[], tuple[NDArray, NDArray]]
"""Returns the world-space AABBs of the queried rows, as (N, 3) minima and maxima."""
InfluenceRow = tuple[int, Influence]
"""A scene table row and its influence node."""

_MASKS_PER_STEP = 6
"""Masks per step of `group_equal_rows`. A step's lookup table has 2 ** _MASKS_PER_STEP entries per group."""


def is_selective(node: Influence) -> bool:
    """Return whether `node` may affect only part of the scene."""
    return node.scope != -1 or bool(node.scopes) or node.bounds is not None


def get_bounds_transform(table: SceneTable, world_states: NDArray, row: int, node: Influence) -> NDArray:
    """Return the world matrix of `node.bounds`."""
    if (bounds_node := node.bounds_node) is not None and not (bounds_rows := table.get_node_rows(bounds_node)):
        return bounds_node.world_transform
    frame_row = row if bounds_node is None else min(bounds_rows, key=table.find_row_path)
    matrix: NDArray = world_states["world"][frame_row].reshape(4, 4)
    return matrix


def compute_signature(
    table: SceneTable, world_states: NDArray, candidates: Sequence[InfluenceRow], nearest_wins: bool
) -> list[Any]:
    """Return all values that determine which rows `candidates` affect, with their transforms if `nearest_wins`."""
    return [
        (
            row,
            node.scope,
            node.scopes,
            node.bounds,
            node.bounds and get_bounds_transform(table, world_states, row, node).tobytes(),
            nearest_wins and len(candidates) > 1 and world_states["world"][row].tobytes(),
        )
        for row, node in candidates
    ]


class InfluenceQuery(NamedTuple):
    """A set of `rows` to test against influences."""

    table: SceneTable
    world_states: NDArray
    rows: NDArray
    get_bounds: BoundsGetter

    def compute_mask(self, row: int, node: Influence) -> NDArray:
        """Return the mask of `rows` that the influence `node` at `row` affects."""
        table, mask = self.table, np.ones(len(self.rows), bool)
        if node.scope != -1:
            mask &= self.world_states["scope"][self.rows] & node.scope != 0
        if node.scopes:
            ranks, in_scope = table.get_ranks(), np.zeros(len(self.rows), bool)
            for scope_row in (scope_row for scope in node.scopes for scope_row in table.get_node_rows(scope)):
                rank_offset = ranks["rank"][self.rows] - ranks["rank"][scope_row]
                in_scope |= (rank_offset >= 0) & (rank_offset < ranks["subtree_size"][scope_row])
            mask &= in_scope
        if node.bounds is not None:
            mask &= node.bounds.intersect_boxes(
                get_bounds_transform(table, self.world_states, row, node), *self.get_bounds()
            )
        return mask

    def find_nearest(self, candidates: Sequence[InfluenceRow]) -> NDArray | int:
        """Return per row the 1-based index of the nearest candidate that affects it, by origin, or 0 for none."""
        if len(candidates) < 2:
            return self.compute_mask(*candidates[0]).astype(np.intp) if candidates else 0
        lows, highs = self.get_bounds()
        nearest_indices, min_distance = np.zeros(len(lows), np.intp), np.full(len(lows), np.inf)
        for candidate_index, (row, node) in enumerate(candidates, 1):
            distance = np.linalg.norm((lows + highs) / 2 - self.world_states["world"][row].reshape(4, 4)[:3, 3], axis=1)
            nearer = self.compute_mask(row, node) & (distance < min_distance)
            nearest_indices[nearer], min_distance[nearer] = candidate_index, distance[nearer]
        return nearest_indices


def group_equal_rows(keys: NDArray, masks: list[NDArray]) -> tuple[NDArray, NDArray]:
    """Group the rows that agree in `keys` and all `masks`. Return each row's group index and one row per group."""
    group_indices = keys
    for start in range(0, max(len(masks), 1), _MASKS_PER_STEP):
        step_masks, bits = masks[start : start + _MASKS_PER_STEP], np.zeros(1, np.uint8)
        for mask in step_masks:
            bits = bits + bits + mask
        codes = group_indices * (1 << len(step_masks)) + bits
        used = np.flatnonzero(np.bincount(codes))
        renumbered = np.empty(used[-1] + 1, np.intp)
        renumbered[used] = np.arange(len(used))
        group_indices = renumbered[codes]
    representatives = np.empty(len(used), np.intp)
    representatives[group_indices] = np.arange(len(group_indices))
    return group_indices, representatives
