"""Subtree instancing as in Java 3D: SharedGroup, Link, and the SceneGraphPath that identifies one instance."""

import weakref
from collections.abc import Iterable
from typing import Any

from grove3d.core.attribute_types import NDArray, Nullable, Ref
from grove3d.core.errors import SceneGraphError
from grove3d.core.fork_safe_locks import cached_property
from grove3d.core.objects import SceneObject
from grove3d.core.scene_lock import SCENE_LOCK
from grove3d.scene.node import Group, Node, compose_node_transforms


class SharedGroup(Group):
    """A subtree without a parent that is drawn once for each Link to it. An edit affects every instance."""

    @cached_property
    def _known_links(self) -> "weakref.WeakKeyDictionary[Link, None]":
        """Every live Link that has ever referenced this group."""
        return weakref.WeakKeyDictionary()

    @property
    def links(self) -> "tuple[Link, ...]":
        return tuple([link for link in self._known_links if Link.shared.get_stored(link) is self])

    def _get_parent_nodes(self) -> Iterable[Node]:
        return self.links

    def _check_reparenting(self) -> None:
        raise SceneGraphError("a SharedGroup cannot be a child: add a Link to it")


class _SharedGroupReference(Nullable[SharedGroup]):
    def convert_checked(self, owner: SceneObject, value: Any) -> Any:
        assert isinstance(owner, Link)
        if (group := super().convert_checked(owner, value)) is not None:
            owner._check_cycle(group)
            group._known_links[owner] = None
        return group

    def __set__(self, owner: SceneObject, value: Any) -> None:
        with SCENE_LOCK:  # the cycle check and the assignment are one step
            super().__set__(owner, value)


class Link(Node):
    """A node that instances the SharedGroup `shared`. Links may be nested."""

    shared = _SharedGroupReference(Ref(SharedGroup))

    def __init__(self, shared: SharedGroup | None = None, **attributes: Any) -> None:
        super().__init__(shared=shared, **attributes)

    def _get_child_nodes(self) -> Iterable[SharedGroup]:
        return () if (group := Link.shared.get_stored(self)) is None else (group,)

    def _get_duplicated_objects(self) -> Iterable[Node]:
        return ()

    def _finish_restore(self) -> None:
        for group in self._get_child_nodes():
            group._known_links[self] = None


class SceneGraphPath(tuple[Node, ...]):
    """One path through a scene graph: the tuple of nodes from a root down to `node`."""

    @property
    def node(self) -> Node:
        return self[-1]

    @property
    def links(self) -> tuple[Link, ...]:
        return tuple([node for node in self if isinstance(node, Link)])

    @property
    def user_id(self) -> int:
        """The `user_id` of `node` or, if that is 0, of its nearest ancestor along this path that has one."""
        return find_user_id([*reversed(self), *self[0].ancestors()])

    @property
    def world_transform(self) -> NDArray:
        """The (4, 4) matrix from the local space of `node` to world space, along this path."""
        return compose_node_transforms([*reversed(self), *self[0].ancestors()])


def find_user_id(nodes: Iterable[Node]) -> int:
    """Return the first non-zero `user_id` of `nodes`, or 0."""
    return next((node.user_id for node in nodes if node.user_id), 0)


def count_paths(root: Node, counts: dict[Node, int]) -> int:
    """Return the number of paths that start at `root`, without enumerating them. `counts` memoises across calls."""
    stack = [root]
    while root not in counts:
        children = stack[-1]._get_child_nodes()
        if uncounted := [node for node in children if node not in counts]:
            stack += uncounted
        else:
            counts[stack.pop()] = 1 + sum([counts[node] for node in children])
    return counts[root]
