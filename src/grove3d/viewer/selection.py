"""Click selection by ID-buffer picking: the node comes from the rendered AOVs, so it matches what is on screen."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.picking.pick_shapes import PickPixel
from grove3d.picking.queries import pick
from grove3d.rendering.drawlist.draw_list import DrawListSnapshot
from grove3d.rendering.drawlist.object_ids import ObjectIds
from grove3d.rendering.renderer import Renderer
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node, compose_node_transforms
from grove3d.scene.shape import Shape3D
from grove3d.scene.table.scene_table import SceneTable
from grove3d.spatial import transforms

_PICK_RADIUS = 3
"""Distance in pixels that is searched around a click, so that points and lines are easy to hit."""
_BOX_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)), bool)
_BOX_EDGES = np.array([(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b).bit_count() == 1])


class Selection(NamedTuple):
    """A picked node.

    `path` runs from the root to the node, `instance` is the instance index or None, and `point` is the hit position in
    world space.
    """

    path: tuple[Node, ...]
    instance: int | None
    point: NDArray

    @property
    def node(self) -> Node:
        return self.path[-1]

    @property
    def label(self) -> str:
        """Display text: the last names on `path`, and the instance index if there is one."""
        names = [node.name for node in self.path[:-1] if node.name][-2:]
        if self.node.name or not names:
            names.append(self.node.name or type(self.node).__name__)
        return " / ".join(map(str, dict.fromkeys(names))) + ("" if self.instance is None else f" [{self.instance}]")

    def is_in(self, root: Node) -> bool:
        """Return whether `path` is still a chain of parents and children that starts at `root`."""
        return self.path[0] is root and all(
            child in parent._get_child_nodes() for parent, child in itertools.pairwise(self.path)
        )

    def _compute_world_transform(self, node_count: int) -> NDArray:
        """Return the world transform composed from the first `node_count` nodes of `path`."""
        return compose_node_transforms([*reversed(self.path[:node_count]), *self.path[0].ancestors()])

    def compute_world_corners(self) -> NDArray:
        """Return the (8, 3) corners of the node's local AABB, in world space."""
        node, matrix = self.node, self._compute_world_transform(len(self.path))
        low = high = np.zeros(3)
        if isinstance(node, Shape3D) and (geometry := node.drawn_geometry()):
            low, high = geometry.get_aabb()
            if node.instances is not None and self.instance is not None and self.instance < len(node.instances):
                matrix = matrix @ node.instances.matrices()[self.instance]
        return transforms.transform_points(matrix, np.where(_BOX_CORNERS, high, low))

    def project_outline(self, camera: Camera, size: tuple[int, int]) -> list[list[float]]:
        """Return the box's edges as (x0, y0, x1, y1) in pixels, omitting those behind `camera` or far off screen."""
        endpoints = camera.project(self.compute_world_corners(), size)[_BOX_EDGES]
        is_visible = ((endpoints[..., 2] > 0) & (abs(endpoints[..., :2]).max(axis=2) < 16 * max(size))).all(axis=1)
        segments: list[list[float]] = endpoints[is_visible, :, :2].reshape(-1, 4).tolist()
        return segments

    def move(self, offset: NDArray) -> None:
        """Translate the node, or its selected instance, by the world-space `offset`."""
        node = self.node
        instances = node.instances if isinstance(node, Shape3D) and self.instance is not None else None
        local_offset = (
            np.linalg.pinv(self._compute_world_transform(len(self.path) - (instances is None))[:3, :3]) @ offset
        )
        if instances is None:
            node.translate(local_offset)
        else:
            instance_transforms = instances.transforms.copy()
            (instance_transforms if instance_transforms.ndim == 2 else instance_transforms[:, :3, 3])[
                self.instance
            ] += local_offset
            instances.transforms = instance_transforms


class _RowRenderer(Renderer):
    """Writes scene table rows to `node_id`, because they distinguish the paths to a shared node."""

    def _get_object_ids(self, scene: Node, snapshot: DrawListSnapshot) -> ObjectIds:
        return ObjectIds({"node_id": snapshot.items["row"].astype(np.int32)}, {}, 0)


@hold_scene_lock
def find_selection(root: Node, camera: Camera, pixel: tuple[float, float], size: tuple[int, int]) -> Selection | None:
    """Return the Selection at `pixel`, or at the nearest covered pixel within `_PICK_RADIUS`, or None."""
    frame = _RowRenderer(*size, antialias=False).render(root, camera, outputs=("node_id", "instance_id", "depth"))
    center = np.floor(pixel).astype(int)
    pixels = center + sorted(
        itertools.product(range(-_PICK_RADIUS, _PICK_RADIUS + 1), repeat=2), key=lambda step: math.hypot(*step)
    )
    for x, y in pixels[((pixels >= 0) & (pixels < size)).all(axis=1)].tolist():
        if (row := int(frame.node_id[y, x])) >= 0:
            path = SceneTable.get_synced(root).build_path(row)
            if all(node.pickable for node in path):
                return _make_selection(path, frame.instance_id[y, x], camera.unproject((x, y, frame.depth[y, x]), size))
            # The front node is not pickable, so cast a ray to find one behind it.
            hit = pick(root, PickPixel(camera, x, y, size), scope=camera.scope, visible_only=True)
            return _make_selection(hit.path, hit.instance_id, hit.position) if hit else None
    return None


def _make_selection(path: tuple[Node, ...], instance: int, point: NDArray) -> Selection:
    return Selection(path, None if getattr(path[-1], "instances", None) is None else int(instance), point)
