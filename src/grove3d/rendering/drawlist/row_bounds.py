"""Axis-aligned bounding boxes of draw list rows, computed lazily for shadows and bounded influences."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.copy_on_write import ensure_capacity
from grove3d.core.objects import SceneObject
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.instances import Instances
from grove3d.jit import Ptr, Record, f64, i64, kernel
from grove3d.scene.shape import Shape3D
from grove3d.scene.table.follower import RowDependencies
from grove3d.scene.table.records import WorldState
from grove3d.scene.table.scene_table import SceneTable
from grove3d.spatial.bounds import transform_boxes
from grove3d.spatial.vec3 import compute_box_interval, load_vec3


class RowBox(Record):
    """A bounding box in the row's local space."""

    center: Annotated[Ptr[f64], 3]
    half_extent: Annotated[Ptr[f64], 3]
    """Half the box's size along each axis."""


@kernel
def _transform_row_boxes(
    boxes: Ptr[RowBox], world_states: Ptr[WorldState], rows: Ptr[i64], row_count: int, bounds: Ptr[f64]
) -> None:
    """Write the world-space AABBs of `rows` to `bounds`, a (6, row_count) array of minima and then maxima."""
    for index in range(row_count):
        box, world = boxes[rows[index]], world_states[rows[index]].world
        for axis in range(3):
            low, high = compute_box_interval(world + 4 * axis, load_vec3(box.center), load_vec3(box.half_extent))
            bounds[axis * row_count + index], bounds[(3 + axis) * row_count + index] = low, high


class RowBounds:
    """A cache of one local bounding box per scene table row."""

    def __init__(self) -> None:
        self._local_boxes: NDArray = np.zeros(0, RowBox.dtype)
        self._dirty_rows: set[int] | None = None
        """None until the first request for a box."""
        self._dependencies = RowDependencies()

    def invalidate(self, rows: Iterable[int], edited: Iterable[SceneObject]) -> set[int]:
        """Mark as dirty `rows`, which are new or changed, and the rows that depend on the `edited` objects.

        Return the rows whose boxes may have changed.
        """
        if self._dirty_rows is None:
            return set()
        dirty_rows = {*rows, *self._dependencies.pop_rows(edited)}
        self._dirty_rows |= dirty_rows
        return dirty_rows

    def get_local_boxes(self, table: SceneTable, drawable: NDArray) -> NDArray:
        """Return a RowBox array indexed by row, up to date where the `drawable` mask is set."""
        if self._dirty_rows is None:
            self._dirty_rows = set(np.flatnonzero(drawable).tolist())
        self._local_boxes = ensure_capacity(self._local_boxes, len(table.node_refs))
        rows_by_mesh: dict[tuple[Geometry | None, Instances | None], list[int]] = {}
        for row in filter(drawable.item, self._dirty_rows):
            node = table.get_node(row)
            sources = (node.drawn_geometry(), node.instances) if isinstance(node, Shape3D) else (None, None)
            rows_by_mesh.setdefault(sources, []).append(row)
        for sources, rows in rows_by_mesh.items():
            low, high = _compute_local_bounds(*sources)
            self._local_boxes[rows] = (low + high) / 2, (high - low) / 2
            for source in sources:
                if source is not None:
                    self._dependencies.add(source, rows)
        self._dirty_rows.clear()
        return self._local_boxes

    def compute_world_bounds(
        self, table: SceneTable, drawable: NDArray, world_states: NDArray, rows: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Return the (N, 3) world-space minima and maxima of `rows`, column-major because NumPy tests that faster."""
        bounds = np.empty((6, len(rows)))
        _transform_row_boxes(self.get_local_boxes(table, drawable), world_states, rows, len(rows), bounds)
        return bounds[:3].T, bounds[3:].T


def _compute_local_bounds(geometry: Geometry | None, instances: Instances | None) -> tuple[NDArray, NDArray]:
    """Return the minimum and maximum corner of `geometry` over all of its `instances`."""
    low, high = (np.zeros(3), np.zeros(3)) if geometry is None else geometry.get_aabb()
    if not instances:
        return low, high
    if instances.transforms.ndim == 2:
        columns = instances.transforms.T.copy()
        return low + columns.min(axis=1), high + columns.max(axis=1)
    lows, highs = transform_boxes(instances.transforms, low, high)
    return lows.min(axis=0), highs.max(axis=0)
