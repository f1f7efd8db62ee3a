"""SceneTable: the scene graph flattened into arrays, updated incrementally from a change journal."""

import operator
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.change_tracking import (
    INHERITED,
    ORIENTATION,
    SCALE,
    STATE,
    TRANSLATION,
    TRS,
    ChangeJournal,
    ObjectRef,
)
from grove3d.core.copy_on_write import copy_padded, ensure_capacity
from grove3d.core.derived_cache import DerivedCache
from grove3d.core.errors import SceneGraphError, check_type
from grove3d.core.fork_safe_locks import ForkSafeState
from grove3d.core.gc_control import pause_gc
from grove3d.core.scene_lock import SCENE_LOCK, has_unlocked_readers
from grove3d.scene.billboard import Facing
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node, compose_node_transforms
from grove3d.scene.ordered_group import DecalGroup, OrderedGroup
from grove3d.scene.shared_group import Link, SceneGraphPath, count_paths
from grove3d.scene.switch import SelectorGroup, ViewSpecificGroup
from grove3d.scene.table import records
from grove3d.scene.table.node_sync import copy_node_state
from grove3d.scene.table.records import PreorderRank, SceneRow, WorldState
from grove3d.scene.table.subtree_query import SubtreeQuery
from grove3d.scene.table.translation_buffer import TranslationBuffer
from grove3d.scene.table.view_dependent import ViewRules, classify_view_rule
from grove3d.spatial.transforms import IDENTITY

T = TypeVar("T")

ROOT_ROW = 1
"""The root's row. Row 0 is its virtual parent, and holds the transform of the root's ancestors."""

_BULK_MOVE_THRESHOLD = 64
"""When at least this many rows are translated in one update, their nodes start to use the translation buffer."""

_REBUILD_THRESHOLD = 1000
"""The table is rebuilt when removed rows outnumber live rows by more than this."""
_HISTORY_LENGTH = 16
"""The number of recent versions for which the changed rows are stored."""

_NO_ROWS = np.zeros(0, np.intp)
_SELECTION_OR_VIEW_TYPES = SelectorGroup, Facing, ViewSpecificGroup


class _RowLookup(NamedTuple):
    """The `rows` of `node_refs` at one `structure_version`, and the node of each row."""

    node_refs: list[ObjectRef]
    structure_version: int
    rows: NDArray
    row_node_refs: list[ObjectRef]


class SceneTable(ForkSafeState):
    """A flattened scene graph, with one row for each path from the root to a node.

    New rows are appended and removed rows are only marked, so row indices are stable until `generation` changes.
    `version` changes with `world_states`, and `structure_version` with the set of rows. `state_version` is the last
    version that changed more than translation, orientation or scale. The table references nodes weakly. Hold `lock`,
    which is SCENE_LOCK, from `get_synced` until the last read. Use `read_synced` if row indices reach a kernel.
    """

    def __init__(self) -> None:
        self.generation = self.structure_version = self.version = self.state_version = 0
        super().__init__(SCENE_LOCK)

    @staticmethod
    def get_synced(root: Node) -> "SceneTable":
        """Return the table of `root`, created if necessary and synchronised with the scene graph."""
        check_type(root, Node, "a node")
        table: SceneTable = root.__dict__.get("_table") or root.__dict__.setdefault("_table", SceneTable())
        with table.lock:
            if table._is_syncing:
                raise SceneGraphError("a signal handler or callback cannot use a scene while it is being synchronised")
            if table._is_being_read:
                return table
            try:
                table._is_syncing = True
                table._sync(root)
            except BaseException:
                table._clear()
                raise
            finally:
                table._is_syncing = False
        return table

    @staticmethod
    def read_synced(root: Node, read: "Callable[[SceneTable], T]") -> T:
        """Return `read(table)` for the synchronised table of `root`, under `lock`.

        The table does not change during `read`, even if a callback or signal handler edits and uses the scene.
        """
        with SCENE_LOCK:
            table = SceneTable.get_synced(root)
            was_being_read = table._is_being_read
            try:
                table._is_being_read = True
                return read(table)
            finally:
                table._is_being_read = was_being_read

    def _clear(self) -> None:
        self._is_syncing = self._is_being_read = False
        self.cache = DerivedCache()
        """State that other modules derive from this table. It is replaced if an update fails or the process forks."""
        self._start_generation()

    def _start_generation(self) -> None:
        self.generation += 1
        self.node_refs: list[ObjectRef] = [weakref.ref(Node)]
        self.rows_by_node: dict[ObjectRef, list[int]] = {}
        """The live rows of each node."""
        self._journal, self._translation_buffer = ChangeJournal(), TranslationBuffer()
        self._last_lookup = _RowLookup([], -1, _NO_ROWS, [])
        self._rows: NDArray = np.zeros(1, SceneRow.dtype)
        self._world_states: NDArray = np.zeros(1, WorldState.dtype)
        self._world_states[["alive", "active", "visible", "pickable", "collidable", "alpha"]] = 1
        self._shared_state_refs: list[weakref.ref[NDArray]] = []
        """The views of `_world_states` that `compute_view_states` has returned since the last change."""
        self._view_rules = ViewRules()
        self._world_states["world"] = IDENTITY.ravel()
        self._root_parent_matrix = IDENTITY
        self._subtree_query = SubtreeQuery()
        self._live_row_count = 0
        self._ranks: tuple[int, NDArray] = -1, np.zeros(0, PreorderRank.dtype)
        self._changed_row_history: deque[NDArray] = deque(maxlen=_HISTORY_LENGTH)
        """The rows that changed in each recent version, newest first."""

    @property
    def rows(self) -> NDArray:
        return self._rows[: len(self.node_refs)]

    @property
    def world_states(self) -> NDArray:
        return self._world_states[: len(self.node_refs)]

    def get_node(self, row: int) -> Node:
        """Return the node of the live row `row`."""
        node: Node | None = self.node_refs[row]()
        if node is None:
            raise SceneGraphError("a signal handler or callback removed a node while the scene was being read")
        return node

    def iter_nodes(self, start: int = ROOT_ROW) -> Iterator[tuple[int, Node]]:
        """Iterate over (row, node) for the live rows from `start` onwards."""
        rows = (np.flatnonzero(self.world_states["alive"][start:]) + start).tolist()
        return zip(rows, map(self.get_node, rows), strict=True)

    def get_world_matrix(self, row: int) -> NDArray:
        matrix: NDArray = self._world_states["world"][row].reshape(4, 4)
        return matrix

    def get_node_rows(self, node: Node) -> list[int]:
        """Return the live rows of `node`: none if it is not below the root, and several if it is shared."""
        return list(self.rows_by_node.get(weakref.ref(node), ()))

    def find_subtree_rows(self, rows: list[int]) -> NDArray:
        """Return the live `rows` and all their descendants, unordered. The caller must hold `lock`."""
        return self._subtree_query.find_subtree_rows(
            np.array(rows, np.intp), self.rows, self._world_states, len(self.node_refs)
        )

    def find_row_path(self, row: int) -> list[int]:
        """Return the rows from the root down to `row`. These lists compare lexicographically in pre-order."""
        return find_row_path(row, self._rows["parent"])

    def build_path(self, row: int) -> SceneGraphPath:
        """Return the nodes from the root down to the live row `row`."""
        return SceneGraphPath(map(self.get_node, self.find_row_path(row)))

    def get_ranks(self) -> NDArray:
        """Return each row's PreorderRank. Unlike `find_row_path`, this visits all rows after a structural change."""
        with self.lock:
            if self._ranks[0] != self.structure_version:
                ranks = ensure_capacity(self._ranks[1], len(self.node_refs))
                records.compute_preorder_ranks(self._rows, ranks, len(self.node_refs))
                self._ranks = self.structure_version, ranks
            return self._ranks[1][: len(self.node_refs)]

    def list_preorder_rows(self) -> NDArray:
        """Return the live rows in depth-first pre-order."""
        rows = np.flatnonzero(self.world_states["alive"])[ROOT_ROW:]
        ordered: NDArray = rows[self.get_ranks()["rank"][rows].argsort()]
        return ordered

    def find_changed_rows(self, version: int, include_view_dependent: bool = False) -> NDArray | None:
        """Return the ascending rows of `world_states` that are new or may have changed since `version`.

        None means that any row may have changed. `include_view_dependent` adds all view-dependent rows.
        """
        if (version_gap := self.version - version) > len(self._changed_row_history):
            return None
        changes = list(islice(self._changed_row_history, version_gap)) or [_NO_ROWS]
        if include_view_dependent and self._view_rules:
            changes.append(self.world_states["view_dependent"].nonzero()[0])
        return np.unique(np.concatenate(changes)) if len(changes) > 1 else changes[0]

    @property
    def depends_on_view(self) -> bool:
        return bool(self._view_rules)

    def compute_view_states(self, camera: Camera, world_from_camera: NDArray) -> NDArray:
        """Return `world_states` with billboards oriented and levels of detail selected for `camera`.

        The result is a copy, unless no row depends on the view.
        """
        with self.lock:
            if not (rules := self._view_rules):
                world_states = self.world_states
                live_refs = [reference for reference in self._shared_state_refs if reference() is not None]
                self._shared_state_refs = [*live_refs, weakref.ref(world_states)]
                return world_states
            rules.sync_states(self.world_states, self.find_changed_rows(rules.version), self.version)
            return rules.apply(self.rows, camera, world_from_camera)

    def compute_root_relative_states(self) -> NDArray:
        """Return a copy of `world_states` with matrices relative to the root's local space."""
        rows, world_states = self.rows.copy(), self.world_states.copy()
        rows["trs"][ROOT_ROW] = Node.translation.default + Node.orientation.default + Node.scale.default
        rows["matrix"][ROOT_ROW] = world_states["world"][0] = IDENTITY.ravel()
        records.propagate_world_states(rows, world_states, None, len(rows) - 1)
        return world_states

    def _sync(self, root: Node) -> None:
        """Apply the pending changes to `rows`, and propagate them to `world_states`."""
        root_parent_matrix = IDENTITY if root.parent is None else compose_node_transforms(root.ancestors())
        journal = self._journal
        root_moved = root_parent_matrix is not self._root_parent_matrix and not np.array_equal(
            root_parent_matrix, self._root_parent_matrix
        )
        has_changes = journal.changed or journal.link_changes or self._translation_buffer.is_dirty
        if not (has_changes or root_moved or len(self.node_refs) == ROOT_ROW):
            return
        if has_unlocked_readers() and any(reference() is not None for reference in self._shared_state_refs):
            self._world_states = copy_padded(self._world_states, len(self._world_states))  # copy-on-write
        self._shared_state_refs = []
        changed, journal.changed = journal.changed, {}
        link_changes, journal.link_changes = journal.link_changes, {}
        first_new_row, dirty_rows = len(self.node_refs), []
        if self._translation_buffer.is_dirty:  # first, so that newer journal entries override it
            rows, translations = self._translation_buffer.pop_dirty_rows()
            self._rows["trs"][rows, :3] = translations
            dirty_rows.append(rows)
        if len(self.node_refs) == ROOT_ROW:
            self._append_subtrees([(0, root)])
        distinct_changes = set(changed.values())
        state_changed_nodes = [
            node for node_ref in _filter_changed(STATE, changed, distinct_changes) if (node := node_ref()) is not None
        ]
        dirty_rows.append(self._apply_link_changes(link_changes, state_changed_nodes))
        dirty_rows += self._apply_changes(changed, distinct_changes)
        dirty_rows += [
            self._sync_selection(node) for node in state_changed_nodes if isinstance(node, _SELECTION_OR_VIEW_TYPES)
        ]
        dirty_rows.append(np.arange(first_new_row, len(self.node_refs)))
        self._root_parent_matrix = root_parent_matrix
        self._world_states["world"][0] = root_parent_matrix.ravel()
        self._propagate(
            None if root_moved else self._subtree_query.find_dirty_rows(dirty_rows, self.rows, self._world_states)
        )
        if link_changes or first_new_row == ROOT_ROW or any(change & ~TRS for change in distinct_changes):
            self.state_version = self.version
        if len(self.node_refs) > 2 * self._live_row_count + _REBUILD_THRESHOLD:
            self._start_generation()
            self._sync(root)

    def _propagate(self, rows: NDArray | None) -> None:
        records.propagate_world_states(
            self._rows, self._world_states, rows, len(self.node_refs) - 1 if rows is None else len(rows)
        )
        self.version += 1
        if rows is None:
            self._changed_row_history.clear()
        else:
            self._changed_row_history.appendleft(rows)

    def _apply_link_changes(
        self, link_changes: dict[tuple[ObjectRef, ObjectRef], bool], state_changed_nodes: list[Node]
    ) -> NDArray:
        """Remove and append subtrees for `link_changes` and reordered children. Return the removed rows."""
        removed: list[int] = []
        additions: list[tuple[int, Node]] = []
        reordered_parents = {
            weakref.ref(node): node for node in state_changed_nodes if isinstance(node, OrderedGroup | Link)
        }
        parents, alive = self._rows["parent"], self._rows["alive"]
        for (parent, child), linked in link_changes.items():
            if parent not in reordered_parents:
                removed += self._remove_subtrees(
                    [row for row in self.rows_by_node.get(child, ()) if self.node_refs[parents[row]] is parent]
                )
                if linked and (node := child()) is not None:
                    additions += [(row, node) for row in self.rows_by_node.get(parent, ())]
        for node in reordered_parents.values():
            for row in self.get_node_rows(node):
                child_rows, children = self._list_child_rows(row), list(node._get_child_nodes())
                if [self.node_refs[child]() for child in child_rows] != children:
                    removed += self._remove_subtrees(child_rows)
                    additions += [(row, child) for child in children]
        if additions := [(row, node) for row, node in additions if alive[row]]:
            self._append_subtrees(additions)
        return np.array(removed, np.intp)

    def _remove_subtrees(self, rows: list[int]) -> list[int]:
        """Mark `rows` and their descendants as removed. Return `rows`, extended with the descendants."""
        has_children = self._world_states["last_child"].item
        for row in rows:
            if has_children(row):
                rows += self._list_child_rows(row)
            (node_rows := self.rows_by_node[self.node_refs[row]]).remove(row)
            if not node_rows:
                del self.rows_by_node[self.node_refs[row]]
        if rows:
            self._rows["alive"][rows] = 0
            self._view_rules.remove_rows(rows)
            self._live_row_count, self.structure_version = self._live_row_count - len(rows), self.structure_version + 1
        return rows

    def _list_child_rows(self, row: int) -> list[int]:
        child_rows = []
        previous_siblings = self._world_states["previous_sibling"]
        child = self._world_states["last_child"].item(row)
        while child:
            child_rows.append(child)
            child = previous_siblings.item(child)
        return list(filter(self._rows["alive"].item, reversed(child_rows)))

    @pause_gc()
    def _append_subtrees(self, subtrees: list[tuple[int, Node]]) -> None:
        """Append rows, in pre-order, for each (parent row, subtree root) in `subtrees`."""
        start = len(self.node_refs)
        parents: list[int] = []
        nodes: list[Node] = []
        stack = subtrees[::-1]
        path_counts: dict[Node, int] = {}
        while stack:
            parent, node = stack.pop()
            row, node_ref = len(self.node_refs), weakref.ref(node)
            self.node_refs.append(node_ref)
            self.rows_by_node.setdefault(node_ref, []).append(row)
            parents.append(parent)
            nodes.append(node)
            node._subscribe(self._journal)
            if children := node._get_child_nodes():
                if isinstance(node, Link):
                    limits.check(
                        "the number of paths to nodes", row + count_paths(node, path_counts), limits.SCENE_PATHS
                    )
                stack += [(row, child) for child in children][::-1]
        self._live_row_count, self.structure_version = self._live_row_count + len(nodes), self.structure_version + 1
        self._rows = ensure_capacity(self._rows, len(self.node_refs))
        self._world_states = ensure_capacity(self._world_states, len(self.node_refs))
        new_rows = slice(start, len(self.node_refs))
        self._rows["parent"][new_rows], self._rows["alive"][new_rows], self._rows["selected"][new_rows] = parents, 1, 1
        self._rows["ordered"][new_rows] = [isinstance(node, OrderedGroup) for node in nodes]
        self._assign_decal_indices(start)
        copy_node_state(self._rows, new_rows, nodes)
        for node in dict.fromkeys([node for node in nodes if isinstance(node, _SELECTION_OR_VIEW_TYPES)]):
            self._sync_selection(node)

    def _assign_decal_indices(self, start: int) -> None:
        """Set `decal_index` for rows from `start` onwards. A DecalGroup's children are always appended together."""
        parents, counts = self.rows["parent"], Counter[int]()
        for row in (np.flatnonzero(self._rows["ordered"][parents[start:]]) + start).tolist():
            if isinstance(self.node_refs[parent := parents.item(row)](), DecalGroup):
                self._rows["decal_index"][row] = counts[parent]
                counts[parent] += 1

    def _sync_selection(self, node: Node) -> NDArray:
        """Store the view rule of `node` and which of its children it selects. Return the node's rows."""
        rows = self.get_node_rows(node)
        if rule := classify_view_rule(node):
            self._rows["view_rule"][rows] = rule
            self._view_rules.read_node(node, rows)
        if isinstance(node, SelectorGroup):
            selected, parents = self._rows["selected"], self._rows["parent"]
            with suspend_read_checks():
                selected_indices = node.get_selected_indices()
            for child_index, child in enumerate(node._children):
                for row in self.rows_by_node.get(weakref.ref(child), ()):
                    if self.node_refs[parents[row]]() is node:
                        selected[row] = child_index in selected_indices
        return np.array(rows, np.intp)

    def _apply_changes(self, changed: dict[ObjectRef, int], distinct_changes: set[int]) -> Iterator[NDArray]:
        """Copy the changed transforms and inherited state into `rows`. Yield the indices of the written rows."""
        for change in (TRANSLATION, ORIENTATION, SCALE, INHERITED):
            if node_refs := _filter_changed(change, changed, distinct_changes):
                rows, nodes = self._lookup_rows(node_refs, change)
                copy_node_state(self._rows, rows, nodes, change)
                yield rows

    def _lookup_rows(self, node_refs: list[ObjectRef], change: int) -> tuple[NDArray, list[Node]]:
        """Return the rows of those `node_refs` that are still alive, and the node of each row."""
        if node_refs != self._last_lookup.node_refs or self.structure_version != self._last_lookup.structure_version:
            rows = [row for node_ref in node_refs for row in self.rows_by_node.get(node_ref, ())]
            row_node_refs = [self.node_refs[row] for row in rows]
            self._last_lookup = _RowLookup(node_refs, self.structure_version, np.array(rows, np.intp), row_node_refs)
            if change == TRANSLATION and len(rows) >= _BULK_MOVE_THRESHOLD:
                for row, node_ref in zip(rows, row_node_refs, strict=True):
                    if len(self.rows_by_node[node_ref]) == 1 and (node := node_ref()) is not None:
                        node._attach_translation_buffer(self._translation_buffer, row)
        _, _, row_indices, row_node_refs = self._last_lookup
        nodes: list[Any] = list(map(operator.call, row_node_refs))
        if None in nodes:
            return row_indices[[node is not None for node in nodes]], [node for node in nodes if node is not None]
        return row_indices, nodes


def _filter_changed(change_mask: int, changed: dict[ObjectRef, int], distinct_changes: set[int]) -> list[ObjectRef]:
    """Return the keys of `changed` whose flags intersect `change_mask`.

    `distinct_changes` is `set(changed.values())`, which usually makes a scan unnecessary.
    """
    matching = {flags for flags in distinct_changes if flags & change_mask}
    if matching and matching != distinct_changes:
        return [node_ref for node_ref, change in changed.items() if change & change_mask]
    return list(changed) if matching else []


def find_row_path(row: int, parents: NDArray) -> list[int]:
    """Return the rows from the root down to `row`, following `parents`."""
    rows = []
    while row:
        rows.append(row)
        row = parents.item(row)
    return rows[::-1]
