"""Wake-ups for collision entry, exit and movement between a node and the rest of the scene."""

from dataclasses import dataclass
from typing import Any

from grove3d.behavior.region_wakeups import Contacts, ContactWakeup
from grove3d.behavior.wakeups import WakeupContext
from grove3d.core.errors import check_type
from grove3d.picking.collision import check_collision_method, collisions
from grove3d.scene.node import Node


@dataclass(frozen=True)
class _CollisionWakeup(ContactWakeup):
    node: Node
    by: str = "bounds"

    def __post_init__(self) -> None:
        check_type(self.node, Node, "a node")
        check_collision_method(self.by)

    def _get_cache_key(self) -> Any:
        return self.node, self.by

    def _find_contacts(self, context: WakeupContext) -> Contacts:
        node_paths = context.scene.paths_to(self.node)
        colliding_paths = collisions(context.scene, self.node, self.by) if node_paths else []  # none if it was removed
        return {
            path: [involved_path.world_transform.tolist() for involved_path in (path, *node_paths)]
            for path in colliding_paths
        }

    def _find_changes(self, previous: Contacts, current: Contacts) -> list[Any]:
        return [path.node for path in super()._find_changes(previous, current)]


class WakeupOnCollisionEntry(_CollisionWakeup):
    """Fires when `node` starts to intersect another shape, or already does at first.

    `by` is "bounds" or "triangles".
    """

    is_entry = True


class WakeupOnCollisionExit(_CollisionWakeup):
    """Fires when `node` stops intersecting another shape."""


class WakeupOnCollisionMovement(_CollisionWakeup):
    """Fires when `node` or a shape that it intersects has moved, and they still intersect."""

    def _find_changes(self, previous: Contacts, current: Contacts) -> list[Any]:
        return [path.node for path, transforms in current.items() if previous.get(path, transforms) != transforms]
