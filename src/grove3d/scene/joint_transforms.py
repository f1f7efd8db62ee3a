"""JointTransforms: incrementally updated joint-to-mesh matrices for skinning."""

import operator
import weakref
from collections.abc import Sequence
from functools import reduce

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.change_tracking import INHERITED, LINKS, TRS, ChangeJournal, ObjectRef
from grove3d.scene.node import Node
from grove3d.scene.table import records
from grove3d.scene.table.node_sync import copy_node_state
from grove3d.scene.table.records import SceneRow, WorldState
from grove3d.spatial.transforms import IDENTITY


class JointTransforms:
    """A small scene table of only the nodes that connect a mesh to its joints, below their lowest common ancestor.

    The pose is therefore independent of the root that is rendered, and of motion of the whole model. Nodes are
    referenced weakly.
    """

    def __init__(self, mesh: Node, joints: Sequence[Node]) -> None:
        self._journal = ChangeJournal(TRS | INHERITED | LINKS)
        nodes, common_ancestor = _find_connecting_nodes([mesh, *joints])
        self._row_by_node = {weakref.ref(node): row for row, node in enumerate(nodes, 1)}
        parents = [node.parent for node in nodes]
        self._common_ancestor = None if common_ancestor is None else weakref.ref(common_ancestor)
        self._roots = [weakref.ref(node) for node in nodes if node.parent is None]
        self._rows = np.zeros(len(nodes) + 1, SceneRow.dtype)
        self._world_states = np.zeros(len(nodes) + 1, WorldState.dtype)
        self._rows["parent"][1:] = [self._get_row(parent) for parent in parents]
        self._world_states["world"][0] = IDENTITY.ravel()
        self._mesh_row = self._get_row(mesh)
        self._joint_rows = np.array([self._get_row(joint) for joint in joints], int)
        self._mesh_world: NDArray = IDENTITY
        self._mesh_from_ancestor: NDArray = IDENTITY
        for node in nodes if common_ancestor is None else [*nodes, common_ancestor]:
            node._subscribe(self._journal)
        self._update_matrices(dict.fromkeys(self._row_by_node, TRS | INHERITED))

    def _get_row(self, node: Node | None) -> int:
        return 0 if node is None else self._row_by_node.get(weakref.ref(node), 0)

    def refresh(self) -> bool:
        """Update `mesh_from_joints`. Return False if the hierarchy has changed and this object must be rebuilt."""
        journal = self._journal
        if self._common_ancestor is not None and self._common_ancestor() is None:
            return False
        if any((root := node_ref()) is None or root.parent is not None for node_ref in self._roots):
            return False
        if journal.link_changes:
            if any(child in self._row_by_node for _, child in journal.link_changes):
                return False
            journal.link_changes = {}
        if journal.changed:
            moved, journal.changed = journal.changed, {}
            moved.pop(self._common_ancestor, None)  # type: ignore[arg-type]
            if moved:
                self._update_matrices(moved)
        return True

    def _update_matrices(self, changed: dict[ObjectRef, int]) -> None:
        if changed:
            nodes: list[Node] = [node_ref() for node_ref in changed]  # type: ignore[misc]
            change_mask = reduce(operator.or_, set(changed.values()))
            copy_node_state(self._rows, list(map(self._row_by_node.__getitem__, changed)), nodes, change_mask)
        records.propagate_world_states(self._rows, self._world_states, None, len(self._rows) - 1)
        world_matrices = self._world_states["world"].reshape(-1, 4, 4)
        if self._mesh_row and (world_matrices[self._mesh_row] != self._mesh_world).any():
            self._mesh_world = world_matrices[self._mesh_row].copy()
            self._mesh_from_ancestor = _invert_affine(self._mesh_world)
        self.mesh_from_joints: NDArray = self._mesh_from_ancestor @ world_matrices[self._joint_rows]
        """(joint count, 4, 4). It is replaced by a new array whenever a node has moved."""


def _invert_affine(matrix: NDArray) -> NDArray:
    """Return the inverse of the affine `matrix`, using the pseudo-inverse so that a zero scale is allowed."""
    inverse = np.eye(4)
    inverse[:3, :3] = np.linalg.pinv(matrix[:3, :3])
    inverse[:3, 3] = inverse[:3, :3] @ -matrix[:3, 3]
    return inverse


def _find_connecting_nodes(endpoints: list[Node]) -> tuple[list[Node], Node | None]:
    """Return the nodes from below the lowest common ancestor to `endpoints`, parents first, and that
    ancestor or None.
    """
    children: dict[Node | None, list[Node]] = {}
    visited: dict[Node, None] = {}
    for endpoint in endpoints:
        path, node = [], endpoint
        while node is not None and node not in visited:
            path.append(node)
            children.setdefault(node.parent, []).append(node)
            node = node.parent  # type: ignore[assignment]
        visited.update(dict.fromkeys(reversed(path)))
    common_ancestor, endpoint_set = None, set(endpoints)
    while common_ancestor not in endpoint_set and len(children.get(common_ancestor, ())) == 1:
        (common_ancestor,) = children[common_ancestor]
        del visited[common_ancestor]
    return list(visited), common_ancestor
