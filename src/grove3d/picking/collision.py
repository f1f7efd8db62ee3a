"""The public collision query: the shapes that intersect a node, by bounding boxes or by triangles."""

import numpy as np

from grove3d.core.arguments import check_instance
from grove3d.core.attribute_types import NDArray
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError, SceneGraphError, check_type
from grove3d.core.table_rows import concatenate_ranges
from grove3d.picking.hits import build_path
from grove3d.picking.overlap_tests import find_colliding_items
from grove3d.picking.scene_cache import PickSceneCache, PickSnapshot
from grove3d.picking.top_level_bvh import COLLIDABLE
from grove3d.scene.node import Node
from grove3d.scene.shared_group import SceneGraphPath
from grove3d.scene.table.scene_table import SceneTable
from grove3d.spatial.bounds import BoundingBox
from grove3d.spatial.bvh.traversal import BvhTraversal


def check_collision_method(by: str) -> None:
    check_instance("by", by, str)
    if by not in ("bounds", "triangles"):
        raise InvalidValueError(f'by must be "bounds" or "triangles", got {by!r}')


@suspend_read_checks()
def collisions(scene: Node, node: Node, by: str = "bounds") -> list[SceneGraphPath]:
    """Return the paths to the shapes below `scene` that intersect a shape at or below `node`, excluding those shapes.

    With `by="bounds"`, each shape is the oriented bounding box of its vertices, and `node.collision_bounds`, if set,
    replaces the node's own shapes. With `by="triangles"`, the surfaces must intersect. Only `collidable` nodes count.
    """
    check_type(node, Node, "a node")
    check_collision_method(by)
    return SceneTable.read_synced(scene, lambda table: _find_collisions(table, scene, node, by))


def _find_collisions(table: SceneTable, scene: Node, node: Node, by: str) -> list[SceneGraphPath]:
    snapshot, world_states = PickSceneCache.get_snapshot(table), table.world_states
    if not (rows := table.get_node_rows(node)):
        raise SceneGraphError(f"{node!r} is not below {scene!r}")
    if snapshot.scene is None:
        return []
    query_items = _find_row_items(snapshot, table.find_subtree_rows(rows))
    if by == "bounds" and (bounds := node.collision_bounds) is not None:
        overlaps = np.zeros(len(snapshot.items), bool)
        for row in filter(world_states["collidable"].__getitem__, rows):
            overlaps |= bounds.intersect_boxes(table.get_world_matrix(row), *snapshot.boxes.transpose(1, 0, 2))
        overlaps[query_items] = False
        colliding_items = np.flatnonzero(overlaps & (snapshot.item_states["flags"] & COLLIDABLE != 0))
    else:
        item_indices, is_listed = np.empty(len(snapshot.items), np.int64), np.zeros(len(snapshot.items), np.uint8)
        item_indices[: len(query_items)] = query_items
        scratch = np.empty(3, BvhTraversal.dtype), np.tile(BoundingBox().planes, (3, 1))
        colliding_items = item_indices[
            len(query_items) : find_colliding_items(
                snapshot.scene, item_indices, len(query_items), is_listed, by == "triangles", *scratch
            )
        ]
    return [
        build_path(snapshot, row)
        for row in sorted(set(snapshot.items["row"][colliding_items].tolist()), key=table.find_row_path)
    ]


def _find_row_items(snapshot: PickSnapshot, rows: NDArray) -> NDArray:
    """Return the indices of all items of `rows`."""
    starts, ends = snapshot.items["row"].searchsorted(np.array([rows, rows + 1], np.int32))
    return concatenate_ranges(starts, ends - starts)
