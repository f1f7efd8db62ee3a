"""Incremental synchronisation of the picking BVH with the scene table, and copy-on-write snapshots of it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.change_tracking import STATE, ChangeJournal, ObjectRef
from grove3d.core.copy_on_write import SnapshotTracker
from grove3d.core.derived_cache import CacheKey
from grove3d.core.gc_control import pause_gc
from grove3d.picking import top_level_bvh
from grove3d.picking.shape_bvh import ShapePickData, build_shape_data
from grove3d.picking.top_level_bvh import PickScene, TopLevelBvh
from grove3d.scene.shape import Shape3D
from grove3d.scene.sprite import Sprite3D
from grove3d.scene.table.follower import TableFollower
from grove3d.scene.table.scene_table import SceneTable

_PICK_SCENE_CACHE = CacheKey["PickSceneCache"]()


@dataclass(frozen=True)
class PickSnapshot:
    """The picking data of a scene at one moment. Later changes to the scene do not affect it (copy-on-write)."""

    scene: PickScene | None
    items: NDArray
    item_states: NDArray
    boxes: NDArray
    shapes: dict[int, ShapePickData]
    """Keyed by scene-table row."""
    sprite_rows: list[int]
    node_refs: list[ObjectRef]
    parents: NDArray

    def extract_items(self, item_indices: NDArray) -> "PickSnapshot":
        """Return a snapshot with copies of only `item_indices` and no BVH, which is enough to describe hits on them."""
        items, item_states = self.items.take(item_indices), self.item_states.take(item_indices)
        boxes = self.boxes[item_indices]
        shapes = {row: self.shapes[row] for row in items["row"].tolist()}
        return replace(self, scene=None, items=items, item_states=item_states, boxes=boxes, shapes=shapes)


class PickSceneCache:
    """The picking data of one scene table. A shape is read again only when it or an object it references changes."""

    def __init__(self, table: SceneTable) -> None:
        self._follower = TableFollower(table, ChangeJournal(STATE))
        self._is_view_dependent = False
        self._top_level = TopLevelBvh({}, table.world_states[:0])
        self._snapshot_tracker = SnapshotTracker[PickSnapshot]()
        self._sprite_rows: list[int] = []

    @staticmethod
    def get_snapshot(table: SceneTable, view_states: NDArray | None = None) -> PickSnapshot:
        """Synchronise the cache of `table` and return a snapshot. The caller must hold `table.lock`.

        `view_states`, if given, replace the table's world states with those for one camera (billboards and LODs).
        """
        cache = table.cache.pop(_PICK_SCENE_CACHE)
        if cache is None or cache._follower.generation != table.generation:
            cache = PickSceneCache(table)
        snapshot = cache._sync(table, view_states if table.depends_on_view else None)
        table.cache.store(_PICK_SCENE_CACHE, cache)
        return snapshot

    def _sync(self, table: SceneTable, view_states: NDArray | None) -> PickSnapshot:
        follower = self._follower
        moved_rows = table.find_changed_rows(follower.version, self._is_view_dependent or view_states is not None)
        added_rows, removed_rows = self._sync_structure(table) if follower.has_structure_changed(table) else ([], [])
        follower.update_deformations()
        stale_rows = sorted({*added_rows, *self._pop_edited_rows(table)})
        if stale_rows or moved_rows is None or len(moved_rows):
            world_states = table.world_states if view_states is None else view_states
            self._update(self._read_shapes(table, stale_rows), removed_rows, moved_rows, world_states)
        follower.mark_synced(table)
        self._is_view_dependent = view_states is not None
        return self._snapshot_tracker.get_snapshot(lambda: self._create_snapshot(table))

    def _create_snapshot(self, table: SceneTable) -> PickSnapshot:
        top_level, count = self._top_level, self._top_level.item_count
        arrays = top_level.items[:count], top_level.item_states[:count], top_level.boxes[:count]
        return PickSnapshot(
            top_level.scene, *arrays, top_level.shapes, self._sprite_rows, table.node_refs, table.rows["parent"]
        )

    def _sync_structure(self, table: SceneTable) -> tuple[list[int], list[int]]:
        """Return the rows of the added shapes, and those of the removed shapes."""
        removed_rows = [row for row in self._follower.find_removed_rows(table) if row in self._top_level.shapes]
        added_rows, sprite_rows = [], list(filter(table.world_states["alive"].item, self._sprite_rows))
        for row, node in self._follower.iter_added_nodes(table):
            if isinstance(node, Shape3D):
                added_rows.append(row)
                node._subscribe(self._follower.journal)
            elif isinstance(node, Sprite3D) and node.scaled:
                sprite_rows.append(row)
        self._sprite_rows = sprite_rows  # a new list, because snapshots reference the previous one
        return added_rows, removed_rows

    def _pop_edited_rows(self, table: SceneTable) -> list[int]:
        """Return the live rows of the shapes that were edited, or that reference an edited object."""
        if not self._follower.journal.changed:
            return []
        edits, alive, shapes = self._follower.pop_edits(table), table.world_states["alive"], self._top_level.shapes
        return [row for row in (*edits.node_rows, *edits.dependent_rows) if row in shapes and alive.item(row)]

    @pause_gc()
    def _read_shapes(self, table: SceneTable, rows: list[int]) -> dict[int, ShapePickData]:
        """Build the data of `rows`. Shapes that differ only in transform, as most in a large scene do, share it."""
        shapes: dict[int, ShapePickData] = {}
        groups: dict[Hashable, tuple[ShapePickData, list[int]]] = {}
        for row in rows:
            node = table.get_node(row)
            assert isinstance(node, Shape3D)
            key = (node.geometry, node.appearance, node.instances, node.submeshes) if type(node) is Shape3D else node
            shapes[row], group_rows = groups.get(key) or groups.setdefault(key, (build_shape_data(node), []))
            group_rows.append(row)
        for _, group_rows in groups.values():
            node = table.get_node(group_rows[0])
            assert isinstance(node, Shape3D)
            for source in {*node.references(), *chain(*node.list_drawables())}:
                if source is not None:
                    self._follower.add_dependency(source, group_rows)
        return shapes

    def _update(
        self,
        shapes: dict[int, ShapePickData],
        removed_rows: list[int],
        moved_rows: NDArray | None,
        world_states: NDArray,
    ) -> None:
        if self._snapshot_tracker.release_snapshot():
            self._top_level = self._top_level.copy()
        top_level = self._top_level
        for row in removed_rows:
            top_level.remove(row)
        has_many_edits = len(shapes) * top_level_bvh.ITEMS_PER_DIRTY_LEAF > top_level.item_count
        if has_many_edits or not all(map(top_level.try_set_shape, shapes, shapes.values())):
            self._top_level = TopLevelBvh(top_level.shapes | shapes, world_states)
        elif moved_rows is None:
            top_level.rebuild(world_states)
        else:
            top_level.update_rows(world_states, np.union1d(moved_rows, list(shapes)) if shapes else moved_rows)
