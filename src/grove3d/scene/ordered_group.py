"""OrderedGroup and DecalGroup: groups whose children are drawn in a fixed order."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from grove3d.core.attribute_types import Integer, Nullable, TupleOf
from grove3d.core.change_tracking import STATE, Observable
from grove3d.core.errors import InvalidValueError
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.scene.node import Group, Node


class OrderedGroup(Group):
    """Draws each child completely before the next, after the scene's other opaque shapes and before its translucent
    ones.

    `order` is a permutation of the child indices, or None for the order of `children`. It is updated when children are
    added or removed, and new children are drawn last.
    """

    order = Nullable(TupleOf(Integer(low=0)))

    def _get_child_nodes(self) -> Iterable[Node]:
        if (order := OrderedGroup.order.get_stored(self)) is None:
            return self._children
        children = list(self._children)
        if sorted(order) != list(range(len(children))):
            raise InvalidValueError(f"order must be a permutation of range({len(children)}), not {order}")
        return [children[index] for index in order]

    @hold_scene_lock
    def add(self, *nodes: Node) -> Self:
        with self._preserve_order():
            return super().add(*nodes)

    @hold_scene_lock
    def insert(self, index: int, node: Node) -> Self:
        with self._preserve_order():
            return super().insert(index, node)

    @hold_scene_lock
    def remove(self, *nodes: Node) -> Self:
        with self._preserve_order():
            return super().remove(*nodes)

    @contextmanager
    def _preserve_order(self) -> Iterator[None]:
        """Remap `order` after the block changes the children, so that the remaining ones keep their draw order."""
        order = OrderedGroup.order.get_stored(self)
        if order is None or sorted(order) != list(range(len(self._children))):
            yield
            return
        ordered_children = self._get_child_nodes()
        del self.__dict__["order"]
        try:
            yield
        finally:
            child_indices = {child: index for index, child in enumerate(self._children)}
            self.__dict__["order"] = (
                *[child_indices.pop(child) for child in ordered_children if child in child_indices],
                *child_indices.values(),
            )
            self._notify_change(STATE)  # makes scene tables read the order again


class DecalGroup(OrderedGroup):
    """Coplanar layers: the first child is the base surface, and each later one is drawn over it without z-fighting."""

    def _notify_link_change(self, child: Observable, linked: bool) -> None:
        super()._notify_link_change(child, linked)
        self._notify_change(STATE)  # the decal layers of later children have changed
