"""Scene statistics: shape and primitive counts."""

from typing import NamedTuple

from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D
from grove3d.scene.table.scene_table import SceneTable


class SceneStatistics(NamedTuple):
    """Counts over all instances, hidden ones included."""

    shapes: int
    points: int
    lines: int
    triangles: int


@suspend_read_checks()
@hold_scene_lock
def census(scene: Node) -> SceneStatistics:
    """Return the counts of `shapes`, `points`, `lines` and `triangles` in `scene`, over all instances, even hidden
    ones.
    """
    shape_count, counts_by_vertex_count = 0, {1: 0, 2: 0, 3: 0}
    for _, node in SceneTable.get_synced(scene).iter_nodes():
        if isinstance(node, Shape3D):
            shape_count += 1
            for drawable in node.list_drawables():
                primitive_count, vertices_per_primitive = drawable.primitives.get_indices(drawable.geometry).shape
                counts_by_vertex_count[vertices_per_primitive] += primitive_count * (
                    1 if node.instances is None else len(node.instances)
                )
    return SceneStatistics(shape_count, *counts_by_vertex_count.values())
