"""Bounding boxes and spheres of a subtree, and the transformed vertices from which they are computed."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.scene.node import Node
from grove3d.scene.shape import Drawable, Shape3D
from grove3d.scene.sprite import ScreenImage, Sprite3D
from grove3d.scene.table.scene_table import SceneTable
from grove3d.spatial.bounds import BoundingBox, BoundingSphere

_MAX_INSTANCED_POINTS = 1 << 22
"""Above this many vertices over all of a shape's instances, each instance contributes only its box corners."""
_REFERENCED_VERTICES = CacheKey[NDArray | None]()


def _get_referenced_positions(drawable: Drawable) -> NDArray:
    positions, indices = drawable.geometry.positions, drawable.primitives.get_indices(drawable.geometry)

    def find_referenced_vertices() -> NDArray | None:
        mask = np.zeros(len(positions), bool)
        mask[indices.ravel()] = True
        return None if mask.all() else np.flatnonzero(mask)

    vertex_indices = get_or_build(
        drawable.primitives, _REFERENCED_VERTICES, (indices, len(positions)), find_referenced_vertices
    )
    return positions if vertex_indices is None else positions[vertex_indices]


@suspend_read_checks()
@hold_scene_lock
def _compute_node_points(node: Node, world: NDArray) -> list[NDArray]:
    point_arrays = []
    if isinstance(node, ScreenImage) and node.appearance is not None:
        half_extent = (
            np.linalg.norm(world[:3, :2], axis=0).max() / 2 if isinstance(node, Sprite3D) and node.scaled else 0
        )
        point_arrays.append(BoundingBox(tuple(world[:3, 3] - half_extent), tuple(world[:3, 3] + half_extent)).corners.T)
    elif isinstance(node, Shape3D):
        matrices = world[None] if node.instances is None else world @ node.instances.matrices()
        for drawable in node.list_drawables():
            if drawable.appearance is not None and len(matrices) and len(points := _get_referenced_positions(drawable)):
                if len(matrices) > 1 and len(matrices) * len(points) > _MAX_INSTANCED_POINTS:
                    points = BoundingBox(tuple(points.min(axis=0)), tuple(points.max(axis=0))).corners
                transformed = matrices[:, :3, :3] @ points.T + matrices[:, :3, 3:]
                point_arrays.append(transformed.transpose(1, 0, 2).reshape(3, -1))
    return point_arrays


def _iter_points(table: SceneTable, world_states: NDArray) -> Iterator[NDArray]:
    """Return a lazy iterator over the nodes that are visible now, which may be consumed without SCENE_LOCK."""
    rows = np.flatnonzero(world_states["visible"][1:]) + 1
    nodes, matrices = list(map(table.get_node, rows.tolist())), world_states["world"][rows].reshape(-1, 4, 4)
    return chain.from_iterable(map(_compute_node_points, nodes, matrices))


@hold_scene_lock
def iter_world_points(root: Node) -> Iterator[NDArray]:
    """Iterate over (3, N) float64 arrays of world-space points whose convex hull contains all that `root` draws."""
    table = SceneTable.get_synced(root)
    return _iter_points(table, table.world_states)


@hold_scene_lock
def iter_local_points(root: Node) -> Iterator[NDArray]:
    """Like `iter_world_points`, but in the local space of `root`."""
    table = SceneTable.get_synced(root)
    return _iter_points(table, table.compute_root_relative_states())


def compute_bounding_box(points: Iterable[NDArray]) -> BoundingBox | None:
    """Return the axis-aligned box of the (3, N) arrays in `points`, or None if there are none."""
    extremes = np.array([(chunk.min(axis=1), chunk.max(axis=1)) for chunk in points])
    if not len(extremes):
        return None
    return BoundingBox(tuple(extremes[:, 0].min(axis=0)), tuple(extremes[:, 1].max(axis=0)))


def compute_bounding_sphere(points: list[NDArray]) -> BoundingSphere | None:
    """Return the smallest sphere about the centre of the box of `points` that contains them, or None."""
    if (box := compute_bounding_box(points)) is None:
        return None
    radius = max(np.linalg.norm(chunk - box.center[:, None], axis=0).max() for chunk in points)
    return BoundingSphere(tuple(box.center), float(radius))


@hold_scene_lock
def world_bounds(scene: Node) -> BoundingBox | None:
    """Return the world-space axis-aligned box of all that `scene` draws, or None if it draws nothing."""
    return compute_bounding_box(iter_world_points(scene))
