"""Per-item lookup tables for the object id AOVs: `node_id`, `user_id` and `submesh_id`."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.change_tracking import ObjectRef
from grove3d.core.derived_cache import CacheKey
from grove3d.rendering.drawlist.draw_list import DrawListSnapshot
from grove3d.scene.node import Node
from grove3d.scene.shared_group import find_user_id
from grove3d.scene.table.scene_table import ROOT_ROW, SceneTable


class ObjectIds(NamedTuple):
    """`by_item` has one int32 per draw item for each name in ID_OUTPUTS. `nodes` maps ids to the drawn nodes."""

    by_item: dict[str, NDArray]
    nodes: Mapping[int, Node]
    outer_user_id: int
    """The `user_id` that the root inherits from its own ancestors."""


_OBJECT_IDS = CacheKey[ObjectIds]()


def get_object_ids(root: Node, snapshot: DrawListSnapshot) -> ObjectIds:
    """Return the cached ids of `snapshot`. A node's id is its index in `root.walk()`, whatever the edit history.

    The caller must hold SCENE_LOCK from before it takes `snapshot`.
    """
    outer_user_id, object_ids = find_user_id(root.ancestors()), snapshot.item_cache.get(_OBJECT_IDS)
    if object_ids is None or object_ids.outer_user_id != outer_user_id:
        object_ids = _build_object_ids(SceneTable.get_synced(root), snapshot, outer_user_id)
        if 0 not in object_ids.nodes:  # caching a drawable root would keep it alive through its draw list
            snapshot.item_cache.store(_OBJECT_IDS, object_ids)
    return object_ids


def _build_object_ids(table: SceneTable, snapshot: DrawListSnapshot, outer_user_id: int) -> ObjectIds:
    rows = snapshot.items["row"]
    node_ids = _compute_walk_indices(table)[rows]
    columns = {
        "node_id": node_ids,
        "user_id": _compute_inherited_user_ids(table, outer_user_id)[rows],
        "submesh_id": snapshot.items["submesh_index"],
    }
    by_item = {name: np.array(values, np.int32) for name, values in columns.items()}
    nodes = dict(zip(node_ids.tolist(), map(table.get_node, rows.tolist()), strict=True))
    return ObjectIds(by_item, MappingProxyType(nodes), outer_user_id)


def _compute_walk_indices(table: SceneTable) -> NDArray:
    """Return, per live row, the index of its node in `walk()`, which yields a shared node on its first path only."""
    walk_indices: NDArray = table.get_ranks()["rank"] - ROOT_ROW
    if np.count_nonzero(table.world_states["alive"]) - ROOT_ROW > len(table.rows_by_node):
        rows, indices_by_node = table.list_preorder_rows(), dict[ObjectRef, int]()
        node_refs = map(table.node_refs.__getitem__, rows.tolist())
        walk_indices[rows] = [indices_by_node.setdefault(node_ref, len(indices_by_node)) for node_ref in node_refs]
    return walk_indices


def _compute_inherited_user_ids(table: SceneTable, outer_user_id: int) -> NDArray:
    """Return, per live row, the nearest non-zero `user_id` on its path, or else `outer_user_id`."""
    user_ids, parents = [outer_user_id] * len(table.node_refs), table.rows["parent"].tolist()
    for row, node in table.iter_nodes():  # a parent's row precedes those of its children
        user_ids[row] = node.user_id or user_ids[parents[row]]
    return np.array(user_ids, np.int32)
